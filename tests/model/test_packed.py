"""The fast paths against their plain twin."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensorMode

from conan_ray.model import kernels
from conan_ray.model.batch import Batch, collate, under_budget
from conan_ray.model.patterns import TokenSequence
from tests.tiny import ALL_SLOTS, PACKED, learnable_pairs, make_classifier, make_config


def sequences_of(classifier, rows=7):
    tokens = classifier.sentences.tokenise(learnable_pairs(rows), ALL_SLOTS, 256).to_pylist()
    return [template.fill(row, 256) for row in tokens for template in classifier.templates]


@pytest.mark.parametrize("pattern", ["alpha", "none"])
@pytest.mark.parametrize("architecture", PACKED)
def test_packed_logits_and_gradients_match_the_padded_twin(tiny_model, architecture, pattern):
    # A dropout too small to drop anything still takes the training branch of attention.
    config = make_config(tiny_model(architecture), pattern__type=pattern, pattern__k=4, train__dropout=1e-9)
    results = []
    for plain in (False, True):
        classifier = make_classifier(config, plain=plain)
        network = classifier.network.train()
        assert network.packed != plain
        logits = network(network.collate(sequences_of(classifier)))
        (logits * torch.linspace(-1, 1, logits.numel()).view_as(logits)).sum().backward()
        results.append({"logits": logits} | {name: p.grad for name, p in network.named_parameters()})
    torch.testing.assert_close(results[0], results[1], atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("architecture", PACKED)
def test_packed_scores_match_the_padded_twin(tiny_model, architecture):
    config, pairs = make_config(tiny_model(architecture)), learnable_pairs(40)
    packed, padded = (make_classifier(config, plain=plain).score(pairs) for plain in (False, True))
    assert np.ptp(packed) > 1e-3
    np.testing.assert_allclose(packed, padded, atol=1e-5)


def test_deberta_matches_its_twin_on_pairs_too_short_to_reach_most_distances(tiny_model):
    config, pairs = make_config(tiny_model("deberta-v3"), max_length=9), learnable_pairs(10)
    packed, padded = (make_classifier(config, plain=plain).score(pairs) for plain in (False, True))
    np.testing.assert_allclose(packed, padded, atol=1e-6)


def test_threads_can_share_a_classifier(tiny_model):
    classifier = make_classifier(make_config(tiny_model()))
    tables = [learnable_pairs(rows, seed=rows) for rows in range(5, 25)]
    with ThreadPoolExecutor(4) as pool:
        for table, scores in zip(tables, pool.map(classifier.score, tables), strict=True):
            np.testing.assert_allclose(scores, classifier.score(table), atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_drops_its_share_and_keeps_the_mean(dtype):
    torch.manual_seed(0)
    states = (torch.rand(500_001) + 1).to(dtype)
    dropped = kernels.dropout(states, 0.1)
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.002)
    assert dropped.double().mean() / states.double().mean() == pytest.approx(1, abs=0.002)
    assert not torch.equal(dropped, kernels.dropout(states, 0.1))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("bias", [True, False])
def test_the_onednn_product_matches_torchs(bias):
    layer, states = torch.nn.Linear(24, 16, bias), torch.randn(3, 5, 24, requires_grad=True)
    results = []
    for kind in (torch.nn.Linear, kernels._OneDnnLinear):
        layer.__class__ = kind
        output = layer(states)
        results.append([output, *torch.autograd.grad(output.square().sum(), [states, *layer.parameters()])])
    torch.testing.assert_close(results[0], results[1], atol=1e-4, rtol=1e-4)


@given(st.lists(st.integers(1, 20), min_size=1, max_size=12), st.integers(0, 300))
def test_a_batch_computes_every_real_token_and_finds_each_first_one(lengths, min_tokens):
    sequences = [TokenSequence(tuple(range(100 * i, 100 * i + n)), (0,) * n) for i, n in enumerate(lengths)]
    batch = collate(sequences, pad_id=-1, min_tokens=min_tokens)
    packed = batch.ids.view(-1)[batch.cells]
    assert packed[packed >= 0].tolist() == [token for sequence in sequences for token in sequence.ids]
    assert packed[batch.reads].tolist() == [sequence.ids[0] for sequence in sequences]
    assert len(packed) == min(max(min_tokens, sum(lengths)), batch.ids.numel())


@given(st.lists(st.integers(1, 50)).map(sorted), st.integers(1, 120))
def test_runs_under_a_budget_cover_every_sequence_once(lengths, budget):
    runs = [lengths[run] for run in under_budget(lengths, budget)]
    assert [length for run in runs for length in run] == lengths
    assert all(len(run) == 1 or sum(run) <= budget for run in runs)


@pytest.mark.parametrize("layout", ["separate", "shared"])
@pytest.mark.parametrize("architecture", PACKED)
def test_a_pass_never_reads_a_value_on_the_host(tiny_model, architecture, layout):
    """Fake tensors have shapes and no values, so whatever would stall a GPU or break a CUDA graph raises."""
    classifier = make_classifier(make_config(tiny_model(architecture), pattern__layout=layout, train__dropout=0))
    network = classifier.network.train()
    batch = network.collate(sequences_of(classifier))
    with FakeTensorMode(allow_non_fake_inputs=True) as mode, torch.autocast("cpu", torch.bfloat16):
        logits = network(Batch(*map(mode.from_tensor, batch)))
        gradients = torch.autograd.grad(logits.sum(), list(network.parameters()))
    assert (logits.shape, logits.dtype) == ((7 * 5, 2), torch.float32)
    assert [gradient.shape for gradient in gradients] == [parameter.shape for parameter in network.parameters()]
