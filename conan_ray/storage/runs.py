"""Where results go, and the folder of one run."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from conan_ray.errors import UserError
from conan_ray.storage.formats import MODEL_MANIFEST
from conan_ray.storage.locks import exclusive
from conan_ray.storage.places import Place, StorageError

DEFAULT_STORAGE = "~/conan_results"


def stated_storage(storage: str | Path | None) -> str:
    return str(storage or os.environ.get("CONAN_STORAGE") or DEFAULT_STORAGE)


def storage_place(storage: str | Path | None) -> Place:
    return Place.at(stated_storage(storage))


def keep_out_of_uploads(folder: Place) -> None:
    """`ray job submit --working-dir` and git both heed this, should the results lie in a checkout."""
    if folder.local and not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_bytes(b"*\n")


class Claim(NamedTuple):
    search_id: str  # lasts over launches
    check: Callable[[], None]  # raises once the folder is no longer this job's


@dataclass(frozen=True)
class RunFolder:
    place: Place

    @classmethod
    def named(cls, storage: Place, name: str | None, data_name: str) -> RunFolder:
        if name is None:
            # Only a name that the user repeats may resume, and jobs may start in the same second.
            name = f"{data_name}-{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
        elif not re.fullmatch(r"\w[\w .+=,-]{0,199}", name) or name in ("mlflow.db", "mlflow-artifacts"):
            raise UserError(f"--name must be a plain folder name of letters, digits, - and _, not {name!r}")
        return cls(storage / name)

    @property
    def manifest(self) -> Place:
        return self.place / "run.json"

    @property
    def study(self) -> Place:
        return self.place / "study"

    @property
    def summary(self) -> Place:
        return self.place / "summary.json"

    @property
    def report(self) -> Place:
        return self.place / "report.html"

    @property
    def log(self) -> Place:
        return self.place / "ray.log"

    @property
    def best(self) -> Place:
        return self.place / "best"

    @property
    def trials(self) -> Place:
        return self.place / "trials"

    @property
    def scratch(self) -> Place:
        """For what Ray Tune and Ray Train insist on writing."""
        return self.place / "scratch"

    def scores(self, split: str) -> Place:
        return self.place / "scores" / f"{split}.parquet"

    def checkpoints_of(self, number: int) -> Place:
        return self.trials / number / "checkpoints"

    def model_of(self, number: int) -> Place:
        return self.trials / number / "model"

    def find_model(self, number: int) -> Place | None:
        """Where a trial's whole model lies, if it is still kept."""
        best = self.best / MODEL_MANIFEST
        if best.exists() and best.read_json("model")["trial"] == number:
            return self.best
        return self.model_of(number) if (self.model_of(number) / MODEL_MANIFEST).exists() else None

    def promote(self, number: int) -> None:
        """A copy, so that a kill at any moment leaves the model whole in one of the two places."""
        source = self.find_model(number)
        if source is None:
            raise UserError(f"the best trial's model is missing from {self.model_of(number)}")
        if source != self.best:
            with source.reading() as folder, self.best.writing(MODEL_MANIFEST) as copy:
                shutil.copytree(folder, copy, dirs_exist_ok=True)

    @contextmanager
    def claimed(self, experiment: Mapping[str, Any], defaults: Mapping[str, Any]) -> Iterator[Claim]:
        """Hold the folder for this job. An old name must mean the same search.

        `defaults` stand for the settings that the release which began the run did not have.
        """
        if not self.manifest.exists() and any(name[0] != "." for name in self.place.names()):
            raise UserError(f"{self.place} holds other files than a run's: choose another --name")
        with exclusive(self.place) as check:
            stated, assumed = json.loads(json.dumps([experiment, defaults]))
            stored = self.manifest.read_json("run") if self.manifest.exists() else {"id": uuid.uuid4().hex}
            if self.study.names():
                self._require_same(assumed | stored.get("experiment", {}), stated)
            else:  # a run that was refused before its first trial does not bind the name
                self.manifest.write_json("run", {"id": stored["id"], "experiment": stated})
            if self.summary.exists():
                self.summary.read_json("summary")  # refuses a newer one now, and not after training
            keep_out_of_uploads(self.place)
            self._tidy()
            try:
                yield Claim(stored["id"], check)
            finally:
                with suppress(StorageError):
                    self.scratch.remove()

    @contextmanager
    def local_log(self) -> Iterator[Path]:
        """A file to append to. An object cannot grow, so at a URI it is stored when the job ends."""
        if self.log.local:
            yield self.log.local
            return
        with TemporaryDirectory(prefix="conan-") as folder:
            file = Path(folder, self.log.name)
            file.write_bytes(self.log.read_bytes() if self.log.exists() else b"")
            try:
                yield file
            finally:
                with suppress(StorageError):
                    self.log.write_bytes(file.read_bytes())

    def _tidy(self) -> None:
        """What a killed job left."""
        self.scratch.remove()
        trials = (self.trials / name for name in self.trials.names())
        for folder in (self.place, self.study, self.scores("dev").parent, *trials):
            folder.remove_drafts()

    def _require_same(self, before: Mapping[str, Any], stated: Mapping[str, Any]) -> None:
        changes = [
            f"{name} was {before.get(name)} and is now {stated.get(name)}"
            for name in sorted(before.keys() | stated.keys())
            if before.get(name) != stated.get(name)
        ]
        if changes:
            raise UserError(f"{self.place} holds another experiment: {'; '.join(changes)}. Choose another --name.")
