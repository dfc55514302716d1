"""The GPU path against the CPU's. These need torch and transformers, and neither Ray nor MLflow."""

from functools import partial

import numpy as np
import pytest
import torch

from conan_ray import PairClassifier
from conan_ray.model.precision import resolve_precision
from conan_ray.storage.places import Place
from conan_ray.training.batches import global_batches, pattern_groups
from conan_ray.training.checkpoints import Checkpoints
from conan_ray.training.loop import fit
from conan_ray.training.team import Team
from conan_ray.training.updater import Updater
from tests import tiny
from tests.tiny import ARCHITECTURES, Recorder, learnable_pairs, make_classifier, training_data
from tests.training.test_checkpoints import KilledAfter, KilledError

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
make_config = partial(tiny.make_config, resources__cuda_graphs=True)
PAIRS = learnable_pairs(20, seed=3)


def trained_on(device, config, train_rows=60, checkpoints=None):
    classifier = make_classifier(config)
    classifier.network.to(device)
    return classifier, fit(classifier, training_data(classifier, train_rows, 40), config, 0, Recorder(), checkpoints)


def weights_of(classifier):
    return torch.nn.utils.parameters_to_vector(classifier.network.parameters()).detach()


@pytest.fixture
def replays(monkeypatch):
    calls, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: calls.append(replay(graph)))
    return calls


@pytest.mark.parametrize(
    ("architecture", "layout"), [*((name, "separate") for name in ARCHITECTURES), ("roberta", "shared")]
)
def test_a_gpu_trains_what_a_cpu_does(tiny_model, tmp_path, replays, architecture, layout):
    config = make_config(tiny_model(architecture), train__dropout=0, train__epochs=2, pattern__layout=layout)
    (on_gpu, _), (on_cpu, _) = trained_on("cuda", config), trained_on("cpu", config)
    np.testing.assert_allclose(on_gpu.score(PAIRS), on_cpu.score(PAIRS), atol=1e-4)
    assert bool(replays) == on_gpu.network.packed
    on_gpu.save_pretrained(tmp_path)
    np.testing.assert_allclose(
        PairClassifier.from_pretrained(tmp_path, "cpu").score(PAIRS), on_gpu.score(PAIRS), atol=1e-5
    )


@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("architecture", ["roberta", "deberta-v3"])
def test_mixed_precision_learns_and_one_seed_gives_one_result(tiny_model, architecture, precision):
    config = make_config(tiny_model(architecture), train__precision=precision, train__lr=3e-3)
    (first, outcome), (again, _) = (trained_on("cuda", config, train_rows=120) for _ in range(2))
    assert outcome.precision == resolve_precision(precision, torch.device("cuda"))
    assert outcome.best.metrics["roc_auc"] > 0.95
    np.testing.assert_array_equal(first.score(PAIRS), again.score(PAIRS))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("architecture", ["roberta", "deberta-v3"])
def test_graphs_move_the_weights_as_plain_steps_do(tiny_model, architecture, precision):
    moves = []
    for graphs in (False, True):
        settings = {"train__precision": precision, "train__epochs": 1, "resources__cuda_graphs": graphs}
        config = make_config(tiny_model(architecture), **settings)
        after, before = trained_on("cuda", config)[0], make_classifier(config)
        moves.append(weights_of(after).cpu() - weights_of(before))
    assert (moves[1] - moves[0]).norm() < 0.1 * moves[0].norm()


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(tiny_model, tmp_path, precision):
    config = make_config(tiny_model(), train__precision=precision, train__epochs=2)
    with pytest.raises(KilledError):
        trained_on("cuda", config, checkpoints=KilledAfter(Place.at(tmp_path), 4))
    resumed, _ = trained_on("cuda", config, checkpoints=Checkpoints(Place.at(tmp_path), every_seconds=1e9))
    torch.testing.assert_close(weights_of(resumed), weights_of(trained_on("cuda", config)[0]), atol=0, rtol=0)


@pytest.mark.parametrize("architecture", ["roberta", "deberta-v3"])
def test_a_replayed_step_draws_new_dropout_masks_and_never_waits_for_the_gpu(tiny_model, architecture, replays):
    config = make_config(tiny_model(architecture), train__precision="auto", train__lr=1e-30)
    classifier = make_classifier(config)
    classifier.network.to("cuda")
    data = training_data(classifier)
    updater = Updater(classifier, config, 100, data.token_ids, Team())
    items = next(global_batches(data, pattern_groups(classifier.templates), 10, 0, 0))
    losses = [updater.update(items) for _ in range(2)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses += [updater.update(items) for _ in range(3)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len({loss.item() for loss in losses}) == 5
    assert len(replays) == 2 * 4  # the gradients, and the optimiser


def test_a_full_card_gives_the_same_update_in_smaller_pieces(tiny_model):
    config = make_config(tiny_model(), train__dropout=0, train__epochs=1, train__batch_size=150)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    expected = trained_on("cuda", config, train_rows=450)[0].score(PAIRS)
    needed = torch.cuda.max_memory_reserved()
    torch.cuda.empty_cache()
    idle, failures = torch.cuda.memory_reserved(), torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction((idle + (needed - idle) / 2) / torch.cuda.mem_get_info()[1])
    try:
        scores = trained_on("cuda", config, train_rows=450)[0].score(PAIRS)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    np.testing.assert_allclose(scores, expected, atol=1e-4)
