"""Starting the study's trials: side by side on Ray Tune, or one after another on Ray Train."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

import ray
from ray import tune

from conan_ray.cluster.ddp import free_orphaned_workers, run_on_ray_train
from conan_ray.cluster.trial import run_in_reused_actor
from conan_ray.search.runner import Runner

_SECONDS_TO_STOP = 30
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # the study is the record, and Tune's own grows with every trial
}


class Launcher:
    """Works in a thread, so that the caller's stays free to follow the search and to hear a signal."""

    def __init__(self, runner: Runner, searching: bool) -> None:
        self.trials_at_once = runner.placement.concurrent_trials  # the caller keeps this up with the cluster
        self._runner, self._searching = runner, searching
        self._on_ray_train = not searching or runner.placement.workers > 1
        self._stopping = threading.Event()
        self._ended: Future[None] = Future()

    @contextmanager
    def running(self) -> Iterator[None]:
        """On leaving, no trial is left at work."""
        threading.Thread(target=self._work, daemon=True).start()
        try:
            yield
        finally:
            self._stopping.set()
            ray.kill(self._runner.study)  # which each trial notices at its next report
            wait([self._ended], _SECONDS_TO_STOP)
            if self._on_ray_train:
                free_orphaned_workers()

    def has_ended(self, within_seconds: float) -> bool:
        if self._on_ray_train:
            free_orphaned_workers()
        if wait([self._ended], within_seconds).done:
            self._ended.result()
            return True
        return False

    def _work(self) -> None:
        try:
            self._run_on_tune() if self._searching else self._run_in_turn()
        except BaseException as error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)

    def _run_in_turn(self) -> None:
        while not self._stopping.is_set() and (number := ray.get(self._runner.study.next_trial.remote())) is not None:
            self._runner.run_trial(number, run_on_ray_train)

    def _run_on_tune(self) -> None:
        """A trial on one device runs in a reused actor; with Ray Train each would start its own processes."""
        runner, scratch = self._runner, self._runner.run.scratch
        launch = run_on_ray_train if self._on_ray_train else run_in_reused_actor
        # A DDP trial's actor only waits for its workers. It must leave them every CPU, and outlast their nodes.
        resources = {"node:__internal_head__": 0.001} if self._on_ray_train else runner.placement.worker_resources

        def trial(parameters: dict[str, int]) -> None:
            runner.run_trial(parameters["number"], launch)

        for name, value in _TUNE_SETTINGS.items():
            os.environ.setdefault(name, value)
        tune.Tuner(
            tune.with_resources(trial, tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(
                search_alg=_StudySearcher(runner.study, lambda: self.trials_at_once, self._stopping),
                num_samples=-1,
                max_concurrent_trials=1000,  # the searcher holds the real limit, which follows the cluster
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=scratch.path,
                storage_filesystem=scratch.filesystem,
                stop=_StopOn(self._stopping),
                verbose=0,
            ),
        ).fit()


class _Live:
    """Tune pickles its searcher and stopper for a restore that we never ask for."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _StudySearcher(_Live, tune.search.Searcher):
    """Tune's OptunaSearch can neither prune nor reopen a study, so this one only passes on trial numbers."""

    def __init__(self, study: Any, limit: Callable[[], int], stopping: threading.Event) -> None:
        super().__init__()
        self._study, self._limit, self._stopping = study, limit, stopping
        self._numbers: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        if len(self._numbers) >= self._limit():
            return None
        if (number := self._ask(self._study.next_trial.remote())) is not None:
            self._numbers[trial_id] = number
            return {"number": number}
        # A trial at work may yet be lost, or become a finalist.
        return None if self._numbers else tune.search.Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        number = self._numbers.pop(trial_id, None)
        if error and number is not None:
            self._ask(self._study.lost.remote(number))

    def _ask(self, answer: Any) -> Any:
        try:
            return ray.get(answer)
        except ray.exceptions.RayActorError:
            self._stopping.set()  # and not an exception, at which Tune would leave its actors running
            return None


class _StopOn(_Live, tune.Stopper):
    def __init__(self, stopping: threading.Event) -> None:
        self._stopping = stopping

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._stopping.is_set()
