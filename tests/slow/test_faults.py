"""Each fault on real processes. After it the search ends with the trials and the weights of an unbroken one."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from safetensors.torch import load_file, save_file

from tests.local_cluster import LocalCluster
from tests.processes import free_port, settings
from tests.runs import assert_mirrored, checkpoints_in, looks_in, runs_in, summary_of
from tests.services import mlflow_server

RESUMED = "goes on from the checkpoint"


def wait_for_checkpoint(command, run, trial):
    command.wait_until(lambda: checkpoints_in(run, trial))


def assert_none_running(storage):
    _, parent, children = runs_in(storage)
    assert {run.info.status for run in (parent, *children)} == {"FINISHED", "KILLED"}


def test_a_killed_actor(cluster, search, unbroken, tmp_path):
    unbroken()
    command = cluster.conan("tune", *search.arguments(tmp_path))
    wait_for_checkpoint(command, tmp_path / "a", 0)
    (actor,) = cluster.processes("ray::ImplicitFunc")
    actor.suspend()
    assert "another job is running" in cluster.conan("tune", *search.arguments(tmp_path)).finish(1).stderr
    actor.kill()
    command.finish()
    assert RESUMED in (tmp_path / "a/ray.log").read_text()
    search.assert_as_if_unbroken(tmp_path / "a")
    assert cluster.leftovers() == []


def test_a_killed_rank_and_a_killed_ddp_trials_actor_with_no_dashboard(search, unbroken, tmp_path):
    unbroken(workers=2)
    with LocalCluster(cpus=2, dashboard=False) as cluster:
        command = cluster.conan("tune", *search.arguments(tmp_path, workers=2))
        for trial, victim in enumerate(("ray::RayTrainWorker", "ray::ImplicitFunc")):
            wait_for_checkpoint(command, tmp_path / "a", trial)
            cluster.processes(victim)[0].kill()
        command.finish()
        assert RESUMED in (tmp_path / "a/ray.log").read_text()
        search.assert_as_if_unbroken(tmp_path / "a", workers=2)
        assert cluster.leftovers() == []


def test_a_killed_driver_and_then_a_truncated_checkpoint(cluster, search, unbroken, tmp_path):
    unbroken()
    command = cluster.conan("tune", *search.arguments(tmp_path))
    wait_for_checkpoint(command, tmp_path / "a", 1)
    command.process.kill()
    assert cluster.leftovers() == []
    for manifest in checkpoints_in(tmp_path / "a", 1):
        os.truncate(manifest.with_name("state.safetensors"), 5000)
    assert "Going on after 1 ended trial" in cluster.conan("tune", *search.arguments(tmp_path)).finish().stdout
    assert "is damaged" in (tmp_path / "a/ray.log").read_text()
    search.assert_as_if_unbroken(tmp_path / "a")


def test_ray_job_stop_then_ctrl_c_then_other_settings_then_more_trials(cluster, search, unbroken, tmp_path):
    unbroken()
    run, arguments = tmp_path / "a", search.arguments(tmp_path)
    job = cluster.job("submit", "--submission-id=stopped", "--", "python", "jobs/tune_conan.py", *arguments)
    wait_for_checkpoint(job, run, 1)
    cluster.processes("ray::ImplicitFunc")[0].suspend()  # or the trial would end before the next command has started
    cluster.job("stop", "stopped").finish()
    assert "repeat the command with --name a" in job.finish().stdout
    assert_none_running(tmp_path)
    assert cluster.leftovers() == []

    looks, command = looks_in(run), cluster.conan("tune", *arguments)
    command.wait_until(lambda: looks_in(run) > looks)
    command.process.send_signal(signal.SIGINT)
    assert "repeat the command with --name a" in command.finish(130).stdout
    assert_none_running(tmp_path)

    changed = cluster.conan("tune", *arguments, *settings(train__dropout=0.2)).finish(1)
    assert "train.dropout was 0.1 and is now 0.2" in changed.stderr
    cluster.conan("tune", *arguments).finish()
    search.assert_as_if_unbroken(run)
    before = summary_of(run)["trials"]
    cluster.conan("tune", *search.arguments(tmp_path, trials=3)).finish()
    assert summary_of(run)["trials"][:-1] == before
    assert_mirrored(run)
    assert cluster.leftovers() == []


def test_ctrl_c_ends_train_and_its_ranks(cluster, search, tmp_path):
    arguments = [
        argument for argument in search.arguments(tmp_path, "X", workers=2) if argument not in ("--trials", "X")
    ]
    command = cluster.conan("train", *arguments, *settings(train__epochs=1000))
    wait_for_checkpoint(command, tmp_path / "a", 0)
    command.process.send_signal(signal.SIGINT)
    assert "repeat the command with --name a" in command.finish(130, seconds=25).stdout
    assert {run.info.status for run in runs_in(tmp_path)[2]} <= {"KILLED"}
    assert cluster.leftovers() == []


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=30m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk(cluster, search, unbroken, small_disk):
    unbroken()
    command = cluster.conan("tune", *search.arguments(small_disk))
    wait_for_checkpoint(command, small_disk / "a", 1)

    def has_ended_on_a_disk_kept_full():
        subprocess.run(f"cat /dev/zero >> {small_disk}/filler", shell=True, capture_output=True)
        return command.process.poll() is not None

    command.wait_until(has_ended_on_a_disk_kept_full)
    (message,) = command.finish(1).stderr.splitlines()
    assert "No space left on device. The ended trials are safe" in message
    assert cluster.leftovers() == []
    (small_disk / "filler").unlink()
    cluster.conan("tune", *search.arguments(small_disk)).finish()
    search.assert_as_if_unbroken(small_disk / "a")


def test_trials_that_give_nan_collapse_or_raise_are_not_tried_again(cluster, data, tiny_model, tmp_path):
    sound = tiny_model(classes=("contradiction", "entailment"))
    changes = {
        "nan": lambda name, weights: weights * float("nan"),
        "constant": lambda name, weights: weights * 0,
        "raises": lambda name, weights: weights[:10].clone() if "word_embeddings" in name else weights,
    }
    for fault, change in changes.items():
        file = shutil.copytree(sound, tmp_path / fault) / "model.safetensors"
        save_file({name: change(name, weights) for name, weights in load_file(file).items()}, file)
    config = json.loads((tmp_path / "raises/config.json").read_text())
    (tmp_path / "raises/config.json").write_text(json.dumps(config | {"vocab_size": 10}))
    models = [*(str(tmp_path / fault) for fault in changes), sound]
    space = {"head": "keep", "metric": "f1", "train": {"lr": 0.003, "epochs": 4, "batch_size": 10}}
    (tmp_path / "space.yaml").write_text(
        json.dumps(space | {"search": {"sampler": "grid", "space": {"model": models}}})
    )
    for _ in range(2):
        cluster.conan("tune", tmp_path / "space.yaml", "--data", data, "--storage", tmp_path, "--name", "a").finish()
    summary = summary_of(tmp_path / "a")
    reasons = [(trial["status"], (trial["reason"] or "").split(" ")[0]) for trial in summary["trials"]]
    assert reasons == [
        ("failed", "FloatingPointError:"),
        ("completed", "it"),
        ("failed", "IndexError:"),
        ("completed", ""),
    ]
    assert (summary["best"]["id"], (tmp_path / "a/ray.log").read_text().count(" failed.\n")) == (3, 2)
    assert_mirrored(tmp_path / "a")


def test_mlflow_down_for_a_while(cluster, search, unbroken, tmp_path):
    unbroken()
    server = (free_port(), f"sqlite:///{tmp_path}/server.db", tmp_path / "artifacts")
    with mlflow_server(*server) as uri:
        command = cluster.conan("tune", *search.arguments(tmp_path), env={"MLFLOW_TRACKING_URI": uri})
        wait_for_checkpoint(command, tmp_path / "a", 0)
    command.wait_until(lambda: "trial 1 completed" in command.stdout and "MLflow is behind" in command.stdout)
    with mlflow_server(*server):
        assert "MLflow has caught up" in command.finish().stdout
        search.assert_as_if_unbroken(tmp_path / "a", store=uri)
        assert {run.data.tags["checkpoint"] for run in runs_in(uri)[2]} == {"kept"}


def test_two_jobs_start_on_an_empty_store(cluster, search, unbroken, tmp_path):
    unbroken()
    for command in [cluster.conan("tune", *search.arguments(tmp_path, name=name)) for name in "ab"]:
        assert "behind" not in command.finish().stdout
    for name in "ab":
        search.assert_as_if_unbroken(tmp_path / name)
