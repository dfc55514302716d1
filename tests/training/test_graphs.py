"""Training through graphs against plain steps, with the graphs emulated on a CPU."""

import pytest
import torch

from conan_ray.model import batch
from conan_ray.storage.places import Place
from conan_ray.training import graphs
from conan_ray.training.checkpoints import Checkpoints
from tests.emulated_graphs import emulated_graphs
from tests.tiny import PACKED, make_classifier, make_config
from tests.training.test_checkpoints import attempt, kill_after

# One epoch, so that the last weights are the result.
SETTINGS = {"train__dropout": 0, "train__epochs": 1, "train__batch_size": 4, "train__warmup": 0.2, "pattern__n": 2}


def flattened(weights):
    return torch.cat([tensor.flatten() for tensor in weights.values()])


def assert_graphs_change_nothing(model, tolerance=0.02, **settings):
    """Gives the graphs. The tolerance is a share of how far the weights move: Adam magnifies rounding."""
    plain, graphed = (make_config(model, **SETTINGS, **settings, resources__cuda_graphs=on) for on in (False, True))
    start = flattened(make_classifier(plain).network.model.state_dict())
    expected = flattened(attempt(plain, train_rows=72)[0])
    with emulated_graphs() as made:
        found = flattened(attempt(graphed, train_rows=72)[0])
    assert (found - expected).norm() < tolerance * (expected - start).norm()
    return made


@pytest.mark.parametrize(("architecture", "layout"), [*((name, "separate") for name in PACKED), ("roberta", "shared")])
def test_replays_train_what_plain_steps_do(tiny_model, architecture, layout):
    optimiser, *per_shape = assert_graphs_change_nothing(tiny_model(architecture), pattern__layout=layout)
    assert optimiser.replays == sum(graph.replays for graph in per_shape) == 72 // 4 - 1
    assert len(per_shape) <= 4


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_so_they_do_in_half_precision(tiny_model, precision):
    assert assert_graphs_change_nothing(tiny_model(), tolerance=0.2, train__precision=precision)


def test_replays_mix_with_updates_that_are_too_large_or_of_too_many_shapes(tiny_model, monkeypatch):
    monkeypatch.setitem(batch.TOKEN_BUDGET, "cpu", 240)
    monkeypatch.setattr(graphs, "_MAX_GRAPHS", 1)
    optimiser, only = assert_graphs_change_nothing(tiny_model())
    assert 1 < only.replays < optimiser.replays


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(tiny_model, tmp_path, precision):
    config = make_config(tiny_model(), **SETTINGS, train__precision=precision, resources__cuda_graphs=True)
    with emulated_graphs():
        kill_after(3, config, tmp_path)
        resumed, unbroken = attempt(config, Checkpoints(Place.at(tmp_path), 1e9))[0], attempt(config)[0]
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)
