from collections import Counter

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from conan_ray.data.nli import to_nli_rows


def pairs(labels):
    ids = range(len(labels))
    first, second = (
        pa.array([f"p{n}" for n in ids], pa.string()),
        pa.array([f"h{n}" for n in ids], pa.string()),
    )
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "premise": first,
            "hypothesis": second,
            "label": pa.array(labels, pa.int8()),
            "premise_predicate": first,
            "hypothesis_predicate": second,
        }
    )


def test_a_positive_gives_entailment_in_both_directions():
    rows = to_nli_rows(pairs([1]), seed=0)
    assert [tuple(row.values()) for row in rows.to_pylist()] == [
        (0, "p0", "h0", 1, "p0", "h0", "entailment"),
        (0, "h0", "p0", 1, "h0", "p0", "entailment"),
    ]
    assert rows.schema == pairs([1]).schema.append(pa.field("nli_label", pa.string()))


def test_a_negative_gets_a_direction_and_a_class_independently_and_by_the_seed():
    negatives = pairs([0] * 4000)
    rows = to_nli_rows(negatives, seed=0)
    assert rows["id"].equals(negatives["id"])
    assert rows["premise"].equals(rows["premise_predicate"])
    counts = Counter((row["premise"][0], row["nli_label"]) for row in rows.to_pylist())
    assert set(counts) == {(side, name) for side in "ph" for name in ("neutral", "contradiction")}
    assert all(900 < count < 1100 for count in counts.values())
    assert not rows.equals(to_nli_rows(negatives, seed=1))


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.integers(0, 1)), st.integers(0, 20), st.integers(0, 2**31 - 1))
def test_batching_changes_nothing(labels, cut, seed):
    table = pairs(labels)
    in_batches = pa.concat_tables([to_nli_rows(table[:cut], seed), to_nli_rows(table[cut:], seed)])
    assert in_batches.equals(to_nli_rows(table, seed))
    assert len(in_batches) == len(labels) + sum(labels)
