"""Fused Adam, with state that is plain tensors by name."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    """torch's functional Adam. Its Adam class imports the compiler, which costs each worker seconds."""

    def __init__(self, network: nn.Module, learning_rate: float, weight_decay: float) -> None:
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.names, self.parameters = map(list, zip(*network.named_parameters(), strict=True))
        self.slots = {
            "mean": [torch.zeros_like(parameter) for parameter in self.parameters],
            "square": [torch.zeros_like(parameter) for parameter in self.parameters],
            "step": [parameter.new_zeros(()) for parameter in self.parameters],
        }

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients, and clear them."""
        adam(
            self.parameters,
            [parameter.grad for parameter in self.parameters],
            self.slots["mean"],
            self.slots["square"],
            [],
            self.slots["step"],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.learning_rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for parameter in self.parameters:
            parameter.grad = None

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{name}.{slot}": tensor
            for slot, tensors in self.slots.items()
            for name, tensor in zip(self.names, tensors, strict=True)
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Parameters that `state` lacks, such as a new discriminator's, start afresh."""
        for name, tensor in self.state_dict().items():
            if name in state:
                tensor.copy_(state[name])
