"""Joining a Ray cluster, or starting a private one."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray._private import ray_constants, services

from conan_ray.cluster.environment import SINGLE_MACHINE
from conan_ray.errors import UserError

_LOOPBACK = ("127.0.0.1:", "localhost:", "[::1]:")


@contextmanager
def ray_session() -> Iterator[bool]:
    """The caller's session, else the cluster in RAY_ADDRESS (a submitted job has it), else one of our own.

    Gives whether further nodes may join it.
    """
    if ray.is_initialized():
        yield True
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    on_sigterm = signal.getsignal(signal.SIGTERM)
    if address == "local":
        _stay_on_loopback()
        # Ray counts the machine's cores, not those that a scheduler or `taskset` gave this process.
        ray.init(address="local", include_dashboard=False, num_cpus=_granted_cpus())
    else:
        _join(address)
    if threading.current_thread() is threading.main_thread():
        # In place of Ray's crash reporter, which aborts the process three seconds after the signal.
        signal.signal(signal.SIGTERM, on_sigterm if callable(on_sigterm) else signal.getsignal(signal.SIGTERM))
    try:
        yield address != "local"
    finally:
        ray.shutdown()


def _join(address: str) -> None:
    if "://" in address:
        raise UserError(
            f"RAY_ADDRESS is {address}, which takes submitted jobs: run this through `ray job submit`, "
            "or unset RAY_ADDRESS to run on this machine"
        )
    # Ray turns 127.0.0.1 into the machine's outer address, where a head from `conan-ray start` does not listen.
    local_head = services.find_bootstrap_address(None) or ""
    if local_head.startswith(_LOOPBACK) and address.startswith(("auto", *_LOOPBACK)):
        _stay_on_loopback()
    try:
        ray.init()
    except ConnectionError as error:
        raise UserError(f"cannot reach the Ray cluster at RAY_ADDRESS={address}: {error}") from error


def _stay_on_loopback() -> None:
    os.environ.update(SINGLE_MACHINE)
    ray_constants.ENABLE_RAY_CLUSTER = False  # Ray read its variable on import


def _granted_cpus() -> int | None:
    if hasattr(os, "sched_getaffinity") and (granted := len(os.sched_getaffinity(0))) != os.cpu_count():
        return granted
    return None
