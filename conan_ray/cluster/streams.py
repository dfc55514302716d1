"""The pairs as Ray Data streams: converted and tokenised once, then read by every trial and rank."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from ray.data import DataContext
from ray.data.dataset import MaterializedDataset

from conan_ray.config.settings import Task
from conan_ray.data.nli import to_nli_rows
from conan_ray.model.tokens import SentenceTokenizer, Slot, token_ids_in

_BLOCK_ROWS = 16_384


@dataclass(frozen=True)
class TokenStreams:
    train: MaterializedDataset
    train_rows: int
    dev: MaterializedDataset
    token_ids: np.ndarray

    def windows(self, rows: int) -> Iterator[pa.Table]:
        return _tables(self.train, rows)

    def dev_table(self) -> pa.Table:
        return pa.concat_tables(_tables(self.dev))

    def blocks(self) -> Iterator[pa.Table]:
        yield from _tables(self.train)
        yield from _tables(self.dev)


def tokenise_splits(
    train: pa.Table,
    dev: pa.Table,
    task: Task,
    tokenizer: SentenceTokenizer,
    slots: Sequence[Slot],
    max_length: int,
    seed: int,
) -> TokenStreams:
    """Materialised before any trial starts, since trials may leave no CPU for Ray Data's tasks."""
    context = DataContext.get_current().copy()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False

    def tokenised(pairs: ray.data.Dataset) -> MaterializedDataset:
        return _map_blocks(pairs, tokenizer.tokenise, slots=slots, max_length=max_length).materialize()

    with DataContext.current(context):
        # Epochs shuffle only within a window, and a file may be sorted by label.
        train_pairs = _dataset(train, np.random.default_rng(seed).permutation(len(train)))
        if task == "paraphrase":
            train_pairs = _map_blocks(train_pairs, to_nli_rows, seed=seed)
        train_tokens, dev_tokens = tokenised(train_pairs), tokenised(_dataset(dev, np.arange(len(dev))))
    seen = (token_ids_in(block) for tokens in (train_tokens, dev_tokens) for block in _tables(tokens))
    return TokenStreams(train_tokens, train_tokens.count(), dev_tokens, reduce(np.union1d, seen))


def _dataset(pairs: pa.Table, order: np.ndarray) -> ray.data.Dataset:
    pairs = pairs.combine_chunks()
    starts = range(0, len(pairs), _BLOCK_ROWS)
    blocks: list[Any] = [ray.put(pairs.take(order[start : start + _BLOCK_ROWS])) for start in starts]
    return ray.data.from_arrow_refs(blocks)


def _map_blocks(pairs: ray.data.Dataset, function: Callable[..., pa.Table], **arguments: Any) -> ray.data.Dataset:
    return pairs.map_batches(function, fn_kwargs=arguments, batch_format="pyarrow", batch_size=None)


def _tables(tokens: MaterializedDataset, rows: int | None = None) -> Iterator[pa.Table]:
    return iter(tokens.iter_batches(batch_size=rows, batch_format="pyarrow"))
