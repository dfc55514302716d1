"""Follows the study from the driver, and tells the user."""

import time
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import ray

from conan_ray.cluster.nodes import get
from conan_ray.search.study import News
from conan_ray.storage.places import StorageError
from conan_ray.training.events import TrialRecord
from conan_ray.training.standings import ranked
from conan_ray.workflows.console import Console, counted, duration, figures, settings_line
from conan_ray.workflows.plan import Plan


class Monitor:
    def __init__(self, study: Any, plan: Plan, console: Console, deadline: float | None) -> None:
        self.records: Mapping[int, TrialRecord] = {}  # a new mapping whenever one has changed
        self._study, self._plan, self._console, self._deadline = study, plan, console, deadline

    def open(self) -> None:
        """Read what earlier launches left."""
        self.records = {record.number: record for record in get(self._study.records.remote())}
        if self.records:
            ended = sum(record.status != "running" for record in self.records.values())
            self._console.say(
                f"Going on after {counted(ended, 'ended trial')}, with {len(self.records) - ended} begun."
            )

    def poll(self, at_once: int) -> None:
        ended = [number for number, record in self.records.items() if record.status != "running"]
        news: News = ray.get(self._study.news.remote(skip=ended))
        if news.halted:
            raise StorageError(news.halted)
        if changed := {record.number: record for record in news.records if record != self.records.get(record.number)}:
            self.records = {**self.records, **changed}
        for record in changed.values():
            if record.status != "running":
                self._console.say(self._trial_line(record))
        self._console.progress(self._progress_line(news.progress, at_once))

    def _trial_line(self, record: TrialRecord) -> str:
        parts = [
            f"trial {record.number} {record.status:9}",
            settings_line(record.params | ({"seed": record.seed} if len(self._plan.config.seeds) > 1 else {})),
        ]
        if record.best:
            dev = figures(record.best.metrics, (str(self._plan.config.metric), "f1"))
            parts.append(f"dev {dev} at epoch {record.best.epoch:.3g}")
        parts += [duration(record.seconds or 0), f"({record.reason})" if record.reason else ""]
        return "  ".join(filter(None, parts))

    def _progress_line(self, progress: Mapping[int, tuple[float, float | None]], at_once: int) -> str:
        ended = [r for r in self.records.values() if r.status != "running" and not r.was_cut_off]
        parts = [f"{len(ended)} of {counted(self._plan.all_trials, 'trial')} done"]
        running = [f"trial {number} at {done:.0%}" for number, (done, _) in progress.items()]
        parts.append(", ".join(running) if 0 < len(running) <= 3 else f"{len(running)} running")
        if not running and len(ended) < self._plan.all_trials:
            parts[-1] = "waiting for a worker"
        if (leaders := ranked(self.records.values())) and leaders[0].best:
            parts.append(f"best dev {figures(leaders[0].best.metrics, (str(self._plan.config.metric),))}")
        took = [record.seconds or 0 for record in ended if record.status != "failed"]
        left = seconds_left(list(progress.values()), took, self._plan.all_trials - len(ended), at_once)
        if left is not None:
            capped = left if self._deadline is None else min(left, max(self._deadline - time.time(), 0))
            parts.append(f"about {duration(capped)} left")
        return " | ".join(parts)


def seconds_left(
    running: Sequence[tuple[float, float | None]], took: Sequence[float], unfinished: int, at_once: int
) -> float | None:
    """From each running trial's (fraction done, whole seconds if known) and the seconds that ended trials took."""
    lengths = [seconds for _, seconds in running if seconds]
    if not (took or lengths):
        return None
    typical = fmean(took or lengths)
    remaining = [(1 - done) * (seconds or typical) for done, seconds in running]
    waiting = max(unfinished - len(running), 0) * typical
    return max([(sum(remaining) + waiting) / at_once, *remaining])
