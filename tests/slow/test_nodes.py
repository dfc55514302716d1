"""Worker nodes that come and go, beside a head with no CPUs."""

import json
import os
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import torch

from conan_ray import PairClassifier
from conan_ray.workflows.prediction import RAY_FROM_ROWS
from tests.local_cluster import LocalCluster
from tests.processes import settings
from tests.runs import checkpoints_in
from tests.tiny import learnable_pairs, make_classifier, make_config

# The search's own scheduling, with trials that only say where they ran: there is no card behind a declared GPU.
ON_DECLARED_GPUS = """
import json, os, sys, time, ray
from conan_ray import cli
from conan_ray.cluster import ddp, rendezvous
from conan_ray.search import launcher
folder = sys.argv.pop(1)

def note(trial, rank=0):
    with open(f"{folder}/{trial.number}-{rank}.json", "w") as file:
        json.dump([ray.get_runtime_context().get_node_id(), ray.get_gpu_ids()], file)
    while len(os.listdir(folder)) < 4:
        time.sleep(0.1)
    raise ValueError("only a probe")

def on_ray_train(trial):
    ddp.run_trial = note
    ddp.NodeAddressConfig = lambda backend: rendezvous.NodeAddressConfig("gloo")
    return ddp.run_on_ray_train(trial)

launcher.run_in_reused_actor, launcher.run_on_ray_train = note, on_ray_train
cli.main(sys.argv[1:])
"""
SHOW_DEMAND = """
import ray
from conan_ray.cluster.session import ray_session
with ray_session():
    print([group["bundles"] for group in ray.util.placement_group_table().values() if group["state"] == "PENDING"])
"""


@pytest.fixture
def bare_head(ray_home):
    with LocalCluster(cpus=0, dashboard=False) as cluster:
        yield cluster


def test_a_late_node_gets_a_trial_and_a_killed_nodes_trial_moves(bare_head, search, unbroken, tmp_path):
    unbroken()
    command = bare_head.conan("tune", *search.arguments(tmp_path, at_once=None))
    command.wait_until(lambda: "Waiting up to 900 s" in command.stdout)
    first = bare_head.add_node(cpus=1)
    command.wait_until(lambda: checkpoints_in(tmp_path / "a", 0))
    bare_head.processes("ray::ImplicitFunc")[0].suspend()  # so that only another node can train the next
    bare_head.add_node(cpus=1)
    command.wait_until(lambda: checkpoints_in(tmp_path / "a", 1))
    first.kill()  # it also tokenised the data
    assert "1 at a time" in command.finish().stdout
    assert "goes on from the checkpoint" in (tmp_path / "a/ray.log").read_text()
    search.assert_as_if_unbroken(tmp_path / "a")
    assert bare_head.leftovers() == []


def test_storage_that_a_node_does_not_share_is_refused_before_training(bare_head, search, tmp_path):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("giving a node a folder of its own needs root")
    bare_head.add_node(1, within=["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', tmp_path])
    command = bare_head.conan("tune", *search.arguments(tmp_path)).finish(1)
    assert (command.stdout, command.stderr.count("\n")) == ("", 1)
    assert f"does not share {tmp_path}" in command.stderr


def test_gpus_are_asked_for_and_then_shared_out(bare_head, search, tmp_path):
    def probe(name, trials, workers, **resources):
        (folder := tmp_path / name).mkdir()
        arguments = search.arguments(tmp_path, trials, workers, at_once=None, name=f"run-{name}")
        rates = {"search__space__train__lr": [1, 2, 3, 4]}
        return bare_head.python(ON_DECLARED_GPUS, folder, "tune", *arguments, *settings(**rates, **resources)), folder

    def cards(folder):
        return {file.stem: tuple(map(str, json.loads(file.read_text()))) for file in folder.iterdir()}

    command, folder = probe("halves", 4, 1, resources__device="cuda", resources__gpus_per_worker=0.5)
    command.wait_until(lambda: "has no" in command.stdout)
    assert "'GPU': 0.5" in bare_head.python(SHOW_DEMAND).finish().stdout
    bare_head.add_node(cpus=4, gpus=2)
    assert "4 at a time, on 0.5 GPU" in command.finish(1).stdout
    assert sorted(map(list(cards(folder).values()).count, set(cards(folder).values()))) == [2, 2]

    bare_head.add_node(cpus=2, gpus=2)
    command, folder = probe("pairs", 2, 2)
    assert "2 at a time, on 2 DDP workers with 1 GPU each" in command.finish(1).stdout
    assert cards(folder).keys() == {"0-0", "0-1", "1-0", "1-1"}
    assert len(set(cards(folder).values())) == 4

    if not torch.cuda.is_available():
        for workers, message in ((1, "the GPU on the node"), (2, "the DDP workers cannot start")):
            assert message in bare_head.conan("tune", *search.arguments(tmp_path, workers=workers)).finish(1).stderr
        assert '"reason"' not in (tmp_path / "a/study/000000.json").read_text()  # no trial has failed

    command, _ = probe("too-many", 1, 5, resources__wait="2s")
    assert "has room for 4" in command.finish(1).stderr
    assert bare_head.leftovers() == []


def test_a_large_file_is_predicted_on_the_nodes(bare_head, tiny_model, tmp_path):
    for _ in range(2):
        bare_head.add_node(cpus=1)
    make_classifier(make_config(tiny_model(), pattern__n=1)).save_pretrained(tmp_path / "model")
    pairs = learnable_pairs(RAY_FROM_ROWS)
    lacking = (np.arange(len(pairs)) // 2500 == 3) | (np.arange(len(pairs)) % 1000 == 7)
    pairs = pairs.set_column(1, "premise", pa.array(np.where(lacking, "", pairs["premise"].to_pylist())))
    pyarrow.csv.write_csv(pairs, tmp_path / "in.csv")
    command = bare_head.conan("predict", "model", "in.csv", "-o", "out.parquet", cwd=tmp_path).finish()
    assert "with Ray Data: 2 at a time" in command.stdout
    written = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    assert written["id"].to_pylist() == list(map(str, range(len(pairs))))
    expected = np.where(lacking, np.nan, PairClassifier.from_pretrained(tmp_path / "model").score(pairs))
    np.testing.assert_allclose(written["score"].to_numpy(), expected, atol=1e-5)
    assert sorted(os.listdir(tmp_path)) == ["in.csv", "model", "out.parquet"]  # noqa: PTH208
    assert bare_head.leftovers() == []
