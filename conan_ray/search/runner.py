"""Running the study's trials: side by side on Ray Tune, or one after another on Ray Train."""

import os
import shutil
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from conan_ray.cluster.ddp import WorkerLostError, run_on_ray_train
from conan_ray.cluster.placement import Placement
from conan_ray.cluster.streams import TokenStreams
from conan_ray.cluster.trial import Trial, run_in_reused_actor
from conan_ray.config.space import Space
from conan_ray.model.pretrained import Pretrained
from conan_ray.search.study import Study
from conan_ray.training.events import PROCESS_DIED, Evaluation, Outcome, Verdict

_SECONDS_BETWEEN_REPORTS = 1.0
_RESTARTS_OF_A_LOST_PROCESS = 2


def start_study_actor(journal: Path, space: Space, trials: int, deadline: float | None) -> Any:
    """On the driver's node, which has the journal and is the last that a cluster would give up."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(Study).options(num_cpus=0, scheduling_strategy=here).remote(journal, space, trials, deadline)


@dataclass(frozen=True)
class Runner:
    space: Space
    study: Any  # the actor
    pretrained: Mapping[str, Pretrained]
    streams: Mapping[tuple[str, str | None], TokenStreams]  # by model and task
    placement: Placement
    trials_folder: Path

    def run_in_turn(self) -> None:
        while (number := ray.get(self.study.next_trial.remote())) is not None:
            self._run(number, run_on_ray_train)

    def run_on_tune(self) -> None:
        """A trial on one device runs in a reused actor; with Ray Train each would start its own processes."""
        alone = self.placement.workers == 1
        launch = run_in_reused_actor if alone else run_on_ray_train
        # A DDP trial's actor only waits for its workers, and must leave them every CPU.
        resources = self.placement.worker_resources if alone else {"memory": 2.0**20}

        def trial(parameters: dict[str, int]) -> None:
            self._run(parameters["number"], launch)

        os.environ.setdefault("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")
        os.environ.setdefault("TUNE_DISABLE_SIGINT_HANDLER", "1")  # or Ctrl-C would look like a finished search
        # Tune's own state is scratch: the study is the record.
        with tempfile.TemporaryDirectory(dir=self.trials_folder.parent, prefix="ray-tune-") as scratch:
            tune.Tuner(
                tune.with_resources(trial, tune.PlacementGroupFactory([resources])),
                tune_config=tune.TuneConfig(
                    search_alg=_StudySearcher(self.study),
                    num_samples=-1,
                    max_concurrent_trials=self.placement.concurrent_trials,
                    reuse_actors=True,
                ),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    verbose=0,
                    failure_config=tune.FailureConfig(_RESTARTS_OF_A_LOST_PROCESS),
                ),
            ).fit()

    def _run(
        self, number: int, launch: Callable[[Trial], Outcome], restarts: int = _RESTARTS_OF_A_LOST_PROCESS
    ) -> None:
        record = ray.get(self.study.start.remote(number))
        folder = self.trials_folder / str(number)
        try:
            config = self.space.config_at(record.params)
            pretrained, streams = self.pretrained[config.model], self.streams[config.model, config.task]
            observer = _StudyObserver(self.study, number)
            outcome = launch(Trial(config, record.seed, pretrained, streams, self.placement, observer, folder))
        except WorkerLostError:
            traceback.print_exc()
            if restarts:
                self._run(number, launch, restarts - 1)
            else:
                ray.get(self.study.failed.remote(number, PROCESS_DIED))
        except Exception as error:  # it would only repeat, so Tune must not see it and retry
            traceback.print_exc()
            shutil.rmtree(folder, ignore_errors=True)
            ray.get(self.study.failed.remote(number, _one_line(error)))
        else:
            ray.get(self.study.finished.remote(number, outcome))


class _StudyObserver:
    """The loop's line to the study. Progress goes out without waiting, so that no step stalls on it."""

    def __init__(self, study: Any, number: int) -> None:
        self._study, self._number = study, number
        self._answer: Any = None
        self._asked_at = 0.0
        self._stop = False

    def should_stop(self, fraction_done: float) -> bool:
        if time.monotonic() - self._asked_at >= _SECONDS_BETWEEN_REPORTS:
            self._stop = self._answer is not None and ray.get(self._answer)
            self._answer = self._study.should_stop.remote(self._number, fraction_done)
            self._asked_at = time.monotonic()
        return self._stop

    def evaluated(self, evaluation: Evaluation, is_last: bool) -> Verdict:
        return ray.get(self._study.evaluated.remote(self._number, evaluation, is_last))


class _StudySearcher(tune.search.Searcher):
    """Tune's OptunaSearch can neither prune nor reopen a study, so this one only passes on trial numbers."""

    def __init__(self, study: Any) -> None:
        super().__init__()
        self._study = study
        self._numbers: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        number = ray.get(self._study.next_trial.remote())
        if number is None:
            return tune.search.Searcher.FINISHED
        self._numbers[trial_id] = number
        return {"number": number}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        number = self._numbers.pop(trial_id)
        if error:
            ray.get(self._study.failed.remote(number, PROCESS_DIED))


def _one_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    from_worker = len(lines) > 1 and "Traceback" in str(error)  # Ray sends the whole trace as the message
    return lines[-1] if from_worker else f"{type(error).__name__}: {' '.join(lines)}"
