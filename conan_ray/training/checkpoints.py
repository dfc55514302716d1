"""Checkpoints for resuming a trial: taken by the clock, written off the training thread, checked when read."""

import hashlib
import json
import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file

from conan_ray.storage.formats import stamped, unstamped
from conan_ray.storage.places import Place, StorageError

_MANIFEST, _TENSORS = "checkpoint.json", "state.safetensors"

log = logging.getLogger(__name__)


class State(NamedTuple):
    facts: dict[str, Any]  # as JSON holds them
    tensors: dict[str, torch.Tensor]  # on the CPU, and changed by no later update


class Checkpoints:
    """One trial's. Each is a folder named after its step, and the one before goes only when it is whole."""

    def __init__(self, folder: Place, every_seconds: float) -> None:
        self._folder, self._every_seconds = folder, every_seconds
        self._saved_at = time.monotonic()
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def latest(self) -> State | None:
        for name in sorted(filter(str.isdecimal, self._folder.names()), key=int, reverse=True):
            if (self._folder / name / _MANIFEST).exists():
                with (self._folder / name).reading() as folder, self._folder.explained("read"):
                    if state := _read(folder):
                        return state
            log.warning("The checkpoint %s is damaged, so training goes on from before it.", self._folder / name)
        return None

    def due(self) -> bool:
        is_idle = self._writing is None or self._writing.done()
        return is_idle and time.monotonic() - self._saved_at >= self._every_seconds

    def save(self, step: int, state: State) -> None:
        self._saved_at = time.monotonic()
        self._writing = self._writer.submit(self._write, str(step), state)

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self, name: str, state: State) -> None:
        try:
            with (self._folder / name).writing(_MANIFEST) as folder:
                save_file(state.tensors, folder / _TENSORS)
                manifest = stamped("checkpoint", {"sha256": _digest(folder / _TENSORS), "facts": state.facts})
                (folder / _MANIFEST).write_text(json.dumps(manifest))
            for other in set(self._folder.names()) - {name}:
                (self._folder / other).remove()
        except StorageError as error:  # the trial's model is a quarter of this size, and may still fit
            log.warning("Training goes on without a new checkpoint: %s", error)


def _read(folder: Path) -> State | None:
    try:
        stored, digest = json.loads((folder / _MANIFEST).read_bytes()), _digest(folder / _TENSORS)
    except FileNotFoundError, ValueError:
        return None
    manifest = unstamped("checkpoint", stored, folder / _MANIFEST)
    if manifest["sha256"] != digest:
        return None
    # Copied, since the tensors map a file that is soon removed.
    return State(manifest["facts"], {name: t.clone() for name, t in load_file(folder / _TENSORS).items()})


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
