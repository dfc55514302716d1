"""`predict`: a file's rows again, with their scores, at flat memory."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conan_ray.config.settings import Config, Resources, ScoringPrecision
from conan_ray.data.spool import read_spooled
from conan_ray.data.unlabelled import Unlabelled, spool_unlabelled
from conan_ray.data.writing import check_output_path, write_tables
from conan_ray.errors import UserError
from conan_ray.model.memory import reuse_freed_memory
from conan_ray.model.spec import ModelSpec
from conan_ray.storage.places import Place
from conan_ray.workflows.console import Console, console_apart_from, counted
from conan_ray.workflows.models import model_folder
from conan_ray.workflows.submission import explaining_missing_files, require_lasting

if TYPE_CHECKING:
    from conan_ray.model.classifier import PairClassifier

# Fewer are scored before Ray's workers would have started.
RAY_FROM_ROWS = 20_000
_CORES_FOR_SEVERAL_WORKERS = 8


def predict(
    model: str, source: str, output: Path, config: Config, precision: ScoringPrecision, storage: str | None = None
) -> str:
    """Write the input's rows with a score and a prediction, and say what was done."""
    require_lasting("-o", output)
    check_output_path(output)
    if output.exists() and Path(source).exists() and output.samefile(source):
        raise UserError(f"-o {output} would overwrite the input; choose another file")
    with ExitStack() as stack:
        with explaining_missing_files():
            folder = stack.enter_context(model_folder(model, storage))
            with Place.at(output).explained("write"):
                # Beside the output, since the system's temporary folder may be in memory.
                spool = Path(stack.enter_context(TemporaryDirectory(prefix=f".{output.name}.", dir=output.parent)))
                pairs = spool_unlabelled(source, config.columns, spool.absolute())
        threshold, positives = ModelSpec.read(folder).threshold, 0
        scorer = _on_ray if _suits_ray(pairs, config.resources) else _here
        scores = stack.enter_context(scorer(folder, precision, pairs, config.resources, spool))

        def scored_pieces() -> Iterator[pa.Table]:
            nonlocal positives
            for (rows, problems), found in zip(pairs.pieces(), scores, strict=True):
                unscored, column = problems.is_valid().to_numpy(), np.zeros(len(rows))
                column[~unscored] = found
                positives += int((found > threshold).sum())
                scored = with_scores(rows, pa.array(column, mask=unscored), threshold)
                yield _with_column(scored, "problem", problems) if pairs.unscorable else scored

        write_tables(scored_pieces(), output)
    unscored = f" {counted(pairs.unscorable, 'row')} with a missing sentence got no score." * bool(pairs.unscorable)
    return f"Wrote {counted(pairs.rows, 'row')} to {output}, {positives:,} predicted positive.{unscored}"


def with_scores(rows: pa.Table, scores: pa.Array, threshold: float) -> pa.Table:
    rows = _with_column(rows, "score", scores)
    return _with_column(rows, "prediction", pc.greater(scores, threshold).cast(pa.int8()))


def _with_column(rows: pa.Table, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Table:
    while name in rows.column_names:  # the input's own column of that name stays
        name = f"conan_{name}"
    return rows.append_column(name, column)


def _suits_ray(pairs: Unlabelled, resources: Resources) -> bool:
    """With one device and no cluster, Ray would add only its start."""
    import torch

    if resources.device == "cuda" and not torch.cuda.is_available():
        return bool(os.environ.get("RAY_ADDRESS"))  # the cluster may have one
    if pairs.rows < RAY_FROM_ROWS:
        return False
    if os.environ.get("RAY_ADDRESS"):
        return True
    if resources.workers:
        return resources.workers > 1
    gpus = 0 if resources.device == "cpu" else torch.cuda.device_count()
    return gpus > 1 if gpus else torch.get_num_threads() >= _CORES_FOR_SEVERAL_WORKERS


@contextmanager
def _here(
    folder: Path, precision: ScoringPrecision, pairs: Unlabelled, resources: Resources, _: Path
) -> Iterator[Iterator[np.ndarray]]:
    import torch

    from conan_ray.model.classifier import PairClassifier

    reuse_freed_memory()
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:  # Ray gives a job's driver one thread
        torch.set_num_threads(min(os.process_cpu_count() or 1, _CORES_FOR_SEVERAL_WORKERS))
    classifier = PairClassifier.from_pretrained(
        folder, None if resources.device == "auto" else resources.device, precision
    )
    with Console(sys.stderr).counting("scoring", pairs.rows - pairs.unscorable) as advance:
        yield _scored_by(classifier, pairs, advance)


@contextmanager
def _on_ray(
    folder: Path, precision: ScoringPrecision, pairs: Unlabelled, resources: Resources, spool: Path
) -> Iterator[Iterator[np.ndarray]]:
    from conan_ray.cluster.capacity import Capacity
    from conan_ray.cluster.scoring import score_files
    from conan_ray.cluster.session import ray_session
    from conan_ray.cluster.trial import prepare_worker
    from conan_ray.model.classifier import PairClassifier

    # What is wrong with the model or the columns shows here, and not in a worker.
    classifier = PairClassifier.from_pretrained(folder, "cpu", precision)
    classifier.score(read_spooled(pairs.pair_files[0].read_bytes()).slice(0, 0))
    parameters = classifier.network.model.num_parameters()
    device = "cpu" if precision == "int8" else resources.device
    wanted = replace(resources, device=device, workers=1, concurrent_trials=resources.workers)
    with console_apart_from(spool / "ray.log") as console, ray_session() as may_grow:
        placement = Capacity(wanted, len(pairs.pair_files), parameters, may_grow).first_placement(1, console.say)
        if placement.device == "cpu" and placement.single_node and placement.concurrent_trials == 1:
            prepare_worker(placement)  # the one worker would only take these same cores
            scores = partial(_scored_by, classifier, pairs)
        else:
            console.say(f"Scoring {pairs.rows:,} rows with Ray Data: {placement}")
            scores = partial(_counted, score_files(folder, precision, pairs.pair_files, placement))
        del classifier
        with console.counting("scoring", pairs.rows - pairs.unscorable) as advance:
            yield scores(advance)


def _scored_by(classifier: PairClassifier, pairs: Unlabelled, advance: Callable[[float], None]) -> Iterator[np.ndarray]:
    return (classifier.score(read_spooled(file.read_bytes()), advance) for file in pairs.pair_files)


def _counted(pieces: Iterator[np.ndarray], advance: Callable[[float], None]) -> Iterator[np.ndarray]:
    for scores in pieces:
        advance(len(scores))
        yield scores
