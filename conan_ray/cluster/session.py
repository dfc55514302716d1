"""Joining a Ray cluster, or starting a private one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray._private import ray_constants

from conan_ray.cluster.environment import SINGLE_MACHINE
from conan_ray.errors import UserError


@contextmanager
def ray_session() -> Iterator[None]:
    """The caller's session, else the cluster in RAY_ADDRESS (a submitted job has it), else one of our own."""
    if ray.is_initialized():
        yield
        return
    if address := os.environ.get("RAY_ADDRESS"):
        try:
            ray.init()
        except ConnectionError as error:
            raise UserError(f"cannot reach the Ray cluster at RAY_ADDRESS={address}: {error}") from error
    else:
        os.environ.update(SINGLE_MACHINE)
        ray_constants.ENABLE_RAY_CLUSTER = False  # Ray read that variable when it was imported
        # Ray counts the machine's cores, not those that a scheduler or `taskset` gave this process.
        ray.init(address="local", include_dashboard=False, num_cpus=_granted_cpus())
    try:
        yield
    finally:
        ray.shutdown()


def _granted_cpus() -> int | None:
    if hasattr(os, "sched_getaffinity") and (granted := len(os.sched_getaffinity(0))) != os.cpu_count():
        return granted
    return None
