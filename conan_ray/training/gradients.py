"""The gradient of one update, over micro-batches and ranks."""

from contextlib import nullcontext

import torch
from torch.nn.parallel import DistributedDataParallel

from conan_ray.config.settings import Precision
from conan_ray.model.batch import TOKEN_BUDGET, under_budget
from conan_ray.model.network import Network
from conan_ray.model.precision import autocast
from conan_ray.training.batches import Example


def weighted_loss(logits: torch.Tensor, accepted: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Cross-entropy, where a target may be several classes whose probabilities add up."""
    return (weights * (logits.logsumexp(-1) - logits.masked_fill(~accepted, -torch.inf).logsumexp(-1))).sum()


class Gradients:
    def __init__(self, network: Network, precision: Precision, ranks: int, scaler: torch.amp.GradScaler) -> None:
        self._network, self._precision, self._ranks, self._scaler = network, precision, ranks, scaler
        self._ddp = None
        if ranks > 1:
            self._ddp = DistributedDataParallel(
                network,
                broadcast_buffers=False,
                gradient_as_bucket_view=True,
                find_unused_parameters=not network.packed,  # XLNet has some
            )

    def compute(self, examples: list[Example]) -> torch.Tensor:
        """Set each parameter's gradient. Returns this rank's part of the loss, without waiting for the device."""
        self._network.zero_grad()
        device = self._network.device
        runs = list(under_budget([len(example.sequence.ids) for example in examples], TOKEN_BUDGET[device.type]))
        total = torch.zeros((), device=device)
        for run in runs:
            sequences, accepted, weights = zip(*examples[run], strict=True)
            targets = [torch.tensor(values).to(device, non_blocking=True) for values in (accepted, weights)]
            with self._ddp.no_sync() if self._ddp and run is not runs[-1] else nullcontext():
                with autocast(self._precision, device):
                    logits = (self._ddp or self._network)(self._network.collate(sequences))
                loss = weighted_loss(logits, *targets)
                # DDP averages over ranks, but the weights already divide by the global count.
                self._scaler.scale(loss * self._ranks).backward()
            total += loss.detach()
        return total
