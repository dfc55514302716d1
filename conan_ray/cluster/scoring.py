"""Scoring with a saved model on the cluster's devices."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import ray

from conan_ray.cluster.placement import Placement
from conan_ray.cluster.trial import prepare_worker
from conan_ray.model.classifier import OnScored, PairClassifier


def score_on_cluster(folder: Path, pairs: pa.Table, placement: Placement, on_scored: OnScored) -> np.ndarray:
    if placement.device == "cpu" and placement.single_node:  # saves starting a process
        cpus = placement.cpus_per_worker * placement.workers * placement.concurrent_trials  # the trials are over
        placement = replace(placement, cpus_per_worker=cpus)
        return _score(folder, pairs, placement, on_scored)
    task = ray.remote(num_cpus=placement.cpus_per_worker, num_gpus=placement.gpus_per_worker)(_score)
    return ray.get(task.remote(folder, pairs, placement, None))


def _score(folder: Path, pairs: pa.Table, placement: Placement, on_scored: OnScored | None) -> np.ndarray:
    return PairClassifier.from_pretrained(folder, str(prepare_worker(placement))).score(pairs, on_scored)
