"""A file's bytes and lines, whatever its compression and encoding."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import chardet
import pyarrow as pa

from conan_ray.errors import UserError

DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: io.BufferedReader(pa.input_stream(path, "zstd")),
}
ENCODING_SAMPLE_BYTES = 2**24


def open_bytes(path: Path) -> IO[bytes]:
    decompress = DECOMPRESSORS.get(path.suffix.lower())
    return decompress(path) if decompress else path.open("rb")


def find_encoding(path: Path, notes: list[str]) -> str:
    with open_bytes(path) as stream:
        sample = stream.read(ENCODING_SAMPLE_BYTES + 1)
    era = chardet.EncodingEra.MODERN_WEB
    encoding = chardet.detect(sample, encoding_era=era, max_bytes=ENCODING_SAMPLE_BYTES)["encoding"]
    if encoding in (None, "ascii"):  # the sample shows no sign of any encoding
        return "utf-8"
    if not encoding.lower().startswith("utf"):
        notes.append(
            f"{path.name} is not UTF-8 and was read as {encoding}, which is a guess: "
            "if letters come out wrong, save it as UTF-8."
        )
    return encoding


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Every kind of line end becomes a line feed."""
    count = 0
    with io.TextIOWrapper(open_bytes(path), encoding) as text:
        try:
            for count, line in enumerate(text, 1):  # noqa: B007
                yield line
        except UnicodeDecodeError as error:
            number = count + 1 + error.object[: error.start].count(b"\n")
            raise UserError(f"{path}, line {number}: this is not {encoding} text. Save the file as UTF-8.") from error
