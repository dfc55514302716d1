"""The Optuna study, kept in a journal file, is the only record of a search."""

import os
import time
import warnings
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState

from conan_ray.config.space import Point, Space
from conan_ray.search.sampling import as_optuna, propose
from conan_ray.training.events import COLLAPSED, OUT_OF_TIME, Evaluation, Outcome, TrialRecord, Verdict, ranked

_TICKS_PER_EPOCH = 3600  # the pruner counts in whole numbers, and dev may be scored within an epoch
_STATUS: dict[TrialState, Any] = {
    TrialState.RUNNING: "running",
    TrialState.COMPLETE: "completed",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
}


class Study:
    """Hands out trials, judges their evaluations, and records how they end. One process owns it at a time.

    With several seeds and no space, trial i is the one configuration with seed i.
    """

    def __init__(self, journal: Path, space: Space, trials: int, deadline: float | None = None) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        self._space, self._trials, self._deadline = space, trials, deadline
        _drop_torn_line(journal)
        self._storage = JournalStorage(JournalFileBackend(str(journal)))
        config = space.config
        first_look = int(_TICKS_PER_EPOCH * min(config.search.first_look or 1, 1 / config.train.evals_per_epoch))
        self._study = optuna.create_study(
            storage=self._storage,
            study_name="search",
            direction="maximize",
            sampler=optuna.samplers.RandomSampler(),  # unused: points come from `propose`
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=first_look, reduction_factor=3),
            load_if_exists=True,
        )
        self._records = [_record(trial) for trial in self._frozen()]
        self._interrupted = [record.number for record in self._records if record.status == "running"]
        # A point that an earlier launch cut off is run again as a new trial, and the old one stops counting.
        self._uncounted = {record.number for record in self._records if record.was_cut_off}
        latest = {(space.identity(record.params), record.seed): record for record in self._records}
        self._to_repeat = [record for record in latest.values() if record.was_cut_off]
        self._started: dict[int, float] = {}
        self._progress: dict[int, float] = {}

    def records(self, skip: Iterable[int] = ()) -> list[TrialRecord]:
        skipped = set(skip)
        return [record for record in self._records if record.number not in skipped]

    def progress(self) -> dict[int, tuple[float, float]]:
        """Per trial at work, the fraction done and the seconds that it took."""
        return {number: (done, time.time() - self._started[number]) for number, done in self._progress.items()}

    def next_trial(self) -> int | None:
        """An interrupted trial's number, else a new one's; None ends the search."""
        if self._interrupted:
            return self._interrupted.pop(0)
        number, seeds = len(self._records), self._space.config.seeds
        counted = self.records(skip=self._uncounted)
        # The first trial runs in any case, so that there is a best so far.
        if len(counted) >= self._trials or (number and self._out_of_time()):
            return None
        point: Point | None = {}
        seed = seeds[len(counted) % len(seeds)]
        if self._to_repeat:
            cut_off = self._to_repeat.pop(0)
            point, seed = cut_off.params, cut_off.seed
        elif len(seeds) == 1:
            history = [trial for trial in self._frozen() if trial.number not in self._uncounted]
            point = propose(self._space, history, [record.params for record in counted])
        if point is None:
            return None
        params, distributions = as_optuna(self._space, point)
        attributes = {"point": point, "seed": seed}
        trial = optuna.create_trial(
            state=TrialState.RUNNING, params=params, distributions=distributions, user_attrs=attributes
        )
        self._study.add_trial(trial)
        self._records.append(_record(self._frozen()[number]))
        return number

    def start(self, number: int) -> TrialRecord:
        self._started[number], self._progress[number] = time.time(), 0.0
        self._set(number, curve=[], reason=None)
        return self._records[number]

    def should_stop(self, number: int, fraction_done: float) -> bool:
        if number in self._started:  # word from a trial may arrive after its end
            self._progress[number] = fraction_done
        return self._out_of_time()

    def evaluated(self, number: int, evaluation: Evaluation, is_last: bool) -> Verdict:
        curve = [*self._records[number].curve, evaluation]
        self._set(number, curve=[asdict(point) for point in curve])
        best = max(point.objective for point in curve)
        if self._out_of_time() and not is_last:
            self._set(number, reason=OUT_OF_TIME)
            leaders = ranked(self._records)
            beaten = leaders and leaders[0].best and leaders[0].best.objective >= best
            return Verdict.PRUNE if beaten else Verdict.FINISH
        trial, tick = self._trial(number), int(evaluation.epoch * _TICKS_PER_EPOCH + 1e-6)
        if tick not in self._frozen()[number].intermediate_values:  # a restarted trial repeats itself
            trial.report(best, tick)
        weak = trial.should_prune()  # asked in any case: it enters this trial as a rival for later ones
        return Verdict.PRUNE if weak and self._space.config.search.prune and not is_last else Verdict.CONTINUE

    def finished(self, number: int, outcome: Outcome) -> None:
        self._set(number, best=asdict(outcome.best), precision=outcome.precision)
        if outcome.best.objective < 0 and self._records[number].reason is None:
            self._set(number, reason=COLLAPSED)
        if outcome.pruned:
            self._end(number, TrialState.PRUNED)
        else:
            self._end(number, TrialState.COMPLETE, outcome.best.objective)

    def failed(self, number: int, error: str) -> None:
        if self._records[number].status == "running":
            self._set(number, reason=error)
            self._end(number, TrialState.FAIL)

    def _end(self, number: int, state: TrialState, value: float | None = None) -> None:
        self._progress.pop(number, None)
        self._set(number, seconds=time.time() - self._started.pop(number, time.time()))
        self._records[number] = _record(self._study.tell(number, value, state))

    def _set(self, number: int, **attributes: Any) -> None:
        for name, value in attributes.items():
            self._storage.set_trial_user_attr(self._trial_id(number), name, value)
        self._records[number] = _record(self._storage.get_trial(self._trial_id(number)))

    def _out_of_time(self) -> bool:
        return self._deadline is not None and time.time() >= self._deadline

    def _frozen(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    def _trial(self, number: int) -> optuna.Trial:
        return optuna.Trial(self._study, self._trial_id(number))

    def _trial_id(self, number: int) -> int:
        study_id = self._storage.get_study_id_from_name(self._study.study_name)
        return self._storage.get_trial_id_from_study_id_trial_number(study_id, number)


def _drop_torn_line(journal: Path) -> None:
    """A full disk or a power cut can leave half a line, and Optuna would append the next one to it."""
    if journal.exists():
        os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)


def _record(trial: FrozenTrial) -> TrialRecord:
    attributes = trial.user_attrs
    return TrialRecord(
        number=trial.number,
        status=_STATUS[trial.state],
        params={name: tuple(v) if isinstance(v, list) else v for name, v in attributes["point"].items()},
        seed=attributes["seed"],
        curve=tuple(Evaluation(**point) for point in attributes.get("curve", ())),
        best=Evaluation(**attributes["best"]) if "best" in attributes else None,
        precision=attributes.get("precision"),
        seconds=attributes.get("seconds"),
        reason=attributes.get("reason"),
    )
