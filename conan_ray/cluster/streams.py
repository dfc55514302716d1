"""The pairs as Ray Data streams: converted and tokenised once, then read by every trial and rank."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from ray.data import DataContext
from ray.data.dataset import MaterializedDataset

from conan_ray.cluster.nodes import on_node
from conan_ray.config.settings import Task
from conan_ray.data.nli import to_nli_rows
from conan_ray.model.tokens import SentenceTokenizer, Slot, token_ids_in

_BLOCK_ROWS = 16_384
_SHUFFLED_RUN_ROWS = 128


@dataclass(frozen=True)
class TokenStreams:
    train: MaterializedDataset
    train_rows: int
    dev: MaterializedDataset
    token_ids: np.ndarray
    cut_rows: int  # of train and dev

    def windows(self, rows: int) -> Iterator[pa.Table]:
        return _tables(self.train, rows)

    def dev_table(self) -> pa.Table:
        return pa.concat_tables(_tables(self.dev))


def tokenise_splits(
    train: pa.Table,
    dev: pa.Table,
    task: Task,
    tokenizer: SentenceTokenizer,
    slots: Sequence[Slot],
    max_length: int,
    seed: int,
    count_cut: Callable[[pa.Table], int],
) -> TokenStreams:
    """Materialised before any trial starts, since trials may leave no CPU for Ray Data's tasks."""

    def tokenised(pairs: ray.data.Dataset) -> MaterializedDataset:
        tokens = _map_blocks(pairs, tokenizer.tokenise, slots=slots, max_length=max_length).materialize()
        return _moved_to_this_node(tokens) if len(ray.nodes()) > 1 else tokens

    def survey(block: pa.Table) -> pa.Table:
        """By the workers, so that the driver never maps the tokens."""
        return pa.table({"ids": [token_ids_in(block)], "cut": [count_cut(block)]})

    with in_order():
        train_pairs = _dataset(_mixed(train, seed))
        if task == "paraphrase":
            train_pairs = _map_blocks(train_pairs, to_nli_rows, seed=seed)
        train_tokens, dev_tokens = tokenised(train_pairs), tokenised(_dataset([dev]))
        found = _map_blocks(train_tokens.union(dev_tokens), survey).take_all()
    token_ids = reduce(np.union1d, (block["ids"] for block in found), np.empty(0, np.int64))
    return TokenStreams(train_tokens, train_tokens.count(), dev_tokens, token_ids, sum(b["cut"] for b in found))


def in_order() -> AbstractContextManager[Any]:
    """Data sets that are made within this keep their rows' order, and draw no bars."""
    context = DataContext.get_current().copy()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    return DataContext.current(context)


def _moved_to_this_node(tokens: MaterializedDataset) -> MaterializedDataset:
    """A worker node may be taken away, and with it the only copy of the blocks that it made."""
    copy: Any = ray.remote(lambda block: block).options(**on_node())
    return ray.data.from_arrow_refs([copy.remote(block) for block in tokens.to_arrow_refs()])


def _mixed(pairs: pa.Table, seed: int) -> Iterator[pa.Table]:
    """Blocks of short runs in a random order: epochs shuffle only within a window, and a file may be sorted."""
    starts = np.random.default_rng(seed).permutation(np.arange(0, len(pairs), _SHUFFLED_RUN_ROWS))
    for block in np.array_split(starts, math.ceil(len(pairs) / _BLOCK_ROWS)):
        yield pa.concat_tables(pairs.slice(start, _SHUFFLED_RUN_ROWS) for start in block)


def _dataset(blocks: Iterable[pa.Table]) -> ray.data.Dataset:
    """Sent compressed, since all that the driver puts in the object store stays in its memory a second time."""
    pa.default_memory_pool().release_unused()  # what reading the files left behind
    references: list[Any] = [ray.put(_compressed(block)) for block in blocks]
    return _map_blocks(ray.data.from_arrow_refs(references), _decompressed)


def _compressed(block: pa.Table) -> pa.Table:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, block.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as stream:
        stream.write(block.combine_chunks())
    return pa.table({"block": [sink.getvalue().to_pybytes()]})


def _decompressed(blocks: pa.Table) -> pa.Table:
    return pa.concat_tables(pa.ipc.open_stream(block).read_all() for block in blocks["block"].to_pylist())


def _map_blocks(pairs: ray.data.Dataset, function: Callable[..., pa.Table], **arguments: Any) -> ray.data.Dataset:
    return pairs.map_batches(function, fn_kwargs=arguments, batch_format="pyarrow", batch_size=None)


def _tables(tokens: MaterializedDataset, rows: int | None = None) -> Iterator[pa.Table]:
    return iter(tokens.iter_batches(batch_size=rows, batch_format="pyarrow"))
