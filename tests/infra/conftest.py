import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def infra():
    return Path(__file__).parents[2] / "infra"


@pytest.fixture(scope="session")
def program():
    """A function from a program's name to its path, which skips the test where there is none."""
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not on PATH")
