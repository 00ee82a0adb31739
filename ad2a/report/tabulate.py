"""The columns of the summary's tables for one task × transfer × split. `Summary` says what each one means."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from ad2a.evaluation.comparisons import Configs, Contrast, difference, question
from ad2a.evaluation.statistics import Uncertainty, holm
from ad2a.report.effects import effects_in
from ad2a.report.groups import FoldGroup
from ad2a.report.verdicts import when_named
from ad2a.tasks import TaskKind

Columns = dict[str, np.ndarray]

PREVALENCE_GAP = 0.1  # between a class's shares of the source and of the test scans
AGE_BANDS = {"under 60": 0, "60 to 69": 60, "70 to 79": 70, "80 and over": 80}


class Named(Protocol):
    key: dict[str, str]  # its task, transfer and split
    leaky: bool


Group = TypeVar("Group", bound=Named)


def text(values: Any) -> np.ndarray:
    return np.array(list(values), dtype=object)


def numbers(values: Any, kind: type = float) -> np.ndarray:
    return np.array(list(values), dtype=kind)


def joined(groups: Sequence[Group], columns_of: Callable[[Group], Columns]) -> pd.DataFrame:
    parts = []
    for group in groups:
        columns = columns_of(group)
        count = len(next(iter(columns.values())))
        key = {name: text([value] * count) for name, value in group.key.items()}
        parts.append({**key, "leaky": np.full(count, group.leaky), **columns})
    return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def metric_columns(found: Uncertainty) -> Columns:
    low, high = found.interval()
    parts = {"": found.value, "_low": low, "_high": high, "_sd": found.sd}
    return {name + end: part[:, at] for at, name in enumerate(found.metrics) for end, part in parts.items()}


def difference_columns(found: Uncertainty, kind: TaskKind, worthwhile: float | np.ndarray) -> Columns:
    columns: Columns = {}
    parts = (found.value, *found.difference_interval())
    for name in kind.paired:
        value, low, high = (part[:, found.metrics.index(name)] for part in parts)
        columns |= {f"{name}_diff": value, f"{name}_diff_low": low, f"{name}_diff_high": high}
    p = found[:, found.metrics.index(kind.headline)].p_value()
    return columns | {f"worthwhile_{kind.headline}": np.full(len(p), worthwhile), "p": p}


def _comparison(group: FoldGroup, contrasts: Sequence[Contrast], found: Uncertainty) -> Columns:
    """The verdict needs the whole run: `summarise` puts it in the place of `question`."""
    columns = difference_columns(found, group.kind, group.worthwhile)
    return columns | {"p_holm": holm(columns["p"]), "question": text(map(question, contrasts))}


def _label_mix(group: FoldGroup) -> dict[str, Any]:
    """Of the source and of the test scans: the first class's share, or the mean value."""
    source = np.concatenate(
        [group.rows(setting, role) for setting in group.settings for role in ("train", "val")]
    )
    if not group.kind.has_classes:
        sides = {"source_mean": source, "target_mean": group.labelled}
        return {name: group.labels[rows].sum() / (len(rows) or np.nan) for name, rows in sides.items()}
    ours, theirs = (
        np.bincount(group.labels[rows], minlength=len(group.classes)) / (len(rows) or np.nan)
        for rows in (source, group.labelled)
    )
    shifted = bool(np.abs(ours - theirs).max() >= PREVALENCE_GAP - 1e-9)
    return {"source_prevalence": ours[0], "target_prevalence": theirs[0], "prevalence_shift": shifted}


def _parameters(group: FoldGroup, rows: Sequence[Configs]) -> Columns:
    """NaN where a row's folds do not agree on a value."""

    def agreed(configs: Configs, column: str) -> Any:
        cells = {group.scored[config][column] for config in configs.values()} - {None}
        return cells.pop() if len(cells) == 1 else np.nan

    columns = group.results.columns
    return {
        name: np.array([agreed(own, name) for own in rows], columns.kind(name)) for name in columns.parameters
    }


