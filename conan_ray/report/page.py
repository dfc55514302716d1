"""The page itself. The template escapes every value, and its policy lets nothing load or run but our own script."""

import base64
import hashlib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pyarrow as pa

from conan_ray.evaluation.assessment import verdict_on_controls
from conan_ray.report import charts
from conan_ray.report.heatmap import heat_maps
from conan_ray.report.papers import headline_figures

_ERRORS_PER_KIND = 10


def render(name: str, summary: Mapping[str, Any], scores: Mapping[str, pa.Table]) -> str:
    """`scores` holds the winner's dev and test pairs, each with its label and score."""
    assets = {kind: files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")}
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["points"] = lambda value: "" if value is None else f"{100 * value:.1f}"
    best, data = summary["best"], summary["data"]
    return environment.from_string(assets["html"]).render(
        summary,
        name=name,
        style=assets["css"],
        script=assets["js"],
        script_hash=base64.b64encode(hashlib.sha256(assets["js"].encode()).digest()).decode(),
        shown=list(dict.fromkeys((summary["metric"], "f1", "precision", "recall", "accuracy"))),
        published=headline_figures(data["name"]) if data["is_benchmark"] else [],
        verdict_on_controls=verdict_on_controls,
        heat_maps=heat_maps(summary),
        errors=best and confident_errors(scores["dev"], best["threshold"]),
        charts=best and _charts(summary, scores),
    )


def confident_errors(pairs: pa.Table, threshold: float) -> dict[str, list[dict[str, Any]]]:
    """The wrong answers that lie furthest from the threshold."""
    scores, positive = pairs["score"].to_numpy(), pairs["label"].to_numpy() == 1
    order = np.argsort(-np.abs(scores - threshold), kind="stable")
    wrong = order[(scores[order] > threshold) != positive[order]]
    return {
        "Labelled negative, predicted positive": pairs.take(wrong[~positive[wrong]][:_ERRORS_PER_KIND]).to_pylist(),
        "Labelled positive, predicted negative": pairs.take(wrong[positive[wrong]][:_ERRORS_PER_KIND]).to_pylist(),
    }


def _charts(summary: Mapping[str, Any], scores: Mapping[str, pa.Table]) -> dict[str, str]:
    return {
        "Best score over time": charts.best_over_time(summary),
        "Precision and recall of the winner": charts.precision_recall(summary, scores),
        "Learning curves on dev": charts.curves(summary, "dev"),
        "Training loss": charts.curves(summary, "loss"),
    }
