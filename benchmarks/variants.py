"""The recipes that `benchmarks.ablate` compares. Each is its control with one thing changed."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Variant:
    settings: dict[str, Any]
    control: str | None = None
    ideas: tuple[str, ...] = ()


_START = {
    "model": "cross-encoder/nli-MiniLM2-L6-H768",
    "head": "keep",
    "pattern.n": 1,
    "train.epochs": 2,
    "train.batch_size": 16,
    "search.first_look": 1 / 3,
}
VARIANTS = {
    "nli": Variant(_START | {"data": "levy_holt", "task": "entailment"}),
    "mrpc": Variant(_START | {"data": "mrpc", "task": "paraphrase", "pattern.type": "none"}),
}


def _vary(name: str, control: str, changes: dict[str, Any], *ideas: str) -> None:
    VARIANTS[name] = Variant(VARIANTS[control].settings | changes, control, ideas or VARIANTS[control].ideas)


_vary("new-head", "nli", {"head": "new"})
_vary("no-nli", "new-head", {"model": "distilbert/distilroberta-base"})
_vary("no-nli-no-pattern", "no-nli", {"pattern.type": "none"})
_vary("no-pattern", "nli", {"pattern.type": "none"})
_vary("separator", "nli", {}, "separator")
_vary("pattern-rate", "nli", {}, "pattern-rate")
_vary("five", "separator", {"pattern.n": 5})
_vary("shared", "five", {"pattern.layout": "shared"})
_vary("joint", "five", {"pattern.layout": "shared"}, "separator", "joint")
_vary("warmup", "no-pattern", {"train.warmup": 0.1}, "averaged")
_vary("averaged", "warmup", {}, "derived")
_vary("towards-start", "warmup", {}, "derived")
_vary("frozen", "no-pattern", {}, "frozen")
_vary("layer-decay", "no-pattern", {"train.lr": 5e-5}, "layer-decay")
_vary("no-dropout", "no-pattern", {"train.dropout": 0})
_vary("deberta-small", "no-pattern", {"model": "cross-encoder/nli-deberta-v3-small"})
_vary("deberta-snli", "no-pattern", {"model": "cross-encoder/nli-deberta-v3-base"})
_vary("deberta-anli", "no-pattern", {"model": "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"})
_vary("deberta-layered", "deberta-anli", {"train.lr": 5e-5, "train.warmup": 0.1}, "layer-decay", "averaged")
_vary("deberta-averaged", "deberta-layered", {}, "derived")
_vary("deberta-towards-start", "deberta-layered", {}, "derived")
_vary("deberta-pattern", "deberta-anli", {"pattern.type": "alpha"})
_vary("deberta-separator", "deberta-pattern", {}, "separator")
_vary("mrpc-new-head", "mrpc", {"head": "new"})
_vary("mrpc-any-class", "mrpc", {}, "any-class")
_vary("mrpc-either", "mrpc", {"train.batch_size": 10}, "either")
