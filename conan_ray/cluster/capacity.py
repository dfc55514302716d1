"""A cluster that changes: waiting for its first nodes, and how many trials fit on it now."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from ray.util.placement_group import placement_group, remove_placement_group

from conan_ray.cluster.placement import NoRoomError, Placement, cluster_nodes, place
from conan_ray.config.settings import Resources

_DEFAULT_WAIT_SECONDS = 900


@dataclass(frozen=True)
class Capacity:
    wanted: Resources
    trials: int
    parameters: int
    may_grow: bool  # false for a Ray that this command started

    def first_placement(self, useful_gpus: int, on_wait: Callable[[str], None]) -> Placement:
        """Where nodes may yet come, asks for one trial's resources, which is what an autoscaler acts on."""
        request, started = None, time.monotonic()
        try:
            while True:
                try:
                    return place(self.wanted, cluster_nodes(), self.trials, self.parameters, useful_gpus)
                except NoRoomError as refusal:
                    if time.monotonic() - started >= (patience := self._patience()):
                        raise NoRoomError(f"{refusal}{f' (waited {patience:.0f} s)' if request else ''}") from None
                    if request is None:
                        request = placement_group(self._one_trial())
                        on_wait(f"Waiting up to {patience:.0f} s (resources.wait) for nodes, since {refusal}")
                    time.sleep(0.5)
        finally:
            if request:
                remove_placement_group(request)

    def trials_at_once(self, placement: Placement) -> int:
        """For trials of the shape that the search began with. Any that don't fit wait, and so ask for nodes."""
        if self.wanted.concurrent_trials and self.may_grow:
            return self.wanted.concurrent_trials
        shape = replace(
            self.wanted,
            device=placement.device,
            workers=placement.workers,
            cpus_per_worker=placement.cpus_per_worker or None,
        )
        try:
            return place(shape, cluster_nodes(), self.trials, self.parameters).concurrent_trials
        except NoRoomError:
            return 1

    def _patience(self) -> float:
        if not self.may_grow:
            return 0
        if self.wanted.wait is not None:
            return self.wanted.wait
        # A head with no CPUs is there for workers to join.
        expects_nodes = self.wanted.device == "cuda" or not all(node.cpus for node in cluster_nodes())
        return _DEFAULT_WAIT_SECONDS if expects_nodes else 0

    def _one_trial(self) -> list[dict[str, float]]:
        worker: dict[str, float] = {"CPU": self.wanted.cpus_per_worker or 1}
        if self.wanted.device == "cuda":
            worker["GPU"] = self.wanted.gpus_per_worker
        return [worker] * (self.wanted.workers or 1)
