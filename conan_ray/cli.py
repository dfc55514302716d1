"""The command line. Each command parses, calls one workflow and prints; imports wait until they are needed."""

import atexit
import gc
import json
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from conan_ray.cluster.environment import turn_telemetry_off
from conan_ray.errors import UserError

if TYPE_CHECKING:
    from conan_ray.config.settings import Config

app = typer.Typer(
    help="Find the best entailment or paraphrase classifier for your labelled sentence pairs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_DATA_HELP = "sample, a benchmark's name, a file, a folder of train, dev and test files, or hf:ID[:CONFIG]."

SettingsFile = Annotated[Path | None, Argument(metavar="[FILE.yaml]", help="Settings; by default the packaged ones.")]
Data = Annotated[str | None, Option(help=_DATA_HELP)]
DataDir = Annotated[Path | None, Option(help="The folder that holds one folder per benchmark.")]
Task = Annotated[str | None, Option(help="entailment or paraphrase. By default what the columns' names tell.")]
BaseModel = Annotated[
    str | None, Option(help="The pretrained encoder: a Hugging Face id or a folder, or a saved model to train on.")
]
Workers = Annotated[int | None, Option(help="DDP workers of one training run.")]
Name = Annotated[str | None, Option(help="The run's name. Repeat one to go on with that run.")]
Storage = Annotated[
    str | None, Option(help="A folder or URI for the results; by default CONAN_STORAGE or ~/conan_results.")
]
Register = Annotated[str | None, Option(metavar="NAME", help="Put the winner in MLflow's model registry.")]
DryRun = Annotated[bool, Option("--dry-run", help="Check and fetch everything, and train nothing.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting by its dotted name; repeatable.")
]
SavedModel = Annotated[str, Argument(help="A saved model's folder or URI, or its runs:/ or models:/ URI in MLflow.")]
Precision = Annotated[
    Literal["fp32", "bf16", "int8"], Option(help="The last two are faster, and move scores a little.")
]


@app.command()
def tune(
    settings: SettingsFile = None,
    data: Data = None,
    data_dir: DataDir = None,
    task: Task = None,
    model: BaseModel = None,
    trials: Annotated[int | None, Option(help="How many configurations to try.")] = None,
    time_budget: Annotated[str | None, Option(help="End the search after this long, such as 45m or 2h.")] = None,
    workers: Workers = None,
    name: Name = None,
    storage: Storage = None,
    register: Register = None,
    dry_run: DryRun = False,
    assignments: Assignments = None,
) -> None:
    """Search for the best model."""
    fixed = _fixed(
        assignments, data=data, task=task, model=model, trials=trials, time_budget=time_budget, workers=workers
    )
    from conan_ray.workflows.training import tune_or_train

    tune_or_train(
        settings,
        fixed,
        searching=True,
        data_dir=data_dir,
        name=name,
        storage=storage,
        register=register,
        dry_run=dry_run,
    )


@app.command()
def train(
    settings: SettingsFile = None,
    data: Data = None,
    data_dir: DataDir = None,
    task: Task = None,
    model: BaseModel = None,
    workers: Workers = None,
    name: Name = None,
    storage: Storage = None,
    register: Register = None,
    dry_run: DryRun = False,
    assignments: Assignments = None,
) -> None:
    """Train one configuration, once per seed."""
    fixed = _fixed(assignments, data=data, task=task, model=model, workers=workers)
    from conan_ray.workflows.training import tune_or_train

    tune_or_train(
        settings,
        fixed,
        searching=False,
        data_dir=data_dir,
        name=name,
        storage=storage,
        register=register,
        dry_run=dry_run,
    )


@app.command()
def evaluate(
    model: SavedModel,
    data: Annotated[str, Option(help=_DATA_HELP)],
    data_dir: DataDir = None,
    split: Annotated[str | None, Option(help="By default test, or all of a single file.")] = None,
    threshold: Annotated[
        str | None,
        Option(help="saved, dev (tuned on this data) or a number. By default saved, and 0 on another benchmark."),
    ] = None,
    scores: Annotated[Path | None, Option(help="Also write each pair's score to this file.")] = None,
    against: Annotated[str | None, Option(metavar="MODEL", help="Test the difference to this model.")] = None,
    precision: Precision = "fp32",
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    storage: Storage = None,
    assignments: Assignments = None,
) -> None:
    """Measure a saved model on labelled pairs."""
    config = _data_config(assignments, data)
    from conan_ray.workflows import evaluation, verdict

    result = evaluation.evaluate(
        model,
        config,
        data_dir=data_dir,
        split=split,
        threshold=threshold,
        scores_file=scores,
        against=against,
        precision=precision,
        storage=storage,
    )
    print(json.dumps(result) if as_json else "\n".join(verdict.evaluation_lines(result)))


@app.command()
def predict(
    model: SavedModel,
    file: Annotated[str, Argument(help="The pairs to score.")],
    output: Annotated[Path, Option("--output", "-o", help="A .csv, .tsv, .jsonl or .parquet file.")],
    precision: Precision = "fp32",
    storage: Storage = None,
    assignments: Assignments = None,
) -> None:
    """Write a file's rows again, with a score and a prediction."""
    config = _data_config(assignments, file, "resources.device", "resources.workers", "resources.wait")
    from conan_ray.workflows import prediction

    print(prediction.predict(model, file, output, config, precision, storage))


@app.command()
def report(run: Annotated[str, Argument(help="A run's folder, or its name.")], storage: Storage = None) -> None:
    """Write a run's report.html again."""
    from conan_ray.workflows import report

    print(f"Wrote {report.report(run, storage)}")


@app.command()
def reproduce(
    rows: Annotated[
        list[str] | None, Argument(help="Names of rows, or patterns such as 'conan-*-base-*'. By default all.")
    ] = None,
    list_rows: Annotated[bool, Option("--list", help="Name the rows, and run none.")] = False,
    papers: Annotated[Path, Option(help="The folder of the papers' settings files.")] = Path("tune_spaces/papers"),
    data_dir: DataDir = None,
    model: Annotated[str | None, Option(help="An NLI checkpoint that stands in for all of the papers' models.")] = None,
    workers: Workers = None,
    name: Annotated[str, Option(help="Of the tables' folder. Repeat it to go on, or to add rows.")] = "papers",
    storage: Storage = None,
    assignments: Assignments = None,
) -> None:
    """Run the papers' experiments, and write their tables with our figures beside theirs."""
    fixed = _fixed(assignments, model=model, workers=workers)
    from conan_ray.workflows import reproduction

    if list_rows:
        print(*(row.name for row in reproduction.chosen_rows(rows or ())), sep="\n")
    else:
        reproduction.reproduce(rows or (), fixed, papers, data_dir, name, storage)


@app.command()
def convert(
    data: Annotated[str, Argument(help=_DATA_HELP)],
    output: Annotated[Path, Option("--output", "-o", help="The folder for one Parquet file per split.")],
    data_dir: DataDir = None,
    nli: Annotated[bool, Option("--nli", help="Also write the PI2NLI rows, as train_nli.parquet.")] = False,
    assignments: Assignments = None,
) -> None:
    """Write the pairs as they were read."""
    config = _data_config(assignments, data, "task")
    from conan_ray.workflows import convert

    print(*convert.convert(config, output, data_dir, nli), sep="\n")


@app.command()
def ui(storage: Storage = None, port: Annotated[int, Option(help="The port on 127.0.0.1.")] = 5000) -> None:
    """Compare trials in the MLflow UI."""
    from conan_ray.workflows.servers import serve_ui

    serve_ui(storage, port)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def start(context: typer.Context) -> None:
    """Run `ray start --head` on loopback, with no telemetry.

    Further options go to `ray start`. Stop it with `ray stop`.
    """
    from conan_ray.workflows.servers import start_ray

    start_ray(context.args)


def _fixed(assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    from conan_ray.config.loading import parse_assignments, with_options

    return with_options(parse_assignments(assignments or ()), **options)


def _data_config(assignments: list[str] | None, data: str, *also: str) -> Config:
    from conan_ray.config.loading import build_config

    fixed = _fixed(assignments, data=data)
    config = build_config(fixed)
    if idle := [name for name in fixed if not name.startswith(("columns.", "data", "negatives", *also))]:
        read = ", ".join(("columns.*", "negatives", "data_seed", *also))
        raise UserError(f"{idle[0]} has no effect here: this command reads {read}")
    return config


def main(arguments: list[str] | None = None) -> None:
    """One command as a whole process. The libraries make a million objects, which take seconds to search or free."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = None

    @atexit.register  # before the libraries' handlers, so that it runs after them
    def exit_without_freeing() -> None:
        if isinstance(status, int):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status)

    try:
        run_command(arguments)
    except SystemExit as stop:
        status = stop.code
        raise


def run_command(arguments: list[str] | None) -> None:
    turn_telemetry_off()
    # As an exception, so that locks are given back, MLflow's runs are closed and temporary files go.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(arguments, prog_name="conan-ray")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, before)
