"""Sequences as tensors, for the padded and for the packed encoder."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from conan_ray.model.patterns import TokenSequence

# Tokens in one pass. A CPU is fastest while activations stay in its cache; a GPU wants to be filled.
TOKEN_BUDGET = {"cpu": 2048, "cuda": 16384}
PADDING = -1  # in place of a branch


class Batch(NamedTuple):
    """A padded grid of sequences, and which of its cells the packed encoder computes."""

    ids: torch.Tensor  # [sequences, length], as are the next three
    type_ids: torch.Tensor
    positions: torch.Tensor
    branches: torch.Tensor  # 0 for text, from 1 for the patterns of the shared layout, or PADDING
    cells: torch.Tensor  # [tokens], ascending indices into the flattened grid
    sources: torch.Tensor  # [sequences * length], each computed cell's place among the tokens
    reads: torch.Tensor  # [outputs], the tokens that the head reads

    def to(self, device: torch.device) -> Batch:
        return Batch(*(send(tensor, device) for tensor in self))


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Through pinned memory, since any other copy to a GPU may wait for its queue."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def collate(
    sequences: Sequence[TokenSequence], pad_id: int, pad_left: bool = False, min_length: int = 0, min_tokens: int = 0
) -> Batch:
    """Padding cells make up `min_tokens`, so that shapes repeat and kernels built for them are reused."""
    lengths = np.array([len(sequence.ids) for sequence in sequences])
    length = max(int(lengths.max()), min_length)
    real = np.arange(length) < lengths[:, None]
    if pad_left:
        real = real[:, ::-1]

    def grid(rows: Iterable[Iterable[int]], padding: int = 0) -> np.ndarray:
        values = np.full(real.shape, padding)
        values[real] = np.fromiter(chain.from_iterable(rows), np.int64)
        return values

    ids, type_ids = grid((s.ids for s in sequences), pad_id), grid(s.type_ids for s in sequences)
    if sequences[0].branches:
        positions, branches = grid(s.positions for s in sequences), grid((s.branches for s in sequences), PADDING)
        is_read = (branches > 0) & (positions == 0)
    else:
        positions, branches = (real.cumsum(1) - 1) * real, np.where(real, 0, PADDING)
        is_read = real & (positions == 0)
    computed = real.flatten()
    computed[np.flatnonzero(~computed)[: max(min_tokens - int(lengths.sum()), 0)]] = True
    sources = np.maximum(computed.cumsum() - 1, 0)
    arrays = (ids, type_ids, positions, branches, np.flatnonzero(computed), sources, sources[is_read.flatten()])
    return Batch(*map(torch.from_numpy, arrays))


def under_budget(ascending_lengths: Sequence[int], budget: int) -> Iterator[slice]:
    """Runs of sequences that hold at most `budget` tokens, and pad to at most three times that."""
    start = tokens = 0
    for position, length in enumerate(ascending_lengths):
        if position > start and (tokens + length > budget or (position - start + 1) * length > 3 * budget):
            yield slice(start, position)
            start, tokens = position, 0
        tokens += length
    if ascending_lengths:
        yield slice(start, len(ascending_lengths))
