"""Paired differences between runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ad2a.errors import InputError
from ad2a.evaluation.comparisons import difference
from ad2a.evaluation.statistics import holm
from ad2a.report import cells, over_settings, verdicts
from ad2a.report.compare.keys import differing_keys
from ad2a.report.compare.pairing import Paired, label, pair
from ad2a.report.over_settings import Pair
from ad2a.report.tabulate import Columns, difference_columns, joined, metric_columns, numbers, text
from ad2a.runs.results import Results
from ad2a.tasks import TaskKind

CHOOSING = "To choose among runs by these scores is to tune on the test people."


@dataclass(frozen=True)
class Comparison:
    """The tables have the columns of a run's `Summary`, and name a variant as in "AD2A (RUN)".

    `pairs` and `over_settings` are each one family for Holm's `p_holm`. `keys` has key, run and value.
    """

    runs: list[str]
    kind: TaskKind
    variants: pd.DataFrame
    pairs: pd.DataFrame
    means: pd.DataFrame
    over_settings: pd.DataFrame
    keys: pd.DataFrame
    notes: list[str]


def _pairs(runs: Mapping[str, Results]) -> list[Pair]:
    """A later run's variant against the same in the first run, or else against each variant of the first run."""
    (first, reference), *others = runs.items()
    return [
        (label(variant, name), label(other, first))
        for name, run in others
        for variant in run.variants
        for other in ([variant] if variant in reference.variants else reference.variants)
    ]


def _scores(group: Paired) -> Columns:
    complete = numbers((len(own) == len(group.evaluator.folds) for own in group.selected.values()), bool)
    return {"variant": text(group.selected), **metric_columns(group.measured), "complete": complete}


def _differences(group: Paired, pairs: list[Pair]) -> Columns:
    pairs = [pair for pair in pairs if all(group.selected[name] for name in pair)]
    found = group.evaluator.measure([difference(*(group.selected[name] for name in pair)) for pair in pairs])
    return {
        "variant": text(first for first, _ in pairs),
        "other": text(second for _, second in pairs),
        **difference_columns(found, group.kind, group.worthwhile),
    }


def measure(runs: Mapping[str, Results]) -> Comparison:
    for name, run in runs.items():
        if not run.chosen:
            raise InputError(f"{name} has no complete configuration yet, so there is nothing to compare.")
    groups, notes = pair(runs)
    kind, seeds, asked = groups[0].kind, len(groups[0].seeds), _pairs(runs)
    pairs = joined(groups, partial(_differences, pairs=asked))
    if not np.isfinite(pairs[f"{kind.headline}_diff"]).any():
        raise InputError(
            f"No setting that the runs share has a test {kind.headline_label} in two of them: "
            "it has no result yet, or its test scans lack labels."
        )
    pairs = verdicts.judged(pairs.assign(p_holm=holm(pairs["p"].to_numpy())), "p_holm", kind, seeds)
    parts = over_settings.averaged(groups)
    averages = over_settings.difference_table(parts, asked, seeds)
    notes += [
        f"{name} has not finished."
        for name, run in runs.items()
        if run.progress and run.progress.state != "finished"
    ]
    notes += [f"{name} has damaged files: `report` names them." for name, run in runs.items() if run.damage]
    notes += [
        CHOOSING,
        *[cells.SYNTHETIC] * any(run.info.synthetic for run in runs.values()),
        *[cells.ONE_SEED] * (seeds == 1),
    ]
    means = over_settings.mean_table(parts)
    return Comparison(
        list(runs), kind, joined(groups, _scores), pairs, means, averages, differing_keys(runs), notes
    )
