"""A run as the page's sections see it."""

import time
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ad2a.data.settings import Setting
from ad2a.data.splits import DROPPED, UNUSED
from ad2a.report.groups import FoldGroup, groups_of
from ad2a.report.page import words
from ad2a.report.page.axes import Axis
from ad2a.report.page.points import points
from ad2a.report.summary import Summary
from ad2a.runs.arrays import Arrays
from ad2a.runs.ensembles import trials_of
from ad2a.runs.parameter_columns import column_of
from ad2a.runs.results import Results
from ad2a.runs.saliency import ClassMaps, wanted_maps
from ad2a.runs.status import SILENCE
from ad2a.study_parameters import parameters_of, shown

KEY = ["task", "transfer", "split"]
FULL_MODEL = "AD2A"


class Run:
    def __init__(self, results: Results, summary: Summary) -> None:
        self.results, self.summary, self.study = results, summary, results.study
        self.labels = {
            column: own.label if column == own.name else column.replace("_", " ")
            for column, own in results.columns.parameters.items()
        }
        self.groups = groups_of(results)
        self._numbers = {tuple(group.key.values()): number for number, group in enumerate(self.groups)}

    def numbered(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with `group`, a position in `groups`, in place of its task, transfer and split, and no paths."""
        numbers = [self._numbers[key] for key in zip(*(table[name].tolist() for name in KEY), strict=True)]
        own = table.drop(columns=[*KEY, "leaky"], errors="ignore")
        for column in self.results.columns.text.intersection(own.select_dtypes(exclude="number")):
            own[column] = own[column].map(words.without_paths, na_action="ignore")
        return own.assign(group=pd.Series(numbers, index=table.index, dtype=int))

    @cached_property
    def configurations(self) -> pd.DataFrame:
        """With `eligible`: whether a selector, or the oracle, could have picked it."""
        table = self.numbered(self.results.configurations)
        eligible = {config for own in self.results.eligible.values() for config in own}
        return table.assign(eligible=table["config"].isin(eligible))

    @cached_property
    def trials_of(self) -> dict[str, list[str]]:
        """Each configuration's trials."""
        found: dict[str, list[str]] = {}
        for record in (self.results.records | self.results.derived).values():
            found.setdefault(record.config, []).append(record.trial)
        return found

    def in_words(self, cells: Mapping[str, Any]) -> str:
        """Parameters' values, by column."""
        return ", ".join(f"{self.labels[name]} = {words.value(name, cell)}" for name, cell in cells.items())

    def described(self, row: Mapping[str, Any]) -> str:
        """A configuration's values, or what it is combined of."""
        if own := self.results.combined.get(row["config"]):
            return f"{own.how} of {len(own.members)} configurations"
        return self.in_words({name: row[name] for name in self.axes[row["variant"]]})

    @cached_property
    def varied(self) -> dict[str, list[str]]:
        """The columns of each variant's parameters that take more than one value, its losses' weights first."""
        table, found = self.configurations, {}
        for name, variant in self.results.variants.items():
            columns = [
                column_of(key) for key in parameters_of(variant) if key in self.results.columns.named[name]
            ]
            found[name] = [own for own in columns if table.loc[table["variant"] == name, own].nunique() > 1]
        return found

    @cached_property
    def axes(self) -> dict[str, dict[str, Axis]]:
        """For each variant, the parameters that describe a configuration: its losses' weights and all that vary."""
        axes: dict[str, dict[str, Axis]] = {variant: {} for variant in self.study.variants}
        for name, own in self.configurations.groupby("variant"):
            variant = self.results.variants[name]
            spaces = self.study.space(variant) if self.results.info.command == "search" else {}
            for key in parameters_of(variant):
                if (column := column_of(key)) not in self.varied[name] and key not in variant.losses:
                    continue
                if column in self.results.columns.text:
                    axes[name][column] = Axis.of_categories(column, self._categories(column))
                else:
                    axes[name][column] = Axis.of(column, own[column], spaces.get(key))
        return axes

    def _categories(self, column: str) -> list[str]:
        """Those that were tried, in the study's order. Variants share them, as a slice shows several at once."""
        columns, table = self.results.columns, self.configurations
        variants = [name for name in self.varied if column in self.varied[name]] or self.study.variants
        tried = set(table.loc[table["variant"].isin(variants), column].dropna())
        listed = [
            words.without_paths(shown(value))
            for name in variants
            for value in self.study.tried(self.results.variants[name]).get(
                columns.parameters[column].name, ()
            )
        ]
        return [*(cell for cell in listed if cell in tried), *sorted(tried)]

    @cached_property
    def featured(self) -> list[str]:
        """The variants, with those first that a reader most wants to see: the study's own, and then the fullest."""
        variants = sorted(
            self.results.variants.values(),
            key=lambda own: (not own.from_study, not own.adapts, not own.generalises, own.name != FULL_MODEL),
        )
        return [variant.name for variant in variants]

    @cached_property
    def points(self) -> pd.DataFrame:
        summary = self.numbered(self.summary.configurations)
        return points(self.results, self.groups, self.configurations, summary)

    @cached_property
    def saliency(self) -> list[tuple[ClassMaps, Arrays]]:
        """The maps that a closing job has stored, of the configurations that are selected now."""
        folder = self.results.folder
        wanted = wanted_maps(self.results) if folder.saliency() else ()
        return [(own, arrays) for own in wanted if (arrays := folder.read_inspection(own.name))]

    @cached_property
    def state(self) -> str:
        """A state of `Progress`, or "not started"."""
        progress = self.results.progress
        if not progress:
            return "not started"
        silent = progress.state == "running" and time.time() - progress.updated > SILENCE
        return "interrupted" if silent else progress.state

    def scans_in(self, settings: Iterable[Setting]) -> pd.DataFrame:
        """The rows of the cohort that have a role in any of the settings."""
        used = np.zeros(len(self.results.cohort), bool)
        for setting in settings:
            used |= ~np.isin(self.results.splits[setting, self.study.seeds[0]].roles, (UNUSED, DROPPED))
        return self.results.cohort[used]

    def recommends(self, group: FoldGroup) -> bool:
        """A leaky scheme gives no recommendation, unless the run has no other."""
        return not group.leaky or all(other.leaky for other in self.groups)

    def choices(self, group: FoldGroup) -> dict[str, list[int]]:
        """The variants of the setting's overall choice, each with the folds that chose it, the commonest first."""
        folds: dict[str, list[int]] = {}
        for fold, config in group.chosen(None).items():
            folds.setdefault(group.scored[config]["variant"], []).append(fold)
        return dict(sorted(folds.items(), key=lambda own: -len(own[1])))

    def selected_trials(self, group: FoldGroup, variant: str) -> list[str]:
        return [trial for config in group.selected[variant].values() for trial in self.trials_of[config]]

    def selected_networks(self, group: FoldGroup, variant: str) -> list[str]:
        """As `selected_trials`, with an ensemble's members in its place, the best on the source first."""
        return trials_of(self.results, list(group.selected[variant].values()))
