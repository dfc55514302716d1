"""Optuna's journal as numbered JSON files, on a disk or in an object store."""

import json
from collections.abc import Iterable
from typing import Any

from optuna.storages.journal import BaseJournalBackend

from conan_ray.errors import UserError
from conan_ray.storage.places import Place

_ENTRIES_PER_FILE = 200


class Journal(BaseJournalBackend):
    """For one process at a time. Entries last from `commit` on, all together or none of them.

    Optuna's own file needs appends and links, which object stores lack, and after a kill it can end in half a line.
    """

    def __init__(self, folder: Place) -> None:
        self._folder = folder
        names = [name for name in folder.names() if name.removesuffix(".json").isdecimal()]
        if missing := sorted(set(map(_file_name, range(len(names)))) - set(names)):
            raise UserError(f"{folder} is damaged: {missing[0]} is missing")
        self._entries = [entry for name in names for entry in (folder / name).read_json("study")["entries"]]
        self._forgotten = 0  # entries before these, which are stored and which Optuna has read
        self._file, self._file_start, self._committed = len(names), len(self._entries), len(self._entries)

    def read_logs(self, log_number_from: int) -> Iterable[dict[str, Any]]:
        if (done := min(log_number_from, self._file_start) - self._forgotten) > 0:
            del self._entries[:done]
            self._forgotten += done
        return self._entries[log_number_from - self._forgotten :]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._entries += json.loads(json.dumps(logs))  # as a later launch will read them

    def commit(self) -> None:
        """Rewrites the last file, which stays small."""
        if (count := self._forgotten + len(self._entries)) == self._committed:
            return
        entries = self._entries[self._file_start - self._forgotten :]
        (self._folder / _file_name(self._file)).write_json("study", {"entries": entries}, indent=None)
        self._committed = count
        if len(entries) >= _ENTRIES_PER_FILE:
            self._file, self._file_start = self._file + 1, count


def _file_name(number: int) -> str:
    return f"{number:06}.json"
