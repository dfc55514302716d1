"""`evaluate` and `predict`: a saved model on this machine, without Ray."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conan_ray.config.settings import Config
from conan_ray.data.loading import load_unlabelled
from conan_ray.data.writing import check_output_path, write_table
from conan_ray.errors import UserError
from conan_ray.model.memory import reuse_freed_memory
from conan_ray.workflows.console import Console, counted
from conan_ray.workflows.request import load_stated_pairs
from conan_ray.workflows.storage import storage_folder

if TYPE_CHECKING:
    from conan_ray.model.classifier import PairClassifier


def evaluate(
    model: str,
    config: Config,
    *,
    data_dir: Path | None = None,
    split: str | None = None,
    threshold: str = "saved",
    scores_file: Path | None = None,
    storage: str | None = None,
) -> dict[str, Any]:
    """The metrics on one split, and the threshold that they were taken at."""
    if scores_file:
        check_output_path(scores_file)
    stated_threshold = None if threshold in ("saved", "dev") else _number(threshold)
    data = load_stated_pairs(config, data_dir, for_training=False)
    split = split or ("all" if "all" in data.splits else "test")
    for needed in (split, "dev") if threshold == "dev" else (split,):
        if needed not in data.splits:
            raise UserError(f"{config.data} has no {needed} split; it has {', '.join(data.splits)}")
    console = Console(sys.stderr)
    for note in data.notes:
        console.say(note)

    from conan_ray.evaluation.metrics import best_threshold, compute_metrics

    pairs = data.splits[split]
    with _opened(model, storage) as classifier:
        scores = _score(classifier, pairs, console)
        cut = classifier.threshold if stated_threshold is None else stated_threshold
        if threshold == "dev":
            dev = data.splits["dev"]
            cut = best_threshold(
                dev["label"].to_numpy(), scores if split == "dev" else _score(classifier, dev, console)
            )
    if scores_file:
        rows = pairs.select(["id", "premise", "hypothesis", "label"])
        write_table(_with_scores(rows, pa.array(scores), cut), scores_file)
    return {**compute_metrics(pairs["label"].to_numpy(), scores, cut), "threshold": cut}


def predict(model: str, source: str, output: Path, config: Config, storage: str | None = None) -> str:
    """Write the input's rows with a score and a prediction, and say what was done."""
    check_output_path(output)
    if output.exists() and Path(source).exists() and output.samefile(source):
        raise UserError(f"-o {output} would overwrite the input; choose another file")
    rows, pairs = load_unlabelled(source, config.columns)
    whole = pc.and_(pairs["premise"].is_valid(), pairs["hypothesis"].is_valid()).to_numpy()
    scores = np.zeros(len(rows))
    with _opened(model, storage) as classifier:
        scores[whole] = _score(classifier, pairs.filter(whole), Console(sys.stderr))
    write_table(_with_scores(rows, pa.array(scores, mask=~whole), classifier.threshold), output)
    positives = int((scores[whole] > classifier.threshold).sum())
    unscored = f" {counted(int((~whole).sum()), 'row')} with a missing sentence got no score." * (not whole.all())
    return f"Wrote {counted(len(rows), 'row')} to {output}, {positives:,} predicted positive.{unscored}"


@contextmanager
def _opened(model: str, storage: str | None) -> Iterator["PairClassifier"]:
    """`model` is a folder, or an MLflow URI as in summary.json."""
    if not model.startswith("runs:/") and not Path(model).expanduser().is_dir():
        raise UserError(f"there is no saved model at {model}: name a folder such as ~/conan_results/NAME/best")
    from conan_ray.model.classifier import PairClassifier

    reuse_freed_memory()
    with TemporaryDirectory() as scratch:
        if model.startswith("runs:/"):
            from conan_ray.tracking.store import download_model

            model = str(download_model(model, storage_folder(storage), Path(scratch)))
        yield PairClassifier.from_pretrained(model)


def _score(classifier: "PairClassifier", pairs: pa.Table, console: Console) -> np.ndarray:
    with console.counting("scoring", len(pairs)) as advance:
        return classifier.score(pairs, advance)


def _with_scores(rows: pa.Table, scores: pa.Array, threshold: float) -> pa.Table:
    for name, column in {
        "score": scores,
        "prediction": pc.greater(scores, threshold).cast(pa.int8()),
    }.items():
        while name in rows.column_names:  # the input's own column of that name stays
            name = f"conan_{name}"
        rows = rows.append_column(name, column)
    return rows


def _number(threshold: str) -> float:
    try:
        value = float(threshold)
    except ValueError:
        value = math.nan
    if not -1 <= value <= 1:
        raise UserError(f"--threshold must be saved, dev or a number between -1 and 1, not {threshold!r}")
    return value
