"""From the classes' probabilities to one score."""

import json

import numpy as np
import pytest
import torch

from conan_ray import PairClassifier
from conan_ray.model.classes import combine_patterns
from tests.processes import ROOT
from tests.tiny import learnable_pairs, make_classifier, make_config

NLI = ("contradiction", "neutral", "entailment")
PAIRS = learnable_pairs(9)


@pytest.mark.parametrize("others", ["sum", "max"])
def test_scores_follow_equation_4_and_confident_ones_do_not_tie(others):
    logits = torch.tensor([[0.2, 0.8], [0.6, 0.4], [0.7, 0.3]]).log()
    assert combine_patterns(logits, 1, np.zeros(3, bool), others) == pytest.approx(0.8 - 0.7)
    assert combine_patterns(logits, 1, np.array([False, True, True]), others) == pytest.approx(0.8 - 0.4)
    confident = combine_patterns(torch.tensor([[[0.0, 20.0]], [[0.0, 21.0]]]), 1, np.zeros(1, bool), others)
    assert confident[0] < confident[1] < 1


def test_a_sure_negative_stays_below_a_doubtful_one_however_it_divides():
    sure_and_doubtful = torch.tensor([[[0.5, 0.49, 0.01]], [[0.01, 0.79, 0.2]]]).log()
    assert combine_patterns(sure_and_doubtful, 2, np.zeros(1, bool), "sum") == pytest.approx([-0.98, -0.6])
    assert combine_patterns(sure_and_doubtful, 2, np.zeros(1, bool), "max") == pytest.approx([-0.49, -0.59])


@pytest.mark.parametrize(("task", "own"), [("entailment", "sum"), ("paraphrase", "max")])
def test_each_task_has_its_own_rule_and_a_saved_model_keeps_any(tiny_model, tmp_path, task, own):
    scores = {}
    for rule in ("auto", "sum", "max"):
        config = make_config(tiny_model(classes=NLI), task=task, head="keep", other_classes=rule)
        make_classifier(config).save_pretrained(tmp_path / rule)
        scores[rule] = PairClassifier.from_pretrained(tmp_path / rule).score(PAIRS)
    np.testing.assert_array_equal(scores["auto"], scores[own])
    assert (scores["sum"] < scores["max"]).all()


def test_a_model_of_format_1_scores_against_its_likeliest_other_class(tiny_model, tmp_path):
    classifier = make_classifier(make_config(tiny_model(classes=NLI), head="keep", other_classes="max"))
    classifier.save_pretrained(tmp_path)
    manifest = json.loads((tmp_path / "conan.json").read_text())
    del manifest["other_classes"]
    (tmp_path / "conan.json").write_text(json.dumps(manifest | {"format": 1}))
    np.testing.assert_allclose(
        PairClassifier.from_pretrained(tmp_path).score(PAIRS), classifier.score(PAIRS), atol=1e-6
    )


def test_a_model_that_was_stored_in_format_2_scores_as_it_did():
    folder = ROOT / "tests/stored/format_2"
    expected = json.loads((folder / "expected.json").read_text())
    scores = PairClassifier.from_pretrained(folder / "model").score(expected["pairs"])
    np.testing.assert_allclose(scores, expected["scores"], atol=1e-5)
