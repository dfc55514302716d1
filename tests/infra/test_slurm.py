"""The script's logic, with stand-ins for Slurm, Ray and the search."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from conan_ray.cluster.environment import NO_TELEMETRY


class Job:
    def __init__(self, script, folder, *arguments, **variables):
        self.log = folder / "calls"
        self.log.touch()
        for name in ("srun", "scontrol", "ray", "conan-ray"):
            stand_in = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("stand_in.py")), name])
            (folder / name).write_text(f'#!/bin/sh\nexec {stand_in} "$@"\n')
            (folder / name).chmod(0o755)
        slurm = {"SLURM_JOB_ID": "41", "SLURM_JOB_NODELIST": "n1,n2,n3", "SLURMD_NODENAME": "n2"}
        environment = {"PATH": f"{folder}:{os.environ['PATH']}"} | slurm | variables
        self.process = subprocess.Popen(
            ["bash", script, *arguments], cwd=folder, env=environment, text=True, stderr=subprocess.PIPE
        )

    def calls(self, *events):
        calls = map(json.loads, self.log.read_text().split("\n")[:-1])
        return [call for call in calls if call["event"] in events]

    def order(self, *events):
        return [call["event"] for call in self.calls(*events)]

    def finish(self, expected_status=0):
        self.stderr = self.process.communicate(timeout=40)[1]
        assert self.process.returncode == expected_status, self.stderr
        assert [call for call in self.calls("head", "worker", "driver") if psutil.pid_exists(call["pid"])] == []
        return self


@pytest.fixture(scope="module")
def submit(infra, tmp_path_factory):
    return lambda *arguments, **variables: Job(
        infra / "slurm.sbatch", tmp_path_factory.mktemp("job"), *arguments, **variables
    )


@pytest.fixture(scope="module")
def job(submit):
    return submit("my space.yaml", "--trials", "3", RAY_AUTH_TOKEN="old", RAY_ADDRESS="other:1").finish()


def test_shellcheck_passes(infra, program):
    subprocess.run([program("shellcheck"), infra / "slurm.sbatch", infra / "make-secrets.sh"], check=True)


def test_the_head_starts_beside_the_driver_and_a_worker_on_each_other_node(job):
    assert job.order("head", "worker", "driver") == ["head", "worker", "worker", "driver"]
    head, *workers = (set(call["arguments"]) for call in job.calls("srun"))
    assert {"--nodelist=n2", "--head", "--dashboard-host=127.0.0.1"} <= head
    assert {part for worker in workers for part in worker if "nodelist" in part} == {"--nodelist=n1", "--nodelist=n3"}
    assert all("--address=n2-net:6379" in worker for worker in workers)
    (driver,) = job.calls("driver")
    assert driver["environment"]["RAY_ADDRESS"] == "n2-net:6379"
    assert driver["arguments"] == ["tune", "--name", "slurm-41", "my space.yaml", "--trials", "3"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning:ray.serve._private.config")
def test_ray_accepts_the_arguments(job):
    from ray.scripts.scripts import cli

    for call in job.calls("head", "worker", "list"):
        name, *arguments = call["arguments"]
        cli.commands[name].make_context(name, arguments)  # parses, and runs nothing


def test_all_share_a_token_that_no_command_line_shows(job):
    calls = job.calls("srun", "head", "worker", "list", "driver")
    (token,) = {call["environment"]["RAY_AUTH_TOKEN"] for call in calls}
    assert re.fullmatch("[0-9a-f]{64}", token)
    assert token not in job.stderr + str([call["arguments"] for call in calls])
    assert all(call["environment"].items() >= (NO_TELEMETRY | {"RAY_AUTH_MODE": "token"}).items() for call in calls)


def test_a_requeued_job_keeps_its_name_and_gets_a_new_token(job, submit):
    (before,) = job.calls("driver")
    (after,) = submit(SLURM_RESTART_COUNT="1", SLURM_JOB_NODELIST="n7", SLURMD_NODENAME="n7").finish().calls("driver")
    assert after["arguments"] == before["arguments"][:3]
    assert after["environment"]["RAY_AUTH_TOKEN"] != before["environment"]["RAY_AUTH_TOKEN"]


def test_the_job_fails_as_the_search_does(submit):
    submit(FAULT="search fails").finish(2)


def test_sigterm_ends_the_search_before_the_cluster(submit):
    job = submit(FAULT="long search")
    while not job.calls("driver"):
        assert job.process.poll() is None
        time.sleep(0.05)
    job.process.terminate()
    first, *others = job.finish(143).order("driver ended", "head ended", "worker ended")
    assert (first, len(others)) == ("driver ended", 3)


@pytest.mark.parametrize(
    ("fault", "seconds", "message"),
    [
        ("head fails", "30", "ended on a node"),
        ("worker fails", "30", "ended on a node"),
        ("workers never join", "2", "within 2 s"),
    ],
)
def test_no_search_starts_on_a_broken_cluster(submit, fault, seconds, message):
    job = submit(FAULT=fault, CONAN_START_SECONDS=seconds).finish(1)
    assert message in job.stderr
    assert job.calls("driver") == []
