"""Rows as a file holds them, each with its place, so that a message can name it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from conan_ray.data.spool import held
from conan_ray.errors import UserError

CHUNK_ROWS = 10_000
MAX_FIELD_LENGTH = 1_000_000
HEADER_SEARCH_ROWS = 50

type HeaderTest = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Rows:
    """A stretch of a file. Readers give a list of these, so that each can be freed once it is used."""

    table: pa.Table
    origin: str  # "pairs.csv, line"
    numbers: np.ndarray

    def place(self, index: int) -> str:
        return f"{self.origin} {self.numbers[index]}"

    def take(self, indices: np.ndarray) -> Rows:
        return replace(self, table=self.table.take(indices), numbers=self.numbers[indices])


def join_rows(chunks: list[Rows]) -> Rows:
    numbers = np.concatenate([rows.numbers for rows in chunks])
    return Rows(pa.concat_tables(rows.table for rows in chunks), chunks[0].origin, numbers)


def number_batches(batches: Iterable[pa.RecordBatch], origin: str) -> list[Rows]:
    chunks, first = [], 1
    for batch in filter(len, batches):
        chunks.append(Rows(held(pa.Table.from_batches([batch])), origin, np.arange(first, first + len(batch))))
        first += len(batch)
    return chunks


def collect_rows(
    numbered: Iterator[tuple[int, Any]], origin: str, to_table: Callable[[Sequence[Any]], pa.Table]
) -> list[Rows]:
    chunks = []
    while chunk := list(itertools.islice(numbered, CHUNK_ROWS)):
        numbers, records = zip(*chunk, strict=True)
        try:
            chunks.append(Rows(held(to_table(records)), origin, np.array(numbers)))
        except UnicodeEncodeError:
            for number, record in chunk:
                try:
                    to_table([record])
                except UnicodeEncodeError as error:
                    half = error.object[error.start]
                    raise UserError(f"{origin} {number}: {half!r} is half of a character, as of a cut emoji") from None
            raise
    return chunks


def column_names(header: Sequence[str]) -> list[str]:
    """Unique names. A repeated one gets an underscore, which the search for columns still sees as a twin."""
    names: list[str] = []
    for position, cell in enumerate(header, 1):
        name = cell.strip() or f"column_{position}"
        while name in names:
            name += "_"
        names.append(name)
    return names


def to_array(values: Sequence[Any]) -> pa.Array:
    """Values of one type keep it; a mixed column becomes text."""
    try:
        # The copy sheds the room that the array grew into, which would double a large file's memory.
        return pa.concat_arrays([pa.array(values)])
    except pa.ArrowInvalid, pa.ArrowTypeError, OverflowError:
        return to_text_array(values)


def to_text_array(values: Sequence[Any]) -> pa.Array:
    """NaN, which pandas writes for an empty cell, is the one value unequal to itself."""
    return pa.array([None if value is None or value != value else str(value) for value in values], pa.string())


def no_header_error(origin: str, first_rows: Iterable[tuple[int, Sequence[str]]]) -> UserError:
    """Shows the row that looks most like a header: the first of the widest."""
    number, cells = max(first_rows, key=lambda row: sum(map(bool, row[1])), default=(1, []))
    return missing_columns_error(f"{origin} {number}", cells)


def missing_columns_error(place: str, names: Sequence[str]) -> UserError:
    found = ", ".join(repr(name[:40]) for name in names[:20] if name)
    if not found:
        return UserError(f"{place}: the file is empty")
    return UserError(
        f"{place}: the two sentence columns are not among {found}. A table needs a header with names such "
        "as premise and hypothesis, or with those that the settings columns.premise and columns.hypothesis "
        "give. (A benchmark's own files are read by its name, with --data-dir.)"
    )
