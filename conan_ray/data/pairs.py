"""Labelled sentence pairs in their splits: what every data source becomes."""

import hashlib
import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conan_ray.config.settings import Metric, Task
from conan_ray.config.text import SIDES
from conan_ray.data.keys import pair_keys

SPLITS = ("train", "dev", "test")
_TASK_KEY = b"conan_ray.task"


def count_positives(pairs: pa.Table) -> int:
    return pc.sum(pairs["label"], min_count=0).as_py()


def with_stored_task(pairs: pa.Table, task: Task | None) -> pa.Table:
    """For a Parquet file of paraphrases, whose columns premise and hypothesis would tell another task."""
    return pairs.replace_schema_metadata({_TASK_KEY: task} if task else None)


def stored_task(pairs: pa.Table) -> Task | None:
    return "paraphrase" if (pairs.schema.metadata or {}).get(_TASK_KEY) == b"paraphrase" else None


def shorten(text: str, width: int = 80) -> str:
    """Quoted, so that stray quotes, line breaks and control characters show."""
    return repr(text if len(text) <= width else text[: width - 3] + "...")


@dataclass(frozen=True)
class PairData:
    """Each split has id (the row's position), premise, hypothesis, label (0/1) and any PART_COLUMNS.

    Data that is not loaded for training also keeps its group column, for whoever splits it later.
    """

    name: str
    splits: dict[str, pa.Table]
    task: Task | None
    metric: Metric
    notes: tuple[str, ...] = ()
    is_benchmark: bool = False

    @cached_property
    def digest(self) -> str:
        """The same for the same content, whatever the file format and the tables' chunks."""
        digest = hashlib.sha256()
        for split, pairs in sorted(self.splits.items()):
            for column in sorted(pairs.column_names):
                digest.update(f"{split}/{column}/".encode() + _column_digest(pairs[column]))
        return digest.hexdigest()

    def describe(self) -> list[str]:
        """A few lines by which a user can tell whether the data was read as they meant it."""
        lines = []
        for split, pairs in self.splits.items():
            positives = count_positives(pairs)
            share = positives / max(len(pairs), 1)
            lines.append(f"{split}: {len(pairs):,} pairs, {positives:,} positive ({share:.1%})")
        for row in next(iter(self.splits.values())).slice(0, 1).to_pylist():
            premise, hypothesis = (shorten(row[side]) for side in SIDES)
            lines.append(f"Example: premise {premise}, hypothesis {hypothesis}, label {row['label']}")
        return [*lines, *self._describe_overlap(), *self.notes]

    def _describe_overlap(self) -> list[str]:
        keys = {split: pair_keys(self.splits[split]) for split in SPLITS if split in self.splits}
        if len(keys) < 2:
            return []
        overlaps = [
            f"{count:,} {later} pairs are also in {earlier}"
            for earlier, later in itertools.combinations(keys, 2)
            if (count := pc.sum(pc.is_in(keys[later], pa.array(keys[earlier]))).as_py())
        ]
        return [f"Overlap between splits, in either direction: {'; '.join(overlaps) or 'none'}"]


def _column_digest(column: pa.ChunkedArray) -> bytes:
    # Lengths and text are hashed apart, so that a chunk's end leaves no trace.
    numbers, text = hashlib.sha256(), hashlib.sha256()
    for chunk in filter(len, column.chunks):
        if pa.types.is_integer(chunk.type):
            numbers.update(chunk.to_numpy().astype("<i8").data)
            continue
        _, offset_buffer, characters = chunk.cast(pa.string()).buffers()
        offsets = np.frombuffer(offset_buffer, np.int32, len(chunk) + 1, 4 * chunk.offset)
        numbers.update(np.diff(offsets).astype("<i8").data)
        text.update(characters[offsets[0] : offsets[-1]])
    return numbers.digest() + text.digest()
