"""Fixtures for the tests that start Ray. conftest.py loads them."""

import shutil
import tempfile

import pyarrow.csv
import pytest

from tests.local_cluster import LocalCluster
from tests.processes import BIN, Command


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
def cluster(ray_home):
    """A real head node that declares three CPUs."""
    with LocalCluster(cpus=3) as started:
        yield started


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    from tests.tiny import learnable_pairs

    folder = tmp_path_factory.mktemp("data") / "words"
    folder.mkdir()
    for seed, (split, rows) in enumerate({"train": 103, "dev": 41, "test": 30}.items()):
        pyarrow.csv.write_csv(learnable_pairs(rows, seed), folder / f"{split}.csv")
    return folder
