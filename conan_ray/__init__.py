"""Entailment and paraphrase classifiers for sentence pairs, searched on Ray."""

from importlib import import_module
from typing import Any

from conan_ray.errors import UserError

# Imported on first use, because torch takes seconds to load and `--help` must not wait for it.
_LAZY_EXPORTS = {
    "PairClassifier": "conan_ray.model.classifier",
    "train": "conan_ray.workflows.api",
    "tune": "conan_ray.workflows.api",
}

__all__ = ["PairClassifier", "UserError", "train", "tune"]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORTS[name]), name)
