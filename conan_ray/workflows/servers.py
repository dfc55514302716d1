"""`start` and `ui`: Ray's and MLflow's own servers, on loopback."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from conan_ray.cluster.environment import SINGLE_MACHINE


def start_ray(arguments: Sequence[str]) -> NoReturn:
    # A job's `python` is looked up on the head's PATH, and must be this environment's.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])  # noqa: PTH120
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", *arguments]
    os.execve(sys.executable, command, {**os.environ, **SINGLE_MACHINE, "PATH": path})
