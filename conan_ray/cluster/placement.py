"""How trials are laid out on a cluster, and the refusal of what cannot fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import ray
import torch

from conan_ray.config.settings import Resources
from conan_ray.errors import UserError

# Beyond this a small batch gains little from more threads, so further cores run further trials.
_CPUS_PER_WORKER = 4
# Weights, gradients, two moments, the best epoch's copy and activations; and the process itself.
_BYTES_PER_PARAMETER, _BYTES_PER_PROCESS = 24, 2**30


class NoRoomError(UserError):
    """The cluster, as it is now, cannot hold one trial."""


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float


@dataclass(frozen=True)
class Placement:
    device: Literal["cpu", "cuda"]
    workers: int  # per trial
    cpus_per_worker: int
    gpus_per_worker: float
    concurrent_trials: int
    single_node: bool

    @property
    def worker_resources(self) -> dict[str, float]:
        amounts = {"CPU": self.cpus_per_worker, "GPU": self.gpus_per_worker}
        return {name: amount for name, amount in amounts.items() if amount}

    def __str__(self) -> str:
        amount, unit = (self.gpus_per_worker, "GPU") if self.device == "cuda" else (self.cpus_per_worker, "CPU")
        each = f"{amount:g} {unit}{'s' if amount > 1 else ''}"
        per_trial = each if self.workers == 1 else f"{self.workers} DDP workers with {each} each"
        return f"{self.concurrent_trials} at a time, on {per_trial}"


def cluster_nodes() -> list[Node]:
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    # Ray also counts GPUs that torch cannot use: Apple's, or any beside a CPU build of torch.
    usable = len(alive) > 1 or torch.backends.cuda.is_built()
    return [Node(int(r.get("CPU", 0)), int(r.get("GPU", 0)) if usable else 0, r.get("memory", 0)) for r in alive]


def place(wanted: Resources, nodes: Sequence[Node], trials: int, parameters: int, useful_gpus: int = 1) -> Placement:
    """`useful_gpus` is how many a trial takes where the number of workers is not stated."""
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    if not cpus:
        raise NoRoomError("the Ray cluster has no CPU to prepare the data on: add a worker node")
    if wanted.device == "cuda" and not gpus:
        raise NoRoomError("resources.device is cuda, but the Ray cluster has no GPU that torch can use")
    most = min(trials, wanted.concurrent_trials or trials)
    on_gpu = gpus > 0 and wanted.device != "cpu"
    if on_gpu:
        share = wanted.gpus_per_worker
        workers = wanted.workers or (min(gpus, useful_gpus) if share == 1 else 1)
        threads = wanted.cpus_per_worker or 0  # a GPU worker reserves no core unless asked to
        slots = sum(min(n.gpus * int(1 / share), n.cpus // threads if threads else 10**6) for n in nodes)
    else:
        share, workers = 0, wanted.workers or 1
        if not wanted.concurrent_trials:
            most = min(most, max(_comfortable_cpu_workers(nodes, wanted, parameters) // workers, 1))
        threads = wanted.cpus_per_worker or _widest_threads(nodes, min(most * workers, cpus))
        slots = sum(node.cpus // threads for node in nodes)
    if slots < workers:
        needs = f"{share:g} GPU and {threads} CPU" if on_gpu else f"{threads} CPU"
        raise NoRoomError(
            f"a trial needs {workers} x ({needs}), but the Ray cluster, with {cpus} CPU and {gpus} GPU, has room "
            f"for {slots}: lower --workers or resources.cpus_per_worker, or add nodes"
        )
    device: Literal["cpu", "cuda"] = "cuda" if on_gpu else "cpu"
    return Placement(device, workers, threads, share, min(most, slots // workers), len(nodes) == 1)


def _comfortable_cpu_workers(nodes: Sequence[Node], wanted: Resources, parameters: int) -> int:
    """How many workers get a useful number of cores and fit in memory; at least one per node that has cores."""
    threads = wanted.cpus_per_worker or _CPUS_PER_WORKER
    memory = parameters * _BYTES_PER_PARAMETER + _BYTES_PER_PROCESS
    return sum(max(min(node.cpus // threads, int(node.memory // memory)), 1) for node in nodes if node.cpus)


def _widest_threads(nodes: Sequence[Node], workers: int) -> int:
    """The most cores that each of so many workers can have."""
    options = range(max(node.cpus for node in nodes), 0, -1)
    return next(threads for threads in options if sum(node.cpus // threads for node in nodes) >= workers)
