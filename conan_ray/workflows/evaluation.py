"""`evaluate`: a saved model on labelled pairs, on this machine, without Ray."""

import math
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from conan_ray.config.settings import Config, ScoringPrecision
from conan_ray.data.pairs import PairData
from conan_ray.data.writing import check_output_path, write_table
from conan_ray.errors import UserError
from conan_ray.evaluation.assessment import assess
from conan_ray.evaluation.bootstrap import Resampled
from conan_ray.evaluation.metrics import best_threshold
from conan_ray.model.memory import reuse_freed_memory
from conan_ray.model.spec import ModelSpec
from conan_ray.workflows.console import Console
from conan_ray.workflows.models import model_folder
from conan_ray.workflows.prediction import with_scores
from conan_ray.workflows.request import load_stated_pairs
from conan_ray.workflows.submission import require_lasting


class _Scored(NamedTuple):
    directions: np.ndarray
    threshold: float
    rule: str


def evaluate(
    model: str,
    config: Config,
    *,
    data_dir: Path | None = None,
    split: str | None = None,
    threshold: str | None = None,
    scores_file: Path | None = None,
    against: str | None = None,
    precision: ScoringPrecision = "fp32",
    storage: str | None = None,
) -> dict[str, Any]:
    """The metrics on one split, with their intervals, the controls, and any paired test."""
    if scores_file:
        require_lasting("--scores", scores_file)
        check_output_path(scores_file)
    rule = threshold if threshold in (None, "saved", "dev") else _number(threshold)
    data = load_stated_pairs(config, data_dir, for_training=False)
    split = split or ("all" if "all" in data.splits else "test")
    for needed in (split, "dev") if rule == "dev" else (split,):
        if needed not in data.splits:
            raise UserError(f"{config.data} has no {needed} split; it has {', '.join(data.splits)}")
    console = Console(sys.stderr)
    for note in data.notes:
        console.say(note)
    with ExitStack() as stack:
        folders = [stack.enter_context(model_folder(name, storage)) for name in (model, against) if name]
        # A file's column names are only a hint, which --task may have overruled in training.
        task = data.task if data.is_benchmark and data.task else ModelSpec.read(folders[0]).task
        ours, *others = (_score(folder, data, split, rule, precision, console) for folder in folders)

    pairs, scores = data.splits[split], ours.directions.min(axis=1)
    if scores_file:
        rows = pairs.select(["id", "premise", "hypothesis", "label"])
        write_table(with_scores(rows, pa.array(scores), ours.threshold), scores_file)
    assessment = assess(data.splits, task, split, ours.directions, ours.threshold, data.metric)
    result = {**assessment.pop("metrics"), "threshold": ours.threshold, "threshold_rule": ours.rule, "split": split}
    for other in others:
        labels = pairs["label"].to_numpy()
        rival = Resampled(labels, other.directions.min(axis=1), other.threshold)
        lead = Resampled(labels, scores, ours.threshold).lead_over(rival)
        assessment["against"] = {**rival.metrics, "threshold": other.threshold, "lead": lead}
    return result | assessment


def _score(
    folder: Path, data: PairData, split: str, rule: str | float | None, precision: ScoringPrecision, console: Console
) -> _Scored:
    from conan_ray.model.classifier import PairClassifier

    reuse_freed_memory()
    classifier = PairClassifier.from_pretrained(folder, precision=precision)

    def directions_of(name: str) -> np.ndarray:
        with console.counting("scoring", len(data.splits[name])) as advance:
            return classifier.score_directions(data.splits[name], advance)

    directions, spec = directions_of(split), classifier.spec
    if rule == "dev":
        dev = directions if split == "dev" else directions_of("dev")
        return _Scored(
            directions, best_threshold(data.splits["dev"]["label"].to_numpy(), dev.min(axis=1)), "tuned on dev"
        )
    if isinstance(rule, float):
        return _Scored(directions, rule, "as given")
    if (
        rule is None
        and data.is_benchmark
        and spec.data_name not in (None, data.name)
        and spec.data_digest != data.digest
    ):
        return _Scored(directions, 0.0, f"transfer from {spec.data_name}")  # the CONAN paper's rule
    return _Scored(directions, spec.threshold, "saved")


def _number(threshold: str | None) -> float:
    try:
        value = float(str(threshold))
    except ValueError:
        value = math.nan
    if not -1 <= value <= 1:
        raise UserError(f"--threshold must be saved, dev or a number between -1 and 1, not {threshold!r}")
    return value
