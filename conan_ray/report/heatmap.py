"""The CONAN paper's figure: the best dev score at each n and k, per pattern type."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_WIDEST_AXIS = 20  # of a wider range, only the values that were tried


class Cell(NamedTuple):
    state: str  # completed, pruned, failed or untried
    score: float | None = None
    shade: float = 0.0  # from the lowest completed score to the highest


class HeatMap(NamedTuple):
    pattern_type: str
    ks: list[int]
    rows: dict[int, list[Cell]]  # by n


def heat_maps(summary: Mapping[str, Any]) -> list[HeatMap]:
    if not {"pattern.n", "pattern.k"} & summary["space"].keys():
        return []
    trials = [(summary["settings"] | t["params"], t) for t in summary["trials"] if not t["is_repeat"]]
    trials = [(settings, trial) for settings, trial in trials if settings["pattern.type"] in ("alpha", "beta")]
    completed = [trial["dev"][summary["metric"]] for _, trial in trials if trial["status"] == "completed"]
    lowest, highest = min(completed, default=0), max(completed, default=0)

    def axis(name: str) -> list[Any]:
        values = summary["space"].get(name) or [summary["settings"][name]]
        if isinstance(values, Mapping):
            values = range(values["low"], values["high"] + 1)
        return sorted(values if len(values) <= _WIDEST_AXIS else {settings[name] for settings, _ in trials})

    def cell(pattern_type: str, n: int, k: int) -> Cell:
        here = [
            trial
            for settings, trial in trials
            # Up to two tokens, the two types are one model.
            if (settings["pattern.n"], settings["pattern.k"]) == (n, k)
            and (k <= 2 or settings["pattern.type"] == pattern_type)
        ]
        for state in ("completed", "pruned"):
            if scores := [trial["dev"][summary["metric"]] for trial in here if trial["status"] == state]:
                return Cell(state, max(scores), (max(scores) - lowest) / (highest - lowest) if highest > lowest else 1)
        return Cell("failed" if any(trial["status"] == "failed" for trial in here) else "untried")

    ks = axis("pattern.k")
    return [
        HeatMap(pattern_type, ks, {n: [cell(pattern_type, n, k) for k in ks] for n in axis("pattern.n")})
        for pattern_type in axis("pattern.type")
        if pattern_type in ("alpha", "beta") and trials
    ]
