"""A run's complete configurations, by task × transfer × split, with the folds of each together."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ad2a.data.schemes import SCHEMES
from ad2a.data.settings import Setting
from ad2a.data.tasks import classes_in
from ad2a.evaluation.comparisons import Configs, Contrast, Evaluator, Fold, difference
from ad2a.evaluation.metrics import is_labelled, labels_where, predict
from ad2a.evaluation.statistics import Uncertainty
from ad2a.report.verdicts import WORTHWHILE_SHARE
from ad2a.runs.parameter_columns import Cell
from ad2a.runs.results import Results

Row = dict[str, Any]  # of Results.configurations, with `trials` in the order of the seeds


class Point(NamedTuple):
    """One set of a variant's parameter values."""

    cells: dict[str, Cell]  # by column, of the parameters that the variant has
    configs: Configs  # in the folds where it is complete


class FoldGroup:
    """The folds of one task × transfer × split."""

    def __init__(self, results: Results, settings: list[Setting], rows: list[Row]) -> None:
        self.results, self.study, self.settings = results, results.study, settings
        self.kind, first = results.kind, settings[0]
        self.key = {"task": first.task, "transfer": first.transfer, "split": first.split}
        self.leaky, self.classes = SCHEMES[first.split].leaks, first.classes
        trained = [row for row in rows if row["config"] not in results.combined]
        self.tried = [row for row in trained if row["state"] != "unfinished"]
        self.complete = {row["config"]: row for row in trained if row["state"] == "complete"}
        # With the ensembles and averages of those.
        self.scored = {row["config"]: row for row in rows if row["state"] == "complete"}
        self.labels = results.labels[first.task]
        # The test scans of a fold are the same for every seed.
        self.test = {setting.fold: self.rows(setting, "test") for setting in settings}
        self.labelled = np.concatenate([rows[is_labelled(self.labels[rows])] for rows in self.test.values()])
        self.people = results.cohort["person"].to_numpy()
        folds = {fold: Fold(self.labels[rows], self.people[rows]) for fold, rows in self.test.items()}
        self.evaluator = Evaluator(folds, len(self.study.seeds), self._predictions, self.kind.uncertainty)
        self._loaded: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def rows(self, setting: Setting, role: str) -> np.ndarray:
        return self.results.splits[setting, self.study.seeds[0]].rows(role)

    @cached_property
    def class_of(self) -> np.ndarray:
        """Each scan's class, or -1. In a regression, all scans that have a value are one class."""
        return classes_in(self.key["task"], self.results.cohort, self.study.names)

    def _predictions(self, config: str) -> tuple[np.ndarray, np.ndarray]:
        if config in self._loaded:
            return self._loaded[config]
        own = [self.results.predictions(trial) for trial in self.scored[config]["trials"]]
        found = (
            np.array([seed.probabilities for seed in own]),
            np.array([predict(seed.probabilities, seed.threshold) for seed in own], dtype=np.int8),
        )
        if self.scored[config]["selected"]:  # these are asked for again and again
            self._loaded[config] = found
        return found

    def within(self, members: np.ndarray) -> Evaluator:
        """Measures on only some of the cohort's scans."""
        labels = labels_where(members, self.labels)
        folds = {fold: Fold(labels[rows], self.people[rows]) for fold, rows in self.test.items()}
        return replace(self.evaluator, folds=folds)

    @cached_property
    def oracles(self) -> dict[str, Configs]:
        rows = [row for row in self.complete.values() if row["oracle"]]
        return {
            name: {row["fold"]: row["config"] for row in rows if row["variant"] == name}
            for name in self.study.variants
        }

    def chosen(self, variant: str | None) -> Configs:
        """In the folds that have a result. None gives the overall choice."""
        chosen = self.results.chosen
        return {own.fold: chosen[own, variant] for own in self.settings if (own, variant) in chosen}

    @cached_property
    def selected(self) -> dict[str, Configs]:
        return {name: self.chosen(name) for name in self.study.variants}

    @cached_property
    def finished(self) -> dict[str, Configs]:
        return {name: configs for name, configs in self.selected.items() if configs}

    @cached_property
    def points(self) -> dict[str, list[Point]]:
        """Each variant's parameter values that are complete in some fold, in order."""
        found: dict[str, dict[tuple, dict[int, str]]] = {name: {} for name in self.study.variants}
        for config, row in self.complete.items():
            cells = tuple(
                (name, row[name]) for name in self.results.columns.parameters if pd.notna(row[name])
            )
            found[row["variant"]].setdefault(cells, {})[row["fold"]] = config
        return {name: [Point(dict(key), own[key]) for key in sorted(own)] for name, own in found.items()}

    def control(self, variant: str) -> str:
        name = self.results.variants[variant].control
        return name if name in self.study.variants and name else ""

    def matched_control(self, variant: str, point: Point) -> Configs:
        """The variant's control, at the same values of the parameters that both have. Empty if none was run."""
        matches = [
            other.configs
            for other in self.points.get(self.control(variant), [])
            if all(point.cells.get(name, cell) == cell for name, cell in other.cells.items())
        ]
        return max(matches, key=self.preference, default={})

    def preference(self, configs: Configs) -> tuple[float, float]:
        """For picking one of several without test labels: the selected, or else the best on the source."""
        return self.mean(configs, "selected"), self.kind.sign * self.mean(configs, self.kind.source_score)

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        return pairs_of(self.results, self.finished)

    @cached_property
    def worthwhile(self) -> float:
        """The least gain worth having, in the headline metric."""
        guessed = [self.mean(own, f"target_{self.kind.guess}") for own in self.finished.values()]
        from_guess_to_perfect = 0.5 if self.kind.has_classes else max(guessed, default=np.nan)
        return self.study.worthwhile or WORTHWHILE_SHARE * from_guess_to_perfect

    @cached_property
    def measured(self) -> Uncertainty:
        """A row for each variant of the study, of its selected configurations."""
        return self.evaluator.measure([[(1, configs)] for configs in self.selected.values()])

    @cached_property
    def differences(self) -> list[Contrast]:
        return [difference(self.selected[a], self.selected[b]) for a, b in self.pairs]

    @cached_property
    def compared(self) -> Uncertainty:
        return self.evaluator.measure(self.differences)

    def mean(self, configs: Configs, column: str) -> float:
        known = [value for config in configs.values() if not pd.isna(value := self.scored[config][column])]
        return sum(known) / len(known) if known else np.nan


def pairs_of(results: Results, variants: Iterable[str]) -> list[tuple[str, str]]:
    """Every pair. The primary variant comes first; otherwise the second is the control, or else the earlier one."""
    primary = results.study.primary
    return [
        (a, b) if b != primary and (a == primary or results.variants[a].control == b) else (b, a)
        for a, b in combinations(variants, 2)
    ]


def groups_of(results: Results) -> list[FoldGroup]:
    settings: dict[tuple[str, str, str], list[Setting]] = {}
    for setting in results.study.all_settings():
        settings.setdefault((setting.task, setting.transfer, setting.split), []).append(setting)
    trials: dict[str, list[str]] = {}
    for record in sorted((results.records | results.derived).values(), key=lambda record: record.seed):
        trials.setdefault(record.config, []).append(record.trial)
    rows: dict[tuple[str, str, str], list[Row]] = {key: [] for key in settings}
    for row in results.with_combined.sort_values("fold", kind="stable").to_dict("records"):
        rows[row["task"], row["transfer"], row["split"]].append(row | {"trials": trials[row["config"]]})
    return [FoldGroup(results, own, rows[key]) for key, own in settings.items()]
