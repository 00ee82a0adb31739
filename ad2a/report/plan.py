"""From a pilot run, the seeds, test people and hours that a given difference needs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Group, RenderableType
from rich.text import Text

from ad2a.errors import InputError
from ad2a.evaluation.power import MOST_GROWTH, SEEDS, Pilot, Size
from ad2a.evaluation.statistics import LEVEL, Uncertainty
from ad2a.report import cells, verdicts
from ad2a.report.groups import FoldGroup, groups_of, pairs_of
from ad2a.report.over_settings import Pair, averaged
from ad2a.report.terminal import KEY, table_of, title_of
from ad2a.runs.results import Results


@dataclass(frozen=True)
class Plan:
    """`table` has a row for each comparison, in each setting and over settings.

    task, transfer, split, leaky, variant, other, difference, pilot_people
    seeds, people, hours: the study with the least seeds × test people. NaN if none within reach is enough
    """

    table: pd.DataFrame
    notes: list[str]

    def _shown(self) -> Iterator[RenderableType]:
        columns = ("seeds", "people", "hours")
        for (task, transfer, split, leaky), own in self.table.groupby([*KEY, "leaky"], sort=False):
            yield title_of(f"{task}, {transfer}, {split} split", leaky)
            yield Text(f"The pilot tested {own['pilot_people'].max()} people.", "dim")
            rows = (
                [f"{row['variant']} − {row['other']}", *(cells.number(row[name]) or "-" for name in columns)]
                for row in own.to_dict("records")
            )
            yield table_of(["paired", *(f"  {heading}" for heading in columns)], rows)

    def __rich__(self) -> RenderableType:
        first, *others = self.notes
        return Group(Text(first), *self._shown(), Text(), *(Text(note, "dim") for note in others))


@dataclass(frozen=True)
class _Question:
    """One comparison, as the pilot measured it in one setting or over several."""

    key: dict[str, Any]
    pair: Pair
    groups: Sequence[FoldGroup]
    found: Uncertainty  # of the headline metric


def _questions(groups: Sequence[FoldGroup], pairs: Sequence[Pair]) -> list[list[_Question]]:
    """Holm's two families: in single settings, and over settings."""
    at = groups[0].kind.uncertainty.metrics.index(groups[0].kind.headline)
    single = [
        _Question(group.key | {"leaky": group.leaky}, pair, [group], group.compared[row, at])
        for group in groups
        for row, pair in enumerate(group.pairs)
        if pair in pairs
    ]
    several = []
    for part in averaged(groups):
        having = {pair: own for pair in pairs if len(own := part.having(pair)) > 1}
        found = part.measure(list(having))
        several += [
            _Question(part.key | {"leaky": part.leaky}, pair, [g for g in groups if g in own], found[row, at])
            for row, (pair, own) in enumerate(having.items())
        ]
    return [[own for own in family if np.isfinite(own.found.people_variance)] for family in (single, several)]


class _Hours:
    """The time of all the study's trials. Training grows only where the tested domains are also trained on."""

    def __init__(self, results: Results, groups: Sequence[FoldGroup]) -> None:
        self.seeds, self.domains = len(results.study.seeds), results.cohort["domain"].to_numpy()
        seconds = results.trials.groupby(KEY)["seconds"].sum()
        self.by_domain = pd.Series(0.0, np.unique(self.domains))
        for group in groups:
            trained = pd.Series(self.domains[group.rows(group.settings[0], "train")]).value_counts(
                normalize=True
            )
            self.by_domain[trained.index] += trained * seconds.get(tuple(group.key.values()), 0) / 3600

    def of(self, size: Size, tested: np.ndarray) -> float:
        growing = self.by_domain[np.unique(self.domains[tested])].sum()
        return size.seeds / self.seeds * (self.by_domain.sum() + (size.growth - 1) * growing)


def _check(results: Results, difference: float | None, power: float) -> None:
    if not 0.5 <= power <= 0.99:
        raise InputError(f"--power is from 0.5 to 0.99, but got {power:g}.")
    if difference is not None and not 0 < difference < (0.5 if results.kind.has_classes else math.inf):
        unit = "such as 0.02" if results.kind.has_classes else "in the target's unit"
        raise InputError(
            f"--difference is a gain in {results.kind.headline_label} above 0, {unit}, but got {difference:g}."
        )
    if difference and len(results.study.regressed) > 1:
        raise InputError(f"{' and '.join(results.study.regressed)} share no unit. Leave --difference out.")
    if len(results.study.seeds) == 1:
        raise InputError(
            f"{results.folder.path} has one seed, so seed noise is unmeasured. Add seeds and run its command again."
        )


def plan(run: Path | str, difference: float | None = None, power: float = 0.8) -> Plan:
    """`difference` is in AUC or MAE, and by default the least gain worth having."""
    results = Results(run)
    _check(results, difference, power)
    study, groups = results.study, groups_of(results)
    asked = [pair for pair in pairs_of(results, study.variants) if study.primary in (None, pair[0])]
    with_control = [
        pair for pair in asked if results.variants[pair[0]].control == pair[1] and not study.primary
    ]
    hours, rows = _Hours(results, groups), []
    for family in _questions(groups, asked):
        for question in [own for own in family if own.pair in with_control] or family:
            gain = difference or float(np.mean([group.worthwhile for group in question.groups]))
            # Holm's correction never asks more of a test than Bonferroni's.
            size = Pilot(question.found).advice(gain, LEVEL / len(family), power)
            tested = np.concatenate([group.labelled for group in question.groups])
            people = len(np.unique(groups[0].people[tested]))
            rows.append(
                question.key
                | dict(zip(("variant", "other"), question.pair, strict=True))
                | {"difference": gain, "pilot_people": people}
                | {"seeds": size.seeds, "people": np.ceil(size.growth * people)}
                | {"hours": hours.of(size, tested)}
            )
    if not rows:
        raise InputError(
            f"{run} has no comparison to plan from. That takes two complete variants, tested on two or more "
            "labelled people of each class."
        )
    table = pd.DataFrame(rows)
    return Plan(table, list(_notes(results, table, power)))


def _notes(results: Results, table: pd.DataFrame, power: float) -> Iterator[str]:
    yield (
        f"To find a true difference of {verdicts.worth(table['difference'], results.kind)} with a chance of "
        f"{power:.0%}, after Holm's correction:"
    )
    yield "People are test people, like the pilot's and in its mix of classes."
    if table["seeds"].isna().any():
        yield (
            f"A dash: {SEEDS[-1]} seeds and {MOST_GROWTH} times the people are not enough, "
            "or the two variants agree on everyone."
        )
    yield "Hours are those of all the study's trials, one after another, on the pilot's hardware."
    if results.progress and results.progress.state != "finished":
        yield "The pilot has not finished, so the hours are too few."
    if (seeds := len(results.study.seeds)) < 5:
        yield f"{seeds} seeds measure seed noise roughly, which this allows for. With more, it may ask for less."
    if not results.study.primary and len(results.study.variants) > 2:
        yield "A primary variant would leave fewer comparisons to correct for."
    if results.info.synthetic:
        yield cells.SYNTHETIC
