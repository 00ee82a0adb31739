"""Choosing the next point of a space: the study's own values first, and never one that was tried."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial

from ad2a.identity import seed_for, stream
from ad2a.study_values import Parameters, Range, Space, WholeRange

ATTEMPTS = 3  # TPE repeats discrete points. After this many, any untried point will do.


def as_choice(value: Any) -> Any:
    """Optuna stores numbers, text and flags, so a list is given to it as text."""
    return json.dumps(value) if isinstance(value, tuple) else value


def distributions(space: Mapping[str, Space]) -> dict[str, BaseDistribution]:
    def one(values: Space) -> BaseDistribution:
        if not isinstance(values, Range):
            return CategoricalDistribution([as_choice(value) for value in values])
        if isinstance(values, WholeRange):
            return IntDistribution(*values.ends, log=values.log)
        return FloatDistribution(values.low, values.high, log=values.log)

    return {name: one(values) for name, values in space.items()}


def size(space: Mapping[str, BaseDistribution]) -> float:
    return math.prod(len(choices) if (choices := _choices(one)) else math.inf for one in space.values())


def _choices(distribution: BaseDistribution) -> Any:
    if isinstance(distribution, IntDistribution):
        return range(distribution.low, distribution.high + 1)
    return getattr(distribution, "choices", None)


def grid(space: Mapping[str, BaseDistribution]) -> list[Parameters]:
    return [
        dict(zip(space, values, strict=True)) for values in itertools.product(*map(_choices, space.values()))
    ]


def stand_ins(space: Mapping[str, BaseDistribution], count: int) -> list[Parameters]:
    """As many different points as a search will try, to estimate its work from."""
    if size(space) < math.inf:
        points = grid(space)
        return [points[index] for index in stream("estimate").permutation(len(points))[:count]]

    def spread(one: Any) -> Iterable[float]:
        return itertools.cycle(_choices(one) or np.linspace(one.low, one.high, count).tolist())

    columns = zip(*map(spread, space.values()), strict=True)
    return [dict(zip(space, values, strict=True)) for values in itertools.islice(columns, count)]


class FreshSampler(BaseSampler):
    """Wraps Optuna's samplers. Each draw is seeded by the trial's number, as the journal keeps no state."""

    def __init__(self, kind: str, seed: int, space: dict[str, BaseDistribution], first: Parameters) -> None:
        self.kind, self.seed, self.space = kind, seed, space
        self.first = {name: first[name] for name, one in space.items() if _holds(one, first[name])}
        self.again: list[Parameters] = []  # points that failed through no fault of their own

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {name: one for name, one in self.space.items() if not one.single()}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if self.again:
            return self.again.pop()
        # Under Hyperband, `study` shows only this trial's bracket.
        everything = study._storage.get_all_trials(study._study_id, deepcopy=False)
        others = [other.params for other in everything if len(other.params) == len(self.space)]
        tried = {tuple(params[name] for name in search_space) for params in others}
        if not tried:
            return self._draw(RandomSampler(self._seed(study, 0)), study, trial, search_space) | self.first
        for attempt in range(0 if self.kind == "grid" else ATTEMPTS):
            seed = self._seed(study, trial.number, attempt)
            inner = TPESampler(seed=seed, n_startup_trials=6) if self.kind == "tpe" else RandomSampler(seed)
            point = self._draw(inner, study, trial, search_space)
            if tuple(point.values()) not in tried:
                return point
        rng = np.random.default_rng(self._seed(study, trial.number))
        if size(search_space) == math.inf:
            return self._draw(RandomSampler(int(rng.integers(1 << 31))), study, trial, search_space)
        untried = [point for point in grid(search_space) if tuple(point.values()) not in tried]
        return untried[rng.integers(len(untried))]

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise AssertionError(f"{param_name} is in the relative search space")

    def _seed(self, study: optuna.Study, *parts: int) -> int:
        return seed_for(self.seed, study.study_name, *parts)

    @staticmethod
    def _draw(
        sampler: BaseSampler, study: optuna.Study, trial: FrozenTrial, space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        joint = sampler.sample_relative(study, trial, sampler.infer_relative_search_space(study, trial))
        return {
            name: joint[name] if name in joint else sampler.sample_independent(study, trial, name, one)
            for name, one in space.items()
        }


def _holds(distribution: Any, value: float) -> bool:
    choices = _choices(distribution)
    return value in choices if choices else distribution.low <= value <= distribution.high
