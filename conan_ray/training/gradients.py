"""The gradient of one update, over micro-batches and ranks."""

from contextlib import nullcontext

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from conan_ray.config.settings import Precision
from conan_ray.model.batch import TOKEN_BUDGET, Batch, send, under_budget
from conan_ray.model.network import Network
from conan_ray.model.precision import autocast
from conan_ray.training.batches import Example
from conan_ray.training.graphs import GraphedBackward


def weighted_loss(logits: torch.Tensor, accepted: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Cross-entropy, where a target may be several classes whose probabilities add up."""
    return (weights * (logits.logsumexp(-1) - logits.masked_fill(~accepted, -torch.inf).logsumexp(-1))).sum()


class Gradients:
    def __init__(
        self, network: Network, precision: Precision, ranks: int, scaler: torch.amp.GradScaler, graphs: bool
    ) -> None:
        self._network, self._precision, self._ranks, self._scaler = network, precision, ranks, scaler
        self._device = network.device
        self._budget = TOKEN_BUDGET[self._device.type]
        self._ddp = self._graphs = None
        if ranks > 1:
            self._ddp = DistributedDataParallel(
                network,
                broadcast_buffers=False,
                gradient_as_bucket_view=True,
                find_unused_parameters=not network.packed,  # XLNet has some
            )
        elif graphs and network.packed and self._device.type == "cuda" and not scaler.is_enabled():
            self._graphs = GraphedBackward(self._loss, list(network.parameters()))

    def compute(self, examples: list[Example]) -> torch.Tensor:
        """Set each parameter's gradient. Returns this rank's part of the loss, without waiting for the device.

        Where memory runs out, the same update is computed again in smaller micro-batches.
        """
        lengths = [len(example.sequence.ids) for example in examples]
        while True:
            try:
                return self._accumulate([examples[run] for run in under_budget(lengths, self._budget)])
            except torch.OutOfMemoryError:
                # Under DDP the other ranks are already part of the way through the exchange.
                if self._ddp or self._budget <= lengths[0]:
                    raise
                self._budget = min(self._budget, sum(lengths)) // 2
            self.release()

    def release(self) -> None:
        """Free the gradients, and the memory that graphs hold."""
        self._graphs = None
        self._network.zero_grad()

    def _accumulate(self, micro_batches: list[list[Example]]) -> torch.Tensor:
        if self._graphs and len(micro_batches) == 1:  # larger updates keep a GPU busy anyway
            return self._graphs(self._tensors(micro_batches[0]))
        self._network.zero_grad()
        total = torch.zeros((), device=self._device)
        for examples in micro_batches:
            with self._ddp.no_sync() if self._ddp and examples is not micro_batches[-1] else nullcontext():
                loss = self._loss(*self._tensors(examples))
                # DDP averages over ranks, but the weights already divide by the global count.
                self._scaler.scale(loss * self._ranks).backward()
            total += loss.detach()
        return total

    def _tensors(self, examples: list[Example]) -> list[torch.Tensor]:
        sequences, accepted, weights, outputs = zip(*examples, strict=True)
        targets = (np.repeat(accepted, outputs, axis=0), np.repeat(weights, outputs).astype(np.float32))
        return [*(send(torch.from_numpy(t), self._device) for t in targets), *self._network.collate(sequences)]

    def _loss(self, accepted: torch.Tensor, weights: torch.Tensor, *batch: torch.Tensor) -> torch.Tensor:
        with autocast(self._precision, self._device):
            logits = (self._ddp or self._network)(Batch(*batch))
        return weighted_loss(logits, accepted, weights)
