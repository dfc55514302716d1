"""The next point to train: never a model that the search has tried."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial

from conan_ray.config.space import MAX_GRID_POINTS, Dimension, Point, Range, Space, applies

_RANDOM_START_TRIALS = 5
_TPE_ATTEMPTS, _RANDOM_ATTEMPTS = 5, 100


def propose(space: Space, history: Sequence[FrozenTrial], tried: Sequence[Point]) -> Point | None:
    """None when the space holds nothing new."""
    seen = {space.identity(point) for point in tried}
    if space.config.search.sampler == "tpe":
        for attempt in range(_TPE_ATTEMPTS + _RANDOM_ATTEMPTS):
            point = _sample(space, history, attempt)
            if space.identity(point) not in seen and not space.conflict(point):
                return point
    untried = (point for point in space.grid() if space.identity(point) not in seen)
    return next(untried, None) if space.size <= MAX_GRID_POINTS else None


def as_optuna(space: Space, point: Point) -> tuple[dict[str, Any], dict[str, BaseDistribution]]:
    """A point's parameters and distributions. Optuna sees a list's positions, since its values may be lists."""
    dimensions = {name: space.dimensions[name] for name in point}
    params = {
        name: point[name] if isinstance(values, Range) else _ordered(values).index(point[name])
        for name, values in dimensions.items()
    }
    return params, {name: _distribution(values) for name, values in dimensions.items()}


def _sample(space: Space, history: Sequence[FrozenTrial], attempt: int) -> Point:
    """Draws in a scratch study, so that a repeated point leaves no gap in the trials' numbers."""
    seed = int(np.random.SeedSequence((space.config.seeds[0], len(history), attempt)).generate_state(1)[0])
    if attempt < _TPE_ATTEMPTS:
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_START_TRIALS, group=True)
        scratch = optuna.create_study(direction="maximize", sampler=sampler)
        scratch.add_trials(history)
    else:
        scratch = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    trial = scratch.ask()
    point = space.start() if not history and attempt < _TPE_ATTEMPTS else {}
    for name, dimension in space.dimensions.items():
        if name not in point and applies(name, space.base | point):
            point[name] = _suggest(trial, name, dimension)
    return space.applicable({name: point[name] for name in space.dimensions if name in point})


def _suggest(trial: optuna.Trial, name: str, dimension: Dimension) -> Any:
    match _distribution(dimension):
        case FloatDistribution(low=low, high=high, log=log):
            # Three digits read well, and say all that a rate can.
            return min(max(float(f"{trial.suggest_float(name, low, high, log=log):.3g}"), low), high)
        case IntDistribution(low=low, high=high, log=log):
            drawn = trial.suggest_int(name, low, high, log=log)
        case CategoricalDistribution(choices=choices):
            drawn = int(str(trial.suggest_categorical(name, choices)))
    return drawn if isinstance(dimension, Range) else _ordered(dimension)[drawn]


def _distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        positions = range(len(dimension))
        return IntDistribution(0, positions[-1]) if _is_numeric(dimension) else CategoricalDistribution(positions)
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _ordered(values: tuple[Any, ...]) -> list[Any]:
    """Numbers in order, so that the sampler knows which are neighbours."""
    return sorted(values) if _is_numeric(values) else list(values)


def _is_numeric(values: tuple[Any, ...]) -> bool:
    return all(isinstance(value, int | float) for value in values)
