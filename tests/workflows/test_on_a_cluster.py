"""The commands on a real head node: a submitted job, and DDP through Ray Train."""

import json
import signal

import numpy as np
import psutil
import pytest
from mlflow import MlflowClient

from conan_ray import PairClassifier
from tests.processes import BIN, Command, conan, settings, summary_of
from tests.tiny import learnable_pairs

SPACE = """
metric: roc_auc
train: {epochs: 4, lr: 3.0e-3, precision: fp32}
pattern: {n: 2}
search:
  sampler: grid
  keep_checkpoints: 1
  space:
    train.lr: [3.0e-3, 1.0e+30, 1.0e-9]
    pattern.type: [alpha, beta]
    pattern.k: [2, 3]
"""


def runs_in(storage):
    client = MlflowClient(f"sqlite:///{storage}/mlflow.db")
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    (parent,) = (run for run in runs if "trial" not in run.data.tags)
    children = sorted((run for run in runs if run is not parent), key=lambda run: int(run.data.tags["trial"]))
    return client, parent, children


def evaluations_in(run):
    journal = run / "study.journal"
    return journal.read_text().count('"curve":[{') if journal.exists() else 0


def kill_one(head, actor):
    """kill -9 of one of this head's own workers."""
    workers = psutil.Process(head.process.pid).children(recursive=True)
    next(worker for worker in workers if actor in "".join(worker.as_dict(["cmdline"], [])["cmdline"])).kill()


@pytest.fixture(scope="module")
def job(head, data, tiny_model, tmp_path_factory):
    storage = tmp_path_factory.mktemp("job")
    (storage / "space.yaml").write_text(SPACE)
    arguments = [storage / "space.yaml", "--data", data, "--model", tiny_model(), "--storage", storage, "--name", "a"]
    submit = [BIN / "ray", "job", "submit", "--address", head.dashboard, "--", "python", "jobs/tune_conan.py"]
    command = Command(*submit, *arguments)
    command.wait_until(lambda: head.watch() or (storage / "a" / "summary.json").exists())
    return command.finish().stdout, storage


def test_a_submitted_search_tells_its_plan_and_its_winner(head, job):
    output, storage = job
    lines = output[output.index("Plan:") :].partition("\n\n")[0].splitlines()
    assert "words (entailment)" in lines[0]
    assert f"9 trials, 1 at a time, on 3 CPUs | results in {storage / 'a'}" in lines[0]
    assert sum(line.startswith("trial ") for line in lines) == 9
    assert any(line.startswith(f"Winner: trial {summary_of(storage / 'a')['best']['id']}") for line in lines)
    assert not [line for line in lines if "pid=" in line or "INFO" in line or "Traceback" in line]
    assert "Traceback" in (storage / "a" / "ray.log").read_text()
    assert head.listened_only_on_loopback()


def test_the_summary_and_mlflow_agree_on_every_trial(job):
    summary = summary_of(job[1] / "a")
    by_rate = {
        rate: {t["status"] for t in summary["trials"] if t["params"]["train.lr"] == rate} for rate in (1e30, 1e-9)
    }
    assert by_rate[1e30] == {"failed"}
    assert "pruned" in by_rate[1e-9]
    completed = [trial for trial in summary["trials"] if trial["status"] == "completed"]
    assert summary["best"]["dev"]["roc_auc"] == max(trial["dev"]["roc_auc"] for trial in completed) > 0.9

    client, parent, children = runs_in(job[1])
    assert (parent.info.status, parent.data.metrics["test_f1"]) == ("FINISHED", summary["best"]["test"]["f1"])
    for run, trial in zip(children, summary["trials"], strict=True):
        tags = run.data.tags
        assert (tags["mlflow.parentRunId"], tags["status"]) == (parent.info.run_id, trial["status"])
        assert run.info.status == {"completed": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}[trial["status"]]
        assert (tags["data_digest"], tags["model_revision"]) == (
            summary["data"]["digest"],
            summary["best"]["model_revision"],
        )
        assert {name: str(value) for name, value in trial["params"].items()}.items() <= run.data.params.items()
        assert run.data.metrics.get("dev_auc") == (trial["dev"] and trial["dev"]["auc"])
        assert not [name for name in run.data.metrics if name.startswith("test")]
    winner = children[summary["best"]["id"]].info.run_id
    assert len(client.get_metric_history(winner, "curve/loss")) == 4
    assert len(list(job[1].rglob("*.safetensors"))) == 2  # best/, and the one checkpoint that MLflow keeps


