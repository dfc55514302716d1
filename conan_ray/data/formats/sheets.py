"""Excel workbooks, streamed row by row: a stray cell far out must not cost a sheet's worth of memory."""

import itertools
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from conan_ray.data.formats.rows import (
    HEADER_SEARCH_ROWS,
    HeaderTest,
    Rows,
    collect_rows,
    column_names,
    no_header_error,
    to_array,
)
from conan_ray.data.formats.text import open_bytes
from conan_ray.errors import UserError

MAX_WORKBOOK_BYTES = 500_000_000  # unpacked


def read_workbook(path: Path, is_header: HeaderTest, notes: list[str]) -> list[Rows]:
    import openpyxl

    with open_bytes(path) as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, never values
        size = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
        if size > MAX_WORKBOOK_BYTES:
            raise UserError(
                f"{path} unpacks to {size:,} bytes, over the limit of {MAX_WORKBOOK_BYTES:,} for a "
                "workbook. Save the pairs as CSV."
            )
        with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as workbook:
            sheet, header_row, header = _find_table(workbook.worksheets, path, is_header)
            if header_row > 1 or len(workbook.worksheets) > 1:
                notes.append(f"{path.name}: only sheet {sheet.title!r} is read, from row {header_row} on.")
            names = column_names(header)
            origin = f"{path}, sheet {sheet.title!r}, row"
            return collect_rows(_body(sheet, header_row, len(names)), origin, lambda r: _to_table(r, names))


def _find_table(sheets: list[Any], path: Path, is_header: HeaderTest) -> tuple[Any, int, list[str]]:
    tables, seen = [], []
    for sheet in sheets:
        sheet.reset_dimensions()  # some writers state too small a range, which would cut rows off
        for number, row in enumerate(itertools.islice(sheet.values, HEADER_SEARCH_ROWS), 1):
            cells = ["" if value is None else str(value) for value in row]
            if is_header(cells):
                tables.append((sheet, number, cells))
                break
            seen.append((number, cells))
    if not tables:
        raise no_header_error(f"{path}, row", seen)
    if len(tables) > 1:
        titles = ", ".join(repr(sheet.title) for sheet, _, _ in tables)
        raise UserError(f"{path}: the sheets {titles} all hold pairs. Save each as a file, in one folder.")
    return tables[0]


def _body(sheet: Any, header_row: int, width: int) -> Iterator[tuple[int, list[Any]]]:
    from openpyxl.utils.escape import unescape

    rows = sheet.iter_rows(min_row=header_row + 1, max_col=width, values_only=True)
    for number, row in enumerate(rows, header_row + 1):
        if any(value is not None and str(value).strip() for value in row):
            yield number, [unescape(value) if isinstance(value, str) else value for value in row]


def _to_table(rows: Sequence[list[Any]], names: list[str]) -> pa.Table:
    return pa.table([to_array(column) for column in zip(*rows, strict=True)], names)
