import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf

from conan_ray import PairClassifier, UserError
from conan_ray.model.classes import accepted_classes, class_names
from conan_ray.model.neighbours import nearest_words
from conan_ray.model.pretrained import find_pretrained
from conan_ray.training.loop import fit
from tests.tiny import ARCHITECTURES, Recorder, learnable_pairs, make_classifier, make_config, training_data

NLI = ("CONTRADICTION", "NEUTRAL", "ENTAILMENT")


@pytest.fixture(scope="module")
def saved(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    make_classifier(make_config(tiny_model())).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(("task", "pattern"), [("entailment", "alpha"), ("paraphrase", "none")])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_architecture_trains_saves_and_reloads(tiny_model, tmp_path, architecture, task, pattern):
    config = make_config(tiny_model(architecture), task=task, pattern__type=pattern, pattern__k=3, train__epochs=1)
    classifier, pairs = make_classifier(config), learnable_pairs(9, seed=5)
    untrained = classifier.score(pairs)
    fit(classifier, training_data(classifier), config, 0, Recorder())
    scores = classifier.score(pairs)
    assert np.abs(scores - untrained).max() > 1e-4

    classifier.save_pretrained(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}
    loaded = PairClassifier.from_pretrained(tmp_path, "cpu")
    np.testing.assert_allclose(loaded.score(pairs), scores, atol=1e-7)
    assert loaded.threshold == classifier.threshold
    one_by_one = [loaded.score(pairs.slice(row, 1))[0] for row in range(len(pairs))]
    np.testing.assert_allclose(one_by_one, scores, atol=1e-5)


def test_scoring_goes_on_in_smaller_passes_where_memory_runs_out(saved):
    classifier, pairs, done, sizes = PairClassifier.from_pretrained(saved, "cpu"), learnable_pairs(30), [], []
    expected = classifier.score(pairs)

    def as_on_a_small_card(network, arguments):
        sizes.append(len(arguments[0].cells))
        if sizes[-1] > room:
            raise torch.OutOfMemoryError

    classifier.network.register_forward_pre_hook(as_on_a_small_card)
    room = 200
    np.testing.assert_allclose(classifier.score(pairs, done.append), expected, atol=1e-5)
    assert max(sizes) > room
    assert sum(done) == pytest.approx(len(pairs))
    room = 1
    with pytest.raises(torch.OutOfMemoryError):
        classifier.score(pairs)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_lower_precisions_move_scores_a_little(tiny_model, tmp_path, monkeypatch, architecture, precision):
    monkeypatch.setattr("conan_ray.model.classifier.has_fast_bf16", lambda _: True)
    make_classifier(make_config(tiny_model(architecture))).save_pretrained(tmp_path)
    exact, fast = (
        PairClassifier.from_pretrained(tmp_path, "cpu", p).score(learnable_pairs(20)) for p in ("fp32", precision)
    )
    assert 0 < np.abs(fast - exact).max() < 0.03


def test_a_device_that_lacks_bf16_scores_in_fp32(saved, monkeypatch):
    monkeypatch.setattr("conan_ray.model.classifier.has_fast_bf16", lambda _: False)
    exact, asked = (PairClassifier.from_pretrained(saved, "cpu", p).score(learnable_pairs(9)) for p in ("fp32", "bf16"))
    np.testing.assert_array_equal(asked, exact)


@pytest.mark.parametrize(("n", "k", "kept"), [(3, 2, 6), (7, 2, 10), (5, 3, 0)])
def test_training_on_from_a_saved_model_keeps_the_patterns_that_still_fit(saved, n, k, kept):
    before = PairClassifier.from_pretrained(saved)
    after = make_classifier(make_config(str(saved), head="keep", pattern__n=n, pattern__k=k), seed=1)
    old, new = (
        c.network.model.get_input_embeddings().weight[before.spec.first_pattern_token :] for c in (before, after)
    )
    assert (len(new), sum(torch.equal(*rows) for rows in zip(old, new, strict=False))) == (n * k, kept)


@pytest.mark.parametrize("architecture", ["roberta", "deberta-v3"])
def test_tokens_that_start_from_the_separator_keep_their_own_noise(tiny_model, architecture):
    near, apart = (
        make_classifier(make_config(tiny_model(architecture), pattern__start=s)) for s in ("separator", "random")
    )
    table, noise = (c.network.model.get_input_embeddings().weight for c in (near, apart))
    first = near.spec.first_pattern_token
    torch.testing.assert_close(table[first:], noise[first:] + table[near.tokenizer.sep_token_id])
    assert len(table[first:].unique(dim=0)) == 10
    assert near.tokenizer.sep_token not in {word for token in nearest_words(near) for word, _ in token["nearest"]}


def test_a_pattern_token_that_copies_a_word_is_nearest_to_it(saved):
    classifier = PairClassifier.from_pretrained(saved)
    table, word = classifier.network.model.get_input_embeddings().weight.data, 123
    table[classifier.spec.first_pattern_token + 3] = 2 * table[word]
    found = nearest_words(classifier)[3]
    assert (found["pattern"], found["token"]) == (2, 2)
    assert found["nearest"][0] == [classifier.tokenizer.decode([word]), pytest.approx(1)]


def test_scoring_needs_neither_ray_nor_mlflow(saved):
    program = (
        "import sys; from conan_ray import PairClassifier\n"
        "model = PairClassifier.from_pretrained(sys.argv[1])\n"
        "print(model.predict([('a b', 'c')]).dtype, {'ray', 'mlflow', 'optuna'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", program, saved], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("bool set()\n", "")


@pytest.mark.parametrize("pattern", ["none", "alpha", "text"])
def test_a_paraphrase_score_ignores_the_order_of_the_sentences(tiny_model, pattern):
    settings = {"head": "keep", "other_classes": "max", "pattern__type": pattern, "max_length": 48}
    pairs = [(row["premise"] * 3, row["hypothesis"] * 2) for row in learnable_pairs(12).to_pylist()]
    swapped = [pair[::-1] for pair in pairs]
    both, one = (
        make_classifier(make_config(tiny_model(classes=NLI), task=task, **settings))
        for task in ("paraphrase", "entailment")
    )
    np.testing.assert_array_equal(both.score(pairs), both.score(swapped))
    assert not np.allclose(one.score(pairs), one.score(swapped), atol=1e-4)
    np.testing.assert_allclose(both.score(pairs), np.minimum(one.score(pairs), one.score(swapped)), atol=1e-6)


@pytest.mark.parametrize("classes", [NLI, ("entailment", "neutral", "contradiction"), ("no", "Entails")])
def test_a_kept_head_scores_as_the_checkpoint_does(tiny_model, classes):
    folder, pair = tiny_model(classes=classes), ("Ann won", "Ann played")
    inputs = hf.AutoTokenizer.from_pretrained(folder)(*pair, return_tensors="pt")
    p = hf.AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits[0].softmax(-1).tolist()
    entails = p.pop(next(index for index, name in enumerate(classes) if name.lower().startswith("entail")))
    kept, new = (
        make_classifier(
            make_config(folder, task="paraphrase" if head == "new" else "entailment", head=head, pattern__type="none")
        )
        for head in ("keep", "new")
    )
    assert kept.score([pair])[0] == pytest.approx(entails - sum(p), abs=1e-6)
    for layer in ("dense", "out_proj"):
        kept_weight, new_weight = (getattr(c.network.model.classifier, layer).weight for c in (kept, new))
        assert not torch.equal(kept_weight, new_weight)


def test_a_negative_accepts_its_named_class_or_else_all_but_entailment():
    classes = class_names(dict(enumerate(NLI)))
    assert accepted_classes(classes, True, "entailment") == [False, False, True]
    assert accepted_classes(classes, False, "neutral") == [False, True, False]
    assert accepted_classes(classes, False, None) == [True, True, False]
    assert accepted_classes(["entailment", "not_entailment"], False, "neutral") == [False, True]


def test_odd_input_is_scored_or_refused_by_name(saved):
    classifier = PairClassifier.from_pretrained(saved)
    assert classifier.score([]).shape == (0,)
    assert np.isfinite(classifier.score([("", "x"), ("long " * 5000, "\U0001f600")])).all()
    look_alikes = classifier.score([("caf\u00e9 won", "a b"), (" cafe\u0301\u00a0won", "a b\r\n")])
    assert look_alikes[0] == look_alikes[1]
    for pairs in (("Ann won", "Ann played"), [("a", None)], [("a", "b", "c")]):
        with pytest.raises(UserError, match="item 0"):
            classifier.score(pairs)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("conan.json", json.dumps({"format": 99}), "format 99"),
        ("conan.json", None, "not a saved model"),
        ("model.safetensors", "cut short", "damaged"),
        ("tokenizer.json", None, "damaged"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(saved, tmp_path, file, content, message):
    target = shutil.copytree(saved, tmp_path / "model") / file
    target.unlink() if content is None else target.write_text(content)
    with pytest.raises(UserError, match=message):
        PairClassifier.from_pretrained(target.parent)


def test_a_checkpoint_that_cannot_serve_is_refused(tiny_model, tmp_path):
    with pytest.raises(UserError, match="cannot load the model 'nobody/nothing'"):
        find_pretrained("nobody/nothing")
    with pytest.raises(UserError, match="no model folder"):
        find_pretrained("./missing")
    shutil.copy(Path(tiny_model(), "config.json"), tmp_path)
    with pytest.raises(UserError, match="no usable tokenizer"):
        find_pretrained(str(tmp_path))
    shutil.copy(Path(tiny_model(), "tokenizer.json"), tmp_path)
    with pytest.raises(UserError, match="cannot load the model"):
        find_pretrained(str(tmp_path)).fetch_weights()
