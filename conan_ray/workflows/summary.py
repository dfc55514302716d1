"""A run's result, as summary.json holds it."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean, stdev
from typing import Any

from conan_ray.config.space import Range
from conan_ray.evaluation.metrics import Metrics
from conan_ray.search.importance import importances
from conan_ray.training.events import TrialRecord
from conan_ray.training.standings import contenders
from conan_ray.workflows.plan import Plan


def summarise(plan: Plan, records: Sequence[TrialRecord], best: dict[str, Any] | None) -> dict[str, Any]:
    data, metric = plan.data, str(plan.config.metric)
    rows = {name: len(pairs) for name, pairs in data.splits.items()}
    finalists = [
        {
            "params": contender.trials[0].params,
            "trials": [trial.number for trial in contender.trials],
            "dev": over_seeds([trial.best.metrics for trial in contender.trials if trial.best]),
        }
        for contender in contenders(records)
        if len(contender.trials) > 1
    ]
    return {
        "data": {
            "name": data.name,
            "digest": data.digest,
            "rows": rows,
            "notes": data.notes,
            "is_benchmark": data.is_benchmark,
        },
        "metric": metric,
        "best": best,
        "finalists": finalists,
        "trials": [_trial(record, metric) for record in records],
        "settings": plan.describe_search()[0],
        "space": {name: asdict(d) if isinstance(d, Range) else d for name, d in plan.space.dimensions.items()},
        "importance": importances(plan.space, records),
    }


def over_seeds(metrics: Sequence[Metrics]) -> dict[str, dict[str, float | None]]:
    """Each metric's mean, and the sample's standard deviation."""
    columns = {name: [value for one in metrics if (value := one[name]) is not None] for name in metrics[0]}
    return {
        name: {"mean": fmean(values), "deviation": stdev(values) if len(values) > 1 else None}
        for name, values in columns.items()
        if values and name != "rows"
    }


def _trial(record: TrialRecord, metric: str) -> dict[str, Any]:
    return {
        "id": record.number,
        "status": record.status,
        "params": record.params,
        "seed": record.seed,
        "is_repeat": record.is_repeat,
        "dev": record.best and record.best.metrics,
        "threshold": record.best and record.best.threshold,
        "best_epoch": record.best and record.best.epoch,
        "precision": record.precision,
        "seconds": record.seconds,
        "ended_after": record.ended_after,
        "reason": record.reason,
        "curve": [{"epoch": look.epoch, "loss": look.loss, "dev": look.metrics[metric]} for look in record.curve],
    }
