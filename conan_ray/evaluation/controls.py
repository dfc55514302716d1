"""Scorers that understand nothing. A model has learned the task only as far as it beats them."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conan_ray.config.settings import Task
from conan_ray.evaluation.metrics import best_threshold

type Scorer = Callable[[pa.Table], np.ndarray]

_WORD = re.compile(r"\w+")
_MOST_TRAIN_ROWS = 100_000


def fit_controls(task: Task, train: pa.Table | None, dev: pa.Table) -> dict[str, tuple[Scorer, float]]:
    """Each control with its threshold. As the model does, they learn from train and choose on dev."""
    mostly_positive = (dev if train is None else train)["label"].to_numpy().mean() > 0.5
    controls: dict[str, tuple[Scorer, float]] = {
        "majority class": (lambda pairs: np.full(len(pairs), 1.0 if mostly_positive else -1.0), 0.0)
    }
    scorers: dict[str, Scorer] = {"word overlap": partial(_overlap, task), "length": partial(_length, task)}
    if train is not None:
        scorers["hypothesis alone"] = _naive_bayes(train)
    labels = dev["label"].to_numpy()
    return controls | {name: (scorer, best_threshold(labels, scorer(dev))) for name, scorer in scorers.items()}


def _overlap(task: Task, pairs: pa.Table) -> np.ndarray:
    """The share of the hypothesis's words that the premise has; for paraphrases, of both sentences' words."""
    sides = (map(set, map(_WORD.findall, pc.utf8_lower(pairs[s]).to_pylist())) for s in ("premise", "hypothesis"))
    return np.array(
        [len(p & h) / max(len(h if task == "entailment" else p | h), 1) for p, h in zip(*sides, strict=True)]
    )


def _length(task: Task, pairs: pa.Table) -> np.ndarray:
    premise, hypothesis = (pc.utf8_length(_telling_text(pairs, side)).to_numpy() for side in ("premise", "hypothesis"))
    longer = premise.astype(float) - hypothesis
    return longer if task == "entailment" else -np.abs(longer)


def _naive_bayes(train: pa.Table) -> Scorer:
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.naive_bayes import MultinomialNB

    words = HashingVectorizer(token_pattern=_WORD.pattern, alternate_sign=False, norm=None)
    train = train.take(np.random.default_rng(0).permutation(len(train))[:_MOST_TRAIN_ROWS])
    counts = words.transform(_telling_text(train, "hypothesis").to_pylist())
    known = np.union1d(counts.indices, [0])  # smoothing over a million unused buckets would drown the counts
    bayes = MultinomialNB().partial_fit(counts[:, known], train["label"].to_numpy(), classes=[0, 1])

    def score(pairs: pa.Table) -> np.ndarray:
        found = words.transform(_telling_text(pairs, "hypothesis").to_pylist())[:, known]
        return np.tanh(np.diff(bayes.predict_joint_log_proba(found), axis=1)[:, 0] / 20)

    return score


def _telling_text(pairs: pa.Table, side: str) -> pa.ChunkedArray:
    """The predicate where the data marks it, since both sentences share their arguments."""
    return pairs[f"{side}_predicate" if f"{side}_predicate" in pairs.column_names else side]
