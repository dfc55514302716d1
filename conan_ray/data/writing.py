"""Tables as files."""

import csv
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from conan_ray.data.formats.rows import CHUNK_ROWS
from conan_ray.errors import UserError

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^ *[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)? *$"


def check_output_path(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise UserError(f"{path}: an output's suffix must be one of {', '.join(_WRITERS)}")
    if not path.parent.is_dir():
        raise UserError(f"{path}: there is no folder {path.parent}")
    if path.is_dir():
        raise UserError(f"{path} is a folder")
    if not os.access(path.parent, os.W_OK):
        raise UserError(f"{path}: the folder {path.parent} is not writable")


def write_table(table: pa.Table, path: Path) -> None:
    write_tables(iter([table]), path)


def write_tables(tables: Iterator[pa.Table], path: Path) -> None:
    """One or more of one schema, in the format of the path's suffix. The file appears whole or not at all."""
    check_output_path(path)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        first = next(tables)
        _WRITERS[path.suffix.lower()](first.schema, chain([first], tables), unfinished)
        unfinished.replace(path)
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} cannot be written: {error}") from error
    finally:
        unfinished.unlink(missing_ok=True)


def _write_delimited(schema: pa.Schema, tables: Iterable[pa.Table], path: Path, separator: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, delimiter=separator)
        writer.writerow(_to_cells(pa.array(schema.names)))
        for batch in _batches(tables):
            writer.writerows(zip(*map(_to_cells, batch.columns), strict=True))


def _to_cells(column: pa.Array) -> list[str | None]:
    """An apostrophe goes before each text that a spreadsheet would run as a formula."""
    if pa.types.is_nested(column.type):
        return [None if value is None else _to_json(value) for value in column.to_pylist()]
    text = column.cast(pa.string())
    if pa.types.is_floating(column.type):  # -inf
        return text.to_pylist()
    runs = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text).to_pylist()


def _write_json_lines(schema: pa.Schema, tables: Iterable[pa.Table], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        for batch in _batches(tables):
            for row in batch.to_pylist():
                stream.write(_to_json({name: _finite(value) for name, value in row.items()}) + "\n")


def _write_parquet(schema: pa.Schema, tables: Iterable[pa.Table], path: Path) -> None:
    with pq.ParquetWriter(path, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _batches(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    return (batch for table in tables for batch in table.to_batches(CHUNK_ROWS))


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


_WRITERS: dict[str, Callable[[pa.Schema, Iterable[pa.Table], Path], None]] = {
    ".csv": partial(_write_delimited, separator=","),
    ".tsv": partial(_write_delimited, separator="\t"),
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
}
