"""A stage: a stretch of training, named by a hash of all that it depends on. Imports no torch."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from ad2a.identity import digest
from ad2a.models.architecture import Architecture


@dataclass(frozen=True)
class Recipe:
    """What all the stages of one trial have in common."""

    architecture: Architecture
    seed: int = 0
    precision: str = "float32"
    batch_size: int = 2
    learning_rate: float = 1e-4
    weight_decay: float = 0.0
    class_weights: bool = False
    patience: int = 0  # epochs without a better validation loss before stopping; 0 never stops early
    origin: str = ""  # names the crop box, and any pretrained weights

    @cached_property
    def key(self) -> str:
        return digest(asdict(self))


@dataclass(frozen=True, eq=False)
class Unlabelled:
    """Scans of the volume store. Target scans reach training and selection only as this type."""

    rows: np.ndarray
    key: str  # names the scans' content


@dataclass(frozen=True, eq=False)
class Labelled(Unlabelled):
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class Stage:
    # `pretrain` and `source` minimise L_cls alone. `finetune` does so on labelled target scans.
    kind: Literal["pretrain", "source", "adapt", "finetune"]
    recipe: Recipe
    train: Labelled
    val: Labelled
    end: int  # epochs from the start of the trial
    parent: "Stage | None" = None
    target: Unlabelled | None = None
    alpha: float = 0.0
    beta: float = 0.0
    # Set where a trial pauses the stage at rungs, so that no other trial can run it past them.
    owner: str = ""

    @property
    def start(self) -> int:
        return self.parent.end if self.parent else 0

    @property
    def chain(self) -> tuple["Stage", ...]:
        return (*self.parent.chain, self) if self.parent else (self,)

    @cached_property
    def key(self) -> str:
        parts = (self.recipe, self.train, self.val, self.parent, self.target)
        keys = [part and part.key for part in parts]
        return f"{self.kind}-{digest(keys, self.end, self.alpha, self.beta, self.owner)}"


@dataclass
class History:
    """What a stage has done so far."""

    # Each has `epoch`, `seconds`, `loss_cls`, `train_acc`, `source_auc` and `source_loss`, and while
    # adapting `loss_att`, `loss_dom` and `domain_acc`.
    epochs: list[dict[str, float]] = field(default_factory=list)
    val: list[np.ndarray] = field(default_factory=list)  # for each epoch: [scan, class]
    done: bool = False


class Diverged(Exception):
    """Training gave numbers that are not finite."""
