"""The model card: a saved model's README."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from conan_ray.model.spec import ModelSpec

CARD = "README.md"
_SHOWN = ("auc", "average_precision", "roc_auc", "f1", "precision", "recall", "accuracy")
_QUESTION = {
    "entailment": "whether a premise entails a hypothesis",
    "paraphrase": "whether two sentences are paraphrases",
}


def model_card(
    spec: ModelSpec, settings: Mapping[str, Any], splits: Mapping[str, Mapping[str, Any]], remarks: Sequence[str] = ()
) -> str:
    """`splits` holds each one's `metrics`, and any `intervals`. No sentence of the data is quoted."""
    origin = {"data": spec.data_name, "data digest": spec.data_digest, "model revision": spec.base_revision}
    lines = [
        f"# A classifier of sentence pairs\n\nSays {_QUESTION[spec.task]}. Trained with conan_ray.\n",
        "```python\nfrom conan_ray import PairClassifier\n",
        'model = PairClassifier.from_pretrained("THIS_FOLDER")',
        'model.score([("Ann runs the firm", "Ann leads the firm")])\n```\n',
        f"A score lies in [-1, 1], and a pair is positive above the threshold **{spec.threshold:.6f}**.\n",
        "## Figures\n",
        f"| Split | Pairs | {' | '.join(_SHOWN)} |",
        "|---" * (len(_SHOWN) + 2) + "|",
        *(_row(name, found) for name, found in splits.items()),
        "\nBrackets hold 95% bootstrap intervals." * any("intervals" in found for found in splits.values()),
        *remarks,
        "\n## Data and settings\n",
        # Indented, and one line each, so that a user's text stays text.
        *(f"    {name}: {json.dumps(value)}" for name, value in (dict(settings) | origin).items()),
        "\n## Limits\n",
        "- Dev chose this model and its threshold, so its figures are optimistic.",
        "- A score is not a probability. On text unlike the training data, measure again and choose a new threshold.",
        f"- Pairs are cut to {spec.max_length} tokens.",
        "- The model has the biases of its data and of the pretrained model, and the latter's licence applies.",
    ]
    return "\n".join(lines) + "\n"


def _row(split: str, found: Mapping[str, Any]) -> str:
    def cell(name: str) -> str:
        if (value := found["metrics"][name]) is None:
            return "-"
        interval = found.get("intervals", {}).get(name)
        return f"{value:.3f}" + (f" ({interval[0]:.3f}-{interval[1]:.3f})" if interval else "")

    return f"| {split} | {found['metrics']['rows']:,} | {' | '.join(map(cell, _SHOWN))} |"
