import functools
import os

import pytest
from hypothesis import settings

from conan_ray.cluster.environment import NO_TELEMETRY, SINGLE_MACHINE

# Before Ray or MLflow is imported. No test may reach the developer's own cluster, store or results.
os.environ.update(NO_TELEMETRY | SINGLE_MACHINE | {"HF_HUB_OFFLINE": "1", "AWS_EC2_METADATA_DISABLED": "true"})
del os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # a user's shell lacks it, so the product must set it
for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "CONAN_STORAGE"):
    os.environ.pop(name, None)

pytest_plugins = ["tests.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A function from an architecture, and optionally NLI classes, to a checkpoint's folder."""
    from tests.tiny import build_model

    @functools.cache
    def folder_of(architecture="roberta", classes=None):
        return build_model(tmp_path_factory.mktemp(architecture), architecture, classes)

    return folder_of
