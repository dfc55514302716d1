"""The PI2NLI conversion: paraphrase pairs as rows for an NLI classifier."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conan_ray.config.text import other_side
from conan_ray.data.keys import seeded

NLI_LABELS = ("entailment", "neutral", "contradiction")


def to_nli_rows(batch: pa.Table, seed: int) -> pa.Table:
    """A positive pair gives an entailment row in each direction. A negative pair gives one row, in a
    random direction, and neutral or contradiction at random.

    A pair's draws depend only on the seed and its id, so any batching gives the same rows.
    """
    positive = batch["label"].to_numpy() == 1
    source = np.repeat(np.arange(len(batch)), 1 + positive)
    rows, positive = batch.take(source), positive[source]
    bits = seeded(rows["id"].to_numpy(), seed)
    is_second_copy = np.diff(source, prepend=-1) == 0
    swap = pa.array(np.where(positive, is_second_copy, bits & 1 == 1))
    classes = np.where(positive, 0, 1 + (bits >> 1 & 1))

    columns = {}
    for name in rows.column_names:
        columns[name] = rows[name]
        if (twin := other_side(name)) != name:
            columns[name] = pc.if_else(swap, rows[twin] if twin in rows.column_names else "", rows[name])
    return pa.table({**columns, "nli_label": pa.array(NLI_LABELS).take(classes)})
