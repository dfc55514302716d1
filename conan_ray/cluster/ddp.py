"""A trial on Ray Train: DDP with gloo on CPUs and NCCL on GPUs."""

import os
import re
import uuid
from contextlib import suppress
from typing import Any

import ray
import ray.train
import torch.distributed as dist
from ray._private.state import state as cluster_state
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.train.torch import TorchTrainer
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError
from ray.util.placement_group import PlacementGroup, remove_placement_group

from conan_ray.cluster.rendezvous import NodeAddressConfig
from conan_ray.cluster.trial import Trial, run_trial
from conan_ray.errors import UserError
from conan_ray.storage.places import StorageError
from conan_ray.training.events import Outcome

_BROKEN_CONNECTION = re.compile(r"Connection (closed|reset) by peer|Broken pipe|gloo/transport")


class WorkerLostError(Exception):
    """A worker's process died, which unlike an exception in it may not happen again."""


def run_on_ray_train(trial: Trial) -> Outcome:
    placement, scratch, name = trial.placement, trial.run.scratch, f"train-{uuid.uuid4().hex}"
    # Ray Train notices that its workers have ended only at its next poll.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
    trainer = _Trainer(
        lambda: run_trial(trial, ray.train.get_context().get_world_rank()),  # type: ignore[arg-type]
        torch_config=NodeAddressConfig("nccl" if placement.device == "cuda" else "gloo"),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.device == "cuda",
            resources_per_worker=placement.worker_resources,
        ),
        run_config=ray.train.RunConfig(name=name, storage_path=scratch.path, storage_filesystem=scratch.filesystem),
    )
    try:
        return trainer.fit().return_value  # type: ignore[attr-defined]  # Ray's hints describe Train V1
    except ray.train.WorkerGroupError as error:
        # When one rank fails, for whatever cause, the others fail on their broken connections.
        causes = [failure for failure in error.worker_failures.values() if not _is_a_broken_connection(failure)]
        if not causes or any(isinstance(cause, WorkerHealthCheckFailedError) for cause in causes):
            raise WorkerLostError from error
        raise causes[0] from error
    except ray.train.ControllerError as error:
        failure = error.controller_failure
        if isinstance(failure, ray.exceptions.RayTaskError) and not _is_a_broken_connection(failure.cause):
            raise UserError(f"the DDP workers cannot start: {failure.cause}") from error
        raise WorkerLostError from error  # such as a node that went while the ranks were starting
    finally:
        with suppress(StorageError):
            (scratch / name).remove()


def free_orphaned_workers() -> None:
    """Give back the resources of this job's Ray Train controllers that were killed, which Ray holds until it ends."""
    job = ray.get_runtime_context().get_job_id()
    for stored in cluster_state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(stored)
        creator = ray.ActorID(group.creator_actor_id) if group.creator_actor_id else ray.ActorID.nil()
        if group.creator_job_id.hex() == job and group.state != group.REMOVED and not creator.is_nil():
            actor = cluster_state.actor_table(creator.hex())
            if actor.get("State") == "DEAD" and actor.get("ActorClassName") == "TrainController":
                remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))


class _Trainer(TorchTrainer):
    """Without two of Ray's helpers, each a further process per trial.

    Its cleaner frees nothing where there is no dashboard, and then never ends. Its data manager splits data sets
    among the ranks, and ours each read the whole stream.
    """

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [
            callback
            for callback in callbacks
            if not isinstance(callback, PlacementGroupCleanerCallback | DatasetsCallback)
        ]


def _is_a_broken_connection(failure: BaseException) -> bool:
    if isinstance(failure, dist.DistError):
        return True
    return isinstance(failure, RuntimeError) and bool(_BROKEN_CONNECTION.search(str(failure)))
