"""The papers' metrics, the threshold, and the one number that ranks models."""

import numpy as np

type Metrics = dict[str, float | None]


class Ranking:
    """Pairs in the order of their scores. Sorted once, so that a resample is only a count for each pair."""

    def __init__(self, labels: np.ndarray, scores: np.ndarray) -> None:
        self._order = np.argsort(-scores, kind="stable")
        descending = scores[self._order]
        self._positive = labels[self._order] == 1
        self._ends = np.flatnonzero(np.append(descending[1:] != descending[:-1], True))  # of each run of ties
        self.cuts = descending[self._ends]

    def counts(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The positives and the negatives that score above every cut, and then at or above each."""
        weights = np.ones(len(self._order), np.int64) if weights is None else weights[self._order]
        hits = np.append(0, np.cumsum(weights * self._positive)[self._ends])
        return hits, np.append(0, np.cumsum(weights)[self._ends]) - hits

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Recall and precision, from the highest cut down."""
        hits, misses = self.counts()
        return hits / max(hits[-1], 1), _precision(hits, misses)

    def metrics(self, threshold: float, weights: np.ndarray | None = None) -> Metrics:
        """A metric that the labels leave undefined, such as an area with one class, is None."""
        hits, misses = self.counts(weights)
        above = int(np.searchsorted(-self.cuts, -threshold))
        hit, miss, positives, negatives = (int(count) for count in (hits[above], misses[above], hits[-1], misses[-1]))
        return {
            "rows": positives + negatives,
            **_areas(hits, misses),
            "f1": 2 * hit / max(positives + hit + miss, 1),
            "precision": hit / max(hit + miss, 1),
            "recall": hit / max(positives, 1),
            "accuracy": (hit + negatives - miss) / (positives + negatives),
            "accuracy_on_positives": hit / positives if positives else None,
            "accuracy_on_negatives": (negatives - miss) / negatives if negatives else None,
        }


def compute_metrics(labels: np.ndarray, scores: np.ndarray, threshold: float) -> Metrics:
    return Ranking(labels, scores).metrics(threshold)


def best_threshold(labels: np.ndarray, scores: np.ndarray) -> float:
    """The threshold with the highest F1, midway between two neighbouring scores. Of equals, the lowest."""
    ranking = Ranking(labels, scores)
    hits, misses = ranking.counts()
    f1 = (2 * hits / np.maximum(hits + misses + hits[-1], 1))[:0:-1]
    cuts, best = ranking.cuts[::-1], int(np.argmax(f1))
    below = cuts[best - 1] if best else -1.0
    # Between adjacent floats the midpoint can round up to the score that must stay positive.
    return float(min((below + cuts[best]) / 2, np.nextafter(cuts[best], -np.inf)))


def objective(metrics: Metrics, metric: str) -> float:
    """The metric as epochs and trials are ranked by it.

    A model that gives one answer to everything can have a high AUC or F1 where positives are many, so it
    ranks below all others. Average precision breaks ties, as between weak models whose AUC is exactly 0.
    """
    values = {name: value or 0.0 for name, value in metrics.items()}
    one_answer = abs(values["accuracy_on_positives"] - values["accuracy_on_negatives"]) > 0.98
    collapsed = one_answer and values["roc_auc"] < 0.55
    return values[metric] + 1e-9 * values["average_precision"] - (2 if collapsed else 0)


def _precision(hits: np.ndarray, misses: np.ndarray) -> np.ndarray:
    return np.divide(hits, hits + misses, out=np.ones(len(hits)), where=hits + misses > 0)


def _areas(hits: np.ndarray, misses: np.ndarray) -> Metrics:
    if not (hits[-1] and misses[-1]):
        return dict.fromkeys(("auc", "auc_norm", "average_precision", "roc_auc"))
    recall, precision = hits / hits[-1], _precision(hits, misses)
    steps, positive_rate, kept = np.diff(recall), precision[-1], precision >= 0.5
    return {
        "auc": float(np.trapezoid(precision[kept], recall[kept])),  # CONAN's
        # In steps, because trapezoids give a constant scorer 0.5.
        "auc_norm": float((steps * np.maximum(precision[1:] - positive_rate, 0)).sum() / (1 - positive_rate)),
        "average_precision": float((steps * precision[1:]).sum()),
        "roc_auc": float(np.trapezoid(recall, misses / misses[-1])),
    }
