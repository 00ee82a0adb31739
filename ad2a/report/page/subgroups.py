"""Every metric within each subgroup of the test scans, and with more than two classes for each against the rest."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ad2a.evaluation.comparisons import Evaluator
from ad2a.report.groups import FoldGroup
from ad2a.report.page.run import Run
from ad2a.report.tabulate import levels_of, metric_columns


def subgroups(run: Run) -> pd.DataFrame:
    """`positive` is the class that is scored. A row without a `factor` is the whole test set."""
    parts = []
    for number, group in enumerate(run.groups):
        if not group.finished or not (levels := list(levels_of(group))):
            continue
        contrasts = [[(1.0, configs)] for configs in group.finished.values()]
        for factor, level, members in [("", "", np.ones(len(group.people), bool)), *levels]:
            people = len(np.unique(group.people[group.labelled[members[group.labelled]]]))
            key = {"group": number, "variant": list(group.finished), "factor": factor, "level": level}
            for positive, evaluator in _by_class(group, group.within(members)).items():
                scores = metric_columns(evaluator.measure(contrasts))
                scores = {name: own for name, own in scores.items() if not name.endswith("_sd")}
                parts.append(pd.DataFrame({**key, "positive": positive, "people": people, **scores}))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def _by_class(group: FoldGroup, evaluator: Evaluator) -> dict[str, Evaluator]:
    if len(group.classes) <= 2:
        return {group.classes[0]: evaluator}
    return {name: _against_the_rest(evaluator, index) for index, name in enumerate(group.classes)}


def _against_the_rest(evaluator: Evaluator, index: int) -> Evaluator:
    """As a task of two classes, whose first is the one at `index`."""

    def two_classes(classes: np.ndarray) -> np.ndarray:
        return np.where(classes < 0, classes, classes != index)

    def predictions(config: str) -> tuple[np.ndarray, np.ndarray]:
        probabilities, predicted = evaluator.predictions(config)
        own = probabilities[..., index]
        return np.stack([own, 1 - own], axis=-1), two_classes(predicted)

    folds = {fold: own._replace(labels=two_classes(own.labels)) for fold, own in evaluator.folds.items()}
    return replace(evaluator, folds=folds, predictions=predictions)
