"""ROC curves, calibration and confusion matrices of each variant's selected configuration."""

from typing import Any

import numpy as np

from ad2a.evaluation.metrics import scored_classes
from ad2a.report.page.encode import rounded
from ad2a.report.page.run import Run

RATES = np.linspace(0, 1, 101)
MOST_BINS, FEWEST_IN_BIN = 10, 8


def predictions(run: Run) -> dict[str, Any]:
    curves = []
    for number, group in enumerate(run.groups):
        for variant in group.finished:
            trials = [run.results.predictions(trial) for trial in run.selected_trials(group, variant)]
            for index in scored_classes(len(group.classes)):
                scored = [
                    (own.labels[known] == index, own.probabilities[known, index])
                    for own in trials
                    if (known := own.labels >= 0).any()
                ]
                if both := [roc(cases, scores) for cases, scores in scored if 0 < cases.mean() < 1]:
                    bins = np.clip(len(group.labelled) // FEWEST_IN_BIN, 1, MOST_BINS)
                    predicted, observed = calibration(*map(np.concatenate, zip(*scored, strict=True)), bins)
                    curves.append(
                        {
                            **{"group": number, "variant": variant, "positive": group.classes[index]},
                            "roc": rounded(np.mean(both, axis=0), 4),
                            **{"predicted": predicted, "observed": observed},
                        }
                    )
    return {
        "rates": RATES,
        "curves": curves,
        "confusion": run.numbered(run.summary.confusion),
        "subgroups": run.numbered(run.summary.subgroups),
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
