"""JSON and JSON Lines."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from conan_ray.data.formats.rows import Rows, collect_rows, to_array
from conan_ray.data.formats.text import find_encoding, read_lines
from conan_ray.errors import UserError


def read_json(path: Path, notes: list[str]) -> list[Rows]:
    """The content tells which of the two it is: many tools write JSON Lines under the suffix .json."""
    encoding = find_encoding(path, notes)
    numbered: Iterator[tuple[int, Any]]
    if _starts_with_a_record(path, encoding):
        lines = enumerate(read_lines(path, encoding), 1)
        origin = f"{path}, line"
        numbered = ((number, _parse(line.rstrip(), path, number)) for number, line in lines if line.strip())
    else:
        document = _parse("".join(read_lines(path, encoding)), path, 1)
        origin = f"{path}, record"
        numbered = enumerate(_find_records(document, path), 1)
    return collect_rows(_only_objects(numbered, origin), origin, _to_table)


def _starts_with_a_record(path: Path, encoding: str) -> bool:
    lines = filter(str.strip, read_lines(path, encoding))
    try:
        first = json.loads(next(lines, "{}"))
    except json.JSONDecodeError:
        return False
    if not isinstance(first, dict):
        return False
    return next(lines, None) is not None or not any(isinstance(one, list | dict) for one in first.values())


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {first_line + error.lineno - 1}: not JSON ({error.msg})") from error


def _find_records(document: Any, path: Path) -> list[Any]:
    if isinstance(document, list):
        return document
    values = list(document.values()) if isinstance(document, dict) else []
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:  # {"data": [...]}
        return lists[0]
    if values and all(isinstance(value, dict) for value in values):  # pandas: {column: {row: value}}
        return [{name: column.get(row) for name, column in document.items()} for row in values[0]]
    if not lists and sum(isinstance(value, str) for value in values) >= 2:  # a lone record
        return [document]
    raise UserError(f"{path}: expected one list of objects, one per pair. Give each split a file of its own.")


def _only_objects(numbered: Iterator[tuple[int, Any]], origin: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, record in numbered:
        if not isinstance(record, dict):
            raise UserError(f"{origin} {number}: expected an object with named fields, not {record!r:.60}")
        yield number, record


def _to_table(records: Sequence[dict[str, Any]]) -> pa.Table:
    names = dict.fromkeys(name for record in records for name in record)
    return pa.table({name: to_array([record.get(name) for record in records]) for name in names})
