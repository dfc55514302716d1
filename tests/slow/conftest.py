import pytest

from tests.processes import settings
from tests.runs import assert_mirrored, summary_of

# One thread, so that every node rounds alike. A trial takes some seconds, and saves several times in each.
SPACE = """
metric: roc_auc
train: {epochs: 16, batch_size: 10, precision: fp32}
pattern: {n: 2}
resources: {cpus_per_worker: 1, checkpoint_every: 0.3}
search: {sampler: grid, prune: false, space: {train.lr: [1.0e-4, 3.0e-4, 2.0e-4]}}
"""


class Search:
    """One search, to be broken in many ways and to end alike."""

    def __init__(self, space, data, model):
        self._common, self._unbroken = [space, "--data", data, "--model", model], {}

    def arguments(self, storage, trials=2, workers=1, at_once=1, name="a"):
        limit = settings(resources__concurrent_trials=at_once) if at_once else []
        return [*self._common, "--storage", storage, "--name", name, "--trials", trials, "--workers", workers, *limit]

    def train_unbroken(self, cluster, storage, workers):
        if workers not in self._unbroken:
            cluster.conan("tune", *self.arguments(storage, workers=workers)).finish()
            self._unbroken[workers] = _result(storage / "a")

    def assert_as_if_unbroken(self, run, workers=1, store=None):
        assert _result(run) == self._unbroken[workers]
        assert_mirrored(run, store)


def _result(run):
    trials = [
        (t["id"], t["status"], t["params"], t["dev"], [look["dev"] for look in t["curve"]])
        for t in summary_of(run)["trials"]
    ]
    return trials, hash((run / "best/model.safetensors").read_bytes())


@pytest.fixture(scope="session")
def search(data, tiny_model, tmp_path_factory):
    (space := tmp_path_factory.mktemp("search") / "space.yaml").write_text(SPACE)
    return Search(space, data, tiny_model())


@pytest.fixture
def unbroken(search, cluster, tmp_path_factory):
    """Trains the reference for so many workers, once."""
    return lambda workers=1: search.train_unbroken(cluster, tmp_path_factory.mktemp("unbroken"), workers)
