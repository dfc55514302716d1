"""How far a figure, or the gap between two, rests on the choice of pairs."""

from typing import Any

import numpy as np

from conan_ray.evaluation.metrics import Ranking

_RESAMPLES, _FEWEST_RESAMPLES = 1000, 200
_MOST_DRAWS = 20_000_000  # beyond this an interval is narrow, and fewer resamples find it


class Resampled:
    """One scorer's metrics on resamples of the pairs. They are the same for all scorers of those pairs."""

    def __init__(self, labels: np.ndarray, scores: np.ndarray, threshold: float) -> None:
        ranking, rows = Ranking(labels, scores), len(labels)
        self.metrics = ranking.metrics(threshold)
        random = np.random.default_rng(0)
        draws = [
            ranking.metrics(threshold, np.bincount(random.integers(rows, size=rows), minlength=rows))
            for _ in range(min(max(_MOST_DRAWS // rows, _FEWEST_RESAMPLES), _RESAMPLES))
        ]
        defined = [name for name, value in self.metrics.items() if value is not None and name != "rows"]
        self._draws = {name: np.array([draw[name] for draw in draws], float) for name in defined}

    def intervals(self) -> dict[str, list[float]]:
        """95%, by percentiles."""
        return {name: _interval(draws) for name, draws in self._draws.items()}

    def lead_over(self, other: Resampled) -> dict[str, dict[str, Any]]:
        """A paired test: per metric the difference, its interval, and a two-sided p."""
        leads = {}
        for name, draws in self._draws.items():
            gaps = draws - other._draws[name]
            gaps = gaps[~np.isnan(gaps)].round(12)
            rarer_side = min((gaps <= 0).sum(), (gaps >= 0).sum())
            leads[name] = {
                "difference": (self.metrics[name] or 0) - (other.metrics[name] or 0),
                "interval": _interval(gaps),
                "p": min(2 * float(rarer_side + 1) / (len(gaps) + 1), 1.0),
            }
        return leads


def _interval(draws: np.ndarray) -> list[float]:
    """A resample with one class has no areas, and does not count for them."""
    return np.nanpercentile(draws, [2.5, 97.5]).tolist()
