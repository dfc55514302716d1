"""A Ray cluster of real nodes on loopback, with token authentication."""

import json
import os
import re
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager

import psutil
import pytest

from conan_ray.cluster.environment import SINGLE_MACHINE
from tests.processes import BIN, Command, conan, free_port, is_listening

_SMALL = ["--block", "--object-store-memory=200000000", "--min-worker-port=0", "--max-worker-port=0"]
# What `ray start --address` does, which refuses to do it on loopback.
_NODE = """
import os, signal, sys, tempfile
from ray._private.node import Node
from ray._private.parameter import RayParams
address, cpus, gpus = sys.argv[1], *map(int, sys.argv[2:])
ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
resources = {"num_cpus": cpus, "num_gpus": gpus, "object_store_memory": 200_000_000}
folder = tempfile.mkdtemp(dir=os.environ["RAY_TMPDIR"], prefix="")  # or nodes would unpack a job over each other's copy
options = RayParams(gcs_address=address, node_ip_address="127.0.0.1", temp_dir=folder, **ports, **resources)
node = Node(options, head=False)
print("started", flush=True)
signal.pause()
"""
# Ray's record lags: it counts a killed node, and what was taken on it, until five health checks have failed.
_STILL_TAKEN = """
import json, time, ray
from conan_ray.cluster.session import ray_session

def taken():
    groups = [g for g in ray.util.placement_group_table().values() if g["state"] != "REMOVED"]
    total, free = ray.cluster_resources(), ray.available_resources()
    resources = [name for name in ("CPU", "GPU") if free.get(name) != total.get(name)]
    return [*resources, *(f"a {group['state']} placement group" for group in groups)]

with ray_session():
    deadline = time.monotonic() + 60
    while (left := taken()) and time.monotonic() < deadline:
        time.sleep(0.2)
print(json.dumps(left))
"""
_OURS = re.compile("ray::(ImplicitFunc|RayTrainWorker|TrainController|Study|PlacementGroupCleaner|Synchro|MapWorker)")


@contextmanager
def private_ray_home():
    """Keeps Ray's token and files apart from the developer's own. Short, since it holds socket paths."""
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN_PATH", f"{folder}/token")
        Command(BIN / "ray", "get-auth-token", "--generate", env={"HOME": folder, "RAY_AUTH_TOKEN_PATH": ""}).finish()
        shutil.copy(f"{folder}/.ray/auth_token", f"{folder}/token")
        yield folder


class LocalCluster:
    def __init__(self, cpus, dashboard=True, env=None):
        self.workers = []
        # A folder of its own, since a job joins whichever cluster was last started in it.
        self._env = {"RAY_TMPDIR": tempfile.mkdtemp(dir=os.environ["RAY_TMPDIR"], prefix="")} | (env or {})
        ports = {name: free_port() for name in ("port", "dashboard-port", "dashboard-agent-listen-port")}
        options = [f"--num-cpus={cpus}", f"--include-dashboard={dashboard}", *(f"--{n}={p}" for n, p in ports.items())]
        self.head = conan("start", *_SMALL, *options, env=self._env | {"PYTHONUNBUFFERED": 1})
        self.address, self.dashboard = f"127.0.0.1:{ports['port']}", f"http://127.0.0.1:{ports['dashboard-port']}"
        self._takes_jobs = lambda: not dashboard or is_listening(ports["dashboard-agent-listen-port"])

    def __enter__(self):
        try:
            self.head.wait_until(lambda: "--block" in self.head.stdout and self._takes_jobs())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in (*self.workers, self.head):
            node.kill()

    def add_node(self, cpus, gpus=0, within=()):
        """`within` is a command that starts the node."""
        node = Command(*within, sys.executable, "-c", _NODE, self.address, cpus, gpus, env=SINGLE_MACHINE | self._env)
        self.workers.append(node)
        node.wait_until(lambda: "started" in node.stdout)
        return node

    def conan(self, *arguments, env=None, **options):
        return conan(*arguments, env=self._env | {"RAY_ADDRESS": self.address} | (env or {}), **options)

    def python(self, program, *arguments):
        return Command(sys.executable, "-c", program, *arguments, env=self._env | {"RAY_ADDRESS": self.address})

    def job(self, action, *arguments, **options):
        return Command(BIN / "ray", "job", action, "--address", self.dashboard, *arguments, **options)

    def processes(self, title, nodes=None):
        """This cluster's own, by the title that Ray gives them."""
        found = []
        for node in nodes or (self.head, *self.workers):
            node.watch()
            found += [p for p in node.family if p.is_running() and re.search(title, _title_of(p))]
        return found

    def leftovers(self):
        """Processes and resources of jobs, which end within moments of their job."""
        for _ in range(30):
            if not (processes := self.processes(_OURS)):
                break
            time.sleep(0.5)
        taken = json.loads(self.python(_STILL_TAKEN).finish().stdout.splitlines()[-1])
        return [*map(_title_of, processes), *taken]


def _title_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""
