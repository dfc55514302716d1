"""Every setting, as plain dataclasses, so that the training core runs where pydantic is not installed."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from conan_ray.errors import UserError

Task = Literal["entailment", "paraphrase"]
Metric = Literal["auc", "average_precision", "roc_auc", "f1", "accuracy"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
ScoringPrecision = Literal["fp32", "bf16", "int8"]
OtherClasses = Literal["sum", "max"]

MAX_PATTERNS = 1000
DEFAULT_TRIALS = 20
# What a run that was stored before a setting existed did in its place.
BEFORE_THEY_EXISTED = {"pattern.start": "random", "other_classes": "max"}


class Section:
    """A group of settings in which an unknown name is an error."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {
        "extra": "forbid",
        "allow_inf_nan": False,
        "coerce_numbers_to_str": True,
    }


def require_between(name: str, value: float | None, low: float, high: float = math.inf) -> None:
    if value is not None and not low <= value <= high:
        wanted = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise UserError(f"{name} must be {wanted}, not {value}")


@dataclass(frozen=True)
class Columns(Section):
    """Which columns of a table hold what, where their names don't tell. Several names are joined."""

    premise: str | tuple[str, ...] | None = None
    hypothesis: str | tuple[str, ...] | None = None
    label: str | None = None
    positive: str | bool | tuple[str | bool, ...] | None = None
    group: str | tuple[str, ...] | None = None


@dataclass(frozen=True)
class Pattern(Section):
    type: Literal["alpha", "beta", "text", "none"] = "alpha"
    n: int = 1
    k: int = 2
    layout: Literal["separate", "shared"] = "separate"
    start: Literal["separator", "random"] = "separator"  # the tokens' first embeddings, each with its own noise
    templates: tuple[str, ...] | None = None  # None: the built-in ones
    antipatterns: tuple[str, ...] | None = None  # None: built-in ones, but only beside built-in templates
    file: str | None = None  # ranked templates, of which the top n are used

    def __post_init__(self) -> None:
        require_between("pattern.n", self.n, 1, MAX_PATTERNS)
        require_between("pattern.k", self.k, 1)
        if self.templates == ():
            raise UserError("pattern.templates is empty: list at least one, or leave the setting out")

    @property
    def continuous(self) -> bool:
        return self.type in ("alpha", "beta")


@dataclass(frozen=True)
class Train(Section):
    """docs/results.md has the grounds for these defaults."""

    lr: float = 2.72e-5
    epochs: int = 2
    batch_size: int = 16
    dropout: float = 0.1
    weight_decay: float = 1.43e-3
    schedule: Literal["linear", "constant"] = "linear"
    warmup: float = 0.0
    clip: float | None = 1.0
    patience: int | None = None
    evals_per_epoch: int = 1
    precision: Precision = "auto"

    def __post_init__(self) -> None:
        for name, value in (("lr", self.lr), ("clip", self.clip)):
            if value is not None and value <= 0:
                raise UserError(f"train.{name} must be above 0, not {value}")
        require_between("train.epochs", self.epochs, 0)
        require_between("train.batch_size", self.batch_size, 1)
        require_between("train.dropout", self.dropout, 0, 0.9)
        require_between("train.weight_decay", self.weight_decay, 0)
        require_between("train.warmup", self.warmup, 0, 1)
        require_between("train.patience", self.patience, 1)
        require_between("train.evals_per_epoch", self.evals_per_epoch, 1, 100)


@dataclass(frozen=True)
class Resources(Section):
    """None means: follow from the cluster."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    cuda_graphs: bool = False
    workers: int | None = None
    gpus_per_worker: float = 1.0
    cpus_per_worker: int | None = None
    concurrent_trials: int | None = None
    checkpoint_every: float = 120.0  # seconds
    wait: float | None = None  # seconds, for a cluster that cannot hold a trial yet

    def __post_init__(self) -> None:
        require_between("resources.workers", self.workers, 1)
        require_between("resources.gpus_per_worker", self.gpus_per_worker, 0.01, 1)
        require_between("resources.cpus_per_worker", self.cpus_per_worker, 1)
        require_between("resources.concurrent_trials", self.concurrent_trials, 1)
        require_between("resources.checkpoint_every", self.checkpoint_every, 0)
        require_between("resources.wait", self.wait, 0)
        if self.gpus_per_worker < 1 and (self.workers or 1) > 1:
            raise UserError(
                f"NCCL cannot share a card between workers: with resources.workers {self.workers}, "
                f"resources.gpus_per_worker must be 1, not {self.gpus_per_worker}"
            )


@dataclass(frozen=True)
class Search(Section):
    trials: int | None = None  # None: a whole grid, or DEFAULT_TRIALS sampled ones
    sampler: Literal["tpe", "grid"] = "tpe"
    prune: bool = True
    first_look: float | None = None  # the share of the first epoch after which trials are pruned. None: by the data
    finalists: int = 3  # the configurations that further seeds repeat
    keep_checkpoints: int = 3
    time_budget: float | None = None  # seconds
    space: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_between("search.trials", self.trials, 1)
        require_between("search.first_look", self.first_look, 0.01, 1)
        require_between("search.finalists", self.finalists, 1)
        require_between("search.keep_checkpoints", self.keep_checkpoints, 1)
        require_between("search.time_budget", self.time_budget, 1)


@dataclass(frozen=True)
class Config(Section):
    data: str = "sample"
    columns: Columns = Columns()
    negatives: float = 0.0  # drawn per positive pair
    data_seed: int = 0  # held-out splits, drawn negatives and the PI2NLI conversion
    task: Task | None = None  # None: the data's own
    model: str = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
    head: Literal["new", "keep", "auto"] = "auto"  # auto: keep an NLI checkpoint's
    other_classes: Literal["sum", "max", "auto"] = "auto"  # what a score takes from P(entailment). auto: the task's
    max_length: int = 256
    metric: Metric | None = None  # None: the data's own
    threshold: Literal["dev"] | float = "dev"
    seeds: tuple[int, ...] = (0,)
    pattern: Pattern = Pattern()
    train: Train = Train()
    resources: Resources = Resources()
    search: Search = field(default_factory=Search)

    def __post_init__(self) -> None:
        require_between("negatives", self.negatives, 0, 100)
        require_between("max_length", self.max_length, 8)
        for seed in (*self.seeds, self.data_seed):
            require_between("a seed", seed, 0, 2**31 - 1)
        if not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise UserError(f"seeds must list at least one seed, each once, not {list(self.seeds)}")
        if self.threshold != "dev":
            require_between("threshold", self.threshold, -1, 1)
