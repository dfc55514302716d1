"""Holding dev and test out of train: seeded, stratified, and with nothing related on both sides."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conan_ray.data.keys import pair_keys, seeded, text_keys

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT_ROWS = 10_000  # enough to rank models, and dev is scored in every epoch of every trial


def hold_out(splits: dict[str, pa.Table], missing: Sequence[str], seed: int) -> None:
    """Moves rows from train into each missing split. In place, so that the text is in memory once."""
    destinations = _assign(splits["train"], len(missing), seed)
    names, schema = ("train", *missing), splits["train"].schema
    batches = splits.pop("train").to_batches()[::-1]
    parts: list[list[pa.RecordBatch]] = [[] for _ in names]
    while batches:
        batch = batches.pop()
        here, destinations = np.split(destinations, [len(batch)])
        for destination, part in enumerate(parts):
            part.append(batch.filter(here == destination))
    splits.update({name: pa.Table.from_batches(part, schema) for name, part in zip(names, parts, strict=True)})


def _assign(pairs: pa.Table, held_out_splits: int, seed: int) -> np.ndarray:
    """For each row 0 (train), or the number of its held-out split."""
    keys, bundle_of_row = _bundle(pairs)
    sizes = np.bincount(bundle_of_row)
    positives = np.bincount(bundle_of_row, pairs["label"].to_numpy())
    strata = (positives > 0).astype(np.int8) + (positives == sizes)  # negative, mixed, positive
    share = min(HELD_OUT_SHARE, MAX_HELD_OUT_ROWS / len(pairs))
    # Shuffled by content, so that the order of a file's rows has no say.
    shuffled = np.argsort(seeded(keys, seed))

    destinations = np.zeros(len(keys), np.int8)
    for stratum in range(3):
        members = shuffled[strata[shuffled] == stratum]
        if len(members) <= held_out_splits:
            continue
        wanted = share * sizes[members].sum()
        # A bundle too large for a held-out split goes last, which is to train.
        members = members[np.argsort(np.maximum(sizes[members], 2 * wanted), kind="stable")]
        for destination in range(1, held_out_splits + 1):
            middles = np.cumsum(sizes[members]) - sizes[members] / 2
            spare = len(members) - 1 - (held_out_splits - destination)
            count = np.clip(np.searchsorted(middles, wanted), 1, spare)
            destinations[members[:count]], members = destination, members[count:]
    return destinations[bundle_of_row]


def _bundle(pairs: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Rows that must stay together, by sharing a pair or a group: a key per bundle, and each row's bundle."""
    keys, pair_of_row = np.unique(pair_keys(pairs), return_inverse=True)
    if "group" not in pairs.column_names:
        return keys, pair_of_row

    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    grouped = pc.not_equal(pairs["group"], "").to_numpy()
    groups, group_of_row = np.unique(text_keys(pairs["group"])[grouped], return_inverse=True)
    nodes = len(keys) + len(groups)
    edges = (pair_of_row[grouped], len(keys) + group_of_row)
    links = coo_array((np.ones(len(group_of_row), bool), edges), shape=(nodes, nodes))
    bundle_of_pair = connected_components(links, directed=False)[1][: len(keys)]
    _, first_pair, bundle_of_pair = np.unique(bundle_of_pair, return_index=True, return_inverse=True)
    return keys[first_pair], bundle_of_pair[pair_of_row]
