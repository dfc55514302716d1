"""Follows the study from the driver, off the training threads: tells the user and MLflow, and bounds disk use."""

import shutil
import threading
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import ray

from conan_ray.tracking.tracker import Tracker
from conan_ray.training.events import TrialRecord, ranked
from conan_ray.workflows.console import Console, counted, duration, figures, settings_line
from conan_ray.workflows.plan import Plan
from conan_ray.workflows.storage import RunFolder

_SECONDS_BETWEEN_POLLS = 1.0


class Monitor:
    def __init__(
        self,
        study: Any,
        plan: Plan,
        run: RunFolder,
        tracker: Tracker,
        console: Console,
        at_once: int,
        deadline: float | None,
    ) -> None:
        self.records: dict[int, TrialRecord] = {}
        self._study, self._plan, self._run, self._tracker, self._console = study, plan, run, tracker, console
        self._at_once, self._deadline = at_once, deadline
        self._tracked: dict[int, TrialRecord] = {}
        self._tracking_failed = False

    @contextmanager
    def following(self) -> Iterator[None]:
        self._poll()  # before any tracking, which would take a trial that it has not heard of for an overtaken one
        done = threading.Event()

        def follow() -> None:
            # A thread of its own, so that a slow upload does not freeze the progress line.
            with ThreadPoolExecutor(1) as uploads:
                tracking: Future[None] | None = None
                while not done.wait(_SECONDS_BETWEEN_POLLS):
                    self._poll()
                    if tracking is None or tracking.done():
                        tracking = uploads.submit(self._track, dict(self.records))

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
            done.set()
            thread.join()
            self._poll()
        finally:
            done.set()
            thread.join()
            self._console.end_progress()
            self._track(self.records)

    def _poll(self) -> None:
        ended = [number for number, record in self.records.items() if record.status != "running"]
        changed, progress = ray.get([self._study.records.remote(skip=ended), self._study.progress.remote()])
        for record in changed:
            self.records[record.number] = record
            if record.status != "running":
                self._console.say(self._trial_line(record))
        self._console.progress(self._progress_line(progress))

    def _track(self, records: Mapping[int, TrialRecord]) -> None:
        """A failure here loses nothing: the study holds the records, and the next call tries again."""
        leaders = [record.number for record in ranked(records.values())]
        keep = self._plan.config.search.keep_checkpoints
        try:
            for number, record in records.items():
                if self._tracked.get(number) != record:
                    self._tracker.log_trial(record)
                    self._tracked[number] = record
            self._tracker.keep_models({number: self._run.model_of(number) for number in leaders[:keep]})
            keep, self._tracking_failed = 1, False  # MLflow has the others
        except Exception as error:
            traceback.print_exc()
            if not self._tracking_failed:
                self._console.say(f"MLflow is behind ({type(error).__name__}, see {self._run.log}). Training goes on.")
            self._tracking_failed = True
        for number in leaders[keep:]:
            shutil.rmtree(self._run.trials / str(number), ignore_errors=True)

    def _trial_line(self, record: TrialRecord) -> str:
        parts = [
            f"trial {record.number} {record.status:9}",
            settings_line(record.params) or f"seed={record.seed}",
        ]
        if record.best:
            dev = figures(record.best.metrics, (str(self._plan.config.metric), "f1"))
            parts.append(f"dev {dev} at epoch {record.best.epoch:.3g}")
        parts += [duration(record.seconds or 0), f"({record.reason})" if record.reason else ""]
        return "  ".join(parts).rstrip()

    def _progress_line(self, progress: Mapping[int, tuple[float, float]]) -> str:
        ended = [r for r in self.records.values() if r.status != "running" and not r.was_cut_off]
        parts = [f"{len(ended)} of {counted(self._plan.trials, 'trial')} done"]
        running = [f"trial {number} at {done:.0%}" for number, (done, _) in progress.items()]
        parts.append(", ".join(running) if 0 < len(running) <= 3 else f"{len(running)} running")
        if not running and len(ended) < self._plan.trials:
            parts[-1] = "waiting for a worker"
        if (leaders := ranked(self.records.values())) and leaders[0].best:
            parts.append(f"best dev {figures(leaders[0].best.metrics, (str(self._plan.config.metric),))}")
        took = [record.seconds or 0 for record in ended if record.status != "failed"]
        left = seconds_left(list(progress.values()), took, self._plan.trials - len(ended), self._at_once)
        if left is not None:
            capped = left if self._deadline is None else min(left, max(self._deadline - time.time(), 0))
            parts.append(f"about {duration(capped)} left")
        return " | ".join(parts)


def seconds_left(
    running: Sequence[tuple[float, float]], took: Sequence[float], unfinished: int, at_once: int
) -> float | None:
    """From each running trial's (fraction done, seconds) and the seconds that ended trials took."""
    lengths = [seconds / done for done, seconds in running if done > 0.01]
    if not (took or lengths):
        return None
    typical = fmean(took or lengths)
    remaining = [seconds / done - seconds if done > 0.01 else typical for done, seconds in running]
    waiting = max(unfinished - len(running), 0) * typical
    return max([(sum(remaining) + waiting) / at_once, *remaining])
