"""The Optuna study, kept in a journal with the run, is the only record of a search."""

import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import wraps
from typing import Any, Concatenate, NamedTuple

import optuna
from optuna.storages import JournalStorage
from optuna.trial import FrozenTrial, TrialState

from conan_ray.config.space import Point, Space
from conan_ray.search.agenda import Agenda
from conan_ray.search.journal import Journal
from conan_ray.search.sampling import as_optuna, propose
from conan_ray.storage.places import Place, StorageError
from conan_ray.training.events import COLLAPSED, OUT_OF_TIME, PROCESS_DIED, Evaluation, Outcome, TrialRecord, Verdict
from conan_ray.training.standings import ranked

_TICKS_PER_EPOCH = 3600  # the pruner counts in whole numbers, and dev may be scored within an epoch
_DEATHS_IN_ONE_PLACE = 3
_TELLS_THE_PACE = 0.01  # of a trial
_STATUS: dict[TrialState, Any] = {
    TrialState.RUNNING: "running",
    TrialState.COMPLETE: "completed",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
}


class News(NamedTuple):
    halted: str | None  # why the search cannot go on. The records may then not have been stored.
    records: list[TrialRecord]
    progress: dict[int, tuple[float, float | None]]  # per trial at work, the fraction done and its whole seconds


class _Report(NamedTuple):
    done: float  # a fraction of the trial
    time: float


