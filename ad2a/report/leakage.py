"""The tables that show whether a model learnt the disease or the people. `Summary` lists their columns."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from ad2a.evaluation import metrics
from ad2a.evaluation.comparisons import Arm
from ad2a.report.groups import Group
from ad2a.report.tabulate import Columns, numbers, text

AUDITED = {"seen_share": 0.0, "repeat_last_label": np.nan, "changed_people": 0.0}  # without repeat scans


def _hits(group: Group, arm: Arm, role: str) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each trial: the place of its seed, its labelled scans, and which of them it got right."""
    for config in arm.values():
        for seed, trial in enumerate(group.complete[config]["trials"]):
            own = group.results.predictions(trial, role)
            known = own.labels >= 0
            yield (
                seed,
                own.rows[known],
                (metrics.predict(own.probabilities, own.threshold) == own.labels)[known],
            )


def _accuracy(group: Group, arm: Arm, role: str, members: np.ndarray | None = None) -> np.ndarray:
    """For each seed that has such scans, over all folds."""
    counts = np.zeros((group.bench.seeds, 2))
    for seed, rows, right in _hits(group, arm, role):
        right = right if members is None else right[members[rows]]
        counts[seed] += right.sum(), len(right)
    right, scans = counts[counts[:, 1] > 0].T
    return right / scans


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def leakage(group: Group) -> Columns:
    results, first, arms = group.results, group.settings[0], list(group.finished.values())
    role = "test" if first.pooled else "val"
    changed, audited = np.zeros(len(results.cohort), bool), dict(AUDITED)
    if arms and len(np.unique(group.people)) < len(group.people):
        scans = results.scans(first, group.study.seeds[0])
        changed[scans.index] = scans["changed"]
        audit = results.audit[(results.audit[list(group.key)] == list(group.key.values())).all(axis=1)]
        audited = audit[list(AUDITED)].mean().to_dict() | {"changed_people": audit["changed_people"].sum()}
    test = group.measured[
        np.array([bool(arm) for arm in group.selected.values()]), metrics.METRICS.index("acc")
    ]
    train, (low, high) = [_accuracy(group, arm, "train") for arm in arms], test.interval()
    return {
        "variant": text(group.finished),
        "train_acc": numbers(map(_mean, train)),
        "train_acc_sd": numbers(own.std(ddof=1) if len(own) > 1 else np.nan for own in train),
        **{"test_acc": test.value, "test_acc_low": low, "test_acc_high": high, "test_acc_sd": test.sd},
        "majority": numbers(group.mean(arm, "target_majority") for arm in arms),
        "held_out_role": text([role] * len(arms)),
        "held_out_acc": test.value
        if first.pooled
        else numbers(_mean(_accuracy(group, a, role)) for a in arms),
        **{name: np.full(len(arms), float(value)) for name, value in audited.items()},
        "changed_acc": numbers(_mean(_accuracy(group, arm, role, changed)) for arm in arms),
    }


def confusion(group: Group) -> Columns:
    arms, classes = group.finished if len(group.labelled) else {}, group.classes
    cells = list(product(arms, classes, classes))
    counts = np.zeros((len(arms), len(classes), len(classes)))
    for place, arm in enumerate(arms.values()):
        for fold, config in arm.items():
            for predicted in group.bench.predictions(config)[1]:
                counts[place] += metrics.confusion(group.bench.folds[fold].labels, predicted, len(classes))
    return {
        **{
            name: text(cell[at] for cell in cells) for at, name in enumerate(("variant", "true", "predicted"))
        },
        "scans": counts.ravel() / group.bench.seeds,
    }
