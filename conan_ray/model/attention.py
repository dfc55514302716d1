"""Attention among packed tokens: spread over the padded grid, attended, and collected again."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from conan_ray.model.batch import Batch
from conan_ray.model.kernels import dropout as cheap_dropout

# Not cuDNN's, which builds a plan for each new shape.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

# A context variable, since hooks take no arguments and threads may score with one model at once.
_batch_and_mask: ContextVar[tuple[Batch, torch.Tensor]] = ContextVar("packing")


@contextmanager
def packing(batch: Batch) -> Iterator[None]:
    token = _batch_and_mask.set((batch, _additive_mask(batch)))
    try:
        yield
    finally:
        _batch_and_mask.reset(token)


def current_batch() -> Batch:
    return _batch_and_mask.get()[0]


def on_grid(rows: torch.Tensor) -> torch.Tensor:
    """[tokens, heads, size] to [sequences, heads, length, size]"""
    batch = current_batch()
    return _Spread.apply(rows, batch).unflatten(0, batch.ids.shape).transpose(1, 2)


def attend(
    query: torch.Tensor,  # on the grid, as are key and value
    key: torch.Tensor,
    value: torch.Tensor,
    scaling: float,
    dropout: float,
    further_scores: torch.Tensor | None = None,  # [sequences, heads, length, length], not yet scaled
) -> torch.Tensor:
    """[1, tokens, heads, head size]"""
    batch, bias = _batch_and_mask.get()
    if further_scores is not None:
        bias = torch.add(bias, further_scores, alpha=scaling)
    if dropout and query.device.type == "cpu":  # torch has no fused CPU kernel with dropout
        weights = torch.add(bias, (query @ key.mT).float(), alpha=scaling).softmax(-1)
        output = cheap_dropout(weights, dropout) @ value
    else:
        with sdpa_kernel(_ATTENTION_KERNELS):
            output = F.scaled_dot_product_attention(query, key, value, bias, dropout, scale=scaling)
    return _Collect.apply(output.transpose(1, 2).flatten(0, 1), batch)[None]


def _additive_mask(batch: Batch) -> torch.Tensor:
    """[sequences, 1, length, length]: every token sees the text and its own branch."""
    keys, queries = batch.branches[:, None, None, :], batch.branches[:, None, :, None]
    device = keys.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    return torch.where((keys == 0) | ((keys == queries) & (keys > 0)), 0, -torch.inf).to(dtype)


class _Spread(torch.autograd.Function):
    """Packed rows into the grid. Padding gets any row, since nothing reads it and so no gradient reaches it."""

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, batch: Batch) -> torch.Tensor:
        ctx.batch = batch
        return rows.index_select(0, batch.sources)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient.index_select(0, ctx.batch.cells), None


class _Collect(torch.autograd.Function):
    """The grid's cells as packed rows. They are distinct, so unlike in torch's indexing no gradient is a sum."""

    @staticmethod
    def forward(ctx: Any, grid: torch.Tensor, batch: Batch) -> torch.Tensor:
        ctx.batch = batch
        return grid.index_select(0, batch.cells)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        grid = gradient.new_zeros(len(ctx.batch.sources), *gradient.shape[1:])
        return grid.index_copy_(0, ctx.batch.cells, gradient), None
