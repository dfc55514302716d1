"""What every contender is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from conan_ray.config.text import SIDES


@dataclass(frozen=True)
class Work:
    model: str
    device: str
    precision: str
    n: int  # patterns of k tokens; 0 for a plain sentence pair
    k: int
    batch_size: int
    rounds: list[pa.Table]  # the same pairs for every contender; the first round warms up


# A contender does its set-up and tokenising, and returns what is timed: one round, by its number.
type Round = Callable[[int], object]
type Contender = Callable[[Work], Round]


def lengthened(pairs: pa.Table, times: int) -> pa.Table:
    for side in SIDES:
        repeated = pc.binary_join_element_wise(*[pairs[side]] * times, " ")
        pairs = pairs.set_column(pairs.column_names.index(side), side, repeated)
    return pairs
