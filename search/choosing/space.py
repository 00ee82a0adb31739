"""A variant's search space, as Optuna's distributions."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from ad2a.identity import stream
from ad2a.study_values import Parameters, Range, Space, WholeRange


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


def choices(distribution: BaseDistribution) -> Sequence[Any]:
    """Empty for a range of real numbers."""
    if isinstance(distribution, IntDistribution):
        return range(distribution.low, distribution.high + 1)
    return getattr(distribution, "choices", ())


def holds(distribution: Any, value: Any) -> bool:
    listed = choices(distribution)
    return value in listed if listed else distribution.low <= value <= distribution.high


def size(space: Mapping[str, BaseDistribution]) -> float:
    return math.prod(len(choices(one)) or math.inf for one in space.values())


def stand_ins(space: Mapping[str, BaseDistribution], count: int) -> list[Parameters]:
    """As many different points as a search will try, to estimate its work from."""
    if size(space) < math.inf:
        grid = list(itertools.product(*map(choices, space.values())))
        return [
            dict(zip(space, grid[index], strict=True))
            for index in stream("estimate").permutation(len(grid))[:count]
        ]

    def spread(one: Any) -> Iterable[float]:
        return itertools.cycle(choices(one) or np.linspace(one.low, one.high, count).tolist())

    columns = zip(*map(spread, space.values()), strict=True)
    return [dict(zip(space, values, strict=True)) for values in itertools.islice(columns, count)]
