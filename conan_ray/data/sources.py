"""Where a user's rows come from: a file, a folder, an archive, a URI or a Hugging Face data set."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from conan_ray.data.folders import SPLIT_WORDS, find_splits
from conan_ray.data.formats.files import read_file, reporting_damage, uncompressed_name
from conan_ray.data.formats.rows import CHUNK_ROWS, HeaderTest, Rows, number_batches
from conan_ray.data.pairs import SPLITS
from conan_ray.errors import UserError


def source_name(source: str) -> str:
    """Short, and safe as a folder's name."""
    if source.startswith("hf:"):
        name = source.removeprefix("hf:").rstrip("/").rpartition("/")[2]
    else:
        path = Path(unquote(urlsplit(source).path)) if "://" in source else Path(source).resolve()
        name = path.name if path.is_dir() else uncompressed_name(path).stem
    return re.sub(r"[^\w.]+", "_", name).strip("._")[:60] or "data"


def without_secrets(source: str) -> str:
    """As it may be shown and stored: a URL's user and query can hold a password or a signature."""
    if "://" not in source:
        return source
    address = urlsplit(source)
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"


def read_source(source: str, is_header: HeaderTest, notes: list[str]) -> dict[str, list[Rows]]:
    """The rows of train, dev and test, in that order, or of "all"."""
    if source.startswith("hf:"):
        return _read_hugging_face(source, notes)
    with tempfile.TemporaryDirectory(prefix="conan-") as scratch:
        path = _fetch(source, Path(scratch)) if "://" in source else Path(source).expanduser()
        source = without_secrets(source)
        if not path.exists():
            raise UserError(f"{source}: no such file or folder")
        if path.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz")):
            path = _unpack(path, Path(scratch, "unpacked"))
        try:
            files = find_splits(path, notes) if path.is_dir() else {"all": [path]}
            splits = {split: list(_read_files(paths, is_header, notes)) for split, paths in files.items()}
        except UserError as error:
            if path.is_relative_to(scratch):  # the user knows the source, not its temporary copy
                raise UserError(str(error).replace(str(path), source)) from error
            raise
    if path.is_relative_to(scratch):
        for chunks in splits.values():
            chunks[:] = (Rows(r.table, r.origin.replace(str(path), source), r.numbers) for r in chunks)
    return splits


def _read_files(paths: list[Path], is_header: HeaderTest, notes: list[str]) -> Iterator[Rows]:
    for path in paths:
        yield from read_file(path, is_header, notes)


def _fetch(uri: str, scratch: Path) -> Path:
    import pooch
    import pyarrow.fs

    address = urlsplit(uri)
    copy = scratch / "fetched" / (Path(unquote(address.path)).name or "data")
    copy.parent.mkdir()
    try:
        if address.scheme in ("http", "https"):
            pooch.HTTPDownloader()(uri, str(copy), None)
        else:
            filesystem, remote = pyarrow.fs.FileSystem.from_uri(uri)
            if filesystem.get_file_info(remote).type == pyarrow.fs.FileType.Directory:
                copy.mkdir()
            pyarrow.fs.copy_files(remote, str(copy), source_filesystem=filesystem)
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = str(error).replace(uri, without_secrets(uri)).replace(f"?{address.query}", "")
        raise UserError(f"{without_secrets(uri)} cannot be fetched: {cause}") from None
    return copy


def _unpack(archive: Path, folder: Path) -> Path:
    with reporting_damage(archive):
        if archive.suffix.lower() == ".zip":
            shutil.unpack_archive(archive, folder, "zip")
        else:
            shutil.unpack_archive(archive, folder, "tar", filter="data")
    return folder


def _read_hugging_face(source: str, notes: list[str]) -> dict[str, list[Rows]]:
    import datasets

    identifier, _, config = source.removeprefix("hf:").partition(":")
    try:
        loaded = datasets.load_dataset(identifier, config or None)
    except Exception as error:  # it has no base class for a wrong name, a missing config or no network
        raise UserError(f"{source} cannot be loaded: {error}") from error
    return read_tables({str(name): split.data.table for name, split in loaded.items()}, source, notes)


def read_tables(loaded: Mapping[str, pa.Table], source: str, notes: list[str]) -> dict[str, list[Rows]]:
    """Tables by the names that their source gives its splits."""
    names = {SPLIT_WORDS.get(name): name for name in reversed(list(loaded))}
    chosen = {split: names[split] for split in SPLITS if split in names}
    if len(loaded) == 1 and not chosen:
        chosen = {"all": names[None]}
    if not chosen:
        raise UserError(f"{source}: none of its splits ({', '.join(loaded)}) is train, validation or test")
    if unread := [name for name in loaded if name not in chosen.values()]:
        notes.append(f"Splits of {source} that are not read: {', '.join(unread)}.")
    return {
        split: number_batches(loaded[name].to_batches(CHUNK_ROWS), f"{source}, {name}, row")
        for split, name in chosen.items()
    }
