"""The commands with no cluster: each starts a Ray of its own."""

import os
import signal
import sys
import time
import zipfile

import pytest

from tests.processes import Command, conan, settings
from tests.runs import assert_mirrored, summary_of

pytestmark = pytest.mark.usefixtures("ray_home")
pinnable = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system cannot pin a process")


@pinnable
def test_ddp_trials_are_pruned_on_two_cpus_and_leave_nothing_behind(data, tiny_model, tmp_path):
    (tmp_path / "space.yaml").write_text(
        "train: {lr: 3.0e-3, epochs: 4}\nresources: {workers: 2}\n"
        "search: {sampler: grid, space: {train.lr: [3.0e-3, 1.0e-9, 1.0e+30]}}"
    )
    arguments = ["--data", data, "--model", tiny_model(), "--storage", tmp_path, "--name", "a"]
    command = conan("tune", tmp_path / "space.yaml", *arguments, cpus=2).finish()
    trials = summary_of(tmp_path / "a")["trials"]
    assert [trial["status"] for trial in trials] == ["completed", "pruned", "failed"]
    assert trials[2]["reason"].startswith("FloatingPointError: training diverged")
    assert command.stdout.startswith("Plan:")
    assert command.stderr == ""
    assert command.listened_only_on_loopback()
    assert command.survivors() == []
    assert_mirrored(tmp_path / "a")


@pinnable
def test_a_time_budget_ends_a_search_on_one_cpu_with_its_best_so_far(data, tiny_model, tmp_path):
    arguments = ["--data", data, "--model", tiny_model(), "--storage", tmp_path, "--name", "a"]
    command = conan("tune", *arguments, "--time-budget", "5s", *settings(train__epochs=100_000), cpus=1).finish()
    assert "on 1 CPU |" in command.stdout
    summary = summary_of(tmp_path / "a")
    assert [(t["status"], t["reason"]) for t in summary["trials"]] == [("completed", "the time budget ran out")]
    assert summary["best"]["test"]["rows"] == 30


def test_sigterm_ends_a_run_in_order_even_where_that_takes_a_while(data, tiny_model, tmp_path):
    arguments = ["--data", data, "--model", tiny_model(), "--storage", tmp_path, "--name", "a"]
    command = conan("train", *arguments, *settings(train__epochs=100_000, resources__checkpoint_every=0))
    command.wait_until(lambda: any(tmp_path.glob("a/trials/0/checkpoints/*")))
    command.watch()
    (worker,) = (
        member for member in command.family if member.is_running() and "TrainWorker" in "".join(member.cmdline())
    )
    worker.suspend()
    command.process.terminate()
    time.sleep(4)  # Ray's own handler aborts after three
    worker.resume()
    assert "repeat the command with --name a" in command.finish(128 + signal.SIGTERM).stdout
    assert not (tmp_path / "a/scratch").exists()
    assert command.survivors() == []


def test_a_search_in_which_every_trial_fails_is_an_error(data, tiny_model, tmp_path):
    arguments = ["--data", data, "--model", tiny_model(), "--storage", tmp_path, "--name", "a", "--trials", 2]
    command = conan("tune", *arguments, *settings(train__lr=1e30, train__epochs=1)).finish(expected_status=1)
    assert "no trial completed: FloatingPointError" in command.stderr
    assert summary_of(tmp_path / "a")["best"] is None


def test_one_search_compares_every_method_on_paraphrases(data, tiny_model, tmp_path):
    plain, nli = tiny_model("bert"), tiny_model(classes=("neutral", "Entailment", "contradiction"))
    (tmp_path / "space.yaml").write_text(
        "train: {epochs: 1, batch_size: 32}\npattern: {n: 2}\nresources: {concurrent_trials: 2}\n"
        f"search: {{sampler: grid, space: {{model: [{plain}, {nli}], head: [new, keep],\n"
        "  task: [paraphrase, entailment], pattern.type: [none, text, alpha, beta]}}"
    )
    conan("tune", tmp_path / "space.yaml", "--data", data, "--storage", tmp_path, "--name", "a").finish()
    assert [trial["status"] for trial in summary_of(tmp_path / "a")["trials"]] == ["completed"] * (3 * 2 * 3)
    assert len(list(tmp_path.rglob("*.safetensors"))) == 1 + 3


def test_a_built_wheel_runs_the_sample_search_away_from_the_checkout(tiny_model, tmp_path):
    Command(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path).finish()
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    model = tiny_model(classes=("contradiction", "entailment", "neutral"))
    program = "import sys, conan_ray.cli as cli; assert sys.argv[1] in cli.__file__; cli.main(sys.argv[2:])"
    arguments = [tmp_path / "site", "tune", "--model", model, "--trials", 1, *settings(train__epochs=1)]
    environment = {"PYTHONPATH": tmp_path / "site", "CONAN_STORAGE": tmp_path / "results"}
    Command(sys.executable, "-c", program, *arguments, env=environment, cwd=tmp_path).finish()
    (run,) = (tmp_path / "results").glob("sample-*")
    assert summary_of(run)["best"]["params"] == {
        "pattern.type": "alpha",
        "pattern.n": 1,
        "pattern.k": 2,
        "train.lr": 2.72e-5,
    }