def test_the_model_in_mlflow_alone_gives_the_reported_figures(job, data):
    best = summary_of(job[1] / "a")["best"]
    for model, split in ((best["model_uri"], "test"), (job[1] / "a" / "best", "dev")):
        command = conan("evaluate", model, "--data", data, "--split", split, "--storage", job[1], "--json").finish()
        assert json.loads(command.stdout) == pytest.approx(best[split] | {"threshold": best["threshold"]})


def test_workers_change_the_speed_and_not_the_experiment(head, data, tiny_model, tmp_path):
    exact = settings(train__dropout=0, train__precision="fp32", train__epochs=2, train__lr=1e-3, train__batch_size=10)
    common = ["--data", data, "--model", tiny_model(), "--storage", tmp_path, *exact]
    runs = {"train1": ("train", 1), "train2": ("train", 2), "train3": ("train", 3), "tune1": ("tune", 1)}
    scores = {}
    for name, (command, workers) in runs.items():
        options = ["--name", name, "--workers", workers, *(["--trials", 1] if command == "tune" else [])]
        conan(command, *common, *options, env={"RAY_ADDRESS": head.address}).finish()
        assert summary_of(tmp_path / name)["best"]["dev"]["rows"] == 41
        scores[name] = PairClassifier.from_pretrained(tmp_path / name / "best").score(learnable_pairs(30, seed=9))
    for name in runs:
        np.testing.assert_allclose(scores[name], scores["train1"], atol=1e-4)


def test_a_request_that_cannot_fit_is_refused(head, data, tiny_model, tmp_path):
    arguments = ["--data", data, "--model", tiny_model(), "--storage", tmp_path, "--workers", 4]
    command = conan("tune", *arguments, env={"RAY_ADDRESS": head.address}).finish(expected_status=1)
    assert (command.stdout, command.stderr.count("\n")) == ("", 1)
    assert "has room for 3" in command.stderr


def test_a_search_outlives_a_killed_actor_and_goes_on_after_an_interrupt(head, data, tiny_model, tmp_path):
    def launch(*more):
        arguments = ["--data", data, "--model", tiny_model(), "--storage", tmp_path, "--name", "a", *more]
        return conan(
            "tune", *arguments, *settings(train__epochs=12, search__prune=False), env={"RAY_ADDRESS": head.address}
        )

    first = launch("--trials", 3)
    first.wait_until(lambda: evaluations_in(tmp_path / "a") >= 1)
    kill_one(head, "ImplicitFunc")
    assert "another job is running" in launch("--trials", 3).finish(expected_status=1).stderr
    first.wait_until(lambda: evaluations_in(tmp_path / "a") >= 18)
    first.process.send_signal(signal.SIGINT)
    assert "--name a" in first.finish(expected_status=130).stdout
    _, parent, children = runs_in(tmp_path)
    assert "RUNNING" not in {run.info.status for run in (parent, *children)}

    changed = launch("--set", "train.dropout=0.2").finish(expected_status=1)
    assert "train.dropout was 0.1 and is now 0.2" in changed.stderr
    launch("--trials", 4).finish()
    assert [trial["status"] for trial in summary_of(tmp_path / "a")["trials"]] == ["completed"] * 4
    client, _, children = runs_in(tmp_path)
    assert [len(client.get_metric_history(run.info.run_id, "curve/loss")) for run in children] == [12] * 4


def test_a_killed_ddp_rank_is_started_again(head, data, tiny_model, tmp_path):
    arguments = ["--data", data, "--model", tiny_model(), "--storage", tmp_path, "--name", "a", "--workers", 2]
    command = conan("train", *arguments, *settings(train__epochs=8), env={"RAY_ADDRESS": head.address})
    command.wait_until(lambda: evaluations_in(tmp_path / "a") >= 1)
    kill_one(head, "RayTrainWorker")
    command.finish()
    assert [trial["status"] for trial in summary_of(tmp_path / "a")["trials"]] == ["completed"]
    assert evaluations_in(tmp_path / "a") > 8
