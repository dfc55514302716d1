"""A trial on Ray Train: DDP with gloo on CPUs and NCCL on GPUs."""

import os
import socket
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

from conan_ray.cluster.trial import Trial, run_trial
from conan_ray.training.events import Outcome


class WorkerLostError(Exception):
    """A worker's process died, which unlike an exception in it may not happen again."""


def run_on_ray_train(trial: Trial) -> Outcome:
    placement = trial.placement
    # Ray Train notices that its workers have ended only at its next poll.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
    trial.model_folder.parent.mkdir(parents=True, exist_ok=True)
    # We keep our own checkpoints, so Ray Train's folder is scratch.
    with tempfile.TemporaryDirectory(dir=trial.model_folder.parent, prefix="ray-train-") as scratch:
        trainer = TorchTrainer(
            lambda: run_trial(trial, ray.train.get_context().get_world_rank()),  # type: ignore[arg-type]
            torch_config=LoopbackConfig(folder=scratch) if placement.single_node else None,
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.device == "cuda",
                resources_per_worker={name: amount for name, amount in placement.worker_resources.items() if amount},
            ),
            run_config=ray.train.RunConfig(name=Path(scratch).name, storage_path=scratch),
        )
        try:
            return trainer.fit().return_value  # type: ignore[attr-defined]  # Ray's hints describe Train V1
        except ray.train.WorkerGroupError as error:
            failures = list(error.worker_failures.values())
            # Looked for first, since the other ranks then fail too, on their broken connections.
            if any(isinstance(failure, WorkerHealthCheckFailedError) for failure in failures):
                raise WorkerLostError from error
            raise failures[0] from error


@dataclass
class LoopbackConfig(TorchConfig):
    """Ranks on one machine meet through a file, because torch's own rendezvous listens on every interface."""

    folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _LoopbackBackend


class _LoopbackBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size = len(worker_group)
        ray.get([worker_group.execute_single_async(rank, _join, backend_config, rank, size) for rank in range(size)])


def _join(config: LoopbackConfig, rank: int, size: int) -> None:
    loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    store = dist.FileStore(str(Path(config.folder, "rendezvous")), size)
    timeout = timedelta(seconds=config.timeout_s)
    dist.init_process_group(config.backend, store=store, rank=rank, world_size=size, timeout=timeout)
