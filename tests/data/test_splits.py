"""Held-out splits, drawn negatives, and what PairData says of them."""

from dataclasses import replace

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conan_ray.config.settings import Columns
from conan_ray.data import splitting
from conan_ray.data.loading import load_pairs
from conan_ray.data.negatives import add_negatives
from conan_ray.data.pairs import PairData, count_positives
from conan_ray.errors import UserError

HEADER = ("premise", "hypothesis", "label", "group")
PAIRS = [(f"p{n}", f"h{n}", int(n % 4 == 0)) for n in range(200)]
quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def as_csv(rows):
    return "\n".join(",".join(map(str, row)) for row in [HEADER[: len(rows[0])], *rows])


def as_table(rows):
    return pa.table(list(zip(*rows, strict=True)), HEADER[: len(rows[0])])


def rows_of(pairs):
    return [tuple(row.values()) for row in pairs.select([n for n in HEADER if n in pairs.column_names]).to_pylist()]


def either_way(row):
    return frozenset(sentence.lower() for sentence in row[:2])


def test_held_out_splits_are_stratified_and_numbered(write):
    data = load_pairs(write("pairs.csv", as_csv(PAIRS)))
    counts = {name: (len(pairs), count_positives(pairs)) for name, pairs in data.splits.items()}
    assert counts == {"train": (160, 40), "dev": (20, 5), "test": (20, 5)}
    assert data.splits["dev"]["id"].to_pylist() == list(range(20))
    assert "Held dev and test out of train" in data.notes[0]


def test_the_seed_decides_and_the_order_of_rows_does_not(write):
    def dev(rows, seed):
        return set(rows_of(load_pairs(write("pairs.csv", as_csv(rows)), seed=seed).splits["dev"]))

    assert dev(PAIRS, 0) == dev(PAIRS[::-1], 0) != dev(PAIRS, 1)


def test_large_data_holds_out_no_more_than_the_limit(write, monkeypatch):
    monkeypatch.setattr(splitting, "MAX_HELD_OUT_ROWS", 8)
    assert len(load_pairs(write("pairs.csv", as_csv(PAIRS))).splits["test"]) == 8


def test_a_large_group_stays_in_train(write):
    rows = [(*row, "large" if n < 120 else n // 4) for n, row in enumerate(PAIRS)]
    source = write("pairs.csv", as_csv(rows))
    for seed in range(10):
        data = load_pairs(source, columns=Columns(group="group"), seed=seed)
        assert [len(pairs) for pairs in data.splits.values()] == [160, 20, 20]
        assert data.splits["train"].column_names == ["id", *HEADER[:3]]


sentences = st.sampled_from("abcdefghAB")
groups = st.sampled_from(["", "", "", "", "x", "y", "z"])


@quick
@given(st.lists(st.tuples(sentences, sentences, st.integers(0, 1), groups), min_size=20), st.integers(0, 9))
def test_no_row_is_lost_and_nothing_related_is_parted(rows, seed):
    splits = {"train": pa.Table.from_batches(as_table(rows).to_batches(7))}
    splitting.hold_out(splits, ["dev", "test"], seed)
    placed = [(row, name) for name, pairs in splits.items() for row in rows_of(pairs)]
    assert sorted(row for row, _ in placed) == sorted(rows)
    homes = {}
    for row, name in placed:
        for key in filter(None, (either_way(row), row[3])):
            assert homes.setdefault(key, name) == name


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1] * 50, "only positive pairs.*negatives=1"),
        ([0] * 50, "only negative pairs.*columns.positive"),
        ([1] * 2 + [0] * 48, "too few pairs or groups of one class: dev has 0 positive"),
    ],
)
def test_training_needs_both_classes_and_evaluation_does_not(labels, message, write):
    source = write("pairs.csv", as_csv([(f"p{n}", f"h{n}", label) for n, label in enumerate(labels)]))
    with pytest.raises(UserError, match=message):
        load_pairs(source)
    assert len(load_pairs(source, for_training=False).splits["all"]) == 50


def test_three_of_each_class_are_enough(write):
    data = load_pairs(write("pairs.csv", as_csv([(f"p{n}", f"h{n}", n % 2) for n in range(6)])))
    assert [(len(pairs), count_positives(pairs)) for pairs in data.splits.values()] == [(2, 1)] * 3


def test_negatives_are_drawn_for_a_table_of_positives(write):
    rows = "".join(f"p{n},h{n},p{n},h{n}\n" for n in range(100))
    source = write("pairs.csv", "premise,hypothesis,premise_predicate,hypothesis_predicate\n" + rows)
    data = load_pairs(source, negatives=2)
    assert [(len(pairs), count_positives(pairs)) for pairs in data.splits.values()] == [
        (240, 80),
        (30, 10),
        (30, 10),
    ]
    train = data.splits["train"]
    assert 0 < count_positives(train.slice(0, 10)) < 10
    assert train["hypothesis"].equals(train["hypothesis_predicate"])
    assert train["premise"].equals(train["premise_predicate"])
    assert "160 in train, 20 in dev, 20 in test" in data.notes[-1]
    assert data.digest == load_pairs(source, negatives=2).digest


positives = st.lists(st.tuples(sentences, sentences, st.just(1)), min_size=1, max_size=12)


@quick
@given(positives, positives, st.sampled_from([0.5, 1, 5]))
def test_a_drawn_negative_is_new_and_from_its_own_split(train, dev, per_positive):
    given_rows = {"train": train, "dev": dev}
    splits = {name: as_table(rows) for name, rows in given_rows.items()}
    add_negatives(splits, per_positive, 0, [])
    taken = set(map(either_way, train + dev))
    for name, own in given_rows.items():
        assert [row for row in rows_of(splits[name]) if row[2]] == own
        for row in (row for row in rows_of(splits[name]) if not row[2]):
            assert either_way(row) not in taken
            assert len(either_way(row)) == 2
            assert row[0] in {one[0] for one in own}
            assert row[1] in {one[1] for one in own}
            taken.add(either_way(row))


def test_too_few_possible_negatives_are_reported():
    notes = []
    add_negatives({"all": as_table([("a", "b", 1), ("c", "d", 1)])}, 5, 0, notes)
    assert "2 in all (no more of the 10 wanted were found)" in notes[0]


def test_the_digest_follows_content_not_chunks():
    def digest(pairs, split="train"):
        return PairData("any", {split: pairs}, None, "f1").digest

    pairs = as_table([("ab", "c", 1), ("d", "é", 0), ("", "f", 1)])
    assert digest(pairs) == digest(pa.concat_tables([pairs[:1], pairs[:0], pairs[1:]]))
    others = [
        digest(pairs, "dev"),
        digest(as_table([("a", "c", 1), ("bd", "é", 0), ("", "f", 1)])),
        digest(as_table([("ab", "c", 0), ("d", "é", 0), ("", "f", 1)])),
    ]
    assert len({digest(pairs), *others}) == 4


def test_describe():
    splits = {"train": as_table([("a", "b", 1), ("c", "d", 0)]), "dev": as_table([("B", "a", 0)])}
    data = PairData("any", splits, None, "f1", ("A note.",))
    assert data.describe() == [
        "train: 2 pairs, 1 positive (50.0%)",
        "dev: 1 pairs, 0 positive (0.0%)",
        "Example: premise 'a', hypothesis 'b', label 1",
        "Overlap between splits, in either direction: 1 dev pairs are also in train",
        "A note.",
    ]
    assert replace(data, splits=splits | {"dev": as_table([("a", "d", 0)])}).describe()[3].endswith("none")
