"""The bundled sample data: its shape, its splits, and that word overlap does not solve it."""

import csv
import re
from collections import Counter
from importlib.resources import files

import pytest
from sklearn.metrics import roc_auc_score

SPLITS = ("train", "dev", "test")
COLUMNS = ["premise", "hypothesis", "label", "premise_predicate", "hypothesis_predicate"]
AUXILIARIES = {"is", "are", "was", "has", "will"}

each_split = pytest.mark.parametrize("split", SPLITS)


def read(split):
    path = files("conan_ray") / "data" / "sample" / f"{split}.tsv"
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def stem(predicate):
    """Drop auxiliaries and regular endings, so that "will open" and "opened" compare equal."""
    words = [word for word in predicate.split() if word not in AUXILIARIES]
    return " ".join(re.sub(r"(ing|ed|es|s|e)$", "", word) for word in words)


def jaccard(premise, hypothesis):
    return len(premise & hypothesis) / len(premise | hypothesis)


def hypothesis_coverage(premise, hypothesis):
    return len(premise & hypothesis) / len(hypothesis)


def extra_premise_words(premise, hypothesis):
    return len(premise) - len(hypothesis)


def test_size():
    assert {split: len(read(split)) for split in SPLITS} == {"train": 518, "dev": 162, "test": 200}


@each_split
def test_sentences_are_short_and_differ_only_in_the_predicate(split):
    for row in read(split):
        assert list(row) == COLUMNS
        frames = []
        for side in ("premise", "hypothesis"):
            assert 3 <= len(row[side].split()) <= 6, row
            subject, predicate, rest = row[side].partition(f" {row[f'{side}_predicate']} ")
            assert predicate, row
            frames.append((subject, rest))
        assert frames[0] == frames[1], row


@each_split
def test_every_pair_stands_in_both_directions(split):
    pairs = {(row["premise"], row["hypothesis"]) for row in read(split)}
    assert pairs == {(hypothesis, premise) for premise, hypothesis in pairs}


def test_no_predicate_pair_is_repeated_or_shared_between_splits():
    uses = Counter(
        (stem(row["premise_predicate"]), stem(row["hypothesis_predicate"])) for split in SPLITS for row in read(split)
    )
    # Each split holds both directions, so checking ordered pairs covers the unordered ones.
    assert [pair for pair, count in uses.items() if count > 1] == []


@each_split
def test_both_classes_are_well_represented(split):
    labels = [row["label"] for row in read(split)]
    assert set(labels) == {"0", "1"}
    assert 0.40 <= labels.count("1") / len(labels) <= 0.45


@each_split
@pytest.mark.parametrize("scorer", [jaccard, hypothesis_coverage, extra_premise_words])
def test_overlap_and_length_do_not_give_the_label_away(split, scorer):
    rows = read(split)
    labels = [int(row["label"]) for row in rows]
    scores = [scorer(set(row["premise"].lower().split()), set(row["hypothesis"].lower().split())) for row in rows]
    assert 0.4 < roc_auc_score(labels, scores) < 0.6
