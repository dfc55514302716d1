"""The ranks that train one model together; a single process is a team of one."""

from typing import Any

import torch.distributed as dist


class Team:
    def __init__(self) -> None:
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        # gloo even beside NCCL, so that a small message does not wait for the GPU's queue
        self._group: Any = dist.new_group(backend="gloo") if self.size > 1 else None

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, in rank order."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self._group)
        return values

    def leaders[T](self, value: T) -> T:
        return self.gather(value)[0]
