"""A model's figures on one split, with all that says how far to trust them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from conan_ray.config.settings import Task
from conan_ray.evaluation.bootstrap import Resampled
from conan_ray.evaluation.controls import fit_controls


def assess(
    splits: Mapping[str, pa.Table], task: Task, split: str, directions: np.ndarray, threshold: float, metric: str
) -> dict[str, Any]:
    """`directions` holds each pair's score per direction. `metric` decides whether a control is beaten.

    Where there is no dev split, the controls choose their thresholds on `split` itself, to their advantage.
    """
    pairs = splits[split]
    labels = pairs["label"].to_numpy()
    model = Resampled(labels, directions.min(axis=1), threshold)
    if split == "test_dir":  # Levy/Holt's pairs that hold in one direction only
        # A control that learns from all pairs is far weaker here, and would flatter the model.
        splits, metric = _one_way_pairs(splits), "auc_norm"
    if model.metrics[metric] is None:  # the split has one class
        metric = "accuracy"
    controls = {}
    for name, (scorer, cut) in fit_controls(task, splits.get("train"), splits.get("dev", pairs)).items():
        control = Resampled(labels, scores := scorer(pairs), cut)
        leads = model.lead_over(control)
        # Under the precision-recall curve even noise has more area than a constant score.
        deciding = {metric, "roc_auc"} & leads.keys() if np.ptp(scores) == 0 else {metric}
        beaten = all(leads[one]["interval"][0] > 0 for one in deciding)
        controls[name] = {"metrics": control.metrics, "lead": leads[metric], "beaten": beaten}
    assessment = {"metrics": model.metrics, "intervals": model.intervals(), "judged_by": metric, "controls": controls}
    if directions.shape[1] == 2:
        return assessment | {"directions_disagree": float(np.mean(np.not_equal(*(directions > threshold).T)))}
    return assessment


def verdict_on_controls(assessment: Mapping[str, Any]) -> str:
    unbeaten = [name for name, control in assessment["controls"].items() if not control["beaten"]]
    if not unbeaten:
        return f"The model beats every control on {assessment['judged_by']}."
    return f"The model does not clearly beat these controls on {assessment['judged_by']}: {', '.join(unbeaten)}."


def _one_way_pairs(splits: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
    """Of train and dev, the pairs whose reverse is there too, with the other label."""
    rows = {name: splits[name].to_pylist() for name in ("train", "dev") if name in splits}
    labels = {(row["premise"], row["hypothesis"]): row["label"] for split in rows.values() for row in split}
    one_way = {
        name: [labels.get((row["hypothesis"], row["premise"])) == 1 - row["label"] for row in split]
        for name, split in rows.items()
    }
    return {name: splits[name].filter(kept) for name, kept in one_way.items() if any(kept)}
