"""The head's classes, and how their probabilities become a score."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from conan_ray.config.settings import OtherClasses, Task

NEW_CLASSES: dict[Task, tuple[str, ...]] = {
    "entailment": ("not_entailment", "entailment"),
    "paraphrase": ("entailment", "neutral", "contradiction"),
}
# Entailment's labels never say which other class is right, so how a negative divides between them is noise.
OTHER_CLASSES: dict[Task, OtherClasses] = {"entailment": "sum", "paraphrase": "max"}


def class_names(id2label: Mapping[Any, str]) -> list[str]:
    """Checkpoints differ in the order, the letter case and the endings of their NLI classes."""
    stems = {"entail": "entailment", "contradict": "contradiction"}
    names = [str(id2label[index]).strip().lower() for index in range(len(id2label))]
    return [stems.get(re.sub(r"(ment|ion|ory|ed|s)$", "", name), name) for name in names]


def accepted_classes(classes: list[str], entails: bool, nli_label: str | None) -> list[bool]:
    """The classes that count as right: the one that the row names or, for a plain negative, all but one."""
    if entails:
        return [name == "entailment" for name in classes]
    if nli_label != "entailment" and nli_label in classes:
        return [name == nli_label for name in classes]
    return [name != "entailment" for name in classes]


def combine_patterns(logits: torch.Tensor, entailment: int, anti: np.ndarray, others: OtherClasses) -> np.ndarray:
    """Scores from logits of shape [..., patterns, classes]: CONAN's equation 4, for any number of classes."""
    # float64, because in float32 confident scores collapse to exactly 1 or -1 and tie
    probabilities = logits.double().softmax(-1).numpy()
    entails = probabilities[..., entailment]
    if anti.any():
        return entails[..., ~anti].max(-1) - entails[..., anti].max(-1)
    rest = np.delete(probabilities, entailment, axis=-1)
    return entails.max(-1) - (rest.sum(-1) if others == "sum" else rest.max(-1)).max(-1)
