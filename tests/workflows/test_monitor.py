"""The monitor between a real study actor and a real MLflow store."""

import io
import os
from unittest.mock import patch

import pytest

from conan_ray.cluster.session import ray_session
from conan_ray.search.runner import start_study_actor
from conan_ray.search.study import Study
from conan_ray.tracking.tracker import Tracker
from conan_ray.workflows.console import Console
from conan_ray.workflows.monitor import Monitor
from conan_ray.workflows.plan import make_plan
from conan_ray.workflows.request import read_request
from conan_ray.workflows.storage import RunFolder
from tests.search.test_study import play_all


def test_an_early_interrupt_keeps_every_model_and_a_promoted_one_is_still_uploaded(ray_home, tiny_model, tmp_path):
    plan, run = make_plan(*read_request(None, {"model": tiny_model()}, None, searching=True)), RunFolder(tmp_path / "a")
    run.path.mkdir()
    for record in play_all(Study(run.journal, plan.space, 2)):
        run.model_of(record.number).mkdir(parents=True)
        (run.model_of(record.number) / "weights").write_text("of a model")
    run.promote(0)
    with patch.dict(os.environ), ray_session():
        for _ in range(2):
            tracker = Tracker(run.path, "sample", "id", plan.search_params(), {}, plan.describe_trial)
            study = start_study_actor(run.journal, plan.space, 2, None)
            monitor = Monitor(study, plan, run, tracker, Console(io.StringIO()), 1, None)
            with pytest.raises(KeyboardInterrupt), monitor.following():
                raise KeyboardInterrupt
            assert len(list((tmp_path / "mlflow-artifacts").rglob("weights"))) == 2
    assert (run.best / "weights").exists()
