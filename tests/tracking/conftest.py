import shutil

import pytest

from conan_ray.storage.places import Place
from conan_ray.tracking.store import open_experiment
from conan_ray.tracking.tracker import Tracker
from conan_ray.training.events import Evaluation, TrialRecord

PATTERN = {"pattern.type": "alpha", "pattern.n": 5, "pattern.k": 2, "train.lr": 2e-05}


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Made once, since its schema takes seconds."""
    folder = tmp_path_factory.mktemp("store")
    open_experiment(Place.at(folder), "Default")
    return folder / "mlflow.db"


@pytest.fixture
def storage(tmp_path, empty_store):
    folder = tmp_path / "résults #1"
    folder.mkdir()
    shutil.copy(empty_store, folder)
    return folder


@pytest.fixture
def track(storage):
    """Opens a search's tracker. The same name again is a restart."""

    def describe(record):
        return record.params | {"seed": record.seed}, {"model_revision": "abc"}

    def tracker(name="first", experiment="pairs", metric="auc"):
        tags = {"data_digest": "d1", "model_revision": "abc, def"}
        return Tracker(Place.at(storage) / name, experiment, name.encode().hex(), {"metric": metric}, tags, describe)

    return tracker


@pytest.fixture
def trial():
    """Makes a record from its AUC after each epoch."""

    def record(number, status="completed", aucs=(0.6, 0.8, 0.7), params=PATTERN, reason=None):
        curve = tuple(
            Evaluation(epoch, 10 * epoch, 1 / epoch, 0.25, {"auc": auc, "average_precision": None, "f1": auc / 2}, auc)
            for epoch, auc in enumerate(aucs, 1)
        )
        best = max(curve, key=lambda point: point.objective) if curve and status != "running" else None
        return TrialRecord(number, status, params, 0, curve, best, "fp32", 1.5, reason)

    return record
