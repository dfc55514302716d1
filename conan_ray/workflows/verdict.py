"""A result in words: the last lines of a search, and what `evaluate` prints."""

import shlex
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from conan_ray.evaluation.assessment import verdict_on_controls
from conan_ray.storage.runs import DEFAULT_STORAGE, RunFolder, storage_place
from conan_ray.workflows.console import duration, figures, settings_line


def closing_lines(summary: Mapping[str, Any], run: RunFolder, started: float) -> list[str]:
    best, metric = summary["best"], summary["metric"]
    statuses = Counter(trial["status"] for trial in summary["trials"])
    tally = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))
    lines = [
        f"Done in {duration(time.time() - started)}: {tally}.",
        f"Winner: trial {best['id']}  {settings_line(best['params'])}".rstrip(),
    ]
    for split, found in best["assessments"].items():
        shown = ("auc_norm", "accuracy") if split == "test_dir" else (metric, "f1", "precision", "recall")
        lines.append(f"  {split:5} {figures(found['metrics'], shown, found['intervals'])}")
    if len(best["seeds"]) > 1:
        spreads = (f"{split} {_spread(found[metric])}" for split, found in best["over_seeds"].items())
        lines.append(f"  {metric} over {len(best['seeds'])} seeds: {', '.join(spreads)}")
    for split, found in best["assessments"].items():
        if "controls" in found:
            lines += (f"  {line}" for line in control_lines(found, split))
    storage = run.place.parent
    where = "" if storage == storage_place(DEFAULT_STORAGE) else f" --storage {shlex.quote(str(storage))}"
    return [
        *lines,
        f"  model  {run.best}  (threshold {best['threshold']:.4f})",
        f"  report {run.report}",
        f"Next: conan-ray predict {shlex.quote(str(run.best))} PAIRS.csv -o scored.csv",
        f"      conan-ray ui{where}",
    ]


def control_lines(assessment: Mapping[str, Any], split: str) -> list[str]:
    metric = assessment["judged_by"]
    controls = ", ".join(f"{name} {found['metrics'][metric]:.4f}" for name, found in assessment["controls"].items())
    lines = [f"Controls on {split} ({metric}): {controls}. {verdict_on_controls(assessment)}"]
    if (share := assessment.get("directions_disagree")) is not None:
        lines.append(f"The two directions disagree on {share:.1%} of the pairs.")
    return lines


def evaluation_lines(result: Mapping[str, Any]) -> list[str]:
    against = result.get("against")
    threshold = f"threshold {result['threshold']:.4f} ({result['threshold_rule']})"
    lines = [
        f"{result['rows']:,} pairs of {result['split']}, {threshold}",
        f"{'':22} {'value':7} {'95% interval':18}" + "other   difference (95% interval)    p" * bool(against),
    ]
    for name, (low, high) in result["intervals"].items():
        line = f"{name:22} {result[name]:.4f}  {low:.4f} to {high:.4f}  "
        if against:
            lead = against["lead"][name]
            low, high = lead["interval"]
            line += f"{against[name]:.4f}  {lead['difference']:+.4f} ({low:+.4f} to {high:+.4f}) {lead['p']:.3f}"
        lines.append(line)
    if undefined := [name for name, value in result.items() if value is None]:
        lines.append(f"Undefined with one class: {', '.join(undefined)}.")
    lines += control_lines(result, result["split"])
    if against:
        low, high = against["lead"][metric := result["judged_by"]]["interval"]
        finding = "is better than" if low > 0 else "is worse than" if high < 0 else "does not clearly differ from"
        lines.append(f"On {metric}, this model {finding} the other.")
    return [line.rstrip() for line in lines]


def _spread(found: Mapping[str, float]) -> str:
    return f"{found['mean']:.4f} +/- {found['deviation']:.4f}"
