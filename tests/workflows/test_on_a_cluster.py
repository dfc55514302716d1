"""The commands on a real head node: a submitted job, and DDP through Ray Train."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from conan_ray import PairClassifier
from conan_ray.workflows.prediction import RAY_FROM_ROWS
from tests.processes import ROOT, Command, conan, settings
from tests.runs import assert_mirrored, runs_in, summary_of
from tests.tiny import learnable_pairs, make_classifier, make_config

SPACE = """
metric: roc_auc
train: {epochs: 4, lr: 3.0e-3, batch_size: 10, precision: fp32}
pattern: {n: 2, start: random}
search:
  sampler: grid
  keep_checkpoints: 1
  space:
    train.lr: [3.0e-3, 1.0e+30, 1.0e-9]
    pattern.type: [alpha, beta]
    pattern.k: [2, 3]
"""


@pytest.fixture(scope="module")
def job(cluster, data, tiny_model, tmp_path_factory):
    storage = tmp_path_factory.mktemp("job")
    (storage / "space.yaml").write_text(SPACE)
    arguments = [storage / "space.yaml", "--data", data, "--model", tiny_model(), "--storage", storage, "--name", "a"]
    command = cluster.job("submit", "--", "python", "jobs/tune_conan.py", *arguments, "--register", "words")
    command.wait_until(lambda: cluster.head.watch() or (storage / "a" / "summary.json").exists())
    return command.finish().stdout, storage


def test_a_submitted_search_tells_its_plan_and_its_winner(cluster, job):
    output, storage = job
    lines = output[output.index("Plan:") :].partition("\n\n")[0].splitlines()
    assert "words (entailment)" in lines[0]
    assert f"9 trials, 1 at a time, on 3 CPUs | results in {storage / 'a'}" in lines[0]
    assert sum(line.startswith("trial ") for line in lines) == 9
    assert any(line.startswith(f"Winner: trial {summary_of(storage / 'a')['best']['id']}") for line in lines)
    assert not [line for line in lines if "pid=" in line or "INFO" in line or "Traceback" in line]
    assert "Traceback" in (storage / "a" / "ray.log").read_text()
    assert cluster.head.listened_only_on_loopback()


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
    for model, split in ((best["model_uri"], "test"), ("models:/words/1", "dev")):
        command = conan("evaluate", model, "--data", data, "--split", split, "--storage", job[1], "--json").finish()
        measured, expected = json.loads(command.stdout), best[split] | {"threshold": best["threshold"]}
        assert {name: measured[name] for name in expected} == pytest.approx(expected)
        assert measured["intervals"]["f1"] == pytest.approx(best["assessments"][split]["intervals"]["f1"])


def test_the_winner_has_a_card_and_a_report_and_is_a_registered_mlflow_model(job, monkeypatch):
    output, storage = job
    best, (client, parent, _) = summary_of(storage / "a")["best"], runs_in(storage)
    assert "Registered as models:/words/1" in output
    assert f"| test | 30 | {best['test']['auc']:.3f} (" in (storage / "a/best/README.md").read_text()
    assert {file.path for file in client.list_artifacts(parent.info.run_id)} == {"summary.json", "report.html"}
    written = (storage / "a/report.html").read_text()
    (storage / "a/report.html").unlink()
    conan("report", "a", "--storage", storage).finish()
    assert (storage / "a/report.html").read_text() == written

    program = """
import mlflow
model = mlflow.pyfunc.load_model("models:/words/1")
print(model.metadata.signature.inputs.input_names(), model.predict(model.input_example).score[0], sep="\\n")
"""
    environment = {"MLFLOW_TRACKING_URI": f"sqlite:///{storage}/mlflow.db"}
    columns, score = Command(sys.executable, "-c", program, env=environment).finish().stdout.splitlines()[-2:]
    expected = PairClassifier.from_pretrained(storage / "a/best").score([("Ann runs the firm", "Ann leads the firm")])
    assert (columns, float(score)) == ("['premise', 'hypothesis']", pytest.approx(expected[0], abs=1e-6))


def test_a_job_on_one_small_machine_scores_a_large_file_without_a_worker(cluster, tiny_model, tmp_path):
    (classifier := make_classifier(make_config(tiny_model(), pattern__n=1))).save_pretrained(tmp_path / "model")
    (pairs := learnable_pairs(RAY_FROM_ROWS)).to_pandas().to_csv(tmp_path / "in.csv", index=False)
    files = [tmp_path / "model", tmp_path / "in.csv", "-o", tmp_path / "out.csv"]
    job = cluster.job("submit", "--", sys.executable, ROOT / "jobs/predict_conan.py", *files).finish()
    assert "with Ray Data" not in job.stdout
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["score"], classifier.score(pairs), atol=1e-5)


def test_workers_change_the_speed_and_not_the_experiment(cluster, data, tiny_model, tmp_path):
    exact = settings(train__dropout=0, train__precision="fp32", train__epochs=2, train__lr=1e-3, train__batch_size=10)
    common = ["--data", data, "--model", tiny_model(), "--storage", tmp_path, *exact]
    runs = {"train1": ("train", 1), "train2": ("train", 2), "train3": ("train", 3), "tune1": ("tune", 1)}
    scores = {}
    for name, (command, workers) in runs.items():
        options = ["--name", name, "--workers", workers, *(["--trials", 1] if command == "tune" else [])]
        cluster.conan(command, *common, *options).finish()
        assert summary_of(tmp_path / name)["best"]["dev"]["rows"] == 41
        scores[name] = PairClassifier.from_pretrained(tmp_path / name / "best").score(learnable_pairs(30, seed=9))
    for name in runs:
        np.testing.assert_allclose(scores[name], scores["train1"], atol=1e-4)


def test_a_request_that_cannot_fit_is_refused(cluster, data, tiny_model, tmp_path):
    arguments = ["--data", data, "--model", tiny_model(), "--storage", tmp_path, "--workers", 4]
    command = cluster.conan("tune", *arguments).finish(expected_status=1)
    assert (command.stdout, command.stderr.count("\n")) == ("", 1)
    assert "has room for 3" in command.stderr


def test_python_searches_a_dataframe_over_seeds_in_the_callers_session_and_trains_on(cluster, tiny_model, tmp_path):
    program = """
