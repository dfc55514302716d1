"""`tune` and `train` from Python."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conan_ray.cluster.environment import turn_telemetry_off
from conan_ray.config.loading import with_options
from conan_ray.data.frames import as_tables
from conan_ray.errors import UserError
from conan_ray.workflows.training import tune_or_train

if TYPE_CHECKING:
    import pandas as pd

    from conan_ray.model.classifier import PairClassifier


@dataclass(frozen=True, repr=False)
class Result:
    """Unpacks as `model, trials`."""

    model: PairClassifier
    trials: pd.DataFrame  # one row each: its status, searched settings and dev metrics
    summary: dict[str, Any]  # as summary.json holds it
    location: str  # of the run

    def __iter__(self) -> Iterator[Any]:
        return iter((self.model, self.trials))

    def __repr__(self) -> str:
        return f"<Result of {len(self.trials)} trials in {self.location}>"


def tune(
    config: str | Path | Mapping[str, Any] | None = None,
    *,
    data: Any = None,
    data_dir: str | Path | None = None,
    task: str | None = None,
    model: str | Path | None = None,
    trials: int | None = None,
    time_budget: str | float | None = None,
    workers: int | None = None,
    name: str | None = None,
    storage: str | Path | None = None,
    register: str | None = None,
    dry_run: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Result | None:
    """Search for the best model, as `conan-ray tune` does, in the caller's Ray session if there is one.

    `config` is a YAML file, or a dict of the same form. `settings` are what `--set` takes, as a dict.
    `data` may also be a DataFrame, a `datasets.Dataset` or an Arrow table, or a dict of one per split.
    A dry run gives None.
    """
    fixed = with_options(
        settings or {}, task=task, model=model, trials=trials, time_budget=time_budget, workers=workers
    )
    return _run(
        config, fixed, data, data_dir, searching=True, name=name, storage=storage, register=register, dry_run=dry_run
    )


def train(
    config: str | Path | Mapping[str, Any] | None = None,
    *,
    data: Any = None,
    data_dir: str | Path | None = None,
    task: str | None = None,
    model: str | Path | None = None,
    workers: int | None = None,
    name: str | None = None,
    storage: str | Path | None = None,
    register: str | None = None,
    dry_run: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Result | None:
    """Train one configuration, once per seed, as `conan-ray train` does. The arguments are those of `tune`."""
    fixed = with_options(settings or {}, task=task, model=model, workers=workers)
    return _run(
        config, fixed, data, data_dir, searching=False, name=name, storage=storage, register=register, dry_run=dry_run
    )


def _run(config: Any, fixed: dict[str, Any], data: Any, data_dir: str | Path | None, **options: Any) -> Result | None:
    turn_telemetry_off()
    if not isinstance(config, str | Path | Mapping | None):
        raise UserError(f"config must be a YAML file or a dict, not {type(config).__name__}. (Pairs go in data=.)")
    tables = None if isinstance(data, str | Path | None) else as_tables(data)
    if data is not None:
        fixed["data"] = "pairs" if tables is not None else str(data)
    stated = Path(config) if isinstance(config, str) else config
    ended = tune_or_train(stated, fixed, tables=tables, data_dir=Path(data_dir) if data_dir else None, **options)
    if ended is None:
        return None

    import pandas as pd

    from conan_ray.model.classifier import PairClassifier

    run, summary = ended
    rows = [
        {name: trial[name] for name in ("id", "status", "seed")}
        | trial["params"]
        | {f"dev_{name}": value for name, value in (trial["dev"] or {}).items() if name != "rows"}
        | {name: trial[name] for name in ("threshold", "best_epoch", "seconds", "reason")}
        for trial in summary["trials"]
    ]
    return Result(PairClassifier.from_pretrained(str(run.best)), pd.DataFrame(rows), summary, str(run.place))
