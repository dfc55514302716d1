"""What a search trains next: what was cut off, then new points, then its finalists with each further seed."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from conan_ray.config.space import Point, Space
from conan_ray.training.events import TrialRecord
from conan_ray.training.standings import finalists, point_of


class Entry(NamedTuple):
    point: Point
    seed: int
    is_repeat: bool


class Agenda:
    def __init__(self, space: Space, trials: int, deadline: float | None, earlier: Sequence[TrialRecord]) -> None:
        self._space, self._trials, self._deadline = space, trials, deadline
        # A point that an earlier launch cut off is run again as a new trial, and the old one stops counting.
        self._uncounted = {record.number for record in earlier if record.was_cut_off}
        latest = {point_of(record): record for record in earlier if not record.is_repeat}
        self._to_redo = [record.params for record in latest.values() if record.was_cut_off]
        self._exploring = True

    def is_out_of_time(self, spare_seconds: float = 0.0) -> bool:
        return self._deadline is not None and time.time() + spare_seconds >= self._deadline

    def next_entry(
        self, records: Sequence[TrialRecord], propose: Callable[[list[TrialRecord]], Point | None]
    ) -> Entry | None:
        """None where nothing can start now. More may follow once the running trials have ended."""
        if records and self.is_out_of_time():  # the first trial runs in any case, so that there is a best so far
            return None
        counted = [record for record in records if record.number not in self._uncounted]
        tried = [record for record in counted if not record.is_repeat]
        running = sum(record.status == "running" for record in tried)
        repeats = self._missing_repeats(records, counted)
        seconds_for_repeats = sum(record.seconds or 0 for record, _ in repeats) / (running + 1)
        seconds_for_repeats += max((record.seconds or 0 for record, _ in repeats), default=0)  # the new trial's own
        if self._exploring and len(tried) < self._trials and not (repeats and self.is_out_of_time(seconds_for_repeats)):
            point = self._to_redo.pop(0) if self._to_redo else propose(tried)
            if point is not None:
                return Entry(point, self._space.config.seeds[0], is_repeat=False)
            self._exploring = False
        if repeats and not running:
            record, seed = repeats[0]
            self._exploring = False
            return Entry(record.params, seed, is_repeat=True)
        return None

    def _missing_repeats(
        self, records: Sequence[TrialRecord], counted: Sequence[TrialRecord]
    ) -> list[tuple[TrialRecord, int]]:
        config = self._space.config
        if len(config.seeds) == 1:
            return []
        # With nothing to choose from, one seed's failure does not rule the configuration out.
        chosen = finalists(records, config.search.finalists) if self._space.dimensions else records[:1]
        begun = {(point_of(record), record.seed) for record in counted}
        return [(r, seed) for r in chosen for seed in config.seeds[1:] if (point_of(r), seed) not in begun]
