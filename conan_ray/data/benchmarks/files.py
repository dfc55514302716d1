"""Finding a benchmark's files, and downloading those that are needed and not there."""

import os
import tempfile
from pathlib import Path

from conan_ray.data.benchmarks.catalog import Benchmark, Download, Layout
from conan_ray.data.formats.files import reporting_damage
from conan_ray.data.formats.rows import Rows
from conan_ray.errors import UserError


def read_benchmark(
    benchmark: Benchmark, data_dir: str | Path | None, notes: list[str], *, need_train: bool
) -> dict[str, list[Rows]]:
    """The splits whose files are there. The network is tried only for train, or where no split is there."""
    folder = _find_folder(benchmark.name, data_dir)
    signed = (one for one in benchmark.layouts if any((folder / sign).is_file() for sign in one.signs))
    layout = next(signed, benchmark.layouts[-1])
    present = _present_splits(layout, folder)
    if not present or (need_train and "train" not in present):
        _download_missing(benchmark, layout, folder)

    if layout.note:
        notes.append(layout.note)
    splits = {}
    for split in _present_splits(layout, folder):
        read, (file, *_) = layout.splits[split]
        with reporting_damage(folder / file):
            splits[split] = read(folder / file, notes)
    if absent := [files[0] for split, (_, files) in layout.splits.items() if split not in splits]:
        notes.append(f"Not in {folder}: {', '.join(dict.fromkeys(absent))}.")
    return splits


def _find_folder(name: str, data_dir: str | Path | None) -> Path:
    if chosen := data_dir or os.environ.get("CONAN_DATA_DIR"):
        root = Path(chosen).expanduser().absolute()
        return root if root.name == name and not (root / name).is_dir() else root / name
    import pooch

    return pooch.os_cache("conan_ray") / name


def _present_splits(layout: Layout, folder: Path) -> list[str]:
    return [split for split, (_, files) in layout.splits.items() if all((folder / f).is_file() for f in files)]


def _download_missing(benchmark: Benchmark, layout: Layout, folder: Path) -> None:
    # Train comes last: its presence tells the next run that the download was whole.
    needed = [file for _, files in layout.splits.values() for file in files]
    missing = [file for file in dict.fromkeys(needed) if not (folder / file).is_file()][::-1]
    addresses = {file: benchmark.downloads[file] for file in missing if file in benchmark.downloads}
    sources = f" (from {', '.join(sorted({one.url for one in addresses.values()}))})" if addresses else ""
    remedy = (
        f"Put {', '.join(reversed(missing))} in {folder}{sources}, or name the folder above "
        f"{benchmark.name}/ with --data-dir or CONAN_DATA_DIR. {benchmark.advice}"
    ).strip()
    if len(addresses) < len(missing):
        raise UserError(f"Files of {benchmark.name} are missing. {remedy}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=folder) as scratch:
            for file, download in addresses.items():
                _retrieve(download, file, Path(scratch)).replace(folder / file)
    except Exception as error:  # the network's, the checksum's, the archive's or the disk's
        raise UserError(f"{benchmark.name} could not be downloaded ({error}). {remedy}") from error


def _retrieve(download: Download, file: str, scratch: Path) -> Path:
    import pooch

    name = download.url.rpartition("/")[2]
    unpack = {".zip": pooch.Unzip(), ".gz": pooch.Untar()}.get(Path(name).suffix)
    fetched = pooch.retrieve(download.url, download.sha256, name, scratch, processor=unpack)
    if unpack is None:
        return Path(fetched)
    for member in map(Path, sorted(fetched, key=len)):
        if member.name == file:
            return member
    raise FileNotFoundError(f"{name} does not hold {file}")
