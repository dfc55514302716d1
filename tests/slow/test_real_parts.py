"""A head with no CPUs, two worker nodes, token authentication, MLflow on PostgreSQL, and S3."""

import os
import shutil
import subprocess
import time
from unittest.mock import patch

import pytest
import requests

from conan_ray import PairClassifier
from conan_ray.errors import UserError
from conan_ray.storage import locks
from conan_ray.storage.places import Place
from tests.local_cluster import LocalCluster
from tests.processes import ROOT, conan, free_port
from tests.runs import assert_mirrored, summary_of
from tests.services import mlflow_server, postgresql, seaweedfs
from tests.storage.test_places import assert_kills_leave_whole_versions
from tests.tiny import learnable_pairs, make_classifier, make_config

SPACE = """
data: words
metric: roc_auc
train: {epochs: 15, batch_size: 10, precision: fp32}
pattern: {n: 2}
resources: {workers: 2, checkpoint_every: 0.5}
search: {sampler: grid, keep_checkpoints: 1, space: {train.lr: [1.0e-3, 1.0e-9]}}
"""


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as environment, patch.dict(os.environ, environment):
        yield


@pytest.fixture(scope="module")
def tracking(s3, tmp_path_factory):
    with (
        postgresql(tmp_path_factory.mktemp("db")) as store,
        mlflow_server(free_port(), store, "s3://conan/mlflow") as uri,
    ):
        yield uri


@pytest.fixture(scope="module")
def cluster(ray_home, tracking):
    with LocalCluster(cpus=0, env={"MLFLOW_TRACKING_URI": tracking}) as started:
        for _ in range(2):
            started.add_node(cpus=1)
        yield started


@pytest.fixture(scope="module")
def checkout(data, tmp_path_factory):
    """With a user's small data, and more than Ray's limit of large data and of old results."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("conan_ray", "jobs"):
        shutil.copytree(ROOT / name, folder / name)
    for name in (".gitignore", ".rayignore"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(data, folder / "words")
    (folder / "space.yaml").write_text(SPACE)
    for large in ("data/qqp.tsv", "old/run/best/model.safetensors", "old/mlflow.db"):
        (folder / large).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["head", "-c", "110M", "/dev/urandom"], stdout=(folder / large).open("wb"), check=True)
    return folder


def submit(cluster, checkout, *arguments):
    return cluster.job("submit", "--working-dir", ".", "--", "python", "jobs/tune_conan.py", *arguments, cwd=checkout)


def test_ddp_trials_across_the_nodes_outlive_one_of_them(cluster, checkout, tracking, tiny_model, data, tmp_path):
    run = "s3://conan/results/a"
    arguments = ["space.yaml", "--model", tiny_model(), "--storage", "s3://conan/results", "--name", "a"]
    job = submit(cluster, checkout, *arguments, "--register", "words")
    checkpoints = Place.at(run) / "trials/0/checkpoints"
    job.wait_until(lambda: any((checkpoints / name / "checkpoint.json").exists() for name in checkpoints.names()))
    assert [len(cluster.processes("ray::RayTrainWorker", [node])) for node in cluster.workers] == [1, 1]
    cluster.workers[0].kill()
    assert "another job is running" in cluster.conan("tune", *arguments, cwd=checkout).finish(1).stderr
    cluster.add_node(cpus=1)
    assert "Registered as models:/words/1" in job.finish().stdout

    summary = summary_of(run)
    assert [trial["status"] for trial in summary["trials"]] == ["completed", "pruned"]
    assert b"goes on from the checkpoint" in (Place.at(run) / "ray.log").read_bytes()
    assert_mirrored(run, tracking)
    test, model = learnable_pairs(30, seed=2), PairClassifier.from_pretrained(f"{run}/best")
    assert (model.predict(test) == test["label"].to_numpy()).mean() == summary["best"]["test"]["accuracy"]
    evaluated = conan("evaluate", "models:/words/1", "--data", data, env={"MLFLOW_TRACKING_URI": tracking}).finish()
    assert f"{summary['best']['test']['roc_auc']:.4f}" in evaluated.stdout
    with patch.dict(os.environ, XDG_CACHE_HOME=str(tmp_path)):
        further = make_classifier(make_config(f"{run}/best", head="keep", pattern__n=2))
    assert further.score(test) == pytest.approx(model.score(test))
    assert cluster.leftovers() == []
    assert all(node.listened_only_on_loopback() for node in (cluster.head, *cluster.workers))


def test_the_cluster_takes_no_job_without_its_token(cluster):
    with requests.Session() as http:
        http.trust_env = False
        assert http.get(f"{cluster.dashboard}/api/jobs/").status_code == 401


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--storage", "results"], "--storage is the relative path results"),
        (["--data", "data/qqp.tsv"], "lacks what .gitignore and .rayignore list"),
        (["--data", "qqp", "--data-dir", "data"], "--data-dir is data, which is not there"),
    ],
)
def test_a_relative_path_that_would_mean_something_else_is_refused(cluster, checkout, tmp_path, arguments, message):
    assert message in submit(cluster, checkout, "--storage", tmp_path, *arguments).finish(1).stdout


@pytest.mark.parametrize(
    ("storage", "environment", "message"),
    [
        ("s3://conan/results", {}, "set MLFLOW_TRACKING_URI"),
        ("s3://conan/results", {"MLFLOW_TRACKING_URI": "http://ann:pw@127.0.0.1:1"}, "must not hold a password"),
        ("s3://conan/results", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "cannot read s3://conan/results"),
    ],
)
def test_storage_that_cannot_serve_is_refused(s3, tiny_model, storage, environment, message):
    command = conan("tune", "--model", tiny_model(), "--storage", storage, env=environment).finish(1)
    assert message in command.stderr.splitlines()[-1]


def test_a_kill_in_the_middle_of_an_upload_leaves_a_whole_version(s3):
    assert_kills_leave_whole_versions(Place.at("s3://conan/kills"), kills=8)


def test_a_dead_jobs_lease_is_taken_over_and_a_live_ones_is_not(s3, monkeypatch):
    monkeypatch.setattr(locks, "SECONDS_PER_BEAT", 0.2)
    folder = Place.at("s3://conan/leased")
    (folder / ".lease").write_bytes(b"a killed job's")
    with locks.exclusive(folder) as check:
        with pytest.raises(UserError, match="another job"), locks.exclusive(folder):
            pass
        check()
        for _ in range(5):  # as after a long break in this job's network
            (folder / ".lease").write_bytes(b"another job's")
            time.sleep(0.13)
        with pytest.raises(UserError, match="another job"):
            check()
    assert (folder / ".lease").read_bytes() == b"another job's"
