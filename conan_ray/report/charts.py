"""The report's charts, each an SVG as a data URI."""

import base64
import io
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import matplotlib as mpl
import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from conan_ray.evaluation.metrics import Ranking

_WINNER, _COMPLETED, _PRUNED = "#c2410c", "#1d5fa8", "#9aa3ad"
_MOST_POINTS = 1000
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "conan",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,
}


def _chart(draw: Callable[..., None]) -> Callable[..., str]:
    @wraps(draw)
    def as_uri(*arguments: Any) -> str:
        with mpl.rc_context(_STYLE):
            figure, svg = Figure(figsize=(5.2, 3.3)), io.BytesIO()
            figure.subplots_adjust(left=0.14, right=0.97, top=0.96, bottom=0.15)
            draw(figure.add_subplot(), *arguments)
            figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return as_uri


@_chart
def best_over_time(axes: Axes, summary: Mapping[str, Any]) -> None:
    metric = summary["metric"]
    trials = sorted((trial for trial in summary["trials"] if trial["dev"]), key=lambda trial: trial["ended_after"])
    for status, marker, colour in (("pruned", "x", _PRUNED), ("completed", "o", _COMPLETED)):
        if points := [(t["ended_after"] / 60, t["dev"][metric]) for t in trials if t["status"] == status]:
            axes.plot(*np.transpose(points), marker, color=colour, markersize=5, label=status)
    minutes, scores = np.transpose(points)
    end = trials[-1]["ended_after"] / 60
    best = np.maximum.accumulate(scores)
    axes.step([*minutes, end], [*best, best[-1]], where="post", color=_WINNER, label="best so far")
    axes.set(xlabel="minutes of searching", ylabel=f"dev {metric}")
    axes.set_xlim(left=0)
    axes.legend()


@_chart
def curves(axes: Axes, summary: Mapping[str, Any], quantity: str) -> None:
    """`quantity` is dev or loss."""
    styles = {"pruned": (_PRUNED, 1), "completed": (_COMPLETED, 1), "winner": (_WINNER, 2.2)}
    for kind, (colour, width) in styles.items():
        label: str | None = kind
        for trial in summary["trials"]:
            looks = [(look["epoch"], look[quantity]) for look in trial["curve"] if look[quantity] is not None]
            if looks and kind == ("winner" if trial["id"] == summary["best"]["id"] else trial["status"]):
                axes.plot(*np.transpose(looks), ".-", color=colour, linewidth=width, label=label)
                label = None
    axes.set(xlabel="epoch", ylabel=f"dev {summary['metric']}" if quantity == "dev" else "training loss")
    axes.set_xlim(left=0)
    if axes.lines:
        axes.legend()


@_chart
def precision_recall(axes: Axes, summary: Mapping[str, Any], scores: Mapping[str, pa.Table]) -> None:
    best = summary["best"]
    for split, colour in (("dev", _COMPLETED), ("test", _WINNER)):
        recall, precision = Ranking(scores[split]["label"].to_numpy(), scores[split]["score"].to_numpy()).curve()
        shown = np.unique(np.linspace(0, len(recall) - 1, _MOST_POINTS).round().astype(int))
        axes.step(recall[shown], precision[shown], color=colour, linewidth=1.3, label=split)
        axes.plot(best[split]["recall"], best[split]["precision"], "o", color=colour, markeredgecolor="black")
    axes.plot([], [], "o", color="white", markeredgecolor="black", label=f"at the threshold, {best['threshold']:.3f}")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.03))
    axes.legend(loc="lower left")
