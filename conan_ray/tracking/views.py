"""A search's saved view: the table and the charts that MLflow's UI opens with.

The UI keeps its saved views as experiment tags, so they work on any server. Their format is the UI's own,
as of MLflow 3.19, and has no API.
"""

import json
import time
from collections.abc import Sequence
from typing import Any

from mlflow import MlflowClient

VIEW_TAG = "mlflow.sharedViewState."
NOTE_TAG = "mlflow.note.content"
_LATEST = "latest-search"


def view_route(experiment_id: str, key: str, charts: bool = False) -> str:
    """A link, relative to the UI's address."""
    mode = "&compareRunsMode=CHART" if charts else ""
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={key}{mode}"


def view_links(experiment_id: str, key: str, whose: str) -> str:
    """Markdown, and so never given a user's text."""
    table, charts = (view_route(experiment_id, key, charts) for charts in (False, True))
    return f"{whose}: [trials, best first]({table}) | [parallel coordinates and curves]({charts})"


def save_view(
    client: MlflowClient,
    experiment_id: str,
    parent: str,
    name: str,
    metric: str,
    shapes: Sequence[Sequence[str]],
) -> None:
    """Save it under the parent's id, and as the latest. `shapes` lists the searched settings of trials."""
    searched = list(dict.fromkeys(setting for axes in _axes(shapes) for setting in axes))
    state = _table(parent, metric, searched or ["seed"]) | _charts(metric, _axes(shapes) or [["seed"]])
    for key, title in ((parent, name), (_LATEST, "Latest search")):
        view = {"name": title, "createdAt": int(time.time() * 1000), "state": json.dumps(state)}
        client.set_experiment_tag(experiment_id, VIEW_TAG + key, json.dumps(view))
    if NOTE_TAG not in client.get_experiment(experiment_id).tags:  # the user's own description stays
        client.set_experiment_tag(experiment_id, NOTE_TAG, view_links(experiment_id, _LATEST, "Latest search"))


def _table(parent: str, metric: str, searched: Sequence[str]) -> dict[str, Any]:
    columns = [
        ("tags", "status"),
        *(("metrics", name) for name in (f"dev_{metric}", "dev_auc", "dev_f1")),
        *(("params", name) for name in searched),
        ("metrics", "threshold"),
        ("tags", "checkpoint"),
    ]
    # As narrow as their headings allow, so that they fit a laptop's screen.
    widths = {f"{kind}.`{name}`": max(7 * len(name) + 24, 88) for kind, name in columns}
    widths["tags.`reason`"] = 400
    run_name = "attributes.`Run Name`"
    return {
        # With a filter the UI lists children flat, and not folded into their parent.
        "searchFilter": f"tags.`mlflow.parentRunId` = '{parent}'",
        "orderByKey": f"metrics.`dev_{metric}`",
        "orderByAsc": False,
        "selectedColumns": list(widths),
        "columnOrder": [run_name, "runDateAndNestInfo", *widths, "duration"],
        "columnWidths": widths | {run_name: 110},
        "runsHiddenMode": "SHOW_ALL",  # the charts would show the first ten
    }


def _axes(shapes: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """A chart leaves out a trial that lacks an axis, such as n without a pattern. The last shows every trial."""
    fullest = [tuple(shape) for shape in shapes if not any(set(shape) < set(other) for other in shapes)]
    common = tuple(setting for setting in fullest[0] if all(setting in shape for shape in shapes))
    return [axes for axes in dict.fromkeys([*fullest, common]) if axes]


def _charts(metric: str, axes: Sequence[Sequence[str]]) -> dict[str, Any]:
    parallel = [{"type": "PARALLEL", "selectedParams": names, "selectedMetrics": [f"dev_{metric}"]} for names in axes]
    curves = [
        {
            "type": "LINE",
            "metricKey": f"curve/{name}",
            "xAxisKey": "metric",
            "selectedXAxisMetricKey": "curve/epoch",
            "useGlobalXaxisKey": False,
            "scaleType": "linear",
            "lineSmoothness": 0,
        }
        for name in ("loss", "auc" if metric == "f1" else metric, "f1")
    ]
    sections: dict[str, Sequence[dict[str, Any]]] = {"Settings": parallel, "Learning curves": curves}
    return {
        "isAccordionReordered": True,  # or the UI sorts the sections by name
        "compareRunSections": [
            {"uuid": name, "name": name, "display": True, "isReordered": True, "columns": columns}
            for name, columns in zip(sections, (1, len(curves)), strict=True)
        ],
        "compareRunCharts": [
            chart | {"uuid": f"{name} {index}", "metricSectionId": name}
            for name, charts in sections.items()
            for index, chart in enumerate(charts)
        ],
    }
