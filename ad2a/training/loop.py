"""The one training loop, which every network and every kind of stage goes through."""

import time
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ad2a.evaluation.evidence import Outputs, supervised
from ad2a.identity import seed_for, stream
from ad2a.models.fast import plain_gpu
from ad2a.models.networks import SOURCE, TARGET, Network
from ad2a.training import objective
from ad2a.training.batches import Volumes, shuffled
from ad2a.training.device import autocast
from ad2a.training.optimiser import Adam
from ad2a.training.replay import Replay
from ad2a.training.scoring import score
from ad2a.training.stage import Diverged, History, Recipe, Stage


@dataclass
class Learner:
    """A network with its optimiser."""

    recipe: Recipe
    device: torch.device
    adapts: bool = False
    alpha: float = 0.0
    beta: float = 0.0
    side: int = SOURCE  # of the labelled scans, when not adapting
    class_weights: Tensor | None = None
    network: Network = field(init=False)
    optimiser: Adam = field(init=False)
    replay: Replay | None = field(init=False)

    def __post_init__(self) -> None:
        self.network = Network(self.recipe.architecture, self.recipe.seed, self.adapts)
        self.network.to(self.device, non_blocking=True)
        self.optimiser = Adam(self.network, self.recipe.learning_rate, self.recipe.weight_decay)
        self.replay = Replay() if self.device.type == "cuda" and not plain_gpu() else None

    def step(self, x: Tensor, labels: Tensor) -> objective.Terms:
        """One update. When adapting, `x` is the labelled scans and then as many target scans.

        Nothing here reads a value on the host, so a GPU's queue stays full.
        """
        return self.replay(self._update, x, labels) if self.replay else self._update(x, labels)

    def _update(self, x: Tensor, labels: Tensor) -> objective.Terms:
        with autocast(self.device, self.recipe.precision):
            if self.adapts:
                loss, terms = objective.adversarial(
                    self.network, x, labels, self.alpha, self.beta, self.class_weights
                )
            else:
                loss, terms = objective.supervised(self.network, x, labels, self.side, self.class_weights)
        loss.backward()
        self.optimiser.step()
        return {name: term.detach() for name, term in terms.items()}


class Trainer:
    """Runs one stage, an epoch at a time. training.checkpoint saves and restores it between epochs."""

    def __init__(self, stage: Stage, volumes: Volumes) -> None:
        self.stage, self.volumes = stage, volumes
        recipe, weights = stage.recipe, None
        if recipe.class_weights:
            counts = np.bincount(stage.train.labels, minlength=recipe.architecture.classes).clip(1)
            weights = torch.tensor(counts.mean() / counts, dtype=torch.float32, device=volumes.device)
        side = TARGET if stage.kind == "finetune" else SOURCE
        self.learner = Learner(
            recipe, volumes.device, stage.kind == "adapt", stage.alpha, stage.beta, side, weights
        )
        self.network = self.learner.network
        self.history = History()
        self.best: dict[str, Tensor] = {}  # under early stopping, the weights with the lowest validation loss
        self._val: Outputs | None = None

    @property
    def epoch(self) -> int:
        """Finished epochs, from the start of the trial."""
        return self.stage.start + len(self.history.epochs)

    def val(self) -> Outputs:
        self._val = self._val or score(self.network, self.volumes, self.stage.val.rows, SOURCE)
        return self._val

    def train_epoch(self) -> None:
        started = time.perf_counter()
        record = self._pass()
        if self.stage.kind in ("pretrain", "source"):
            self.network.share_statistics()
        self._val = None
        probabilities = self.val().probabilities
        if not (np.isfinite(list(record.values())).all() and np.isfinite(probabilities).all()):
            raise Diverged(f"diverged in epoch {self.epoch + 1}: its loss or its outputs are not finite")
        record |= supervised("source", self.stage.val.labels, probabilities)
        self.history.epochs.append(
            {"epoch": self.epoch + 1, "seconds": time.perf_counter() - started, **record}
        )
        self.history.val.append(probabilities)
        self.history.done = self.epoch == self.stage.end
        if self.stage.recipe.patience and self.stage.kind == "source":
            self._stop_early()

    def _pass(self) -> dict[str, float]:
        """One pass over the labelled scans. A short last batch is filled, so all steps have one shape."""
        stage, seed, size = self.stage, self.stage.recipe.seed, self.stage.recipe.batch_size
        steps = -(-len(stage.train.rows) // size)
        order = shuffled(len(stage.train.rows), steps, size, stream(seed, "source order", self.epoch))
        rows = stage.train.rows[order]
        if stage.target:
            drawn = shuffled(len(stage.target.rows), steps, size, stream(seed, "target order", self.epoch))
            rows = np.concatenate([rows, stage.target.rows[drawn]], axis=1)
        labels = torch.from_numpy(stage.train.labels[order]).long().to(self.volumes.device, non_blocking=True)
        torch.manual_seed(seed_for(seed, "dropout", self.epoch))
        self.network.train()
        terms = [
            self.learner.step(x, y) for x, y in zip(self.volumes.batches(list(rows)), labels, strict=True)
        ]
        means = [torch.stack([step[name] for step in terms]).mean() for name in terms[0]]
        return dict(zip(terms[0], torch.stack(means).tolist(), strict=True))

    def _stop_early(self) -> None:
        losses = [epoch["source_loss"] for epoch in self.history.epochs]
        since_best = len(losses) - 1 - int(np.argmin(losses))
        if since_best == 0:
            self.best = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
        self.history.done |= since_best >= self.stage.recipe.patience
        if self.history.done:
            self.network.load_state_dict(self.best)
            self.best, self._val = {}, None
