"""Train one configuration: updates, looks at dev, and the best epoch."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch

from conan_ray.config.settings import Config, Precision
from conan_ray.evaluation.metrics import best_threshold, compute_metrics, objective
from conan_ray.model.classifier import PairClassifier
from conan_ray.training.batches import TrainingData, global_batches, pattern_groups, steps_per_epoch
from conan_ray.training.events import Evaluation, Observer, Outcome, Verdict
from conan_ray.training.team import Team
from conan_ray.training.updater import Updater

# Rough costs per pair, for the progress figure alone.
_TRAINING_COST, _SCORING_COST = 3.5, 1.0


def fit(classifier: PairClassifier, data: TrainingData, config: Config, seed: int, observer: Observer) -> Outcome:
    """Leave `classifier` with its best epoch's weights and threshold. Every rank calls this."""
    run = _Run(classifier, data, config, observer)
    if config.train.epochs == 0:
        best = run.evaluate("fp32", loss=None, step=0)
        run.verdict(best, is_last=True)
        classifier.spec.threshold = best.threshold
        return Outcome(best, pruned=False, precision="fp32")

    updater = Updater(classifier, config, run.total_steps, data.token_ids, run.team)
    torch.manual_seed(int(np.random.SeedSequence((seed, run.team.rank)).generate_state(1)[0]))
    evaluations: list[Evaluation] = []
    for step, loss in run.until_each_evaluation(updater, seed):
        evaluations.append(run.evaluate(updater.precision, loss, step))
        best = max(evaluations, key=lambda evaluation: evaluation.objective)
        checks_since_best = len(evaluations) - 1 - evaluations.index(best)
        is_last = step == run.total_steps or checks_since_best == config.train.patience
        verdict = run.verdict(evaluations[-1], is_last)
        if verdict is Verdict.PRUNE:
            return Outcome(best, pruned=True, precision=updater.precision)
        if step == run.pruning_step and verdict is Verdict.CONTINUE:
            evaluations.pop()  # so that a search's trial ends with the model that `train` would give
            continue
        is_last |= verdict is Verdict.FINISH
        if checks_since_best == 0:
            snapshot = updater.snapshot(is_last)
        if is_last:
            break

    updater.finish(snapshot)
    if updater.precision != "fp32":  # so that the saved threshold and figures hold on any machine
        best = run.evaluate("fp32", best.loss, best.step)
    classifier.spec.threshold = best.threshold
    return Outcome(best, pruned=False, precision=updater.precision)


def evaluation_steps(epoch_steps: int, evals_per_epoch: int) -> set[int]:
    """After which updates of an epoch, counted from 1, dev is scored."""
    return {math.ceil(epoch_steps * part / evals_per_epoch) for part in range(1, evals_per_epoch + 1)}


class _Run:
    """The parts of `fit` in which the ranks act together."""

    def __init__(self, classifier: PairClassifier, data: TrainingData, config: Config, observer: Observer) -> None:
        self.team = Team()
        self._classifier, self._data, self._config, self._observer = classifier, data, config, observer
        train = config.train
        self._groups = pattern_groups(classifier.templates)
        self._epoch_steps = steps_per_epoch(data.train_rows, len(self._groups), train.batch_size)
        self._checks = evaluation_steps(self._epoch_steps, train.evals_per_epoch)
        early = math.ceil(self._epoch_steps * (config.search.first_look or 1))
        self.pruning_step = early if config.search.prune and early < min(self._checks) else None
        self.total_steps = self._epoch_steps * train.epochs
        self._dev_work = len(data.dev) * (2 if config.task == "paraphrase" else 1)
        epoch_work = data.train_rows * _TRAINING_COST + self._dev_work * len(self._checks) * _SCORING_COST
        self._total_work = epoch_work * train.epochs + self._dev_work * _SCORING_COST
        self._work_done = 0.0

    def until_each_evaluation(self, updater: Updater, seed: int) -> Iterator[tuple[int, float]]:
        """Train, and pause with the step and the mean loss whenever dev is due."""
        train = self._config.train
        losses = []
        for epoch in range(train.epochs):
            batches = global_batches(self._data, self._groups, train.batch_size, seed, epoch)
            for step, items in enumerate(batches, start=1):
                losses.append(updater.update(items))
                stop = self.team.leaders(self._advance(len(items) / len(self._groups) * _TRAINING_COST))
                if stop or step in self._checks or epoch * self._epoch_steps + step == self.pruning_step:
                    loss = sum(self.team.gather(torch.stack(losses).mean().item()))
                    losses.clear()
                    yield epoch * self._epoch_steps + step, loss

    def evaluate(self, precision: Precision, loss: float | None, step: int) -> Evaluation:
        dev, team, config = self._data.dev, self.team, self._config
        assert config.metric is not None
        cost = self._dev_work / len(dev) * _SCORING_COST * team.size
        self._classifier.network.eval()
        mine = dev.take(pa.array(range(team.rank, len(dev), team.size), pa.int64()))
        share = self._classifier.score_tokens(mine, precision, lambda pairs: self._advance(pairs * cost))
        scores = np.empty(len(dev))
        for rank, part in enumerate(team.gather(share)):
            scores[rank :: team.size] = part
        if not np.isfinite(scores).all():
            raise FloatingPointError(f"training diverged: scores are NaN after {step} updates; lower train.lr")
        labels = dev["label"].to_numpy()
        threshold = best_threshold(labels, scores) if config.threshold == "dev" else config.threshold
        metrics = compute_metrics(labels, scores, threshold)
        epoch = step / self._epoch_steps
        return Evaluation(epoch, step, loss, threshold, metrics, objective(metrics, config.metric))

    def verdict(self, evaluation: Evaluation, is_last: bool) -> Verdict:
        verdict = self._observer.evaluated(evaluation, is_last) if self.team.leads else Verdict.CONTINUE
        return self.team.leaders(verdict)

    def _advance(self, work: float) -> bool:
        self._work_done += work
        return self.team.leads and self._observer.should_stop(min(self._work_done / self._total_work, 1.0))
