"""Which trials lead: alone, and as one configuration's seeds together."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from conan_ray.training.events import TrialRecord


def ranked(records: Iterable[TrialRecord]) -> list[TrialRecord]:
    """The completed trials, best first."""
    return sorted((r for r in records if r.status == "completed"), key=lambda r: (-r.objective, r.number))


@dataclass(frozen=True)
class Contender:
    """One configuration's completed trials, one per seed, best first."""

    trials: tuple[TrialRecord, ...]

    @property
    def mean(self) -> float:
        return fmean(trial.objective for trial in self.trials)

    def is_settled(self, seeds: int) -> bool:
        return sum(not trial.was_cut_off for trial in self.trials) == seeds


def contenders(records: Iterable[TrialRecord]) -> list[Contender]:
    """Best first, by the mean on dev. One with fewer seeds ranks lower, since its mean is more luck."""
    by_point: dict[str, dict[int, TrialRecord]] = {}
    for record in ranked(records):
        by_point.setdefault(point_of(record), {}).setdefault(record.seed, record)
    found = [Contender(tuple(by_seed.values())) for by_seed in by_point.values()]
    return sorted(found, key=lambda contender: (-len(contender.trials), -contender.mean))


def finalists(records: Iterable[TrialRecord], count: int) -> list[TrialRecord]:
    """The best configurations by their first seed, which the further seeds then repeat."""
    return [contender.trials[0] for contender in contenders(r for r in records if not r.is_repeat)][:count]


def may_still_win(records: Iterable[TrialRecord], seeds: int, finalist_count: int) -> list[Contender]:
    """Those whose models must be kept: the leader, and any that a further seed could put ahead of it."""
    records = list(records)
    open_points = {point_of(r) for r in records if r.status == "running"}
    if seeds > 1:
        open_points |= set(map(point_of, finalists(records, finalist_count)))
    return [
        contender
        for place, contender in enumerate(contenders(records))
        if place == 0 or (point_of(contender.trials[0]) in open_points and not contender.is_settled(seeds))
    ]


def point_of(record: TrialRecord) -> str:
    return json.dumps(record.params, sort_keys=True)
