"""Each variant's selected configuration: ROC curves, calibration and confusion, or its values against the truth."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ad2a.evaluation.metrics import scored_classes
from ad2a.report.groups import FoldGroup
from ad2a.report.page.encode import rounded
from ad2a.report.page.run import Run
from ad2a.report.page.subgroups import subgroups

RATES = np.linspace(0, 1, 101)
MOST_BINS, FEWEST_IN_BIN = 10, 8
MOST_DOTS, MOST_DOTS_IN_ALL = 500, 40_000  # in a figure, and in the whole page


def predictions(run: Run) -> dict[str, Any]:
    if not run.results.kind.has_classes:
        return {"scatters": _scatters(run), "subgroups": subgroups(run)}
    return {
        "rates": RATES,
        "curves": [
            {"group": number, "variant": variant, **curve}
            for number, group in enumerate(run.groups)
            for variant in group.finished
            for curve in _curves(run, group, variant)
        ],
        "confusion": run.numbered(run.summary.confusion),
        "subgroups": subgroups(run),
    }


def _scatters(run: Run) -> list[dict[str, Any]]:
    """Each test scan's mean prediction over seeds. They are sorted by value, so their order names nobody."""
    drawn = [(number, group, name) for number, group in enumerate(run.groups) for name in group.finished]
    most, found = min(MOST_DOTS, MOST_DOTS_IN_ALL // max(len(drawn), 1) + 1), []
    for number, group, variant in drawn:
        folds = group.finished[variant]
        truth = np.concatenate([group.labels[group.test[fold]] for fold in folds])
        values = np.concatenate([group.evaluator.predictions(own)[0].mean(0)[:, 0] for own in folds.values()])
        dots = pd.DataFrame({"true": truth, "predicted": values}).dropna().sort_values(["true", "predicted"])
        if len(dots):
            own = {
                "scans": len(dots),
                "centre": dots.mean().to_numpy(),
                "dots": dots[:: -(-len(dots) // most)],
            }
            found.append({"group": number, "variant": variant, **own})
    return found


def _curves(run: Run, group: FoldGroup, variant: str) -> Iterator[dict[str, Any]]:
    """For each class that is scored against the rest. ROC curves are averaged, as trials differ in scale."""
    trials = [run.results.predictions(trial) for trial in run.selected_trials(group, variant)]
    labelled = [(own.labels[own.labels >= 0], own.probabilities[own.labels >= 0]) for own in trials]
    bins = min(max(len(group.labelled) // FEWEST_IN_BIN, 1), MOST_BINS)
    for index in scored_classes(len(group.classes)):
        scored = [(labels == index, probabilities[:, index]) for labels, probabilities in labelled]
        if curves := [roc(cases, scores) for cases, scores in scored if cases.any() and not cases.all()]:
            cases, scores = map(np.concatenate, zip(*scored, strict=True))
            predicted, observed = calibration(cases, scores, bins)
            yield {
                "positive": group.classes[index],
                "roc": rounded(np.mean(curves, axis=0), 4),
                "predicted": predicted,
                "observed": observed,
            }


def roc(cases: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Sensitivity at each of the false-positive `RATES`. Tied scores make a slope."""
    levels = np.unique(scores)[::-1]
    hits, alarms = (
        np.append(0, 1 - np.sort(own).searchsorted(levels) / len(own))
        for own in (scores[cases], scores[~cases])
    )
    return np.interp(RATES + 1e-12, alarms, hits)


def calibration(cases: np.ndarray, scores: np.ndarray, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean score and the share of cases in bins of about equal size. Tied scores share a bin."""
    edges = np.quantile(scores, np.arange(1, bins) / bins)
    places = np.unique(edges.searchsorted(scores), return_inverse=True)[1]
    sizes = np.bincount(places)
    return np.bincount(places, scores) / sizes, np.bincount(places, cases) / sizes