import sys, datasets, ray, conan_ray
from conan_ray.cluster.session import ray_session
from tests.tiny import learnable_pairs
pairs, storage = learnable_pairs(200), sys.argv[2]
space = {"metric": "roc_auc", "seeds": [3, 4], "train": {"epochs": 2}, "pattern": {"n": 2}}
space["search"] = {"sampler": "grid", "prune": False, "finalists": 2, "space": {"train.lr": [1e-9, 3e-3, 1e-3]}}
with ray_session():
    job = ray.get_runtime_context().get_job_id()
    model, trials = conan_ray.tune(space, data=pairs.to_pandas(), model=sys.argv[1], storage=storage, name="a")
    assert model.score(pairs.to_pandas()).shape == (200,)
    trials.to_csv(f"{storage}/trials.csv")
    splits = datasets.Dataset(pairs).train_test_split(50, seed=0)
    further = {"train.lr": 1e-12, "train.epochs": 1}
    conan_ray.train(data=splits, model=f"{storage}/a/best", storage=storage, name="b", settings=further)
    assert ray.get_runtime_context().get_job_id() == job
"""
    command = cluster.python(program, tiny_model(), tmp_path).finish()
    summary, trials = summary_of(tmp_path / "a"), pd.read_csv(tmp_path / "trials.csv")
    assert list(trials["seed"]) == [3, 3, 3, 4, 4]
    means = trials[trials["train.lr"] > 1e-9].groupby("train.lr")["dev_roc_auc"].agg(["mean", "size"])
    assert list(means["size"]) == [2, 2]
    best = summary["best"]
    assert best["over_seeds"]["dev"]["roc_auc"]["mean"] == pytest.approx(means["mean"].max())
    tests = [seed["test"]["f1"] for seed in best["seeds"]]
    assert best["over_seeds"]["test"]["f1"] == pytest.approx(
        {"mean": np.mean(tests), "deviation": np.std(tests, ddof=1)}
    )
    assert "roc_auc over 2 seeds" in command.stdout
    assert_mirrored(tmp_path / "a")

    first, further = (PairClassifier.from_pretrained(tmp_path / name / "best") for name in "ab")
    np.testing.assert_allclose(further.score(learnable_pairs(9)), first.score(learnable_pairs(9)), atol=1e-5)
    assert summary_of(tmp_path / "b")["data"]["rows"]["test"] == 50


def test_a_run_that_the_first_release_stored_opens_and_goes_on(cluster, tmp_path):
    """The folder holds a base model, data, and a search of one ended trial and one killed after a checkpoint."""
    folder = shutil.copytree(ROOT / "tests/stored/format_1", tmp_path / "stored")
    expected = json.loads((folder / "expected.json").read_text())
    scores = PairClassifier.from_pretrained(folder / "run/best").score(expected["pairs"])
    np.testing.assert_allclose(scores, expected["scores"], atol=1e-5)
    conan("report", folder / "run").finish()
    assert "The winner: trial 0" in (folder / "run/report.html").read_text()

    former = settings(head="new", other_classes="max", pattern__start="random", train__batch_size=10)
    cluster.conan(
        "tune", "space.yaml", "--storage", folder, "--name", "run", "--trials", 2, *former, cwd=folder
    ).finish()
    assert f"checkpoint after update {expected['checkpoint']}" in (folder / "run/ray.log").read_text()
    losses = [[look["loss"] for look in trial["curve"]] for trial in summary_of(folder / "run")["trials"]]
    np.testing.assert_allclose(losses, expected["losses"], atol=1e-3)
    assert_mirrored(folder / "run")
