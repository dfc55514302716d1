"""The comparisons: who does which work."""

from dataclasses import dataclass
from functools import partial

from benchmarks import baselines, ours
from benchmarks.work import Contender


@dataclass(frozen=True)
class Case:
    data: str
    split: str
    model: str  # "base" or "nli"
    precision: str
    n: int
    batch_size: int
    cpu_pairs: int  # in one round; a GPU gets more
    ours: dict[str, Contender]
    baselines: dict[str, Contender]
    k: int = 2


_TRAIN = {layout: partial(ours.train, layout) for layout in ("separate", "shared")}
_SCORE = {layout: partial(ours.score, layout) for layout in ("separate", "shared")}
_GRAPHED = {f"{layout}, graphs": partial(train, graphs=True) for layout, train in _TRAIN.items()}
_RECIPE = {"recipe": baselines.train_recipe}
_STOCK = {"best stock": baselines.train_best_stock}
_TRAINER = {"CrossEncoder": baselines.train_cross_encoder}

CASES = {
    "train-fp32": Case("levy_holt", "train", "base", "fp32", 5, 10, 30, _TRAIN, _RECIPE | _STOCK),
    "train-bf16": Case("levy_holt", "train", "base", "bf16", 5, 10, 50, _TRAIN, _RECIPE | _STOCK),
    "train-graphs": Case("levy_holt", "train", "base", "bf16", 5, 10, 50, _TRAIN | _GRAPHED, _STOCK),
    "train-n50": Case("levy_holt", "train", "base", "fp32", 50, 10, 10, {"shared": _TRAIN["shared"]}, _RECIPE),
    "train-pi2nli": Case(
        "mrpc", "train_nli", "nli", "fp32", 0, 32, 64, {"packed": _TRAIN["separate"]}, _RECIPE | _STOCK | _TRAINER
    ),
    "score-conan": Case("levy_holt", "test", "base", "fp32", 5, 10, 80, _SCORE, {"recipe": baselines.score_recipe}),
    "score-plain": Case(
        "mrpc",
        "test",
        "nli",
        "fp32",
        0,
        32,
        256,
        {"packed": _SCORE["separate"]},
        {"CrossEncoder": baselines.score_cross_encoder},
    ),
}
