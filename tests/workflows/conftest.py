import shutil
import socket
import tempfile

import pyarrow.csv
import pytest

from tests.processes import BIN, Command, conan, free_port
from tests.tiny import learnable_pairs


@pytest.fixture(scope="session")
def ray_home():
    """Keeps Ray's token and files apart from the developer's own. Short, since it holds socket paths."""
    folder = tempfile.mkdtemp(prefix="ray", dir="/tmp")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN_PATH", f"{folder}/token")
        Command(BIN / "ray", "get-auth-token", "--generate", env={"HOME": folder, "RAY_AUTH_TOKEN_PATH": ""}).finish()
        shutil.copy(f"{folder}/.ray/auth_token", f"{folder}/token")
        yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def head(ray_home):
    """A real head node that declares three CPUs."""
    ports = {name: free_port() for name in ("port", "dashboard-port", "dashboard-agent-listen-port")}
    node = conan("start", "--block", "--num-cpus=3", *(f"--{name}={port}" for name, port in ports.items()))
    node.address, node.dashboard = f"127.0.0.1:{ports['port']}", f"http://127.0.0.1:{ports['dashboard-port']}"

    def takes_jobs():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ports["dashboard-agent-listen-port"])) == 0

    try:
        node.wait_until(takes_jobs)
        yield node
    finally:
        node.kill()
        node.process.communicate()


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "words"
    folder.mkdir()
    for seed, (split, rows) in enumerate({"train": 103, "dev": 41, "test": 30}.items()):
        pyarrow.csv.write_csv(learnable_pairs(rows, seed), folder / f"{split}.csv")
    return folder
