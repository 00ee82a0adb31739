"""A trainer's whole state as named arrays, which safetensors can hold.

Copies to and from a GPU do not wait one by one: where trials share it, each wait lasts the others' turns.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ad2a.models.networks import Network
from ad2a.training.loop import Trainer
from ad2a.training.stage import History

Arrays = dict[str, np.ndarray]


def save(trainer: Trainer) -> tuple[Arrays, dict[str, Any]]:
    """The history is inside, so that one atomic write keeps it in step with the weights."""
    history, network = trainer.history, trainer.network.state_dict()
    groups = {"network": network, "adam": trainer.learner.optimiser.state_dict(), "best": trainer.best}
    if history.done and trainer.stage.kind != "pretrain":  # only pretraining is ever continued
        groups = {
            "network": {name: t for name, t in network.items() if not name.startswith("discriminator.")}
        }
    arrays = {
        f"{group}/{name}": tensor.to("cpu", non_blocking=True).numpy()
        for group, tensors in groups.items()
        for name, tensor in tensors.items()
    }
    if trainer.learner.device.type == "cuda":
        torch.cuda.synchronize()
    return arrays | {"val": np.stack(history.val)}, {"epochs": history.epochs, "done": history.done}


def resume(trainer: Trainer, arrays: Arrays, notes: Mapping[str, Any]) -> None:
    inherit(trainer, arrays)
    trainer.best = group(arrays, "best")
    trainer.history = History(list(notes["epochs"]), list(arrays["val"]), notes["done"])


def inherit(trainer: Trainer, arrays: Arrays) -> None:
    """Start from the end of the parent stage."""
    load_weights(trainer.network, arrays)
    trainer.learner.optimiser.load_state_dict(group(arrays, "adam", trainer.learner.device))


def load_weights(network: Network, arrays: Arrays) -> None:
    """A discriminator that `arrays` lacks keeps its initial weights."""
    own = {name: tensor for name, tensor in network.state_dict().items() if name.startswith("discriminator.")}
    network.load_state_dict(own | group(arrays, "network", next(network.parameters()).device))


def group(arrays: Arrays, name: str, device: torch.device | str = "cpu") -> dict[str, Tensor]:
    prefix = f"{name}/"
    return {
        key.removeprefix(prefix): torch.from_numpy(a).to(device, non_blocking=True)
        for key, a in arrays.items()
        if key.startswith(prefix)
    }
