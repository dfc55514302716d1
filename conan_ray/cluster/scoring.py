"""Scoring with a saved model on the cluster's devices."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import ray
import ray.data
import torch

from conan_ray.cluster.nodes import get, on_node
from conan_ray.cluster.placement import Placement
from conan_ray.cluster.streams import in_order
from conan_ray.cluster.trial import prepare_worker
from conan_ray.config.settings import ScoringPrecision
from conan_ray.data.spool import read_spooled
from conan_ray.model.classifier import OnScored, PairClassifier
from conan_ray.model.neighbours import nearest_words
from conan_ray.model.spec import ModelSpec
from conan_ray.storage.places import Place


class Scored(NamedTuple):
    """With what else a summary needs of a model, so that it is fetched and loaded once."""

    directions: list[np.ndarray]  # per split, each pair's score per direction
    spec: ModelSpec
    columns: list[str]
    neighbours: list[dict[str, Any]]


def score_splits(model: Place, splits: Sequence[pa.Table], placement: Placement, on_scored: OnScored | None) -> Scored:
    """On one device."""
    if placement.device == "cpu" and placement.single_node:  # saves starting a process
        cpus = placement.cpus_per_worker * placement.workers * placement.concurrent_trials  # the trials are over
        threads = torch.get_num_threads()
        try:
            return _score(model, splits, replace(placement, cpus_per_worker=cpus), on_scored)
        finally:
            torch.set_num_threads(threads)
    task = ray.remote(num_cpus=placement.cpus_per_worker, num_gpus=placement.gpus_per_worker)(_score)
    return get(task.remote(model, splits, placement, None))


def _score(model: Place, splits: Sequence[pa.Table], placement: Placement, on_scored: OnScored | None) -> Scored:
    with model.reading() as folder:
        classifier = PairClassifier.from_pretrained(folder, str(prepare_worker(placement)))
        directions = [classifier.score_directions(pairs, on_scored) for pairs in splits]
        return Scored(directions, classifier.spec, classifier.columns, nearest_words(classifier))


def score_files(
    model: Path, precision: ScoringPrecision, files: Sequence[Path], placement: Placement
) -> Iterator[np.ndarray]:
    """The scores of each of this node's spooled files, in order, from one worker per device."""
    # Other nodes need share no folder with this one.
    shipped = (
        None if placement.single_node else ray.put({f.name: f.read_bytes() for f in model.iterdir() if f.is_file()})
    )
    with in_order():
        names = ray.data.from_items([str(file) for file in files], override_num_blocks=len(files))
        pairs = names.map_batches(_read, batch_size=None, compute=ray.data.TaskPoolStrategy(size=2), **on_node())
        scores = pairs.map_batches(
            _Scorer,
            fn_constructor_args=(model, shipped, precision, placement),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=placement.concurrent_trials),
            num_cpus=placement.cpus_per_worker,
            num_gpus=placement.gpus_per_worker,
        )
    for row in scores.iter_rows():
        yield np.frombuffer(row["scores"])


def _read(names: Any) -> pa.Table:
    """One row per file, so that Ray Data neither drops an empty one nor cuts a large one."""
    return pa.table({"file": pa.array([Path(name).read_bytes() for name in names["item"]], pa.large_binary())})


class _Scorer:
    def __init__(self, model: Path, shipped: Any, precision: ScoringPrecision, placement: Placement) -> None:
        with TemporaryDirectory(prefix="conan-") as copy:
            for name, content in (ray.get(shipped) if shipped else {}).items():
                Path(copy, name).write_bytes(content)
            device = str(prepare_worker(placement))
            self._classifier = PairClassifier.from_pretrained(copy if shipped else model, device, precision)

    def __call__(self, files: pa.Table) -> pa.Table:
        scores = [self._classifier.score(read_spooled(content)) for content in files["file"].to_pylist()]
        return pa.table({"scores": [part.tobytes() for part in scores]})
