import os

import numpy as np
import pyarrow as pa
import pytest

from conan_ray.data.loading import load_pairs
from conan_ray.evaluation.assessment import assess, verdict_on_controls
from conan_ray.evaluation.bootstrap import Resampled
from tests.tiny import learnable_pairs


def test_an_accuracys_interval_is_the_binomial_one():
    labels = np.arange(1000) % 2
    scores = np.where(np.arange(1000) < 800, labels, 1 - labels) - 0.5
    half_width = 1.96 * (0.8 * 0.2 / 1000) ** 0.5
    interval = Resampled(labels, scores, 0).intervals()["accuracy"]
    assert interval == pytest.approx([0.8 - half_width, 0.8 + half_width], abs=0.004)


def test_the_paired_test_finds_a_gap_that_two_intervals_hide():
    labels = np.arange(400) % 2
    better, worse = (Resampled(labels, np.where(np.arange(400) < n, labels, 1 - labels) - 0.5, 0) for n in (290, 280))
    assert better.intervals()["accuracy"][0] < worse.metrics["accuracy"]
    lead = better.lead_over(worse)["accuracy"]
    assert (lead["difference"], lead["p"] < 0.01, lead["interval"][0] > 0) == (pytest.approx(0.025), True, True)


def test_the_paired_test_seldom_finds_a_gap_between_equals():
    random, labels = np.random.default_rng(0), np.arange(100) % 2
    rivals = [Resampled(labels, random.normal(labels - 0.5), 0) for _ in range(24)]
    assert (
        sum(one.lead_over(other)["roc_auc"]["p"] < 0.05 for one, other in zip(rivals[::2], rivals[1::2], strict=True))
        <= 2
    )


def test_a_perfect_model_does_not_beat_a_hypothesis_that_gives_the_label_away():
    splits = {name: learnable_pairs(60, seed) for seed, name in enumerate(("train", "dev", "test"))}
    labels = splits["test"]["label"].to_numpy()
    directions = np.stack([labels - 0.5, np.where(np.arange(60) < 12, 0.5, labels - 0.5)], axis=1)
    assessment = assess(splits, "paraphrase", "test", directions, 0, "roc_auc")
    assert verdict_on_controls(assessment).endswith(
        "does not clearly beat these controls on roc_auc: hypothesis alone."
    )
    assert assessment["directions_disagree"] == 0.1


def test_noise_does_not_beat_the_majority_class():
    noise = np.random.default_rng(1).uniform(-1, 1, (600, 1))
    majority = assess({"all": learnable_pairs(600)}, "entailment", "all", noise, 0, "auc_norm")["controls"]
    assert majority["majority class"]["lead"]["difference"] > 0
    assert not majority["majority class"]["beaten"]


@pytest.mark.parametrize("labels", [[1, 0], [1, 1], [0, 0]])
def test_a_tiny_file_with_any_labels_and_no_words_is_assessed(labels):
    pairs = pa.table({"premise": ["a b", "?"], "hypothesis": ["a", "!"], "label": labels})
    for splits in ({"all": pairs}, {"all": pairs, "train": pairs}):
        assessment = assess(splits, "entailment", "all", np.array([[0.5], [-0.5]]), 0, "auc")
        assert np.isfinite(list(assessment["intervals"].values())).all()
        assert assessment["controls"]["word overlap"]["metrics"]["rows"] == 2


@pytest.mark.skipif("CONAN_DATA_DIR" not in os.environ, reason="CONAN_DATA_DIR is not set")
def test_the_controls_on_levy_holts_directional_subset_are_the_known_ones():
    splits = load_pairs("levy_holt").splits
    controls = assess(splits, "entailment", "test_dir", np.zeros((1784, 1)), 0, "auc")["controls"]
    assert controls["length"]["metrics"]["auc_norm"] == pytest.approx(0.432, abs=0.002)
    assert controls["hypothesis alone"]["metrics"]["auc_norm"] == pytest.approx(0.275, abs=0.01)
