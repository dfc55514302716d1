"""Off the training threads: brings MLflow up to date with the study, and removes files that are no longer needed."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from conan_ray.config.settings import Config
from conan_ray.storage.places import StorageError
from conan_ray.storage.runs import RunFolder
from conan_ray.tracking.tracker import Tracker
from conan_ray.training.events import TrialRecord
from conan_ray.training.standings import contenders, may_still_win, ranked
from conan_ray.workflows.console import Console

_SECONDS_BETWEEN_PASSES = 1.0
_SECONDS_TO_WAIT_AT_THE_END = 60

log = logging.getLogger(__name__)


class Mirror:
    """A failure here loses nothing: the study holds the records, and the next pass tries again."""

    def __init__(self, tracker: Tracker, config: Config, run: RunFolder, console: Console) -> None:
        self.records: Mapping[int, TrialRecord] = {}  # replaced as a whole, by another thread
        self.is_behind = False
        self._tracker, self._config, self._run, self._console = tracker, config, run, console
        self._mirrored: Mapping[int, TrialRecord] = {}
        self._logged: dict[int, TrialRecord] = {}

    @contextmanager
    def following(self) -> Iterator[None]:
        """After an error or a signal this waits for no upload."""
        done = threading.Event()

        def follow() -> None:
            while not done.wait(_SECONDS_BETWEEN_PASSES):
                self._catch_up()

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
        with self._console.waiting("updating MLflow"):
            thread.join()
            give_up_at = time.monotonic() + _SECONDS_TO_WAIT_AT_THE_END
            while not self._catch_up() and time.monotonic() < give_up_at:
                time.sleep(_SECONDS_BETWEEN_PASSES)

    def remove_spare_files(self, records: Mapping[int, TrialRecord], concluded: bool = False) -> None:
        """Once a search is `concluded`, best/ holds its winner, and the summary its other seeds' figures."""
        seeds = len(self._config.seeds)
        open_contenders = may_still_win(records.values(), seeds, self._config.search.finalists)
        if concluded and open_contenders and open_contenders[0].is_settled(seeds):
            open_contenders.pop(0)
        needed = {trial.number for contender in open_contenders for trial in contender.trials}
        needed |= {number for number in self._to_upload(records) if not self._tracker.models.uri(number)}
        with suppress(StorageError):  # where it matters, a trial or the study reports it
            for number in map(int, filter(str.isdecimal, self._run.trials.names())):
                if number in records and records[number].status != "running":
                    (self._run.checkpoints_of(number) if number in needed else self._run.trials / number).remove()

    def _catch_up(self) -> bool:
        if (records := self.records) is self._mirrored:
            return True
        try:
            if self.is_behind:
                self._tracker.refresh()
            for number, record in records.items():
                if self._logged.get(number) is not record:
                    self._tracker.log_trial(record)
                    self._logged[number] = record
            self._tracker.models.keep(self._to_upload(records), self._run.find_model)
        except Exception as error:
            if not self.is_behind:
                log.exception("MLflow could not be updated.")
                self._console.say(f"MLflow is behind ({type(error).__name__}, see {self._run.log}). Training goes on.")
            self.is_behind = True
        else:
            if self.is_behind:
                self._console.say("MLflow has caught up.")
            self._mirrored, self.is_behind = records, False
        self.remove_spare_files(records)
        return not self.is_behind

    def _to_upload(self, records: Mapping[int, TrialRecord]) -> list[int]:
        winner = [contender.trials[0] for contender in contenders(records.values())[:1]]
        numbers = dict.fromkeys(record.number for record in (*winner, *ranked(records.values())))
        return list(numbers)[: self._config.search.keep_checkpoints]
