"""The choice of a reader by a file's suffix."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from conan_ray.data.formats.delimited import read_delimited
from conan_ray.data.formats.records import read_json
from conan_ray.data.formats.rows import CHUNK_ROWS, HeaderTest, Rows, number_batches
from conan_ray.data.formats.sheets import read_workbook
from conan_ray.data.formats.text import DECOMPRESSORS, open_bytes
from conan_ray.errors import UserError


def _read_parquet(path: Path, is_header: HeaderTest, notes: list[str]) -> list[Rows]:
    with open_bytes(path) as stream:
        batches = pq.ParquetFile(stream, pre_buffer=False).iter_batches(CHUNK_ROWS)
        return number_batches(batches, f"{path}, row")


READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), read_delimited),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), lambda path, _, notes: read_json(path, notes)),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm"), read_workbook),
}
# What the decompressors and parsers raise on a file that is cut short or is not what its suffix says.
_DAMAGE = (OSError, EOFError, KeyError, SyntaxError, UnicodeError, RecursionError)
_LIBRARY_DAMAGE = (zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def uncompressed_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


def is_table(path: Path) -> bool:
    return uncompressed_name(path).suffix.lower() in READERS


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, *_LIBRARY_DAMAGE) as error:
        raise UserError(f"{path} cannot be read: {error}") from error


def read_file(path: Path, is_header: HeaderTest, notes: list[str]) -> list[Rows]:
    if not is_table(path):
        raise UserError(f"{path}: unknown kind of file. The known suffixes are {', '.join(READERS)}.")
    with reporting_damage(path):
        return READERS[uncompressed_name(path).suffix.lower()](path, is_header, notes)
