"""The shared layout against a twin made of stock parts: one pass per pattern, under a dense mask."""

import numpy as np
import pytest
import torch

from conan_ray import PairClassifier
from conan_ray.model.packed import first_position
from conan_ray.training.batches import pattern_groups
from conan_ray.training.loop import fit
from tests.tiny import ALL_SLOTS, PACKED, Recorder, learnable_pairs, make_classifier, make_config, training_data


def twin_logits(separate, ids):
    """The separate layout's sequence, with a second first token that belongs to the text."""
    model = separate.network.model
    ids = torch.tensor([*ids, ids[0]])
    positions = torch.tensor([*range(len(ids) - 1), 0]) + first_position(model.config)
    in_branch = ids >= separate.spec.first_pattern_token
    in_branch[0] = True
    visible = in_branch[:, None] | ~in_branch[None, :]
    if model.config.model_type == "deberta-v2":  # only its encoder takes a dense mask and distances
        encoder = model.deberta.encoder
        distances = encoder.get_rel_pos(ids[:, None])[:, positions][:, :, positions]
        states = encoder(model.deberta.embeddings(ids[None]), visible[None], relative_pos=distances)[0]
        return model.classifier(model.pooler(states))[0]
    return model(input_ids=ids[None], position_ids=positions[None], attention_mask=visible[None, None]).logits[0]


@pytest.mark.parametrize(("kind", "k"), [("alpha", 2), ("alpha", 4), ("beta", 3)])
@pytest.mark.parametrize("architecture", PACKED)
def test_logits_and_gradients_match_the_dense_twin(tiny_model, architecture, kind, k):
    settings = {"pattern__type": kind, "pattern__k": k, "pattern__n": 3, "max_length": 20, "train__dropout": 1e-9}
    shared = make_classifier(make_config(tiny_model(architecture), pattern__layout="shared", **settings))
    separate = make_classifier(make_config(tiny_model(architecture), **settings), plain=True)
    rows = shared.sentences.tokenise(learnable_pairs(5), ALL_SLOTS, 256).to_pylist()
    ours = shared.network.train()(shared.network.collate([shared.templates[0].fill(row, 20) for row in rows]))
    twins = torch.stack([twin_logits(separate, t.fill(row, 20).ids) for row in rows for t in separate.templates])
    results = []
    for classifier, logits in ((shared, ours), (separate, twins)):
        (logits * torch.linspace(-1, 1, logits.numel()).view_as(logits)).sum().backward()
        results.append({"logits": logits} | {name: p.grad for name, p in classifier.network.named_parameters()})
    torch.testing.assert_close(results[0], results[1], atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("task", ["entailment", "paraphrase"])
def test_a_shared_model_learns_all_its_patterns_in_one_item_and_reloads(tiny_model, tmp_path, task):
    config = make_config(tiny_model(), task=task, pattern__layout="shared", pattern__n=7, train__lr=3e-3)
    classifier, pairs, recorder = make_classifier(config), learnable_pairs(9, seed=5), Recorder()
    assert len(pattern_groups(classifier.templates)) == 1
    outcome = fit(classifier, training_data(classifier, 120, 40), config, 0, recorder)
    assert outcome.best.metrics["roc_auc"] > 0.95
    assert recorder.evaluations[0].loss < 1.5  # a mean over the patterns, not their sum
    classifier.save_pretrained(tmp_path)
    loaded = PairClassifier.from_pretrained(tmp_path, "cpu")
    one_by_one = [loaded.score(pairs.slice(row, 1))[0] for row in range(len(pairs))]
    np.testing.assert_allclose(one_by_one, classifier.score(pairs), atol=1e-5)
