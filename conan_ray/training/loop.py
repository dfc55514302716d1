"""Train one configuration: updates, looks at dev, checkpoints, and the best epoch."""

import logging
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import torch

from conan_ray.config.settings import Config, Precision
from conan_ray.evaluation.metrics import best_threshold, compute_metrics, objective
from conan_ray.model.classifier import PairClassifier
from conan_ray.training.batches import TrainingData
from conan_ray.training.checkpoints import Checkpoints, State
from conan_ray.training.events import Evaluation, Observer, Outcome, Verdict
from conan_ray.training.schedule import Schedule
from conan_ray.training.team import Team
from conan_ray.training.updater import Updater

log = logging.getLogger(__name__)


def fit(
    classifier: PairClassifier,
    data: TrainingData,
    config: Config,
    seed: int,
    observer: Observer,
    checkpoints: Checkpoints | None = None,
) -> Outcome:
    """Leave `classifier` with its best epoch's weights and threshold. Every rank calls this."""
    run = _Run(classifier, data, config, seed, observer)
    if config.train.epochs == 0:
        best, scores = run.evaluate("fp32", loss=None, step=0)
        run.verdict(best, is_last=True)
        classifier.spec.threshold = best.threshold
        return Outcome(best, False, "fp32", scores)

    updater = Updater(classifier, config, run.schedule.total_steps, data.token_ids, run.team, seed)
    if checkpoints:
        run.resume(updater, checkpoints)
    for items in run.schedule.batches_after(updater.steps):
        updater.update(items)
        step = updater.steps
        stop, save = run.team.leaders((run.report(step), bool(checkpoints and checkpoints.due())))
        if stop or run.schedule.looks_at_dev(step):
            verdict = run.look_at_dev(updater)
            if verdict is Verdict.PRUNE:
                return Outcome(run.best, True, updater.precision)
            if verdict is Verdict.FINISH:
                break
        if save and checkpoints:
            run.checkpoint(updater, checkpoints)

    updater.finish()
    best, scores = run.best, run.best_scores
    if updater.precision != "fp32":  # so that the saved threshold and figures hold on any machine
        best, scores = run.evaluate("fp32", best.loss, best.step)
    classifier.spec.threshold = best.threshold
    return Outcome(best, False, updater.precision, scores)


class _Run:
    """The parts of `fit` in which the ranks act together."""

    def __init__(
        self, classifier: PairClassifier, data: TrainingData, config: Config, seed: int, observer: Observer
    ) -> None:
        self.team = Team()
        self.schedule = Schedule(data, classifier.templates, config, seed)
        self.best_scores = np.empty(0)
        self._classifier, self._dev, self._config, self._observer = classifier, data.dev, config, observer
        self._candidates: list[Evaluation] = []  # the looks whose weights may be the result
        self._step, self._looks = 0, 0.0

    @property
    def best(self) -> Evaluation:
        return max(self._candidates, key=lambda evaluation: evaluation.objective)

    def report(self, step: int, looks: float = 0.0) -> bool:
        """Tell the observer of further work, and hear whether to stop."""
        self._step, self._looks = max(self._step, step), self._looks + looks
        return self.team.leads and self._observer.should_stop(self.schedule.fraction_done(self._step, self._looks))

    def look_at_dev(self, updater: Updater) -> Verdict:
        step = updater.steps
        evaluation, scores = self.evaluate(updater.precision, updater.take_mean_loss(), step)
        self._candidates.append(evaluation)
        looks_since_best = len(self._candidates) - 1 - self._candidates.index(self.best)
        is_last = step == self.schedule.total_steps or looks_since_best == self._config.train.patience
        verdict = self.verdict(evaluation, is_last)
        if verdict is Verdict.CONTINUE and is_last:
            verdict = Verdict.FINISH
        if verdict is Verdict.CONTINUE and step == self.schedule.pruning_step:
            self._candidates.pop()  # so that a search's trial ends with the model that `train` would give
        elif looks_since_best == 0 and verdict is not Verdict.PRUNE:
            self.best_scores = scores
            updater.keep_as_best(is_last=verdict is Verdict.FINISH)
        return verdict

    def evaluate(self, precision: Precision, loss: float | None, step: int) -> tuple[Evaluation, np.ndarray]:
        dev, team, config = self._dev, self.team, self._config
        assert config.metric is not None
        self._classifier.network.eval()
        mine = dev.take(pa.array(range(team.rank, len(dev), team.size), pa.int64()))
        share = self._classifier.score_tokens(mine, precision, lambda pairs: self.report(step, pairs / len(mine)))
        scores = np.empty(len(dev))
        for rank, part in enumerate(team.gather(share.min(axis=1))):
            scores[rank :: team.size] = part
        if not np.isfinite(scores).all():
            raise FloatingPointError(f"training diverged: scores are NaN after {step} updates; lower train.lr")
        labels = dev["label"].to_numpy()
        threshold = best_threshold(labels, scores) if config.threshold == "dev" else config.threshold
        metrics = compute_metrics(labels, scores, threshold)
        epoch = step / self.schedule.epoch_steps
        return Evaluation(epoch, step, loss, threshold, metrics, objective(metrics, config.metric)), scores

    def verdict(self, evaluation: Evaluation, is_last: bool) -> Verdict:
        verdict = self._observer.evaluated(evaluation, is_last) if self.team.leads else Verdict.CONTINUE
        return self.team.leaders(verdict)

    def checkpoint(self, updater: Updater, checkpoints: Checkpoints) -> None:
        if state := updater.state():
            state.facts.update(candidates=list(map(asdict, self._candidates)), looks=self._looks)
            state.tensors["best_scores"] = torch.from_numpy(self.best_scores)
            checkpoints.save(updater.steps, state)

    def resume(self, updater: Updater, checkpoints: Checkpoints) -> None:
        state: State | None = checkpoints.latest()
        ranks_agree = len(set(self.team.gather(state and state.facts["steps"]))) == 1
        if state and ranks_agree and updater.restore(state):
            log.warning("Training goes on from the checkpoint after update %d.", updater.steps)
            self._candidates = [Evaluation(**look) for look in state.facts["candidates"]]
            self._looks, self.best_scores = state.facts["looks"], state.tensors["best_scores"].numpy()
