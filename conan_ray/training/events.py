"""What the loop tells its caller, what the caller may answer, and the record of it. Needs no torch."""

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, Protocol

import numpy as np

OUT_OF_TIME = "the time budget ran out"
PROCESS_DIED = "its process died again and again, perhaps out of memory"
COLLAPSED = "it gives nearly every pair one answer, and so ranks last"


class Verdict(Enum):
    CONTINUE = "continue"
    FINISH = "finish"  # stop, and keep the best weights so far
    PRUNE = "prune"  # stop, and keep nothing


@dataclass(frozen=True)
class Evaluation:
    """One look at the dev split."""

    epoch: float
    step: int
    loss: float | None  # the mean since the last evaluation
    threshold: float
    metrics: dict[str, float | None]
    objective: float  # below 0 for a collapsed model


@dataclass(frozen=True)
class Outcome:
    best: Evaluation  # of a kept trial, scored again in fp32
    pruned: bool
    precision: str
    dev_scores: np.ndarray | None = field(default=None, compare=False)  # of a kept trial


@dataclass(frozen=True)
class TrialRecord:
    """All that is known of one trial. The summary and MLflow are derived from these."""

    number: int
    status: Literal["running", "completed", "pruned", "failed"]
    params: dict[str, Any]  # the searched settings that apply
    seed: int
    curve: tuple[Evaluation, ...] = ()
    best: Evaluation | None = None
    precision: str | None = None
    seconds: float | None = None
    reason: str | None = None  # the error, or one of the reasons above
    is_repeat: bool = False  # of a finalist, with a further seed
    ended_after: float | None = None  # seconds of searching, over all launches

    @property
    def objective(self) -> float:
        return self.best.objective if self.best else -math.inf

    @property
    def was_cut_off(self) -> bool:
        """Ended through no fault of its configuration, which a later launch therefore runs again."""
        return self.status != "running" and self.reason in (OUT_OF_TIME, PROCESS_DIED)


class Observer(Protocol):
    """Called on rank 0 alone."""

    def should_stop(self, fraction_done: float) -> bool:
        """Called often. True asks for an evaluation now."""

    def evaluated(self, evaluation: Evaluation, is_last: bool) -> Verdict: ...