def _committed[**P, T](method: Callable[Concatenate[Study, P], T]) -> Callable[Concatenate[Study, P], T]:
    """All that the method records is stored at once, before anyone hears of it."""

    @wraps(method)
    def committing(study: Study, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result = method(study, *args, **kwargs)
        try:
            study._journal.commit()
        except StorageError as error:
            study.halt(str(error))
        return result

    return committing


class Study:
    """Hands out trials, judges their evaluations, and records how they end. One process owns it at a time."""

    def __init__(self, folder: Place, space: Space, trials: int, deadline: float | None = None) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        self._space, config = space, space.config
        self._journal = Journal(folder)
        self._storage = JournalStorage(self._journal)
        first_look = int(_TICKS_PER_EPOCH * (config.search.first_look or 1))
        self._study = optuna.create_study(
            storage=self._storage,
            study_name="search",
            direction="maximize",
            sampler=optuna.samplers.RandomSampler(),  # unused: points come from `propose`
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=first_look, reduction_factor=3),
            load_if_exists=True,
        )
        self._records = [_record(trial) for trial in self._frozen()]
        self._agenda = Agenda(space, trials, deadline, self._records)
        self._interrupted = [record.number for record in self._records if record.status == "running"]
        self._began = time.time() - max((record.ended_after or 0 for record in self._records), default=0)
        self._halted: str | None = None
        self._started: dict[int, float] = {}
        self._earlier_seconds: dict[int, float] = {}  # of a resumed trial, up to its last look
        self._progress: dict[int, tuple[_Report, _Report]] = {}  # this attempt's first and latest
        self._deaths: dict[int, tuple[int, float]] = {}  # how many in a row, and the furthest fraction done

    def records(self, skip: Iterable[int] = ()) -> list[TrialRecord]:
        skipped = set(skip)
        return [record for record in self._records if record.number not in skipped]

    def news(self, skip: Iterable[int] = ()) -> News:
        progress: dict[int, tuple[float, float | None]] = dict.fromkeys(self._started, (0.0, None))
        for number, (first, latest) in self._progress.items():
            # From the first report, since starting and restoring say nothing of the pace.
            gained = latest.done - first.done
            progress[number] = (latest.done, (latest.time - first.time) / gained if gained > _TELLS_THE_PACE else None)
        return News(self._halted, self.records(skip), progress)

    def halt(self, reason: str) -> None:
        """For a fault of the surroundings, which would fail every further trial too."""
        self._halted = self._halted or reason

    @_committed
    def next_trial(self) -> int | None:
        """An interrupted trial's number, else a new one's. None while nothing can start."""
        if self._halted:
            return None
        if self._interrupted:
            return self._interrupted.pop(0)
        if (entry := self._agenda.next_entry(self._records, self._propose)) is None:
            return None
        params, distributions = as_optuna(self._space, entry.point)
        trial = optuna.create_trial(
            state=TrialState.RUNNING, params=params, distributions=distributions, user_attrs=entry._asdict()
        )
        self._study.add_trial(trial)
        self._records.append(_record(self._frozen()[-1]))
        return len(self._records) - 1

    @_committed
    def start(self, number: int) -> TrialRecord:
        self._started[number], self._earlier_seconds[number] = time.time(), self._records[number].seconds or 0
        if self._records[number].reason:  # an earlier launch's time ran out
            self._set(number, reason=None)
        return self._records[number]

    def should_stop(self, number: int, fraction_done: float) -> bool:
        if number in self._started:  # word from a trial may arrive after its end
            report = _Report(fraction_done, time.time())
            self._progress[number] = (self._progress.get(number, (report,))[0], report)
        return self._agenda.is_out_of_time()

    @_committed
    def evaluated(self, number: int, evaluation: Evaluation, is_last: bool) -> Verdict:
        look = {f"look {evaluation.step}": asdict(evaluation), "last look": evaluation.step}
        self._set(number, **look, seconds=self._seconds_of(number))
        record = self._records[number]
        best = max(point.objective for point in record.curve)
        if self._agenda.is_out_of_time() and not is_last:
            self._set(number, reason=OUT_OF_TIME)
            leaders = ranked(self._records)
            return Verdict.PRUNE if leaders and (record.is_repeat or leaders[0].objective >= best) else Verdict.FINISH
        if record.is_repeat:
            return Verdict.CONTINUE
        trial, tick = self._trial(number), int(evaluation.epoch * _TICKS_PER_EPOCH + 1e-6)
        stored = self._storage.get_trial(self._trial_id(number))
        if tick not in stored.intermediate_values:  # a resumed trial repeats itself
            trial.report(best, tick)
            # Asked in any case: it enters this trial as a rival for later ones.
            if trial.should_prune() and self._space.config.search.prune and not is_last:
                self._set(number, pruned_at=tick)
        pruned_at = self._storage.get_trial(self._trial_id(number)).user_attrs.get("pruned_at")
        return Verdict.PRUNE if pruned_at == tick else Verdict.CONTINUE

    @_committed
    def finished(self, number: int, outcome: Outcome) -> None:
        if self._records[number].status != "running":
            return
        self._set(number, best=asdict(outcome.best), precision=outcome.precision)
        if outcome.best.objective < 0 and self._records[number].reason is None:
            self._set(number, reason=COLLAPSED)
        if outcome.pruned:
            self._end(number, TrialState.PRUNED)
        else:
            self._end(number, TrialState.COMPLETE, outcome.best.objective)

    @_committed
    def failed(self, number: int, error: str) -> None:
        if self._records[number].status == "running":
            self._set(number, reason=error)
            self._end(number, TrialState.FAIL)

    def lost(self, number: int) -> None:
        """Its process died. It is handed out again for as long as it gets further each time."""
        if self._records[number].status != "running" or number in self._interrupted:
            return
        deaths, furthest = self._deaths.get(number, (0, 0.0))
        done = self._progress.pop(number)[1].done if number in self._progress else 0.0
        deaths = 1 if done > furthest + 0.02 else deaths + 1
        self._deaths[number] = (deaths, max(done, furthest))
        if deaths < _DEATHS_IN_ONE_PLACE:
            self._started.pop(number, None)
            self._interrupted.append(number)
        else:
            self.failed(number, PROCESS_DIED)

    def _propose(self, tried: list[TrialRecord]) -> Point | None:
        frozen = self._frozen()
        return propose(self._space, [frozen[record.number] for record in tried], [record.params for record in tried])

    def _end(self, number: int, state: TrialState, value: float | None = None) -> None:
        self._set(number, seconds=self._seconds_of(number), ended_after=time.time() - self._began)
        for at_work in (self._progress, self._started, self._earlier_seconds):
            at_work.pop(number, None)
        self._records[number] = _record(self._study.tell(number, value, state))

    def _seconds_of(self, number: int) -> float:
        now = time.time()
        return self._earlier_seconds.get(number, 0) + now - self._started.get(number, now)

    def _set(self, number: int, **attributes: Any) -> None:
        for name, value in attributes.items():
            self._storage.set_trial_user_attr(self._trial_id(number), name, value)
        self._records[number] = _record(self._storage.get_trial(self._trial_id(number)))

    def _frozen(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    def _trial(self, number: int) -> optuna.Trial:
        return optuna.Trial(self._study, self._trial_id(number))

    def _trial_id(self, number: int) -> int:
        study_id = self._storage.get_study_id_from_name(self._study.study_name)
        return self._storage.get_trial_id_from_study_id_trial_number(study_id, number)


def _record(trial: FrozenTrial) -> TrialRecord:
    attributes = trial.user_attrs
    looks = (Evaluation(**look) for name, look in attributes.items() if name.startswith("look "))
    return TrialRecord(
        number=trial.number,
        status=_STATUS[trial.state],
        params={name: tuple(v) if isinstance(v, list) else v for name, v in attributes["point"].items()},
        seed=attributes["seed"],
        # An attempt that was lost may have got further than the one at work.
        curve=tuple(sorted((e for e in looks if e.step <= attributes["last look"]), key=lambda e: e.step)),
        best=Evaluation(**attributes["best"]) if "best" in attributes else None,
        precision=attributes.get("precision"),
        seconds=attributes.get("seconds"),
        reason=attributes.get("reason"),
        is_repeat=attributes["is_repeat"],
        ended_after=attributes.get("ended_after"),
    )
