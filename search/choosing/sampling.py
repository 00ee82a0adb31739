"""Choosing a lane's points: the study's own values first, and never one that was tried.

A point depends on its number, on the points before it and, for TPE, on the values of earlier generations.
So it is the same whenever it is drawn.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from ad2a.errors import InputError
from ad2a.identity import seed_for, stream
from ad2a.runs.draws import STARTUP_DRAWS
from ad2a.study_values import Parameters
from search.choosing.space import choices, holds

LARGEST_GENERATION = 81
# TPE's time grows with what it is shown, so a long search shows it only the best and the latest results.
BEST_SHOWN, LATEST_SHOWN = 20, 180
MOST_REDRAWS = 1000  # of a random point that was tried

Position = tuple[Any, ...]  # a point, with each listed value replaced by its place in the list


def generation_of(number: int) -> range:
    """The configurations that TPE draws from the same results: 0 to 5, 6 to 11, and then half as many again."""
    generation = range(STARTUP_DRAWS)
    while number not in generation:
        start = generation.stop
        generation = range(start, start + min(max(STARTUP_DRAWS, start // 2), LARGEST_GENERATION))
    return generation


class Sampler:
    """`grid` is `random` on lists: as no point is drawn twice, it walks the grid in a random order."""

    def __init__(
        self, kind: str, seed: tuple[int, str], space: Mapping[str, BaseDistribution], defaults: Parameters
    ) -> None:
        self.learns, self._seed = kind == "tpe", seed
        self._defaults = {name: defaults[name] for name, one in space.items() if holds(one, defaults[name])}
        self._lists = {
            name: sorted(one.choices) if _are_numbers(one.choices) else list(one.choices)  # type: ignore[type-var]
            for name, one in space.items()
            if isinstance(one, CategoricalDistribution)
        }
        self._axes = {
            name: _places(self._lists[name]) if name in self._lists else space[name] for name in space
        }
        self._positions: dict[int, Position] = {}
        self._tried: set[Position] = set()
        self._study, self._shown = (
            optuna.create_study(),
            range(0),
        )  # and the generation's points that it holds

    def needs(self, number: int) -> int:
        """How many of the lane's first configurations must have a value before this one can be drawn."""
        return generation_of(number).start if self.learns else 0

    def add(self, number: int, point: Parameters) -> None:
        self._positions[number] = self._position(point)
        self._tried.add(self._positions[number])

    def draw(self, number: int, value_of: Callable[[int], float]) -> Parameters:
        """All points before `number` must have been added."""
        seed = seed_for(*self._seed, number)
        if self.needs(number):
            self._show(range(self.needs(number), number), value_of)
            position = self._ask(TPESampler(seed=seed, n_startup_trials=STARTUP_DRAWS))
        else:
            sampler = RandomSampler(seed)
            for _ in range(MOST_REDRAWS):
                position = self._ask(sampler)
                if number == 0:
                    position = self._position(self._point(position) | self._defaults)
                if position not in self._tried:
                    break
        return self._point(self._nearest_untried(position, seed))

    def _show(self, drawn: range, value_of: Callable[[int], float]) -> None:
        """Have the study hold the earlier generations' values, and the points `drawn` so far in this one."""
        if drawn.start != self._shown.start:
            earlier = range(drawn.start)
            best = sorted(earlier, key=value_of, reverse=True)[:BEST_SHOWN]
            self._study, self._shown = (
                optuna.create_study(direction="maximize"),
                range(drawn.start, drawn.start),
            )
            for number in sorted({*best, *earlier[-LATEST_SHOWN:]}):
                self._add_trial(number, TrialState.COMPLETE, value_of(number))
        for number in range(self._shown.stop, drawn.stop):
            self._add_trial(number, TrialState.RUNNING)  # TPE keeps away from these
        self._shown = drawn

    def _add_trial(self, number: int, state: TrialState, value: float | None = None) -> None:
        params = dict(zip(self._axes, self._positions[number], strict=True))
        self._study.add_trial(create_trial(state=state, value=value, params=params, distributions=self._axes))

    def _ask(self, sampler: BaseSampler) -> Position:
        self._study.sampler = sampler
        trial = self._study.ask(self._axes)
        self._study.tell(trial, state=TrialState.FAIL)  # which samplers overlook: its point may yet be moved
        return tuple(trial.params[name] for name in self._axes)

    def _nearest_untried(self, position: Position, seed: int) -> Position:
        """Among listed values, TPE often proposes a point again."""
        ring, seen, rng = [position], {position}, stream(seed)
        while ring:
            for index in rng.permutation(len(ring)):
                if ring[index] not in self._tried:
                    return ring[index]
            ring = sorted({near for each in ring for near in self._neighbours(each)} - seen)
            seen.update(ring)
        raise InputError(
            f"The ranges of {', '.join(self._axes)} under [search] are too narrow for its trials."
        )

    def _neighbours(self, position: Position) -> Iterator[Position]:
        for index, (axis, at) in enumerate(zip(self._axes.values(), position, strict=True)):
            near = (at - 1, at + 1) if isinstance(axis, IntDistribution) else choices(axis)
            yield from ((*position[:index], to, *position[index + 1 :]) for to in near if holds(axis, to))

    def _position(self, point: Parameters) -> Position:
        return tuple(
            self._lists[name].index(point[name]) if name in self._lists else point[name]
            for name in self._axes
        )

    def _point(self, position: Position) -> Parameters:
        return {
            name: self._lists[name][at] if name in self._lists else at
            for name, at in zip(self._axes, position, strict=True)
        }


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _places(values: Sequence[Any]) -> BaseDistribution:
    """Numbers have an order, so a result at one of them tells TPE about its neighbours too."""
    if _are_numbers(values):
        return IntDistribution(0, len(values) - 1)
    return CategoricalDistribution(range(len(values)))
