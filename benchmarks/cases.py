"""The comparisons: who does which work."""

from dataclasses import dataclass
from functools import partial

from benchmarks import baselines, ours
from benchmarks.work import Contender


@dataclass(frozen=True)
class Case:
    data: str
    split: str
    model: str  # "base", "nli", "deberta" or "padded"
    precision: str
    n: int
    batch_size: int
    cpu_pairs: int  # in one round; a GPU gets more
    ours: dict[str, Contender]
    baselines: dict[str, Contender]
    k: int = 2
    repeat: int = 1  # each sentence so many times over


_TRAIN = {layout: partial(ours.train, layout) for layout in ("separate", "shared")}
_SCORE = {layout: partial(ours.score, layout) for layout in ("separate", "shared")}
_DEFAULTS = {layout: partial(train, precision="auto") for layout, train in _TRAIN.items()}
_PRECISIONS = {name: partial(_SCORE["separate"], precision=name) for name in ("fp32", "bf16", "int8")}
_GRAPHED = {f"{layout}, graphs": partial(train, graphs=True) for layout, train in _TRAIN.items()}
_PACKED = {"packed": _TRAIN["separate"]}
_RECIPE = {"recipe": baselines.train_recipe}
_STOCK = {"best stock": baselines.train_best_stock}
_TRAINER = {"CrossEncoder": baselines.train_cross_encoder}
_PREDICT = {"CrossEncoder": baselines.score_cross_encoder}

CASES = {
    "train-fp32": Case("levy_holt", "train", "base", "fp32", 5, 10, 30, _TRAIN, _RECIPE | _STOCK),
    "train-bf16": Case("levy_holt", "train", "base", "bf16", 5, 10, 50, _TRAIN, _RECIPE | _STOCK),
    "train-defaults": Case("levy_holt", "train", "base", "fp32", 5, 10, 30, _DEFAULTS, _RECIPE),
    "train-graphs": Case("levy_holt", "train", "base", "bf16", 5, 10, 50, _TRAIN | _GRAPHED, _STOCK),
    "train-n50": Case("levy_holt", "train", "base", "fp32", 50, 10, 10, {"shared": _TRAIN["shared"]}, _RECIPE),
    "train-k10": Case("levy_holt", "train", "nli", "fp32", 5, 10, 20, _TRAIN, _STOCK, k=10),
    "train-long": Case("mrpc", "train", "nli", "fp32", 0, 8, 16, _PACKED, _STOCK, repeat=5),
    "train-padded": Case("levy_holt", "train", "padded", "fp32", 5, 10, 20, {"padded": _TRAIN["separate"]}, _STOCK),
    "train-pi2nli": Case("mrpc", "train_nli", "nli", "fp32", 0, 32, 64, _PACKED, _RECIPE | _STOCK | _TRAINER),
    "train-deberta": Case("levy_holt", "train", "deberta", "bf16", 0, 16, 64, _PACKED, _STOCK | _TRAINER),
    "score-deberta": Case("mrpc", "test", "deberta", "fp32", 0, 32, 64, _PRECISIONS, _PREDICT),
    "score-conan": Case("levy_holt", "test", "base", "fp32", 5, 10, 80, _SCORE, {"recipe": baselines.score_recipe}),
    "score-plain": Case("mrpc", "test", "nli", "fp32", 0, 32, 256, _PRECISIONS, _PREDICT),
    "score-long": Case("mrpc", "test", "nli", "fp32", 0, 32, 32, _PRECISIONS, _PREDICT, repeat=5),
    "score-one": Case("mrpc", "test", "nli", "fp32", 0, 32, 1, _PRECISIONS, _PREDICT),
}