def variants(group: FoldGroup) -> Columns:
    names, measured = list(group.selected), list(group.selected.values())
    kind = group.kind
    tried = Counter((row["variant"], row["fold"]) for row in group.tried)
    # A variant's comparison with its control is a row of `pairs`, so that it has one corrected p-value.
    places = {frozenset(pair): place for place, pair in enumerate(group.pairs)}
    at = [places.get(frozenset((name, group.control(name))), -1) for name in names]
    # Where the primary variant is another's control, `pairs` has the two the other way round.
    signs = numbers(-1 if group.control(second) == first else 1 for first, second in group.pairs)
    compared = replace(group.compared, value=signs[:, None] * group.compared.value)
    comparison = {
        column: np.append(values, np.nan)[at]
        for column, values in _comparison(group, group.differences, compared).items()
    }

    def same(**values: Any) -> Columns:
        return {column: np.full(len(names), value) for column, value in values.items()}

    return {
        "variant": text(names),
        **metric_columns(group.measured),
        kind.guess: numbers(group.mean(configs, f"target_{kind.guess}") for configs in measured),
        "control": text(map(group.control, names)),
        **comparison,
        group.kind.source_score: numbers(
            group.mean(configs, group.kind.source_score) for configs in measured
        ),
        f"oracle_{kind.headline}": numbers(
            group.mean(configs, kind.target_score) for configs in group.oracles.values()
        ),
        "configurations": numbers((max(tried[name, fold] for fold in group.test) for name in names), int),
        "combined": numbers(
            (
                max((len(group.results.members(own)) for own in configs.values()), default=0)
                for configs in measured
            ),
            int,
        ),
        **_parameters(group, measured),
        "collapsed": numbers(group.mean(configs, "collapsed") for configs in measured),
        "flat": numbers(group.mean(configs, "flat") for configs in measured),
        "folds": numbers(map(len, measured), int),
        **same(seeds=group.evaluator.seeds, seed_noise_measured=group.evaluator.seeds > 1),
        **same(scans=len(group.labelled), people=len(np.unique(group.people[group.labelled]))),
        **same(**_label_mix(group)),
    }


def configurations(group: FoldGroup) -> Columns:
    rows = [(name, point) for name, points in group.points.items() for point in points]
    measured = [point.configs for _, point in rows]
    controls = [
        group.matched_control(name, point) or group.selected.get(group.control(name), {})
        for name, point in rows
    ]
    # Side by side, a configuration and its difference fall in one batch and share their work.
    contrasts = [
        c
        for configs, other in zip(measured, controls, strict=True)
        for c in ([(1, configs)], difference(configs, other))
    ]
    found = group.evaluator.measure(contrasts)
    return {
        "variant": text(name for name, *_ in rows),
        "config": text(configs[min(configs)] for configs in measured),
        **_parameters(group, measured),
        "selected": numbers((group.mean(configs, "selected") > 0 for configs in measured), bool),
        **metric_columns(found[::2]),
        group.kind.source_score: numbers(
            group.mean(configs, group.kind.source_score) for configs in measured
        ),
        "control": text(group.control(name) for name, *_ in rows),
        **_comparison(group, contrasts[1::2], found[1::2]),
        "folds": numbers(map(len, measured), int),
        "seeds": np.full(len(rows), group.evaluator.seeds),
    }


def pairs(group: FoldGroup) -> Columns:
    named = when_named(group.results.info)
    return {
        "variant": text(first for first, _ in group.pairs),
        "other": text(second for _, second in group.pairs),
        "primary": text(named * (first == group.study.primary) for first, _ in group.pairs),
        **_comparison(group, group.differences, group.compared),
    }


def effects(group: FoldGroup) -> Columns:
    found = effects_in(group)
    contrasts = [effect.contrast for effect in found]
    return {
        "effect": text(effect.name for effect in found),
        "formula": text(effect.formula for effect in found),
        **_comparison(group, contrasts, group.evaluator.measure(contrasts)),
    }


def levels_of(group: FoldGroup) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each factor and level, and which of the cohort's scans have it."""
    cohort = group.results.cohort
    bands = pd.cut(cohort["age"], [*AGE_BANDS.values(), np.inf], right=False, labels=list(AGE_BANDS))
    for factor, column in (("domain", cohort["domain"]), ("sex", cohort["sex"]), ("age", bands)):
        levels = [level for level in column.iloc[group.labelled].dropna().sort_values().unique() if level]
        if len(levels) > 1:
            yield from ((factor, level, (column == level).to_numpy()) for level in levels)


def subgroups(group: FoldGroup) -> Columns:
    levels, contrasts = list(levels_of(group)), [[(1.0, configs)] for configs in group.finished.values()]
    parts = [group.within(members).measure(contrasts) for *_, members in levels]
    found = metric_columns(group.kind.uncertainty.joined(parts) if parts else group.evaluator.measure([]))
    scans = [group.labelled[members[group.labelled]] for *_, members in levels]
    each = {
        "factor": text(factor for factor, *_ in levels),
        "level": text(level for _, level, _ in levels),
        "scans": numbers(map(len, scans), int),
        "people": numbers((len(np.unique(group.people[rows])) for rows in scans), int),
    }
    return {
        "variant": text(list(group.finished) * len(levels)),
        **{column: values.repeat(len(contrasts)) for column, values in each.items()},
        **{name: found[name] for name in (group.kind.headline + end for end in ("", "_low", "_high"))},
    }
