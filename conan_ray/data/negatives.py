"""Negative pairs for those who have only positive ones: one pair's premise with another's hypothesis."""

import numpy as np
import pyarrow as pa

from conan_ray.data.formats.rows import CHUNK_ROWS
from conan_ray.data.keys import pair_keys, text_keys, unordered
from conan_ray.data.pairs import count_positives

DRAWING_ROUNDS = 30


def add_negatives(splits: dict[str, pa.Table], per_positive: float, seed: int, notes: list[str]) -> None:
    """Each split draws from its own sentences, and never a pair that any split has in either direction."""
    known = np.concatenate([pair_keys(pairs) for pairs in splits.values()])
    drawn = []
    for split, pairs in splits.items():
        positives = count_positives(pairs)
        wanted = max(round(per_positive * positives), min(positives, 1))
        generator = np.random.default_rng([seed, *split.encode()])
        premise_rows, hypothesis_rows, known = _draw(pairs, wanted, known, generator)
        splits[split] = _insert(pairs, premise_rows, hypothesis_rows)
        shortfall = f" (no more of the {wanted:,} wanted were found)" if len(premise_rows) < wanted else ""
        drawn.append(f"{len(premise_rows):,} in {split}{shortfall}")
    notes.append(
        f"Drew negatives by pairing sentences at random: {', '.join(drawn)}. "
        "They are easier than real ones, so the scores will be too high."
    )


def _draw(
    pairs: pa.Table, wanted: int, known: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that lend each negative its premise and its hypothesis, and `known` with the new pairs."""
    premises, hypotheses = text_keys(pairs["premise"]), text_keys(pairs["hypothesis"])
    positive_rows = np.flatnonzero(pairs["label"].to_numpy())
    found = np.empty((2, 0), np.int64)
    for _ in range(DRAWING_ROUNDS):
        needed = wanted - found.shape[1]
        if not needed:
            break
        tries = needed + needed // 10 + 100
        # Each premise as often as any other, so that a premise alone tells nothing of the label.
        first = np.resize(generator.permutation(positive_rows), tries)
        second = generator.integers(len(pairs), size=tries)
        keys = unordered(premises[first], hypotheses[second])
        fresh = np.sort(np.unique(keys, return_index=True)[1])
        usable = ~np.isin(keys[fresh], known) & (premises[first] != hypotheses[second])[fresh]
        fresh = fresh[usable][:needed]
        found = np.hstack([found, [first[fresh], second[fresh]]])
        known = np.concatenate([known, keys[fresh]])
    return found[0], found[1], known


def _insert(pairs: pa.Table, premise_rows: np.ndarray, hypothesis_rows: np.ndarray) -> pa.Table:
    """Each negative follows the row whose premise it has, so that every stretch of rows has both classes."""
    given = np.arange(len(pairs))
    order = np.argsort(np.concatenate([given, premise_rows]), kind="stable")
    columns = {}
    for name in pairs.column_names:
        lenders = hypothesis_rows if name.startswith("hypothesis") else premise_rows
        # In pieces, because one array holds at most 2 GB of text.
        pieces = np.split(np.concatenate([given, lenders])[order], range(CHUNK_ROWS, len(order), CHUNK_ROWS))
        column = pairs[name].combine_chunks()
        columns[name] = pa.chunked_array([column.take(piece) for piece in pieces])
    columns["label"] = np.where(order < len(pairs), columns["label"].to_numpy(), np.int8(0))
    return pa.table(columns)
