"""The search space: its dimensions, which of them apply, and when two points are one model."""

import itertools
import json
import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from conan_ray.config.loading import build_config, require_known, settings_of
from conan_ray.config.settings import Config
from conan_ray.errors import UserError

type Point = dict[str, Any]

MAX_GRID_POINTS = 100_000
_SEARCHABLE = ("task", "model", "head", "max_length", "pattern", "train")
# These decide whether other settings apply, so they are drawn first.
_DECIDING = ("pattern.type", "train.epochs")


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    whole: bool

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high


type Dimension = tuple[Any, ...] | Range


class Space:
    """`nli_models` are those whose own head can be kept."""

    def __init__(self, config: Config, nli_models: Container[str] = ()) -> None:
        self.config, self.nli_models = config, nli_models
        self.base = settings_of(config)
        names = sorted(config.search.space, key=lambda name: name not in _DECIDING)
        self.dimensions = {name: self._parse(name, config.search.space[name]) for name in names}
        if config.search.sampler == "grid" and self.size > MAX_GRID_POINTS:
            raise UserError(
                f"a grid needs lists or whole-number ranges, and at most {MAX_GRID_POINTS:,} points: "
                f"give fewer values, as lists, in search.space, or use search.sampler: tpe"
            )

    @property
    def size(self) -> float:
        """The number of points, twins included."""
        return math.prod(
            len(values) if (values := _listed(dimension)) is not None else math.inf
            for dimension in self.dimensions.values()
        )

    def values(self, name: str) -> tuple[Any, ...]:
        """The values that a setting can take; of a range, its two ends."""
        dimension = self.dimensions.get(name, (self.base[name],))
        return (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension

    def start(self) -> Point:
        """The stated or default values, as far as they lie in the space."""
        return {name: self.base[name] for name, values in self.dimensions.items() if self.base[name] in values}

    def grid(self) -> Iterator[Point]:
        """Each distinct model of a finite space once, beginning with the start."""
        axes = [
            sorted(_listed(dimension) or (), key=lambda value: value != self.base[name])
            for name, dimension in self.dimensions.items()
        ]
        seen = set()
        for values in itertools.product(*axes):
            point = self.applicable(dict(zip(self.dimensions, values, strict=True)))
            if (identity := self.identity(point)) not in seen and not self.conflict(point):
                seen.add(identity)
                yield point

    def settings_at(self, point: Point) -> dict[str, Any]:
        settings = self.base | point
        if settings["head"] == "auto":
            settings["head"] = "keep" if settings["model"] in self.nli_models else "new"
        return settings

    def config_at(self, point: Point) -> Config:
        return build_config(self.settings_at(point))

    def applicable(self, point: Point) -> Point:
        return {name: value for name, value in point.items() if applies(name, self.base | point)}

    def identity(self, point: Point) -> str:
        """Equal for two points exactly where they would train the same model."""
        settings = self.settings_at(point)
        if settings["pattern.type"] == "beta" and settings["pattern.k"] <= 2:
            settings["pattern.type"] = "alpha"
        return json.dumps([settings[name] if applies(name, settings) else None for name in self.dimensions])

    def conflict(self, point: Point) -> str | None:
        """Why a point cannot be trained. A search skips such points."""
        settings = self.settings_at(point)
        if settings["head"] == "keep" and settings["model"] not in self.nli_models:
            return f"head: keep needs an NLI checkpoint, and {settings['model']} has no class called entailment"
        if settings["head"] == "new" and settings["train.epochs"] == 0:
            return "with train.epochs 0 a new head stays random: use head: keep with an NLI checkpoint"
        return None

    def corners(self, *names: str) -> Iterator[Point]:
        """Every combination of the named settings' `values`."""
        return (dict(zip(names, values, strict=True)) for values in itertools.product(*map(self.values, names)))

    def _parse(self, name: str, stated: Any) -> Dimension:
        require_known(name)
        if name.partition(".")[0] not in _SEARCHABLE or name == "pattern.file":
            raise UserError(f"{name} cannot be searched; settings of {', '.join(_SEARCHABLE)} can")
        if isinstance(stated, list | tuple) and stated:
            return tuple(dict.fromkeys(self._validated(name, value) for value in stated))
        if not isinstance(stated, Mapping) or not {"low", "high"} <= set(stated) <= {"low", "high", "log"}:
            raise UserError(
                f"search.space.{name} must be a list of values or {{low: .., high: .., log: true}}, not {stated!r}"
            )
        low, high = (self._validated(name, stated[end]) for end in ("low", "high"))
        log = bool(stated.get("log"))
        if not (isinstance(low, int | float) and isinstance(high, int | float) and low <= high):
            raise UserError(f"search.space.{name} needs numbers with low at most high, not {low} and {high}")
        if log and low <= 0:
            raise UserError(f"search.space.{name} is logarithmic, so low must be above 0, not {low}")
        return (low,) if low == high else Range(low, high, log, whole=isinstance(low, int))

    def _validated(self, name: str, value: Any) -> Any:
        try:
            return settings_of(build_config(self.base | {name: value}))[name]
        except UserError as error:
            raise UserError(f"in search.space, {error}") from None


def applies(name: str, settings: Mapping[str, Any]) -> bool:
    """Whether a setting has any effect on the model that `settings` describe."""
    continuous = settings["pattern.type"] in ("alpha", "beta")
    text = settings["pattern.type"] == "text"
    if name == "pattern.n":
        return continuous or (text and settings["pattern.file"] is not None)
    if name in ("pattern.k", "pattern.layout", "pattern.start"):
        return continuous
    if name in ("pattern.templates", "pattern.antipatterns", "pattern.file"):
        return text
    if name.startswith("train.") and name != "train.epochs":
        return settings["train.epochs"] > 0
    return True


def settings_in_effect(config: Config, seed: int) -> dict[str, Any]:
    """Those that shaped one trial's model."""
    settings = settings_of(config)
    return {
        name: value
        for name, value in settings.items()
        if value is not None and applies(name, settings) and not name.startswith(("search.", "resources.", "seeds"))
    } | {"seed": seed}


def _listed(dimension: Dimension) -> tuple[Any, ...] | range | None:
    if not isinstance(dimension, Range):
        return dimension
    return range(int(dimension.low), int(dimension.high) + 1) if dimension.whole else None
