"""The gradient of one update, over micro-batches and ranks."""

from contextlib import nullcontext

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from conan_ray.config.settings import Precision
from conan_ray.model.batch import Batch, send, under_budget
from conan_ray.model.network import Network, gpu_shape
from conan_ray.model.precision import autocast
from conan_ray.training.batches import Example
from conan_ray.training.graphs import GraphedBackward, can_capture

MAY_RUN_OUT = {"cuda"}  # of memory, and say so. On a CPU the process is killed instead.


def weighted_loss(logits: torch.Tensor, accepted: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Cross-entropy, where a target may be several classes whose probabilities add up."""
    return (weights * (logits.logsumexp(-1) - logits.masked_fill(~accepted, -torch.inf).logsumexp(-1))).sum()


class Gradients:
    def __init__(
        self, network: Network, precision: Precision, ranks: int, scaler: torch.amp.GradScaler, graphs: bool
    ) -> None:
        self._network, self._precision, self._ranks, self._scaler = network, precision, ranks, scaler
        self._device = network.device
        self._updates = 0
        self._fitted: set[tuple[int, int]] = set()
        self._ddp = self._graphs = self._flat = None
        if graphs and can_capture(network, precision):
            self._flat = _one_buffer_of_gradients(list(network.parameters()))
            self._graphs = GraphedBackward(self._loss, network, precision, scaler)
        elif ranks > 1:
            self._ddp = DistributedDataParallel(
                network,
                broadcast_buffers=False,
                gradient_as_bucket_view=True,
                find_unused_parameters=not network.packed,  # XLNet has some
            )

    @property
    def stay_in_place(self) -> bool:
        """Whether each parameter keeps one tensor as its gradient."""
        return self._flat is not None

    def compute(self, examples: list[Example]) -> torch.Tensor:
        """Set each parameter's gradient. Returns this rank's part of the loss, without waiting for the device.

        Where memory runs out, the same update is computed again in smaller micro-batches.
        """
        network = self._network
        lengths = [len(example.sequence.ids) for example in examples]
        while True:
            micro_batches = [examples[run] for run in under_budget(lengths, network.token_budget)]
            try:
                if self._graphs and len(micro_batches) == 1:  # larger updates keep a GPU busy anyway
                    loss = self._graphs(self._tensors(examples))
                    break
                last = micro_batches.pop() if self._ddp and self._has_fitted(micro_batches[-1]) else None
                loss = self._accumulate(micro_batches)
                break
            except torch.OutOfMemoryError:
                if self._graphs:  # they hold memory of their own
                    self._graphs = None
                elif not network.halve_token_budget(lengths):
                    raise
        if self._ddp:
            # A pass that exchanges gradients cannot be taken back, so it is one of a size that has fitted before,
            # or else one example that weighs nothing.
            loss += self._backward(last or [examples[0]._replace(weight=0.0)])
        elif self._flat is not None and self._ranks > 1:  # a replay calls none of DDP's hooks
            dist.all_reduce(self._flat)
        return loss

    def release(self) -> None:
        """Free the gradients, and the memory that graphs hold."""
        self._graphs = self._flat = None
        self._network.zero_grad()

    def _accumulate(self, micro_batches: list[list[Example]]) -> torch.Tensor:
        """This rank's gradient alone, from nothing."""
        self._network.zero_grad(set_to_none=not self.stay_in_place)
        total = torch.zeros((), device=self._device)
        with self._ddp.no_sync() if self._ddp else nullcontext():
            for examples in micro_batches:
                total += self._backward(examples)
                if self._updates:  # the first has the room that AdamW's moments then take
                    self._fitted.add(_size(examples))
        self._updates += 1
        return total

    def _has_fitted(self, examples: list[Example]) -> bool:
        tokens, cells = _size(examples)
        return self._device.type not in MAY_RUN_OUT or any(tokens <= t and cells <= c for t, c in self._fitted)

    def _backward(self, examples: list[Example]) -> torch.Tensor:
        loss = self._loss(*self._tensors(examples))
        # DDP averages over ranks, but the weights already divide by the global count.
        self._scaler.scale(loss * (self._ranks if self._ddp else 1)).backward()
        return loss.detach()

    def _tensors(self, examples: list[Example]) -> list[torch.Tensor]:
        sequences, accepted, weights, outputs = zip(*examples, strict=True)
        targets = (np.repeat(accepted, outputs, axis=0), np.repeat(weights, outputs).astype(np.float32))
        return [*(send(torch.from_numpy(t), self._device) for t in targets), *self._network.collate(sequences)]

    def _loss(self, accepted: torch.Tensor, weights: torch.Tensor, *batch: torch.Tensor) -> torch.Tensor:
        with autocast(self._precision, self._device):
            logits = (self._ddp or self._network)(Batch(*batch))
        return weighted_loss(logits, accepted, weights)


def _one_buffer_of_gradients(parameters: list[torch.nn.Parameter]) -> torch.Tensor:
    sizes = [p.numel() + -p.numel() % 64 for p in parameters]  # the fast kernels need aligned addresses
    flat = parameters[0].new_zeros(sum(sizes))
    for parameter, part in zip(parameters, flat.split(sizes), strict=True):
        parameter.grad = part[: parameter.numel()].view_as(parameter)
    return flat


def _size(examples: list[Example]) -> tuple[int, int]:
    """A pass's tokens and the cells of its attention, rounded as a GPU's batches are."""
    lengths = [len(example.sequence.ids) for example in examples]
    length, tokens = gpu_shape(lengths)
    return tokens, len(lengths) * length**2
