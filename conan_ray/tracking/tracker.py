"""Mirrors a search in MLflow: one parent run, and one child per trial.

Each call brings a run up to date with its record, so it can be repeated after an error or a restart.
"""

import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, Run, RunTag

from conan_ray.storage.places import Place
from conan_ray.tracking.models import KeptModels
from conan_ray.tracking.store import open_experiment
from conan_ray.tracking.views import NOTE_TAG, save_view, view_links
from conan_ray.training.events import TrialRecord

_RUN_STATUS = {"completed": "FINISHED", "pruned": "KILLED", "failed": "FAILED", "interrupted": "KILLED"}
_CURVES = ("auc", "average_precision", "f1")
_TAG_LENGTH = 5000  # what every MLflow store takes

# A trial's parameters and tags.
type Describe = Callable[[TrialRecord], tuple[Mapping[str, Any], Mapping[str, str]]]


class Tracker:
    def __init__(
        self,
        run_folder: Place,
        experiment: str,
        search_id: str,
        params: Mapping[str, Any],
        tags: Mapping[str, str],
        describe: Describe,
    ) -> None:
        self._client, self._experiment = open_experiment(run_folder.parent, experiment)
        self._describe = describe
        self._tags = {**tags, "search": run_folder.name, "conan.search_id": search_id}
        self._metric = params.get("metric", "auc")
        self._shapes: list[tuple[str, ...]] = []
        self._children: dict[int, str] = {}
        self._running: set[int] = set()
        self._lock, self._closed = threading.Lock(), False  # a signal closes the runs while another thread logs
        self.models = KeptModels(self._client, self._children)
        parents = [run.info.run_id for run in self.refresh() if "trial" not in run.data.tags]
        self._parent = parents[0] if parents else self._create(run_folder.name, {})
        self._log_params(self._client.get_run(self._parent), params)
        if not parents:
            self._client.set_tag(self._parent, NOTE_TAG, view_links(self._experiment, self._parent, "This search"))
        self._client.update_run(self._parent, "RUNNING")
        self._client.set_tag(self._parent, "status", "running")

    def refresh(self) -> list[Run]:
        """Learn what the store holds. After an error, a run may exist whose id never came back."""
        query = f"tags.`conan.search_id` = '{self._tags['conan.search_id']}'"
        runs = self._client.search_runs([self._experiment], query, max_results=50_000, order_by=["start_time"])
        for run in runs:
            if "trial" in run.data.tags:
                number = int(run.data.tags["trial"])
                if self._children.setdefault(number, run.info.run_id) != run.info.run_id:
                    self._client.delete_run(run.info.run_id)  # made by a retry
                    continue
                self.models.notice(number, run)
                if run.info.status == "RUNNING":
                    self._running.add(number)
        return runs

    def log_trial(self, record: TrialRecord) -> None:
        with self._lock:
            if not self._closed:
                self._log_trial(record)

    def log_result(self, winner: TrialRecord, test: Mapping[str, float | None], files: list[Path]) -> None:
        assert winner.best is not None
        metrics = _metrics("dev_", winner.best.metrics) + _metrics("test_", test)
        metrics = _news(self._client.get_run(self._parent), metrics)
        tags = {"winner": f"trial-{winner.number}", "model_uri": self.models.uri(winner.number) or ""}
        self._client.log_batch(self._parent, metrics, tags=[RunTag(*tag) for tag in tags.items()])
        for file in files:
            self._client.log_artifact(self._parent, str(file))

    def close(self, status: str) -> None:
        """End the parent, and any trial that was cut off."""
        self._closed = True
        with self._lock:
            cut_off = {self._children[number]: "interrupted" for number in self._running}
            for run_id, ending in ({self._parent: status} | cut_off).items():
                self._client.set_terminated(run_id, _RUN_STATUS[ending])
                self._client.set_tag(run_id, "status", ending)

    def _log_trial(self, record: TrialRecord) -> None:
        params, tags = self._describe(record)
        if record.number not in self._children:
            links = {"mlflow.parentRunId": self._parent, "trial": str(record.number)}
            self._children[record.number] = self._create(f"trial-{record.number}", {**tags, **links})
            self._running.add(record.number)
        if (shape := tuple(record.params)) not in self._shapes:
            shapes = [*self._shapes, shape]
            save_view(self._client, self._experiment, self._parent, self._tags["search"], self._metric, shapes)
            self._shapes = shapes
        run_id = self._children[record.number]
        run = self._client.get_run(run_id)
        if run.info.status == _RUN_STATUS.get(record.status) and run.data.tags.get("status") == record.status:
            return
        self._log_params(run, params)
        logged = {metric.step for metric in self._client.get_metric_history(run_id, "curve/epoch")}
        metrics = []
        for point in record.curve:
            if point.step not in logged:
                values = {name: point.metrics[name] for name in (*_CURVES, self._metric)}
                metrics += _metrics("curve/", values | {"loss": point.loss, "epoch": point.epoch}, point.step)
        outcome = {"status": record.status, "precision": record.precision, "reason": record.reason}
        if record.best:
            # Apart from the curves, because the UI sorts by a metric's last value and not by its best.
            summary = {"threshold": record.best.threshold, "best_epoch": record.best.epoch, "seconds": record.seconds}
            metrics += _news(run, _metrics("dev_", record.best.metrics) + _metrics("", summary))
        self._client.log_batch(
            run_id, metrics, tags=[RunTag(name, text[:_TAG_LENGTH]) for name, text in outcome.items() if text]
        )
        if record.status != "running":
            self._client.set_terminated(run_id, _RUN_STATUS[record.status])
            self._running.discard(record.number)
        elif run.info.status != "RUNNING":
            self._running.add(record.number)
            self._client.update_run(run_id, "RUNNING")

    def _create(self, name: str, tags: Mapping[str, str]) -> str:
        return self._client.create_run(self._experiment, tags={**self._tags, **tags}, run_name=name).info.run_id

    def _log_params(self, run: Run, params: Mapping[str, Any]) -> None:
        if new := [Param(name, str(value)) for name, value in params.items() if name not in run.data.params]:
            self._client.log_batch(run.info.run_id, params=new)


def _metrics(prefix: str, values: Mapping[str, float | None], step: int = 0) -> list[Metric]:
    now = int(time.time() * 1000)
    return [Metric(prefix + name, value, now, step) for name, value in values.items() if value is not None]


def _news(run: Run, metrics: list[Metric]) -> list[Metric]:
    return [metric for metric in metrics if run.data.metrics.get(metric.key) != metric.value]
