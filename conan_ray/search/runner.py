"""Running one of the study's trials, and telling the study how it ended."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ray
import torch

from conan_ray.cluster.ddp import WorkerLostError
from conan_ray.cluster.nodes import on_node
from conan_ray.cluster.placement import Placement
from conan_ray.cluster.streams import TokenStreams
from conan_ray.cluster.trial import Trial
from conan_ray.config.space import Space
from conan_ray.errors import UserError
from conan_ray.model.pretrained import Pretrained
from conan_ray.search.study import Study
from conan_ray.storage.places import Place
from conan_ray.storage.runs import RunFolder
from conan_ray.training.events import Evaluation, Outcome, Verdict

_SECONDS_BETWEEN_REPORTS = 1.0

log = logging.getLogger(__name__)


def start_study_actor(folder: Place, space: Space, trials: int, deadline: float | None) -> Any:
    """On the driver's node, which is the last that a cluster would give up."""
    return ray.remote(Study).options(**on_node()).remote(folder, space, trials, deadline)


@dataclass(frozen=True)
class Runner:
    space: Space
    study: Any  # the actor
    pretrained: Mapping[str, Pretrained]
    streams: Mapping[tuple[str, str | None], TokenStreams]  # by model and task
    placement: Placement
    run: RunFolder
    data_name: str
    data_digest: str

    def run_trial(self, number: int, launch: Callable[[Trial], Outcome]) -> None:
        record = ray.get(self.study.start.remote(number))
        try:
            config = self.space.config_at(record.params)
            trial = Trial(
                number,
                config,
                record.seed,
                self.pretrained[config.model],
                self.streams[config.model, config.task],
                self.placement,
                _StudyObserver(self.study, number),
                self.run,
                self.data_name,
                self.data_digest,
            )
            outcome = launch(trial)
        except UserError as error:  # of the storage or the node, since the settings were checked
            log.exception("Trial %d cannot run.", number)
            ray.get(self.study.halt.remote(str(error)))
        except WorkerLostError, ray.exceptions.RayError:
            log.exception("Trial %d lost a process.", number)
            ray.get(self.study.lost.remote(number))
        except Exception as error:  # it would only repeat
            log.exception("Trial %d failed.", number)
            ray.get(self.study.failed.remote(number, _one_line(error)))
            if isinstance(error, torch.AcceleratorError) and torch.cuda.is_initialized():
                raise  # CUDA stays broken in this process, and Tune does not reuse an actor that raised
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


def _one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
