"""Asking Optuna's pruners about all the configurations at a rung at once."""

import itertools
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import optuna
from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, NopPruner, SuccessiveHalvingPruner
from optuna.samplers import RandomSampler
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial, TrialState

FACTOR = 3


class Pruner(NamedTuple):
    build: Callable[[int, int], BasePruner]  # from the first rung and the number of adaptation epochs
    passing: float  # the share of configurations that pass a rung, for estimates


PRUNERS = {
    "halving": Pruner(lambda first, _: SuccessiveHalvingPruner(first, FACTOR), 1 / FACTOR),
    "hyperband": Pruner(lambda first, last: HyperbandPruner(first, max(first, last), FACTOR), 0.6),
    "median": Pruner(lambda *_: MedianPruner(n_startup_trials=1), 0.5),
    "none": Pruner(lambda *_: NopPruner(), 1.0),
}


def rung_epochs(first: int, last: int) -> list[int]:
    return list(
        itertools.takewhile(lambda epoch: epoch < last, (first * FACTOR**n for n in itertools.count()))
    )


class _Rivals(InMemoryStorage):
    """Shows a pruner the trials that it is to compare one with, in the place of those that came before it."""

    shown: list[FrozenTrial] | None = None

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return super().get_all_trials(study_id, deepcopy, states) if self.shown is None else self.shown


def survivors(pruner: BasePruner, name: str, step: int, ranked: Sequence[int]) -> set[int]:
    """Those of the `ranked` numbers, the best first, that pass the rung after `step` epochs of adaptation.

    Optuna's pruners compare a trial with those that reached the rung before it, so each is judged as if it
    had come last. They are given ranks, as they would let all of a tie pass. Hyperband takes a trial's
    bracket from its number and the study's `name`.
    """
    storage = _Rivals()
    study = optuna.create_study(
        storage=storage, sampler=RandomSampler(), pruner=pruner, study_name=name, direction="minimize"
    )
    trials = [study.ask() for _ in range(max(ranked) + 1)]
    for rank, number in enumerate(ranked):
        trials[number].report(rank, step)
    arriving = study.get_trials()
    storage.shown = []
    for number in ranked:
        trials[number].should_prune()  # halving counts a trial as a rival once it has been asked about
    storage.shown = None
    arrived, passed = study.get_trials(deepcopy=False), set()
    for number in ranked:
        storage.shown = [arrived[other] for other in ranked if other != number]
        if not pruner.prune(study, arriving[number]):
            passed.add(number)
    return passed
