"""Means over a run's settings, in which the people and the models that settings share count once."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pandas as pd

from ad2a.evaluation.comparisons import Configs, Contrast, Evaluator, difference, measure_over, shared_folds
from ad2a.evaluation.statistics import Uncertainty, holm
from ad2a.report.tabulate import Columns, difference_columns, joined, metric_columns, numbers, text
from ad2a.report.verdicts import judged
from ad2a.tasks import TaskKind

ALL_TASKS, ALL_TRANSFERS = "all tasks", "all transfers"
Pair = tuple[str, str]


class Scored(Protocol):
    """The variants' results in one task × transfer × split."""

    key: dict[str, str]
    leaky: bool
    kind: TaskKind
    evaluator: Evaluator

    @property
    def selected(self) -> dict[str, Configs]: ...

    @property
    def measured(self) -> Uncertainty: ...

    @property
    def worthwhile(self) -> float: ...


class Averaged:
    """Settings whose scores can be averaged: those of one split scheme, and in one unit."""

    def __init__(self, groups: Sequence[Scored]) -> None:
        self.groups, self.kind, self.leaky = groups, groups[0].kind, groups[0].leaky
        tasks, transfers = ({group.key[name] for group in groups} for name in ("task", "transfer"))
        self.key = {
            "task": tasks.pop() if len(tasks) == 1 else ALL_TASKS,
            "transfer": transfers.pop() if len(transfers) == 1 else ALL_TRANSFERS,
            "split": groups[0].key["split"],
        }
        self.scored = [_with_an_interval(group) for group in groups]

    def _contrasts(self, names: Sequence[str]) -> list[Contrast]:
        """In each setting, one variant's score or the difference of two. A setting that lacks one is left out."""
        sides = ([own.get(name, {}) for name in names] for own in self.scored)
        return [difference(*own) if len(own) == 2 else [(1, own[0])] for own in sides]

    def measure(self, rows: Sequence[Sequence[str]]) -> Uncertainty:
        return measure_over([group.evaluator for group in self.groups], list(map(self._contrasts, rows)))

    def having(self, names: Sequence[str]) -> list[Scored]:
        return [
            group
            for group, contrast in zip(self.groups, self._contrasts(names), strict=True)
            if shared_folds(contrast)
        ]

    def means(self) -> Columns:
        """Only of variants that have all the settings that any has, or their means could not be compared."""
        scored = [own for own in self.scored if own]
        names = [
            name for name in self.groups[0].selected if len(scored) > 1 and all(name in own for own in scored)
        ]
        found = metric_columns(self.measure([[name] for name in names]))
        return {"variant": text(names), "settings": np.full(len(names), len(scored)), **found}

    def differences(self, pairs: Sequence[Pair]) -> Columns:
        having = {pair: own for pair in pairs if len(own := self.having(pair)) > 1}
        worthwhile = numbers(np.mean([group.worthwhile for group in own]) for own in having.values())
        return {
            "variant": text(first for first, _ in having),
            "other": text(second for _, second in having),
            "settings": numbers(map(len, having.values()), int),
            **difference_columns(self.measure(list(having)), self.kind, worthwhile),
        }


def _with_an_interval(group: Scored) -> dict[str, Configs]:
    """A setting with one person of a class, or none, has no variance to add."""
    known = np.isfinite(group.measured.people_variance[:, group.measured.metrics.index(group.kind.headline)])
    return {name: configs for (name, configs), has in zip(group.selected.items(), known, strict=True) if has}


def averaged(groups: Sequence[Scored]) -> list[Averaged]:
    alike: dict[tuple[str, str], list[Scored]] = {}
    for group in groups:
        unit = "" if group.kind.has_classes else group.key["task"]
        alike.setdefault((unit, group.key["split"]), []).append(group)
    return list(map(Averaged, alike.values()))


def mean_table(parts: Sequence[Averaged]) -> pd.DataFrame:
    return joined(parts, Averaged.means)


def difference_table(parts: Sequence[Averaged], pairs: Sequence[Pair], seeds: int) -> pd.DataFrame:
    """Its rows are Holm's family."""
    table = joined(parts, lambda part: part.differences(pairs))
    return judged(table.assign(p_holm=holm(table["p"].to_numpy())), "p_holm", parts[0].kind, seeds)
