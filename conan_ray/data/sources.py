"""Where a user's rows come from: a file, a folder, an archive, a URI or a Hugging Face data set."""

import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from conan_ray.data.formats.files import is_table, read_file, reporting_damage, uncompressed_name
from conan_ray.data.formats.rows import CHUNK_ROWS, HeaderTest, Rows, number_batches
from conan_ray.data.pairs import SPLITS
from conan_ray.errors import UserError

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SHARD_NUMBER = re.compile(r"[-_. ]*(?:part|shard)?[-_. ]*\d+(?:-of-\d+)?(?:[-_][0-9a-f]{6,})*")
_NOT_DATA = re.compile(r"[._~]|(readme|licen[cs]e|dataset_infos?)\b", re.IGNORECASE)


def source_name(source: str) -> str:
    """Short, and safe as a folder's name."""
    if source.startswith("hf:"):
        name = source.removeprefix("hf:").rstrip("/").rpartition("/")[2]
    else:
        path = Path(unquote(urlsplit(source).path)) if "://" in source else Path(source).resolve()
        name = path.name if path.is_dir() else uncompressed_name(path).stem
    return re.sub(r"[^\w.]+", "_", name).strip("._")[:60] or "data"


def read_source(source: str, is_header: HeaderTest, notes: list[str]) -> dict[str, list[Rows]]:
    """The rows of train, dev and test, in that order, or of "all"."""
    if source.startswith("hf:"):
        return _read_hugging_face(source, notes)
    with tempfile.TemporaryDirectory(prefix="conan-") as scratch:
        path = _fetch(source, Path(scratch)) if "://" in source else Path(source).expanduser()
        if not path.exists():
            raise UserError(f"{source}: no such file or folder")
        if path.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz")):
            path = _unpack(path, Path(scratch, "unpacked"))
        try:
            files = _find_splits(path, notes) if path.is_dir() else {"all": [path]}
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
        raise UserError(f"{uri} cannot be fetched: {error}") from error
    return copy


def _unpack(archive: Path, folder: Path) -> Path:
    with reporting_damage(archive):
        if archive.suffix.lower() == ".zip":
            shutil.unpack_archive(archive, folder, "zip")
        else:
            shutil.unpack_archive(archive, folder, "tar", filter="data")
    return folder


def _find_splits(folder: Path, notes: list[str]) -> dict[str, list[Path]]:
    """A file belongs to the split that its name or its subfolder's says. Shards differ only in a number."""
    files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and is_table(path)]
    files = sorted((file for file in files if not any(map(_NOT_DATA.match, file.parts))), key=_natural_order)
    if not files:
        raise UserError(f"{folder}: no CSV, TSV, JSON, Parquet or xlsx file is in it")
    families: dict[str | None, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        words = re.findall(r"[a-z]+", str(file).lower())
        split = next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)
        in_split_folder = file.parent.name.lower() in SPLIT_WORDS
        family = str(file.parent) if in_split_folder else _SHARD_NUMBER.sub("", str(file))
        families[split][family].append(file)

    chosen = {split: _choose(families[split], split, folder) for split in SPLITS if split in families}
    chosen = chosen or {"all": files}
    for split, shards in chosen.items():
        if len(shards) > 1:
            notes.append(f"Read {len(shards)} files as {split}: {_list(shards)}.")
    if unread := sorted(set(files).difference(*chosen.values())):
        notes.append(f"Not read, as their names are not those of a split: {_list(unread)}.")
    return {split: [folder / file for file in shards] for split, shards in chosen.items()}


def _choose(families: dict[str, list[Path]], split: str, folder: Path) -> list[Path]:
    """train.parquet wins over train_nli.parquet; between train.csv and train.parquet only the user knows."""
    plain = [name for name in families if Path(name).name.lower().partition(".")[0] in SPLIT_WORDS]
    candidates = plain or list(families)
    if len(candidates) > 1:
        listed = _list([families[name][0] for name in candidates])
        raise UserError(f"{folder}: any of {listed} may be the {split} split. Keep one of them there.")
    return families[candidates[0]]


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))


def _list(files: list[Path]) -> str:
    return ", ".join(map(str, files[:5])) + (", ..." if len(files) > 5 else "")


def _read_hugging_face(source: str, notes: list[str]) -> dict[str, list[Rows]]:
    import datasets

    identifier, _, config = source.removeprefix("hf:").partition(":")
    try:
        loaded = datasets.load_dataset(identifier, config or None)
    except Exception as error:  # it has no base class for a wrong name, a missing config or no network
        raise UserError(f"{source} cannot be loaded: {error}") from error
    names = {SPLIT_WORDS.get(name): name for name in reversed(list(map(str, loaded)))}
    chosen = {split: names[split] for split in SPLITS if split in names}
    if len(loaded) == 1 and not chosen:
        chosen = {"all": names[None]}
    if not chosen:
        raise UserError(f"{source}: none of its splits ({', '.join(loaded)}) is train, validation or test")
    if unread := [name for name in loaded if name not in chosen.values()]:
        notes.append(f"Splits of {source} that are not read: {', '.join(unread)}.")
    return {
        split: number_batches(loaded[name].data.table.to_batches(CHUNK_ROWS), f"{source}, {name}, row")
        for split, name in chosen.items()
    }
