"""Fixtures for the tests that start Ray. conftest.py loads them."""

import pyarrow.csv
import pytest

from tests.local_cluster import LocalCluster, private_ray_home


@pytest.fixture(scope="session")
def ray_home():
    with private_ray_home() as folder:
        yield folder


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
