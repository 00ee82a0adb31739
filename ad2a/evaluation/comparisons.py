"""Measuring configurations, and paired contrasts between them, on the test scans of a task × transfer × split.

A contrast is a weighted sum of test scores, such as one variant's minus another's. It is taken seed by seed and
person by person, over the folds that all its terms have.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ad2a.evaluation.metrics import is_labelled
from ad2a.evaluation.statistics import Estimate, Uncertainty, over_folds, over_settings

Configs = Mapping[int, str]  # what is measured: a configuration for each fold
Contrast = Sequence[tuple[float, Configs]]

BATCH = 400_000  # influence values per metric: enough to spread numpy's overhead, and little memory
# The 2×2 of the paper's variants, as (with, without). An effect is the mean over the pairs that a run has.
FACTORS = {
    "attention": (("ADN-T", "ADN"), ("AD2A", "AD2A-S")),
    "adaptation": (("AD2A-S", "ADN"), ("AD2A", "ADN-T")),
}


class Fold(NamedTuple):
    labels: np.ndarray  # of its test scans; an unlabelled one is left out
    people: np.ndarray  # a number for each scan's person, the same in every fold


class Effect(NamedTuple):
    name: str
    formula: str
    contrast: Contrast


def difference(first: Configs, second: Configs) -> Contrast:
    return [(1, first), (-1, second)]


def shared_folds(contrast: Contrast) -> tuple[int, ...]:
    return tuple(sorted(set.intersection(*(set(configs) for _, configs in contrast))))


def question(contrast: Contrast) -> str:
    """A name that two contrasts share if they are the same test, whichever way round they are taken."""
    folds = shared_folds(contrast)
    terms = sorted(([configs[fold] for fold in folds], weight) for weight, configs in contrast)
    return repr([(names, weight / terms[0][1]) for names, weight in terms])


def effects(selected: Mapping[str, Configs]) -> list[Effect]:
    """The effects of attention and adaptation, and their interaction, as far as these variants give them."""
    found = []
    for name, both in FACTORS.items():
        if pairs := [(a, b) for a, b in both if selected.get(a) and selected.get(b)]:
            formula = " and ".join(f"{a} minus {b}" for a, b in pairs)
            terms = [
                (sign / len(pairs), configs)
                for a, b in pairs
                for sign, configs in difference(selected[a], selected[b])
            ]
            found.append(Effect(name, formula if len(pairs) == 1 else f"mean of {formula}", terms))
    signs = {"AD2A": 1, "ADN-T": -1, "AD2A-S": -1, "ADN": 1}
    if all(selected.get(name) for name in signs):
        terms = [(sign, selected[name]) for name, sign in signs.items()]
        found.append(Effect("interaction", "(AD2A minus ADN-T) minus (AD2A-S minus ADN)", terms))
    return found


@dataclass(frozen=True)
class Evaluator:
    """Measures contrasts on one set of test scans."""

    folds: Mapping[int, Fold]
    seeds: int
    # A configuration's probabilities [seed, scan, class] and predicted classes [seed, scan].
    predictions: Callable[[str], tuple[np.ndarray, np.ndarray]]
    uncertainty: type[Uncertainty] = Uncertainty  # which knows the metrics

    def measure(self, contrasts: Sequence[Contrast]) -> Uncertainty:
        """A row for each contrast, of NaN where its terms share no fold or its scans have no labels."""
        return measure_over([self], [[contrast] for contrast in contrasts])

    def _scored_folds(self, contrast: Contrast) -> tuple[int, ...]:
        return tuple(fold for fold in shared_folds(contrast) if is_labelled(self.folds[fold].labels).any())

    def _undefined(self, count: int) -> Estimate:
        values = np.full((count, len(self.uncertainty.metrics), self.seeds), np.nan)
        return Estimate(values, values[..., None], np.zeros(values.shape[1], int))

    def _combine(self, contrasts: Sequence[Contrast], folds: tuple[int, ...], people: np.ndarray) -> Estimate:
        columns: dict[tuple[str, ...], int] = {}
        terms = [
            (row, columns.setdefault(tuple(configs[fold] for fold in folds), len(columns)), weight)
            for row, contrast in enumerate(contrasts)
            for weight, configs in contrast
        ]
        weights = np.zeros((len(contrasts), len(columns)))
        for row, column, weight in terms:
            weights[row, column] += weight
        by_fold = zip(folds, zip(*columns, strict=True), strict=True)
        alone = over_folds([self._estimate(self.folds[fold], names, people) for fold, names in by_fold])
        return alone._replace(
            values=np.tensordot(weights, alone.values, 1), influence=np.tensordot(weights, alone.influence, 1)
        )

    def _estimate(self, fold: Fold, names: Sequence[str], people: np.ndarray) -> Estimate:
        known = np.flatnonzero(is_labelled(fold.labels))
        parts = zip(*map(self.predictions, names), strict=True)
        probabilities, predicted = (np.stack(part).take(known, 2) for part in parts)
        numbers = people.searchsorted(fold.people[known])
        return self.uncertainty.estimate(fold.labels[known], numbers, len(people), probabilities, predicted)


def measure_over(evaluators: Sequence[Evaluator], rows: Sequence[Sequence[Contrast]]) -> Uncertainty:
    """Each row has a contrast for each evaluator. Its result is the mean of those that have a fold to score."""
    first, folds = evaluators[0], [fold for own in evaluators for fold in own.folds.values()]
    people = np.unique(np.concatenate([fold.people[is_labelled(fold.labels)] for fold in folds]))
    alike: dict[tuple[tuple[int, ...], ...], list[int]] = {}
    for index, row in enumerate(rows):
        alike.setdefault(tuple(map(Evaluator._scored_folds, evaluators, row)), []).append(index)
    parts, order = [first.uncertainty.of(first._undefined(0))], []
    for scored, indices in alike.items():
        most = max(map(len, scored))
        size = int(np.clip(BATCH // max(len(people) * first.seeds * most, 1), 1, 128))
        for start in range(0, len(indices), size):
            batch = [rows[index] for index in indices[start : start + size]]
            each = (
                evaluator._combine(contrasts, own, people)
                for evaluator, own, *contrasts in zip(evaluators, scored, *batch, strict=True)
                if own
            )
            parts.append(first.uncertainty.of(over_settings(each) if most else first._undefined(len(batch))))
        order += indices
    return first.uncertainty.joined(parts)[np.argsort(order)]
