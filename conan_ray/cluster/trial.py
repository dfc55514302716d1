"""One trial, as each of its workers runs it."""

import gc
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from conan_ray.cluster.environment import turn_telemetry_off
from conan_ray.cluster.placement import Placement
from conan_ray.cluster.streams import TokenStreams
from conan_ray.config.settings import Config
from conan_ray.model.memory import reuse_freed_memory
from conan_ray.model.pretrained import Pretrained
from conan_ray.training.batches import TrainingData
from conan_ray.training.events import Observer, Outcome
from conan_ray.training.loop import fit


@dataclass(frozen=True)
class Trial:
    config: Config
    seed: int
    pretrained: Pretrained
    streams: TokenStreams
    placement: Placement
    observer: Observer
    model_folder: Path


def run_trial(trial: Trial, rank: int = 0) -> Outcome:
    """Train, and save the best epoch. A process that ran other trials gives what a fresh one would."""
    device = prepare_worker(trial.placement)
    gc.collect()  # hooks tie the last trial's weights into cycles
    if not gc.get_freeze_count():
        gc.freeze()  # so that later collections skip the libraries' million objects
    classifier = trial.pretrained.new_classifier(trial.config, trial.seed)
    classifier.network.to(device)
    streams = trial.streams
    data = TrainingData(streams.windows, streams.train_rows, streams.dev_table(), streams.token_ids)
    outcome = fit(classifier, data, trial.config, trial.seed, trial.observer)
    if rank == 0 and not outcome.pruned:
        shutil.rmtree(trial.model_folder, ignore_errors=True)  # an interrupted attempt's
        classifier.save_pretrained(trial.model_folder)
    return outcome


def run_in_reused_actor(trial: Trial) -> Outcome:
    """Always in the same thread. Tune starts a new one per trial, and each would keep a heap of its own."""
    return _training_thread().submit(run_trial, trial).result()


@cache
def _training_thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1)


def prepare_worker(placement: Placement) -> torch.device:
    turn_telemetry_off()
    reuse_freed_memory()
    torch.set_num_threads(max(placement.cpus_per_worker, 1))  # Ray gives a job's driver one thread
    return torch.device("cuda", torch.cuda.current_device()) if placement.device == "cuda" else torch.device("cpu")
