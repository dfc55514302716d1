"""A trial's course: its batches, when dev is scored, and how much of the work is done."""

import math
from collections.abc import Iterator, Sequence

from conan_ray.config.settings import Config
from conan_ray.model.patterns import Template
from conan_ray.training.batches import Item, TrainingData, global_batches, pattern_groups, steps_per_epoch

_TRAINING_COST = 3.5  # of a pair, beside scoring it. Rough, and for the progress figure alone.


class Schedule:
    """Steps count the updates that are done."""

    def __init__(self, data: TrainingData, templates: Sequence[Template], config: Config, seed: int) -> None:
        self._data, self._train, self._seed = data, config.train, seed
        self._groups = pattern_groups(templates)
        self.epoch_steps = steps_per_epoch(data.train_rows, len(self._groups), config.train.batch_size)
        self.total_steps = self.epoch_steps * config.train.epochs
        looks = config.train.evals_per_epoch
        self._looks_in_epoch = {math.ceil(self.epoch_steps * part / looks) for part in range(1, looks + 1)}
        early = math.ceil(self.epoch_steps * (config.search.first_look or 1))
        self.pruning_step = early if config.search.prune and early < min(self._looks_in_epoch) else None
        self._step_work = data.train_rows * _TRAINING_COST / self.epoch_steps
        self._look_work = len(data.dev) * (2 if config.task == "paraphrase" else 1)

    def batches_after(self, step: int) -> Iterator[list[Item]]:
        first_epoch, done = divmod(step, self.epoch_steps)
        for epoch in range(first_epoch, self._train.epochs):
            skip = done if epoch == first_epoch else 0
            yield from global_batches(self._data, self._groups, self._train.batch_size, self._seed, epoch, skip)

    def looks_at_dev(self, step: int) -> bool:
        return step == self.pruning_step or (step - 1) % self.epoch_steps + 1 in self._looks_in_epoch

    def fraction_done(self, step: int, looks: float) -> float:
        # One more look than the epochs have: a kept trial is scored again in fp32.
        all_looks = len(self._looks_in_epoch) * self._train.epochs + (self.pruning_step is not None) + 1
        work = self.total_steps * self._step_work + all_looks * self._look_work
        return min((step * self._step_work + looks * self._look_work) / work, 1.0)
