"""A run's result: summary.json, and the last lines of output."""

import json
import shlex
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from conan_ray.evaluation.metrics import Metrics
from conan_ray.training.events import TrialRecord, ranked
from conan_ray.workflows.console import duration, figures, settings_line
from conan_ray.workflows.plan import Plan
from conan_ray.workflows.storage import FORMAT, RunFolder, storage_folder


def summarise(
    plan: Plan, records: Sequence[TrialRecord], test: Metrics | None = None, model_uri: str | None = None
) -> dict[str, Any]:
    best = None
    if (leaders := ranked(records)) and (winner := leaders[0]).best:
        config = asdict(plan.trial_config(winner))
        del config["search"]
        best = {
            "id": winner.number,
            "params": winner.params,
            "config": config,
            "threshold": winner.best.threshold,
            "model_uri": model_uri,
            "model_revision": plan.pretrained[config["model"]].revision,
            "dev": winner.best.metrics,
            "test": test,
        }
    data = {"name": plan.data.name, "digest": plan.data.digest, "notes": plan.data.notes}
    trials = [_trial(record) for record in records]
    return {"format": FORMAT, "data": data, "metric": plan.config.metric, "best": best, "trials": trials}


def earlier_test_metrics(summary: Path, winner: TrialRecord) -> Metrics | None:
    """What an earlier launch measured, if the winner is still the same."""
    best = json.loads(summary.read_bytes())["best"] if summary.exists() else None
    return best["test"] if best and best["id"] == winner.number else None


def closing_lines(summary: Mapping[str, Any], run: RunFolder, started: float) -> list[str]:
    best = summary["best"]
    statuses = Counter(trial["status"] for trial in summary["trials"])
    tally = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))
    shown = (summary["metric"], "auc", "f1", "precision", "recall")
    storage = run.path.parent
    where = "" if storage == storage_folder("~/conan_results") else f" --storage {shlex.quote(str(storage))}"
    return [
        f"Done in {duration(time.time() - started)}: {tally}.",
        f"Winner: trial {best['id']}  {settings_line(best['params'])}".rstrip(),
        f"  dev   {figures(best['dev'], shown)}",
        f"  test  {figures(best['test'], shown)}",
        f"  model {run.best}  (threshold {best['threshold']:.4f})",
        f"Next: conan-ray predict {shlex.quote(str(run.best))} PAIRS.csv -o scored.csv",
        f"      conan-ray ui{where}",
    ]


def _trial(record: TrialRecord) -> dict[str, Any]:
    return {
        "id": record.number,
        "status": record.status,
        "params": record.params,
        "seed": record.seed,
        "dev": record.best and record.best.metrics,
        "threshold": record.best and record.best.threshold,
        "best_epoch": record.best and record.best.epoch,
        "precision": record.precision,
        "seconds": record.seconds,
        "reason": record.reason,
    }
