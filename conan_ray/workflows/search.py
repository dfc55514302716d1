"""`tune` and `train`: the same run, with or without a space."""

import shlex
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from conan_ray.cluster.placement import Placement, cluster_nodes, place
from conan_ray.cluster.scoring import score_on_cluster
from conan_ray.cluster.session import ray_session
from conan_ray.cluster.streams import TokenStreams, tokenise_splits
from conan_ray.errors import UserError
from conan_ray.evaluation.metrics import compute_metrics
from conan_ray.model.patterns import build_templates
from conan_ray.search.runner import Runner, start_study_actor
from conan_ray.tracking.tracker import Tracker
from conan_ray.training.events import TrialRecord, ranked
from conan_ray.workflows.console import Console, console_apart_from, counted, duration
from conan_ray.workflows.monitor import Monitor
from conan_ray.workflows.plan import Plan
from conan_ray.workflows.storage import RunFolder, write_json
from conan_ray.workflows.summary import closing_lines, earlier_test_metrics, summarise

# With fewer rows of a batch than this, a further GPU costs more in gradient exchange than it saves.
_ROWS_PER_GPU = 8

Streams = dict[tuple[str, str | None], TokenStreams]


def dry_run(plan: Plan, run: RunFolder, searching: bool) -> None:
    """Check and fetch all that a run needs, and store nothing."""
    with (
        TemporaryDirectory() as scratch,
        console_apart_from(Path(scratch, "ray.log")) as console,
        ray_session(),
    ):
        _prepare(plan, run, searching, console)
        console.say("Dry run: the settings, the data and the model are in order. Nothing was trained.")


def run_search(plan: Plan, run: RunFolder, searching: bool, started: float) -> None:
    """`started` is when the command began, from where the time budget counts."""
    with run.claimed(plan.experiment()) as search_id, console_apart_from(run.log) as console, ray_session():
        placement, streams = _prepare(plan, run, searching, console)
        revisions = ", ".join(model.revision for model in plan.pretrained.values())
        tags = {"data_digest": plan.data.digest, "model_revision": revisions}
        tracker = Tracker(run.path, plan.data.name, search_id, plan.search_params(), tags, plan.describe_trial)
        budget = plan.config.search.time_budget
        deadline = started + budget if budget else None
        study = start_study_actor(run.journal, plan.space, plan.trials, deadline)
        runner = Runner(plan.space, study, plan.pretrained, streams, placement, run.trials)
        monitor = Monitor(study, plan, run, tracker, console, placement.concurrent_trials, deadline)
        status = "failed"
        try:
            with monitor.following():
                if searching:
                    runner.run_on_tune()
                else:
                    runner.run_in_turn()
            _conclude(plan, run, list(monitor.records.values()), placement, tracker, console, started)
            status = "completed"
        except (KeyboardInterrupt, SystemExit):
            status = "interrupted"
            console.say(f"Interrupted. To go on, repeat the command with --name {shlex.quote(run.path.name)}")
            raise
        finally:
            with suppress(Exception):  # the user has been told if MLflow is down
                tracker.close(status, [r.number for r in monitor.records.values() if r.status == "running"])


def _prepare(plan: Plan, run: RunFolder, searching: bool, console: Console) -> tuple[Placement, Streams]:
    config, splits = plan.config, plan.data.splits
    placement = _place(plan, searching)
    budget = f" within {duration(config.search.time_budget)}" if config.search.time_budget else ""
    console.say(
        f"Plan: {plan.data.name} ({' and '.join(plan.space.values('task'))}) | {', '.join(plan.pretrained)} | "
        f"{counted(plan.trials, 'trial')}{budget}, {placement} | results in {run.path}"
    )
    for line in plan.data.describe():
        console.say(f"  {line}")
    for name, model in plan.pretrained.items():
        with console.waiting(f"fetching {name}"):
            model.fetch_weights()
    longest = max(plan.space.values("max_length"))
    with console.waiting("tokenising"):
        streams: Streams = {
            (model, task): tokenise_splits(
                splits["train"], splits["dev"], task, tokenizer, plan.slots, longest, config.data_seed
            )
            for model, tokenizer in plan.tokenizers.items()
            for task in plan.space.values("task")
        }
        console.say(f"  {_cut_line(plan, streams)}")
    return placement, streams


def _place(plan: Plan, searching: bool) -> Placement:
    config = plan.config
    parameters = max(model.parameters for model in plan.pretrained.values())
    useful_gpus = 1 if searching else max(config.train.batch_size // _ROWS_PER_GPU, 1)
    placement = place(config.resources, cluster_nodes(), plan.trials if searching else 1, parameters, useful_gpus)
    if placement.device == "cpu" and "fp16" in plan.space.values("train.precision"):
        raise UserError("train.precision fp16 needs a GPU; on a CPU use auto, bf16 or fp32")
    return placement


def _cut_line(plan: Plan, streams: Streams) -> str:
    config = plan.first_config()
    max_length = plan.pretrained[config.model].length_limit(config)
    templates = build_templates(config.pattern, plan.tokenizers[config.model], 0, max_length)
    longest = max(templates, key=lambda template: len(template.fixed_ids))
    cut = streams[config.model, config.task].count(partial(longest.count_cut, max_length=max_length))
    return f"cut to max_length {max_length}: {cut:,} of the train and dev rows"


def _conclude(
    plan: Plan,
    run: RunFolder,
    records: list[TrialRecord],
    placement: Placement,
    tracker: Tracker,
    console: Console,
    started: float,
) -> None:
    """Only here does a model see the test split."""
    leaders = ranked(records)
    if not leaders:
        write_json(run.summary, summarise(plan, records))
        causes = dict.fromkeys(record.reason for record in records if record.status == "failed")
        raise UserError(f"no trial completed: {'; '.join(map(str, causes))}. The details are in {run.log}")
    winner, pairs = leaders[0], plan.data.splits["test"]
    assert winner.best is not None
    run.promote(winner.number)
    if (test := earlier_test_metrics(run.summary, winner)) is None:
        with console.counting(f"scoring the test split with trial {winner.number}", len(pairs)) as advance:
            scores = score_on_cluster(run.best, pairs, placement, advance)
        test = compute_metrics(pairs["label"].to_numpy(), scores, winner.best.threshold)
    summary = summarise(plan, records, test, tracker.model_uri(winner.number))
    write_json(run.summary, summary)
    try:
        tracker.log_result(winner, test, run.summary)
    except Exception as error:
        console.say(f"MLflow is behind ({type(error).__name__}). Repeat with --name {run.path.name} to update it.")
    for line in closing_lines(summary, run, started):
        console.say(line)
