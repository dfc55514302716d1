"""From a stream of tokenised pairs to the sequences of each update.

Every rank reads the same stream, cuts the same global batches and takes its share of each. So no row is
dropped, and the number of workers does not change the experiment.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from conan_ray.model.classes import accepted_classes
from conan_ray.model.classifier import PairClassifier
from conan_ray.model.patterns import Template, TokenSequence
from conan_ray.model.tokens import token_ids_in

PATTERNS_PER_ITEM = 5
WINDOW_ROWS = 65_536  # shuffled together, and all of the train split that a worker holds at once


@dataclass(frozen=True)
class TrainingData:
    windows: Callable[[int], Iterator[pa.Table]]  # the train rows in a fixed order, so many at a time
    train_rows: int
    dev: pa.Table
    token_ids: np.ndarray  # all that occur in train and dev

    @classmethod
    def in_memory(cls, train: pa.Table, dev: pa.Table) -> TrainingData:
        def windows(rows: int) -> Iterator[pa.Table]:
            return (train.slice(start, rows) for start in range(0, len(train), rows))

        return cls(windows, len(train), dev, np.union1d(token_ids_in(train), token_ids_in(dev)))


class Example(NamedTuple):
    sequence: TokenSequence
    accepted: list[bool]  # per class
    weight: float  # each output's share of the global batch's loss
    outputs: int


class Item(NamedTuple):
    """One pair with a group of patterns. `batch_size` counts these."""

    row: dict[str, Any]
    templates: list[Template]


def pattern_groups(templates: Sequence[Template]) -> list[list[Template]]:
    kinds = [[template for template in templates if template.anti == anti] for anti in (False, True)]
    return [
        [template for kind in kinds for template in kind[start : start + PATTERNS_PER_ITEM]]
        for start in range(0, max(map(len, kinds)), PATTERNS_PER_ITEM)
    ]


def steps_per_epoch(rows: int, groups: int, batch_size: int) -> int:
    return math.ceil(rows * groups / batch_size)


def global_batches(
    data: TrainingData, groups: list[list[Template]], batch_size: int, seed: int, epoch: int, skip: int = 0
) -> Iterator[list[Item]]:
    """One epoch: every row once with every group. A resumed one leaves out its first `skip` batches."""
    rows_per_window = max(WINDOW_ROWS // batch_size, 1) * batch_size  # only the last batch can be short
    for number, window in enumerate(data.windows(rows_per_window)):
        window = window.combine_chunks()
        order = np.random.default_rng((seed, epoch, number)).permutation(len(window) * len(groups))
        starts = range(0, len(order), batch_size)
        starts, skip = starts[skip:], max(skip - len(starts), 0)
        for start in starts:
            rows, group_numbers = np.divmod(order[start : start + batch_size], len(groups))
            pairs = window.take(rows).to_pylist()
            yield [Item(pair, groups[group]) for pair, group in zip(pairs, group_numbers, strict=True)]


def share_of(items: list[Item], classifier: PairClassifier, rank: int, ranks: int) -> list[Example]:
    """A rank's examples, shortest first. Over all ranks the patterns' weights sum to 1, as do the antipatterns'."""
    work = [(item.row, template) for item in items for template in item.templates]
    count = Counter(template.anti for _, template in work)
    # A rank with no share still joins the gradient exchange, with an example that weighs nothing.
    mine = work[rank::ranks]
    examples = [
        Example(
            template.fill(row, classifier.spec.max_length),
            accepted_classes(
                classifier.classes,
                entails=bool(row["label"]) != template.anti,
                nli_label=None if template.anti else row.get("nli_label"),
            ),
            1 / (count[template.anti] * template.outputs) if mine else 0.0,
            template.outputs,
        )
        for row, template in mine or work[:1]
    ]
    return sorted(examples, key=lambda example: len(example.sequence.ids))
