"""Sequences as tensors, for the padded and for the packed encoder."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from conan_ray.model.patterns import TokenSequence

# Tokens in one pass. A CPU is fastest while activations stay in its cache; a GPU wants to be filled.
TOKEN_BUDGET = {"cpu": 2048, "cuda": 16384}


class Batch(NamedTuple):
    """A padded grid of sequences, and which of its cells the packed encoder computes."""

    ids: torch.Tensor  # [sequences, length]
    type_ids: torch.Tensor  # [sequences, length]
    mask: torch.Tensor  # [sequences, length], true for real tokens
    cells: torch.Tensor  # [tokens], ascending indices into the flattened grid
    firsts: torch.Tensor  # [sequences], where each one begins among the cells

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


def collate(
    sequences: Sequence[TokenSequence],
    pad_id: int,
    pad_left: bool = False,
    min_length: int = 0,
    min_tokens: int = 0,
) -> Batch:
    """Padding cells make up `min_tokens`, so that shapes repeat and kernels built for them are reused."""
    lengths = np.array([len(sequence.ids) for sequence in sequences])
    length = max(int(lengths.max()), min_length)
    mask = np.arange(length) < lengths[:, None]
    if pad_left:
        mask = mask[:, ::-1].copy()
    ids = np.full(mask.shape, pad_id)
    ids[mask] = np.fromiter(chain.from_iterable(sequence.ids for sequence in sequences), np.int64)
    type_ids = np.zeros_like(ids)
    type_ids[mask] = np.fromiter(chain.from_iterable(sequence.type_ids for sequence in sequences), np.int64)
    computed = mask.flatten()
    computed[np.flatnonzero(~computed)[: max(min_tokens - int(lengths.sum()), 0)]] = True
    cells = np.flatnonzero(computed)
    firsts = np.searchsorted(cells, np.arange(len(sequences)) * length)
    return Batch(*map(torch.from_numpy, (ids, type_ids, mask, cells, firsts)))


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
