import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.metrics import (
    accuracy_score,
    average_precision_score,
    f1_score,
    precision_recall_curve,
    precision_score,
    recall_score,
    roc_auc_score,
)

from conan_ray.evaluation.metrics import Ranking, best_threshold, compute_metrics, objective


def paper_auc(labels, scores):
    return compute_metrics(labels, scores, 0)["auc"]


scores = st.sampled_from([-1.0, -0.5, 0.0, 0.3, float(np.nextafter(0.3, 1)), 1.0])
rows = st.lists(st.tuples(st.integers(0, 1), scores), min_size=2, max_size=25)


def columns(rows):
    labels, scores = map(np.array, zip(*rows, strict=True))
    assume(0 < labels.sum() < len(labels))
    return labels, scores


def test_the_papers_auc_leaves_out_low_precision():
    descending = -np.arange(7.0)
    # (recall, precision): (0, 1), (1/2, 1), (1/2, 1/2), and then only points under 0.5
    assert paper_auc(np.array([1, 0, 0, 0, 0, 0, 1]), descending) == 0.5
    # (0, 1), (1/2, 1), (1/2, 1/2), (1, 2/3), (1, 1/2)
    assert paper_auc(np.array([1, 0, 1, 0, 0, 0, 0]), descending) == pytest.approx(0.5 + (1 / 2 + 2 / 3) / 4)
    assert paper_auc(np.array([0, 0, 0, 0, 0, 0, 1]), descending) == 0


@given(rows)
def test_no_threshold_has_a_higher_f1_than_the_tuned_one(rows):
    labels, scores = columns(rows)
    highest = max(f1_score(labels, scores >= cut) for cut in set(scores))
    assert f1_score(labels, scores > best_threshold(labels, scores)) == pytest.approx(highest)


def test_the_threshold_lies_midway():
    assert best_threshold(np.array([0, 0, 1, 1]), np.array([-0.9, 0.2, 0.6, 0.7])) == pytest.approx(0.4)


@given(rows, scores)
def test_decision_metrics_match_scikit_learn(rows, threshold):
    labels, scores = columns(rows)
    metrics, predicted = compute_metrics(labels, scores, threshold), scores > threshold
    for name, score in {"f1": f1_score, "precision": precision_score, "recall": recall_score}.items():
        assert metrics[name] == pytest.approx(score(labels, predicted, zero_division=0))
    assert metrics["accuracy"] == accuracy_score(labels, predicted)
    assert metrics["accuracy_on_negatives"] == pytest.approx(recall_score(1 - labels, ~predicted))


def test_areas_are_undefined_with_one_class():
    metrics = compute_metrics(np.array([1, 1]), np.array([0.5, -0.5]), 0)
    assert (metrics["auc"], metrics["accuracy_on_negatives"], metrics["recall"]) == (None, None, 0.5)


@pytest.mark.parametrize("metric", ["auc", "f1"])
def test_a_collapsed_model_ranks_below_one_that_learned_a_little(metric):
    random = np.random.default_rng(0)
    labels = (random.random(2000) < 0.68).astype(int)
    learned = compute_metrics(labels, random.normal(size=2000) + 0.4 * labels, 0)
    collapsed = compute_metrics(labels, np.full(2000, 0.3), 0)
    assert collapsed[metric] > learned[metric]
    assert objective(collapsed, metric) < objective(learned, metric)


@given(rows, st.randoms(use_true_random=False))
def test_areas_match_scikit_learn_and_counts_stand_for_repeated_rows(rows, draw):
    labels, scores = columns(rows)
    metrics = compute_metrics(labels, scores, 0)
    precision, recall, _ = precision_recall_curve(labels, scores)
    assert metrics["auc"] == pytest.approx(-np.trapezoid(precision[precision >= 0.5], recall[precision >= 0.5]))
    assert metrics["average_precision"] == pytest.approx(average_precision_score(labels, scores))
    assert metrics["roc_auc"] == pytest.approx(roc_auc_score(labels, scores))
    counts = np.array([1] + [draw.randrange(3) for _ in rows[1:]])
    repeated = compute_metrics(np.repeat(labels, counts), np.repeat(scores, counts), 0)
    assert Ranking(labels, scores).metrics(0, counts) == pytest.approx(repeated)


def test_auc_norm_runs_from_a_constant_scorer_to_a_perfect_one():
    labels = np.array([1, 0, 0, 1, 0])
    assert [compute_metrics(labels, scores, 0)["auc_norm"] for scores in (np.zeros(5), labels * 1.0)] == [0, 1]
