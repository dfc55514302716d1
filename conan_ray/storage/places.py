"""A file or folder, at a path or at a URI such as s3://bucket/results. What is written appears whole or not at all."""

import json
import os
import posixpath
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

import pyarrow as pa
import pyarrow.fs
from safetensors import SafetensorError

from conan_ray.errors import UserError
from conan_ray.storage.formats import Kind, stamped, unstamped


class StorageError(UserError):
    """The disk or the store failed, and not what was being stored."""


@dataclass(frozen=True)
class Place:
    path: str  # within the file system
    uri: str | None = None  # names the file system; None for the node's own

    @classmethod
    def at(cls, location: str | Path) -> Place:
        if "://" not in (text := str(location)):
            return cls(str(Path(text).expanduser().resolve()))
        if urlsplit(text).password or "sig" in parse_qs(
            urlsplit(text).query
        ):  # it would be printed, and logged in MLflow
            raise UserError("a storage URI must not hold a password: give credentials in the nodes' environment")
        try:
            filesystem, path = _resolve(text)
        except (OSError, pa.ArrowException) as error:
            raise UserError(f"cannot use the storage {text}: {error}") from None
        return cls.at(path) if filesystem.type_name == "local" else cls(path.rstrip("/"), text)

    def __truediv__(self, name: object) -> Place:
        return replace(self, path=posixpath.join(self.path, str(name)))

    def __str__(self) -> str:
        if self.uri is None:
            return self.path
        address = urlsplit(self.uri)
        below = quote(posixpath.relpath(f"/{self.path}", f"/{_resolve(self.uri)[1]}"))
        return address._replace(
            path=posixpath.normpath(f"/{address.path.strip('/')}/{below}".replace("//", "/"))
        ).geturl()

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Place:
        return replace(self, path=posixpath.dirname(self.path))

    @property
    def local(self) -> Path | None:
        return None if self.uri else Path(self.path)

    @property
    def filesystem(self) -> pyarrow.fs.FileSystem:
        return _resolve(self.uri)[0] if self.uri else pyarrow.fs.LocalFileSystem()

    def exists(self) -> bool:
        with self.explained("read"):
            return self.filesystem.get_file_info(self.path).type != pyarrow.fs.FileType.NotFound

    def names(self) -> list[str]:
        with self.explained("read"):
            entries = self.filesystem.get_file_info(pyarrow.fs.FileSelector(self.path, allow_not_found=True))
        return sorted(entry.base_name for entry in entries)

    def read_bytes(self) -> bytes:
        with self.explained("read"), self.filesystem.open_input_stream(self.path, compression=None) as stream:
            return stream.read()

    def write_bytes(self, content: bytes) -> None:
        with self.explained("write"):
            if self.local is None:  # an object appears only once it is whole
                with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                    stream.write(content)
                return
            self.local.parent.mkdir(parents=True, exist_ok=True)
            draft = _draft_of(self.local)
            try:
                draft.write_bytes(content)
                _flush_to_disk(draft)
                draft.replace(self.local)
            finally:
                draft.unlink(missing_ok=True)

    def read_json(self, kind: Kind) -> dict[str, Any]:
        try:
            stored = json.loads(self.read_bytes())
        except (json.JSONDecodeError, UnicodeError) as error:
            raise UserError(f"{self} is damaged: {error}") from None
        return unstamped(kind, stored, self)

    def write_json(self, kind: Kind, content: dict[str, Any], indent: int | None = 2) -> None:
        self.write_bytes(json.dumps(stamped(kind, content), indent=indent).encode() + b"\n")

    def remove(self) -> None:
        with self.explained("remove"), suppress(FileNotFoundError):
            kind = self.filesystem.get_file_info(self.path).type
            if kind == pyarrow.fs.FileType.Directory:
                self.filesystem.delete_dir(self.path)
            elif kind == pyarrow.fs.FileType.File:
                self.filesystem.delete_file(self.path)

    def remove_drafts(self) -> None:
        """What a killed writer left in this folder."""
        for name in self.names():
            if name.startswith(".") and name.endswith(".partial"):
                (self / name).remove()

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """This folder on the local disk."""
        if self.local:
            yield self.local
            return
        with TemporaryDirectory(prefix="conan-") as copy:
            with self.explained("read"):
                pyarrow.fs.copy_files(self.path, copy, source_filesystem=self.filesystem)
            yield Path(copy)

    @contextmanager
    def writing(self, manifest: str) -> Iterator[Path]:
        """A local folder whose files then replace this one's. If `manifest` is there, so are all the others."""
        with self.explained("write"):
            if self.local is None:
                with TemporaryDirectory(prefix="conan-") as draft:
                    yield Path(draft)
                    self._upload(Path(draft), manifest)
                return
            new, old = _draft_of(self.local), _draft_of(self.local)
            try:
                new.mkdir(parents=True)
                yield new
                for file in new.iterdir():
                    _flush_to_disk(file)
                with suppress(FileNotFoundError):
                    self.local.rename(old)
                new.rename(self.local)
            finally:
                for leftover in (new, old):
                    shutil.rmtree(leftover, ignore_errors=True)

    @contextmanager
    def explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except (OSError, SafetensorError) as error:
            cause = os.strerror(code) if (code := getattr(error, "errno", None)) else str(error)
            raise StorageError(f"cannot {action} {self}: {cause}") from error

    def _upload(self, folder: Path, manifest: str) -> None:
        (self / manifest).remove()
        self.remove()
        for file in sorted(folder.iterdir(), key=lambda file: file.name == manifest):
            pyarrow.fs.copy_files(str(file), (self / file.name).path, destination_filesystem=self.filesystem)


@cache
def _resolve(uri: str) -> tuple[pyarrow.fs.FileSystem, str]:
    return pyarrow.fs.FileSystem.from_uri(uri)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def _flush_to_disk(file: Path) -> None:
    """Or a power cut could keep the rename and lose the content."""
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())
