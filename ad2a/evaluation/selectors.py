"""Choosing among configurations without the test labels. Pure functions of saved records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ad2a.evaluation.metrics import is_flat
from ad2a.published import PUBLISHED_WEIGHTS

Scores = Mapping[str, float]

# Small validation sets tie on AUC, and ties would stop all pruning. The loss breaks them, and is
# scaled to stay below the smallest step that an AUC can take.
TIE_BREAK = 1e-7
AUC_THEN_LOSS = ("source_auc", "target_val_auc")  # the objectives that do so
WITHOUT_TARGET = (
    "source_auc",
    "source_mae",
    "source_loss",
    "paper",
)  # the selectors that read nothing of the target
TIES = "source_auc"  # settles the ties of every other selector, where the task has classes


def _auc_then_loss(side: str) -> Callable[[Scores], float]:
    return lambda scores: scores[f"{side}_auc"] - TIE_BREAK * np.tanh(scores[f"{side}_loss"] / 4)


# A scalar from one trial's scores at one epoch, where higher is better. Any of these can steer
# sampling and pruning. evaluation.evidence computes the scores.
OBJECTIVES: dict[str, Callable[[Scores], float]] = {
    "source_auc": _auc_then_loss("source"),
    "source_loss": lambda scores: -scores["source_loss"],
    "iwcv": lambda scores: -scores["iwcv"],
    "dev": lambda scores: -scores["dev"],
    "entropy": lambda scores: -scores["entropy"],
    "infomax": lambda scores: scores["infomax"],
    "class_ami": lambda scores: scores["class_ami"],
    "target_val_auc": _auc_then_loss("target_val"),
    "source_mae": lambda scores: -scores["source_mae"],
    "target_val_mae": lambda scores: -scores["target_val_mae"],
}


@dataclass(frozen=True)
class Candidate:
    """A complete configuration. There is no field for test labels."""

    parameters: Mapping[str, Any]
    scores: Sequence[Scores]  # for each seed
    target: np.ndarray  # [seed, unlabelled target scan, class] probabilities
    val: Sequence[np.ndarray] = ()  # for each seed, where the target may play no part in a choice
    ties: str = TIES  # the selector that settles ties

    @cached_property
    def flat(self) -> bool:
        """No seed tells any two scans apart. One flat seed among others is left to the selector."""
        return all(map(is_flat, self.val or self.target))


Selector = Callable[[Sequence[Candidate]], np.ndarray]


def _mean_over_seeds(objective: Callable[[Scores], float]) -> Selector:
    return lambda candidates: np.array(
        [sum(map(objective, candidate.scores)) / len(candidate.scores) for candidate in candidates]
    )


def _ensemble_agreement(candidates: Sequence[Candidate]) -> np.ndarray:
    """EnsV: accuracy against the labels that the mean of all trials gives."""
    votes = np.concatenate([candidate.target for candidate in candidates]).mean(axis=0).argmax(axis=-1)
    return np.array([(candidate.target.argmax(axis=-1) == votes).mean() for candidate in candidates])


def _nearest_to_paper(candidates: Sequence[Candidate]) -> np.ndarray:
    def distance(parameters: Mapping[str, Any]) -> float:
        pairs = [(parameters.get(name), at) for name, at in PUBLISHED_WEIGHTS.items()]
        # A user's option may have the name of a weight, and any kind of value.
        weights = [(own, at) for own, at in pairs if isinstance(own, int | float) and own >= 0]
        return sum(abs(np.log((own + 1e-3) / (at + 1e-3))) for own, at in weights)

    return -np.array([distance(candidate.parameters) for candidate in candidates])


# For the report: what each selector or combination prefers, where its name does not say it.
MEANINGS = {
    "iwcv": "a low validation loss, where scans that resemble the target count more",
    "dev": "a low importance-weighted loss, estimated with less variance",
    "entropy": "confident predictions on the target",
    "infomax": "confident predictions on the target that also use every class",
    "class_ami": "predicted classes that agree with clusters of the target’s features",
    "ensv": "predictions that agree with the mean of all trials",
    "ensemble": "no one configuration, but the mean of their predictions",
    "average": "no one configuration, but one network with their mean weights",
}
SELECTORS: dict[str, Selector] = {
    **{name: _mean_over_seeds(objective) for name, objective in OBJECTIVES.items()},
    "ensv": _ensemble_agreement,
    "paper": _nearest_to_paper,
}


def values(selector: str, candidates: Sequence[Candidate]) -> np.ndarray:
    """What the selector gives each candidate. Higher is better, and an undefined score is the worst."""
    return np.nan_to_num(SELECTORS[selector](candidates), nan=-np.inf)


def ranking(selector: str, candidates: Sequence[Candidate]) -> np.ndarray:
    """Positions of the candidates, the choice first.

    Flat candidates come last whatever they score, and source validation settles ties. The decision threshold
    plays no part: a model whose scores all lie on one side of it may still rank the scans well.
    """
    flat = np.array([candidate.flat for candidate in candidates])
    ties = candidates[0].ties if candidates else TIES
    return np.lexsort((-values(ties, candidates), -values(selector, candidates), flat))
