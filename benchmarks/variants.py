"""The recipes that `benchmarks.ablate` compares. Each is its control with something changed."""

from typing import Any, NamedTuple


class Variant(NamedTuple):
    settings: dict[str, Any]
    control: str | None = None


_DEBERTA = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_SMALL = {
    "model": "cross-encoder/nli-MiniLM2-L6-H768",
    "head": "keep",
    "other_classes": "max",
    "pattern.n": 1,
    "pattern.start": "random",
    "train.lr": 2.72e-5,
    "train.epochs": 2,
    "train.batch_size": 16,
    "search.first_look": 1 / 3,
}

VARIANTS = {
    "nli": Variant(_SMALL | {"data": "levy_holt", "task": "entailment"}),
    "mrpc": Variant(_SMALL | {"data": "mrpc", "task": "paraphrase", "pattern.type": "none"}),
}
for name, control, changes in [
    ("new-head", "nli", {"head": "new"}),
    ("no-nli", "new-head", {"model": "distilbert/distilroberta-base"}),
    ("no-nli-no-pattern", "no-nli", {"pattern.type": "none"}),
    ("no-pattern", "nli", {"pattern.type": "none"}),
    ("separator", "nli", {"pattern.start": "separator"}),
    ("five", "separator", {"pattern.n": 5}),
    ("shared", "five", {"pattern.layout": "shared"}),
    ("warmup", "no-pattern", {"train.warmup": 0.1}),
    ("deberta-small", "no-pattern", {"model": "cross-encoder/nli-deberta-v3-small"}),
    ("deberta-snli", "no-pattern", {"model": "cross-encoder/nli-deberta-v3-base"}),
    ("deberta-anli", "no-pattern", {"model": _DEBERTA}),
    ("deberta-pattern", "deberta-anli", {"pattern.type": "alpha"}),
    ("deberta-separator", "deberta-pattern", {"pattern.start": "separator"}),
    ("sum", "separator", {"other_classes": "sum"}),
    ("sum-no-pattern", "sum", {"pattern.type": "none"}),
    ("sum-deberta", "sum", {"model": _DEBERTA}),
]:
    VARIANTS[name] = Variant(VARIANTS[control].settings | changes, control)
