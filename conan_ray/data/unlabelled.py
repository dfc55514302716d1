"""Pairs to predict: checked once, kept on disk, and read back piece by piece."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conan_ray.config.settings import Columns
from conan_ray.config.text import PART_COLUMNS, SIDES
from conan_ray.data.columns import find_sentences
from conan_ray.data.formats.rows import to_text_array
from conan_ray.data.loading import read_rows
from conan_ray.data.reading import file_of, read_sentences
from conan_ray.data.spool import read_spooled, spooling_to, write_spooled
from conan_ray.errors import UserError

PIECE_ROWS = 2500  # enough to sort into full batches, and few enough to share among devices
_PROBLEM = "problem"


@dataclass(frozen=True)
class Unlabelled:
    schema: pa.Schema
    rows: int
    unscorable: int
    row_files: list[Path]
    pair_files: list[Path]  # for each of those, the sentences of its rows that have no problem

    def pieces(self) -> Iterator[tuple[pa.Table, pa.ChunkedArray]]:
        """The input's rows as they are, and for each why it cannot be scored, or null."""
        for file in self.row_files:
            table = read_spooled(file.read_bytes())
            yield _conformed(table.remove_column(0), self.schema), table.column(0)


def spool_unlabelled(source: str, columns: Columns, folder: Path) -> Unlabelled:
    notes: list[str] = []
    with spooling_to(folder):
        chunks = [rows for split in read_rows(source, columns, notes).values() for rows in split][::-1]
    for note in notes:
        logging.getLogger(__name__).warning(note)
    if not chunks:
        raise UserError(f"{source} has no rows")
    schema = _common_schema([rows.table.schema for rows in reversed(chunks)])
    count = unscorable = 0
    row_files, pair_files = [], []
    found = [find_sentences(rows.table.column_names, columns, file_of(rows)) for rows in chunks]
    parts = {name for sentences in found for name in sentences.texts} & set(PART_COLUMNS)
    while chunks:
        rows = chunks.pop()
        pairs = read_sentences(rows, found.pop())
        for part in sorted(parts - set(pairs.column_names)):  # shards may differ in their parts
            pairs = pairs.append_column(part, pa.repeat("", len(pairs)))
        lacks = [pc.equal(pairs[side], "").to_numpy() for side in SIDES]
        problems = pa.array(np.where(lacks[0], "no premise", "no hypothesis"), mask=~(lacks[0] | lacks[1]))
        table = rows.table.add_column(0, _PROBLEM, problems)
        for start in range(0, len(table), PIECE_ROWS):
            piece = slice(start, start + PIECE_ROWS)
            row_files.append(write_spooled(table[piece], folder))
            pair_files.append(write_spooled(pairs[piece].filter(problems[piece].is_null()), folder))
        count, unscorable = count + len(table), unscorable + len(problems) - problems.null_count
    return Unlabelled(schema, count, unscorable, row_files, pair_files)


def _common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """A column of JSON or of a sheet may change its type along the file; then it becomes text."""
    fields = []
    for name in dict.fromkeys(name for schema in schemas for name in schema.names):
        variants = [pa.schema([schema.field(name)]) for schema in schemas if name in schema.names]
        try:
            fields.append(pa.unify_schemas(variants, promote_options="permissive").field(0).with_nullable(True))
        except pa.ArrowException:
            fields.append(pa.field(name, pa.string()))
    return pa.schema(fields)


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    def column(field: pa.Field) -> pa.Array | pa.ChunkedArray:
        if field.name not in table.column_names:
            return pa.nulls(len(table), field.type)
        values = table[field.name]
        if field.type == pa.string() and values.type != field.type:
            return to_text_array(values.to_pylist())
        return values.cast(field.type)

    return pa.table([column(field) for field in schema], schema=schema)
