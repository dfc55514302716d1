"""The papers' metrics, the threshold, and the one number that ranks models."""

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score

Metrics = dict[str, float | None]


def compute_metrics(labels: np.ndarray, scores: np.ndarray, threshold: float) -> Metrics:
    """A metric that the labels leave undefined, such as an area with one class, is None."""
    positive, predicted = labels == 1, scores > threshold
    both_classes = positive.any() and not positive.all()
    hits = int((positive & predicted).sum())
    correct = positive == predicted
    return {
        "rows": len(labels),
        "auc": paper_auc(labels, scores) if both_classes else None,
        "average_precision": float(average_precision_score(labels, scores)) if both_classes else None,
        "roc_auc": float(roc_auc_score(labels, scores)) if both_classes else None,
        "f1": 2 * hits / max(int(positive.sum() + predicted.sum()), 1),
        "precision": hits / max(int(predicted.sum()), 1),
        "recall": hits / max(int(positive.sum()), 1),
        "accuracy": float(correct.mean()),
        "accuracy_on_positives": float(correct[positive].mean()) if positive.any() else None,
        "accuracy_on_negatives": None if positive.all() else float(correct[~positive].mean()),
    }


def paper_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """CONAN's AUC: the area under the precision-recall curve where precision is at least 0.5."""
    precision, recall, _ = precision_recall_curve(labels, scores)
    kept = precision >= 0.5
    return abs(float(np.trapezoid(precision[kept], recall[kept])))  # recall falls along the curve


def best_threshold(labels: np.ndarray, scores: np.ndarray) -> float:
    """The threshold with the highest F1, midway between two neighbouring scores."""
    precision, recall, cuts = precision_recall_curve(labels, scores)
    f1 = (2 * precision * recall / np.maximum(precision + recall, 1e-300))[:-1]
    best = int(np.argmax(f1))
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
