"""One trial, as each of its workers runs it."""

import gc
import json
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache

import torch

from conan_ray.cluster.environment import turn_telemetry_off
from conan_ray.cluster.nodes import require_visible
from conan_ray.cluster.placement import Placement
from conan_ray.cluster.streams import TokenStreams
from conan_ray.config.settings import Config
from conan_ray.config.space import settings_in_effect
from conan_ray.errors import UserError
from conan_ray.model.card import CARD, model_card
from conan_ray.model.memory import reuse_freed_memory
from conan_ray.model.pretrained import Pretrained
from conan_ray.model.spec import DEV_SCORES
from conan_ray.storage.formats import MODEL_MANIFEST
from conan_ray.storage.runs import RunFolder
from conan_ray.training.batches import TrainingData
from conan_ray.training.checkpoints import Checkpoints
from conan_ray.training.events import Observer, Outcome
from conan_ray.training.loop import fit


@dataclass(frozen=True)
class Trial:
    number: int
    config: Config
    seed: int
    pretrained: Pretrained
    streams: TokenStreams
    placement: Placement
    observer: Observer
    run: RunFolder
    data_name: str
    data_digest: str


def run_trial(trial: Trial, rank: int = 0) -> Outcome:
    """Train, from the last checkpoint if there is one, and save the best epoch.

    A process that ran other trials gives what a fresh one would.
    """
    device = prepare_worker(trial.placement)
    require_visible(trial.run.manifest)  # a node that joined late has not been checked
    gc.collect()  # hooks tie the last trial's weights into cycles
    if not gc.get_freeze_count():
        gc.freeze()  # so that later collections skip the libraries' million objects
    config, streams = trial.config, trial.streams
    classifier = trial.pretrained.new_classifier(config, trial.seed)
    with _blaming_the_node():
        classifier.network.to(device)
    data = TrainingData(streams.windows, streams.train_rows, streams.dev_table(), streams.token_ids)
    with closing(Checkpoints(trial.run.checkpoints_of(trial.number), config.resources.checkpoint_every)) as checkpoints:
        outcome = fit(classifier, data, config, trial.seed, trial.observer, checkpoints)
    if rank == 0 and outcome.dev_scores is not None:
        origin = {"trial": trial.number, "data_name": trial.data_name, "data_digest": trial.data_digest}
        classifier.spec = replace(classifier.spec, **origin)  # type: ignore[arg-type]
        with trial.run.model_of(trial.number).writing(MODEL_MANIFEST) as folder:
            classifier.save_pretrained(folder)
            (folder / DEV_SCORES).write_text(json.dumps(outcome.dev_scores.tolist()))
            settings = settings_in_effect(config, trial.seed)
            (folder / CARD).write_text(
                model_card(classifier.spec, settings, {"dev": {"metrics": outcome.best.metrics}})
            )
    return replace(outcome, dev_scores=None)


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
    with _blaming_the_node():
        return torch.device("cuda", torch.cuda.current_device()) if placement.device == "cuda" else torch.device("cpu")


@contextmanager
def _blaming_the_node() -> Iterator[None]:
    """A card that cannot even take the model would fail one trial after another."""
    try:
        yield
    except (RuntimeError, AssertionError) as error:  # the second from a torch that was built without CUDA
        cause = str(error).partition("\n")[0]
        raise UserError(f"the GPU on the node {socket.gethostname()} cannot be used: {cause}") from error
