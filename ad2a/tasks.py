"""The table of tasks: all that differs between telling classes apart and predicting a value.

A regression passes through the same types as a classification. Its `labels` are values, with NaN for none. It has
one "class", named after its column, and its `probabilities` [scan, 1] are the predicted values.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ad2a.data import tasks as encoding
from ad2a.data.settings import classes_of
from ad2a.evaluation import evidence, metrics, regression
from ad2a.evaluation.statistics import Uncertainty


class Metric(NamedTuple):
    label: str  # in a heading
    words: str  # in a sentence
    meaning: str  # in the report's glossary


@dataclass(frozen=True)
class TaskKind:
    name: str
    has_classes: bool  # and with them probabilities, a threshold and class weights
    targets: Callable[[str, pd.DataFrame, Mapping[str, str]], np.ndarray]  # each scan's label, for a task
    strata: Callable[
        [pd.DataFrame], np.ndarray
    ]  # of scans with `person` and `target`, to draw a split within
    label_type: type
    loss: str  # MODULE:NAME of each scan's loss, from the head's outputs and the labels
    loss_words: str
    baseline_words: str  # the model that the baselines on features and voxels end in
    metrics: Mapping[str, Metric]  # the first is the headline, by which results are ranked and compared
    sign: int  # 1 if a higher headline is better, and -1 if a lower one is
    limits: Mapping[str, tuple[float, float]]
    paired: tuple[str, ...]  # the metrics whose differences are reported
    fit_metric: str  # the one that compares training scans with held-out ones
    guess: str  # names that metric's value for an answer that ignores the scan
    # All metrics and `guess`, from labels, outputs, the threshold and the training labels.
    score: Callable[[np.ndarray, np.ndarray, float, np.ndarray], dict[str, float]]
    supervised: Callable[[str, np.ndarray, np.ndarray], dict[str, float]]  # a side's headline and loss
    uncertainty: type[Uncertainty]
    label_free: tuple[str, ...]  # the selectors that read unlabelled target scans
    calibrations: tuple[str, ...]  # the first is an ensemble's default

    @property
    def headline(self) -> str:
        return next(iter(self.metrics))

    @property
    def headline_label(self) -> str:
        return self.metrics[self.headline].label

    @property
    def best(self) -> str:
        """As pandas names it, what picks the best headline."""
        return "max" if self.sign > 0 else "min"

    @property
    def source_score(self) -> str:
        """The headline on source validation scans. It is the default selector, and settles every other's ties."""
        return f"source_{self.headline}"

    @property
    def target_score(self) -> str:
        return f"target_{self.headline}"

    @property
    def labelled_selector(self) -> str:
        return f"target_val_{self.headline}"

    @property
    def selectors(self) -> tuple[str, ...]:
        own = [name for name in self.label_free if name in evidence.LABEL_FREE]
        across = [name for name in self.label_free if name not in own]
        return (self.source_score, "source_loss", *own, self.labelled_selector, *across, "paper")

    def headline_of(self, labels: np.ndarray, outputs: np.ndarray) -> float:
        return self.supervised("source", labels, outputs)[self.source_score]


def _score_values(
    labels: np.ndarray, outputs: np.ndarray, _: float, training: np.ndarray
) -> dict[str, float]:
    return regression.score(labels, outputs) | {"constant": regression.constant_error(labels, training)}


CLASSIFICATION = TaskKind(
    "classification",
    has_classes=True,
    targets=lambda task, scans, names: encoding.class_indices(task, scans["label"], names),
    strata=lambda scans: scans["target"].to_numpy(),
    label_type=np.int8,
    loss="ad2a.training.task_losses:cross_entropy",
    loss_words="classification loss",
    baseline_words="logistic regression with an L2 penalty of inverse strength C as the classifier",
    metrics={
        "auc": Metric(
            "AUC",
            "AUC",
            "The area under the ROC curve: how often a case scores above a non-case. Chance is 0.5.",
        ),
        "acc": Metric("ACC", "accuracy", "Accuracy: the share of scans that are given the right class."),
        "bacc": Metric(
            "BACC", "balanced accuracy", "Balanced accuracy: the mean of each class’s own accuracy."
        ),
        "sen": Metric(
            "SEN", "sensitivity", "Sensitivity: the share of cases (the task’s first class) that are found."
        ),
        "spe": Metric("SPE", "specificity", "Specificity: the share of non-cases that are called so."),
    },
    sign=1,
    limits=dict.fromkeys(metrics.METRICS, (0, 1)),
    paired=("auc", "acc", "bacc"),
    fit_metric="acc",
    guess="majority",
    score=lambda labels, outputs, threshold, _: metrics.score(labels, outputs, threshold),
    supervised=evidence.supervised,
    uncertainty=Uncertainty,
    label_free=(*evidence.LABEL_FREE, "ensv"),
    calibrations=("platt", "none"),
)
REGRESSION = TaskKind(
    "regression",
    has_classes=False,
    targets=lambda task, scans, _: encoding.values_of(task, scans),
    strata=encoding.quantile_bands,
    label_type=np.float32,
    loss="ad2a.training.task_losses:squared_error",
    loss_words="regression loss",
    baseline_words="ridge regression with a penalty of inverse strength C",
    metrics={
        "mae": Metric(
            "MAE", "MAE", "The mean absolute error, in the predicted value’s units. Lower is better."
        ),
        "rmse": Metric(
            "RMSE", "RMSE", "The root of the mean squared error, in which large errors weigh more."
        ),
        "r2": Metric(
            "R²", "R²", "The share of the true values’ variance that is explained. It can be negative."
        ),
        "r": Metric("r", "correlation", "The correlation of predicted and true values."),
        "slope": Metric(
            "slope", "error slope", "How the error changes with the true value. At 0 it does not."
        ),
    },
    sign=-1,
    limits=regression.LIMITS,
    paired=("mae", "rmse"),
    fit_metric="mae",
    guess="constant",
    score=_score_values,
    supervised=regression.supervised,
    uncertainty=regression.RegressionUncertainty,
    label_free=("iwcv", "dev"),
    calibrations=("none",),
)


def kind_with(outputs: int) -> TaskKind:
    """Of a head with so many outputs."""
    return REGRESSION if outputs == 1 else CLASSIFICATION


def kind_of(task: str) -> TaskKind:
    return kind_with(len(classes_of(task)))
