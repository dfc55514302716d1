"""The loop on real processes: the number of ranks must not change the experiment."""

import os
import socket
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing

from conan_ray.model import batch
from conan_ray.model.network import Network
from conan_ray.training import gradients
from conan_ray.training.loop import fit
from tests.emulated_graphs import emulated_graphs
from tests.tiny import Recorder, learnable_pairs, make_classifier, make_config, training_data


def train_each(cases, device):
    results = []
    for config, sizes in cases:
        classifier, recorder = make_classifier(config), Recorder()
        classifier.network.to(device)
        outcome = fit(classifier, training_data(classifier, *sizes), config, 0, recorder)
        results.append((classifier.score(learnable_pairs(20, seed=3)), outcome.best, recorder.evaluations))
    return results


def run_out_of_memory_above(tokens):
    """As a GPU would, and half-way through the backward pass, when gradients may be on their way to other ranks."""
    forward = Network.forward

    def fail(_):
        raise torch.OutOfMemoryError

    def forward_on_a_small_card(network, batch):
        def watch(module, inputs, output):
            if network.training and len(batch.cells) > tokens:
                output.register_hook(fail)

        with network.model.base_model.embeddings.register_forward_hook(watch):
            return forward(network, batch)

    gradients.MAY_RUN_OUT.add("cpu")
    Network.forward = forward_on_a_small_card


def rank_main(rank, ranks, folder, cases, device):
    torch.set_num_threads(1)
    batch.TOKEN_BUDGET[device] = 200  # so that ranks differ in their number of micro-batches
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=ranks)
    with emulated_graphs() if device == "cpu" and cases[0][0].resources.cuda_graphs else nullcontext():
        results = train_each(cases, device)
        run_out_of_memory_above(100 + 50 * rank)
        torch.save((results, train_each(cases[:1], device)), folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.parametrize(("device", "graphs"), [("cpu", False), ("cpu", True), ("cuda", False), ("cuda", True)])
def test_three_ranks_train_what_one_does(tiny_model, tmp_path, device, graphs):
    """Through gloo on a GPU too, since NCCL's ranks cannot share a card."""
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    exact = {"train__dropout": 0, "train__epochs": 2, "train__batch_size": 10, "resources__cuda_graphs": graphs}
    cases = [
        (make_config(tiny_model(), **exact), (43, 14)),
        (make_config(tiny_model("deberta-v3"), pattern__n=1, **exact), (2, 2)),  # fewer rows than ranks
        (make_config(tiny_model("xlnet"), task="paraphrase", pattern__type="none", **exact), (21, 8)),
    ]
    context = torch.multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.tiny"])
    start_method = "forkserver" if device == "cpu" else "spawn"
    torch.multiprocessing.start_processes(rank_main, (3, tmp_path, cases, device), nprocs=3, start_method=start_method)
    ranks, cramped = zip(*(torch.load(tmp_path / f"{rank}.pt", weights_only=False) for rank in range(3)), strict=True)
    np.testing.assert_allclose(cramped[0][0][0], ranks[0][0][0], atol=1e-4)
    for case, (scores, best, curve) in enumerate(train_each(cases, "cpu")):
        for results in ranks:
            np.testing.assert_allclose(results[case][0], scores, atol=1e-4)
            assert results[case][1].metrics["rows"] == best.metrics["rows"] == cases[case][1][1]
        np.testing.assert_allclose([e.loss for e in ranks[0][case][2]], [e.loss for e in curve], atol=1e-5)
        assert ranks[1][case][2] == []  # only rank 0 reports
