"""The recipes that `benchmarks.ablate` compares. Each is its control with something changed."""

from typing import Any, NamedTuple


class Variant(NamedTuple):
    settings: dict[str, Any]
    control: str | None = None


_DEBERTA = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_PAPER = {"pattern.start": "random", "train.lr": 2.72e-5, "train.depth_decay": 1, "train.warmup": 0}
_SMALL = {
    "model": "cross-encoder/nli-MiniLM2-L6-H768",
    "head": "keep",
    "pattern.n": 1,
    "train.epochs": 2,
    "train.batch_size": 16,
    "search.first_look": 1 / 3,
}
_BY_DEPTH = {"train.lr": 5e-5, "train.depth_decay": 0.75**6}

VARIANTS = {
    "nli": Variant(_PAPER | _SMALL | {"data": "levy_holt", "task": "entailment"}),
    "mrpc": Variant(_PAPER | _SMALL | {"data": "mrpc", "task": "paraphrase", "pattern.type": "none"}),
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
    ("layer-decay", "no-pattern", _BY_DEPTH),
    ("deberta-small", "no-pattern", {"model": "cross-encoder/nli-deberta-v3-small"}),
    ("deberta-snli", "no-pattern", {"model": "cross-encoder/nli-deberta-v3-base"}),
    ("deberta-anli", "no-pattern", {"model": _DEBERTA}),
    ("deberta-pattern", "deberta-anli", {"pattern.type": "alpha"}),
    ("deberta-separator", "deberta-pattern", {"pattern.start": "separator"}),
    ("deberta-layered", "deberta-anli", _BY_DEPTH | {"train.warmup": 0.1}),
    ("default", "deberta-separator", _BY_DEPTH | {"train.depth_decay": 0.18, "train.warmup": 0.1}),
]:
    VARIANTS[name] = Variant(VARIANTS[control].settings | changes, control)
