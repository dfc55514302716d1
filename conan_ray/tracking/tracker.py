"""Mirrors a search in MLflow: one parent run, and one child per trial.

Each call brings a run up to date with its record, so it can be repeated after an error or a restart.
"""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from conan_ray.tracking.store import open_experiment
from conan_ray.tracking.views import NOTE_TAG, save_view, view_links
from conan_ray.training.events import TrialRecord

_RUN_STATUS = {"completed": "FINISHED", "pruned": "KILLED", "failed": "FAILED", "interrupted": "KILLED"}
_CURVES = ("auc", "average_precision", "f1")
_MODEL = "model"
_TAG_LENGTH = 5000  # what every MLflow store takes

# A trial's parameters and tags.
Describe = Callable[[TrialRecord], tuple[Mapping[str, Any], Mapping[str, str]]]


class Tracker:
    def __init__(
        self,
        run_folder: Path,
        experiment: str,
        search_id: str,
        params: Mapping[str, Any],
        tags: Mapping[str, str],
        describe: Describe,
    ) -> None:
        self._client, self._experiment = open_experiment(run_folder.parent, experiment)
        name, self._describe = run_folder.name, describe
        self._tags = {**tags, "search": name, "conan.search_id": search_id}
        self._metric = params.get("metric", "auc")
        self._shapes: list[tuple[str, ...]] = []
        runs = self._runs_of(search_id)
        self._children = {int(r.data.tags["trial"]): r.info.run_id for r in runs if "trial" in r.data.tags}
        self._with_model = {int(r.data.tags["trial"]) for r in runs if r.data.tags.get("checkpoint") == "kept"}
        parents = [run.info.run_id for run in runs if "trial" not in run.data.tags]
        self._parent = parents[0] if parents else self._create(name, params, {})
        if not parents:
            links = view_links(self._experiment, self._parent, "This search")
            self._client.set_tag(self._parent, NOTE_TAG, links)
        self._client.update_run(self._parent, "RUNNING")
        self._client.set_tag(self._parent, "status", "running")

    def log_trial(self, record: TrialRecord) -> None:
        if record.number not in self._children:
            params, tags = self._describe(record)
            links = {"mlflow.parentRunId": self._parent, "trial": str(record.number)}
            self._children[record.number] = self._create(f"trial-{record.number}", params, {**tags, **links})
        if (shape := tuple(record.params)) not in self._shapes:
            shapes = [*self._shapes, shape]
            save_view(self._client, self._experiment, self._parent, self._tags["search"], self._metric, shapes)
            self._shapes = shapes
        run_id = self._children[record.number]
        run = self._client.get_run(run_id)
        logged = {metric.step for metric in self._client.get_metric_history(run_id, "curve/epoch")}
        metrics = []
        for point in record.curve:
            if point.step not in logged:
                values = {name: point.metrics[name] for name in (*_CURVES, self._metric)} | {
                    "loss": point.loss,
                    "epoch": point.epoch,
                }
                metrics += _metrics("curve/", values, point.step)
        outcome = {"status": record.status, "precision": record.precision, "reason": record.reason}
        if record.best:
            # Apart from the curves, because the UI sorts by a metric's last value and not by its best.
            summary = {
                "threshold": record.best.threshold,
                "best_epoch": record.best.epoch,
                "seconds": record.seconds,
            }
            metrics += _news(run, _metrics("dev_", record.best.metrics) + _metrics("", summary))
        self._client.log_batch(
            run_id, metrics, tags=[RunTag(name, text[:_TAG_LENGTH]) for name, text in outcome.items() if text]
        )
        if record.status == "running":
            self._client.update_run(run_id, "RUNNING")
        elif (run.info.status, run.data.tags.get("status")) != (_RUN_STATUS[record.status], record.status):
            self._client.set_terminated(run_id, _RUN_STATUS[record.status])

    def keep_models(self, folders: Mapping[int, Path]) -> None:
        """Hold these trials' models as artifacts, and no others."""
        for number in self._with_model - folders.keys():
            artifacts = self._client.get_run(self._children[number]).info.artifact_uri
            get_artifact_repository(artifacts, self._client.tracking_uri).delete_artifacts(_MODEL)
            self._client.set_tag(self._children[number], "checkpoint", "removed")
            self._with_model.remove(number)
        for number, folder in folders.items():
            if number not in self._with_model and folder.is_dir():
                self._client.log_artifacts(self._children[number], str(folder), _MODEL)
                self._client.set_tag(self._children[number], "checkpoint", "kept")
                self._with_model.add(number)

    def model_uri(self, number: int) -> str | None:
        return f"runs:/{self._children[number]}/{_MODEL}" if number in self._with_model else None

    def log_result(self, winner: TrialRecord, test: Mapping[str, float | None], summary: Path) -> None:
        assert winner.best is not None
        metrics = _metrics("dev_", winner.best.metrics) + _metrics("test_", test)
        metrics = _news(self._client.get_run(self._parent), metrics)
        tags = {"winner": f"trial-{winner.number}", "model_uri": self.model_uri(winner.number) or ""}
        self._client.log_batch(self._parent, metrics, tags=[RunTag(*tag) for tag in tags.items()])
        self._client.log_artifact(self._parent, str(summary))

    def close(self, status: str, unfinished: list[int]) -> None:
        """End the parent, and any trial that was cut off."""
        cut_off = {self._children[number]: "interrupted" for number in unfinished if number in self._children}
        for run_id, ending in (cut_off | {self._parent: status}).items():
            self._client.set_tag(run_id, "status", ending)
            self._client.set_terminated(run_id, _RUN_STATUS[ending])

    def _create(self, name: str, params: Mapping[str, Any], tags: Mapping[str, str]) -> str:
        run_id = self._client.create_run(self._experiment, tags={**self._tags, **tags}, run_name=name).info.run_id
        self._client.log_batch(run_id, params=[Param(name, str(value)) for name, value in params.items()])
        return run_id

    def _runs_of(self, search_id: str) -> list[Run]:
        query = f"tags.`conan.search_id` = '{search_id}'"
        return self._client.search_runs([self._experiment], query, max_results=50_000)


def _metrics(prefix: str, values: Mapping[str, float | None], step: int = 0) -> list[Metric]:
    now = int(time.time() * 1000)
    return [Metric(prefix + name, value, now, step) for name, value in values.items() if value is not None]


def _news(run: Run, metrics: list[Metric]) -> list[Metric]:
    return [metric for metric in metrics if run.data.metrics.get(metric.key) != metric.value]
