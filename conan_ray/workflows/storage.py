"""Where results go, and the folder of one run."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from conan_ray.errors import UserError

FORMAT = 1


def storage_folder(storage: str | Path | None) -> Path:
    place = str(storage or os.environ.get("CONAN_STORAGE") or "~/conan_results")
    if "://" in place:
        raise UserError(f"storage must be a folder that every node can reach, not the URI {place}")
    return Path(place).expanduser().resolve()


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def named(cls, storage: Path, name: str | None, data_name: str) -> "RunFolder":
        if name is None:
            name = f"{data_name}-{datetime.now():%Y%m%d-%H%M%S}"
            if (storage / name).exists():  # only a name that the user repeats may resume
                name += f"-{uuid.uuid4().hex[:4]}"
        elif not re.fullmatch(r"\w[\w .+=,-]{0,199}", name) or name in ("mlflow.db", "mlflow-artifacts"):
            raise UserError(f"--name must be a plain folder name of letters, digits, - and _, not {name!r}")
        return cls(storage / name)

    @property
    def best(self) -> Path:
        return self.path / "best"

    @property
    def trials(self) -> Path:
        return self.path / "trials"

    @property
    def journal(self) -> Path:
        return self.path / "study.journal"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def log(self) -> Path:
        return self.path / "ray.log"

    @contextmanager
    def claimed(self, experiment: Mapping[str, Any]) -> Iterator[str]:
        """Hold the folder for this job, and give the search's lasting id. An old name must mean the same search."""
        manifest = self.path / "run.json"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not manifest.exists() and any(entry.name[0] != "." for entry in self.path.iterdir()):
                raise UserError(f"{self.path} holds other files than a run's: choose another --name")
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise UserError(f"another job is running in {self.path}: wait for it, or choose another --name") from None
        except OSError as error:
            raise UserError(f"cannot write results to {self.path}: {error.strerror}") from None
        with lock:
            stated = json.loads(json.dumps(experiment))
            # A run that was refused before its first trial does not bind the name.
            if not self.journal.exists():
                write_json(manifest, {"format": FORMAT, "id": uuid.uuid4().hex, "experiment": stated})
            stored = json.loads(manifest.read_bytes())
            self._require_same(stored, stated)
            for scratch in (*self.path.glob("ray-tune-*"), *self.trials.glob("ray-train-*")):
                shutil.rmtree(scratch)  # a killed job's
            yield stored["id"]

    def promote(self, number: int) -> None:
        """Make a trial's model the best. If its folder is gone, an earlier launch did so."""
        if (folder := self.trials / str(number)).is_dir():
            self._promoted.unlink(missing_ok=True)
            shutil.rmtree(self.best, ignore_errors=True)
            folder.rename(self.best)
            self._promoted.write_text(str(number))

    def model_of(self, number: int) -> Path:
        is_best = self._promoted.exists() and self._promoted.read_text() == str(number)
        return self.best if is_best else self.trials / str(number)

    @property
    def _promoted(self) -> Path:
        return self.trials / "promoted"

    def _require_same(self, stored: Mapping[str, Any], stated: Mapping[str, Any]) -> None:
        if stored["format"] > FORMAT:
            raise UserError(f"{self.path} has run format {stored['format']}, and this release reads {FORMAT}")
        before = stored["experiment"]
        changes = [
            f"{name} was {before.get(name)} and is now {stated.get(name)}"
            for name in sorted(before.keys() | stated.keys())
            if before.get(name) != stated.get(name)
        ]
        if changes:
            raise UserError(f"{self.path} holds another experiment: {'; '.join(changes)}. Choose another --name.")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Whole or not at all."""
    draft = path.with_name(f".{path.name}.partial")
    draft.write_text(json.dumps(content, indent=2) + "\n")
    draft.replace(path)
