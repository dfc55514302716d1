"""CSV and TSV, on the standard library's strict parser.

Arrow's parser is faster, but it takes a bare quote for the start of a quoted field without a word, and it
cannot name a row's line.
"""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from conan_ray.data.formats.rows import (
    HEADER_SEARCH_ROWS,
    MAX_FIELD_LENGTH,
    HeaderTest,
    Rows,
    collect_rows,
    column_names,
    no_header_error,
    to_array,
)
from conan_ray.data.formats.text import find_encoding, read_lines
from conan_ray.errors import UserError

SEPARATORS = "\t;,|"
_LABEL_LIKE = re.compile(r"-?[\d.]+|true|false|yes|no|entailment|neutral|contradiction", re.IGNORECASE)
_BAD_QUOTE = "a quote opens a field but does not end it. Put the text in quotes, and double its own quotes."
_TOO_LONG = f"a field has more than the limit of {MAX_FIELD_LENGTH:,} characters"


@dataclass(frozen=True)
class _Shape:
    header: Sequence[str]
    header_line: int  # its last; 0: the file has no header
    separator: str = "\t"
    quoted: bool = False
    spaced: bool = False  # a space follows each separator
    header_quoted: bool = False  # then a program wrote the file, and no quote is bare


class _BadRowError(UserError):
    def __init__(self, path: Path, line: int, cause: str) -> None:
        super().__init__(f"{path}, line {line}: {cause}")
        self.line = line


def read_delimited(path: Path, is_header: HeaderTest, notes: list[str], *, bare: bool = False) -> list[Rows]:
    """Quotes enclose fields where the whole file bears that out; otherwise they are part of the text."""
    encoding = find_encoding(path, notes)
    shape = _find_header(path, encoding, is_header)
    first_line = shape.header_line - "".join(shape.header).count("\n")
    if first_line > 1:
        notes.append(f"{path.name}: the header is on line {first_line}; what is above it is not read.")
    if bare:
        return _read(path, encoding, replace(shape, quoted=False), notes)
    try:
        return _read(path, encoding, shape, notes)
    except _BadRowError as error:
        if shape.header_quoted:
            raise
        quoted_error = error.with_traceback(None)  # the traceback holds the rows read so far
    try:
        chunks = _read(path, encoding, replace(shape, quoted=False), notes)
    except _BadRowError as bare_error:
        # The reading that got further is likelier the file's own.
        raise max(quoted_error, bare_error, key=lambda error: error.line) from None
    notes.append(f"{path.name}: quotes are read as part of the text, as line {quoted_error.line} has a bare one.")
    return chunks


def read_bare_tsv(path: Path, names: Sequence[str], notes: list[str]) -> list[Rows]:
    """A file with no header and no quoting, as most benchmarks are published."""
    return _read(path, find_encoding(path, notes), _Shape(names, header_line=0), notes)


def _find_header(path: Path, encoding: str, is_header: HeaderTest) -> _Shape:
    # The dialect is sniffed on the header alone: the commas and quotes of sentences would mislead.
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    seen = []
    lines = list(itertools.islice(read_lines(path, encoding), HEADER_SEARCH_ROWS))
    for start, line in enumerate(lines):
        # A quote that is left open may enclose a cell with line breaks.
        quotes = itertools.accumulate(one.count('"') for one in lines[start:])
        closed = next((end for end, count in enumerate(quotes, start + 1) if count % 2 == 0), start + 1)
        for end in dict.fromkeys((closed, start + 1)):
            text = "".join(lines[start:end])
            try:
                dialect = sniffer.sniff(text[:2000].replace("\n", " ", end - start - 1), SEPARATORS)
                separator, spaced = dialect.delimiter, dialect.skipinitialspace
                cells = next(csv.reader([text], delimiter=separator, skipinitialspace=spaced))
            except csv.Error:
                seen.append((start + 1, [line.strip()]))
                continue
            if is_header(cells):
                return _Shape(cells, end, separator, quoted=True, spaced=spaced, header_quoted='"' in text)
            seen.append((start + 1, cells))
    raise no_header_error(f"{path}, line", seen)


def _read(path: Path, encoding: str, shape: _Shape, notes: list[str]) -> list[Rows]:
    def to_table(rows: Sequence[list[str]]) -> pa.Table:
        columns = [to_array(column) for column in zip(*rows, strict=True)]
        return pa.table(columns, column_names(shape.header))

    return collect_rows(_parse(path, encoding, shape, notes), f"{path}, line", to_table)


def _parse(path: Path, encoding: str, shape: _Shape, notes: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, as wide as the header, with the line on which it starts."""
    csv.field_size_limit(MAX_FIELD_LENGTH)
    reader = csv.reader(
        itertools.islice(read_lines(path, encoding), shape.header_line, None),
        delimiter=shape.separator,
        quoting=csv.QUOTE_MINIMAL if shape.quoted else csv.QUOTE_NONE,
        skipinitialspace=shape.spaced,
        strict=True,
    )
    width, end = len(shape.header), shape.header_line
    spanning = []
    try:
        for row in reader:
            line, end = end + 1, shape.header_line + reader.line_num
            if end > line:
                _check_line_breaks(row, shape, path, line)
                spanning.append(line)
            if row == shape.header or not any(map(str.strip, row)):  # joined files repeat the header
                continue
            yield line, row if len(row) == width else _fit(row, shape, path, line)
    except csv.Error as error:
        raise _BadRowError(path, end + 1, _TOO_LONG if "field limit" in str(error) else _BAD_QUOTE) from None
    if spanning:
        rows = "1 row spans" if len(spanning) == 1 else f"{len(spanning):,} rows span"
        notes.append(f"{path.name}: {rows} several lines, within quotes (first: line {spanning[0]}).")


def _check_line_breaks(row: list[str], shape: _Shape, path: Path, line: int) -> None:
    """Bare quotes on two lines parse as one field that swallows rows. Then each line looks like a row."""
    lines = list(filter(str.strip, shape.separator.join(row).split("\n")))
    separators = _named_width(shape.header) - 1
    if shape.header_quoted or len(lines) < 2 or any(one.count(shape.separator) < separators for one in lines):
        return
    if shape.separator == "\t":  # no sentence holds that many tabs
        raise _BadRowError(path, line, _BAD_QUOTE)
    spaced = shape.spaced or any(field.startswith(" ") for field in row[1:])
    end_in_labels = all(_LABEL_LIKE.fullmatch(one.rpartition(shape.separator)[2].strip()) for one in lines)
    if spaced or end_in_labels or all(_has_tight_separators(one, shape.separator, separators) for one in lines):
        raise UserError(
            f"{path}, line {line}: this is either one row with line breaks in a quoted text, or {len(lines)} "
            "rows with bare quotes. Save the file with all fields in quotes, or in another format."
        )


def _has_tight_separators(line: str, separator: str, count: int) -> bool:
    """A comma of prose has a space after it, or is the only one and ends the line."""
    return len(re.findall(f"[{separator}](?! )", line)) >= count and separator in line[:-1]


def _named_width(cells: Sequence[str]) -> int:
    return max(position for position, cell in enumerate(cells, 1) if cell.strip())


def _fit(row: list[str], shape: _Shape, path: Path, line: int) -> list[str]:
    """Empty fields at the end of a row or of the header don't count."""
    width = len(shape.header)
    if len(row) < _named_width(shape.header) or _named_width(row) > width:
        raise _BadRowError(
            path,
            line,
            f"expected {width} fields, found {len(row)}. Is one missing, or does a text hold "
            f"{shape.separator!r} or a line break without quotes around it?",
        )
    return (row + [""] * width)[:width]
