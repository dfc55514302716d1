"""Tables kept on disk, so that a file of any length is read at flat memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from uuid import uuid4

import pyarrow as pa

_folder: ContextVar[Path | None] = ContextVar("spool", default=None)


@contextmanager
def spooling_to(folder: Path) -> Iterator[None]:
    """Within this, the readers keep their rows in `folder`."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def held(table: pa.Table) -> pa.Table:
    """The table itself or, while spooling, a map of it that takes no memory until it is read."""
    if (folder := _folder.get()) is None:
        return table
    file = write_spooled(table, folder)
    with pa.memory_map(str(file)) as mapped:
        table = pa.ipc.open_stream(mapped).read_all()
    file.unlink()  # its space is free once the map is dropped
    return table


def write_spooled(table: pa.Table, folder: Path) -> Path:
    file = folder / uuid4().hex
    with pa.ipc.new_stream(str(file), table.schema) as stream:
        stream.write(table)
    return file


def read_spooled(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()
