"""Batch norm that keeps the source's and the target's statistics apart."""

from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# The defaults of torch's own batch norm, into which these weights load.
EPS = 1e-5
MOMENTUM = 0.1


class Norm(Protocol):
    """A batch norm with torch's usual epsilon and momentum."""

    @property
    def weight(self) -> Tensor: ...
    @property
    def bias(self) -> Tensor: ...
    @property
    def training(self) -> bool: ...
    def statistics(self, side: int) -> tuple[Tensor, Tensor]: ...


class SidedNorm(nn.Module):
    """Batch norm for images or volumes, with one scale and shift and two sets of running statistics."""

    running_mean: Tensor
    running_var: Tensor
    target_mean: Tensor
    target_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.register_buffer("target_mean", torch.zeros(channels))
        self.register_buffer("target_var", torch.ones(channels))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)
        self.running_mean.zero_()
        self.running_var.fill_(1)
        self.share_statistics()

    def share_statistics(self) -> None:
        """Give the target the source's running statistics."""
        self.target_mean.copy_(self.running_mean)
        self.target_var.copy_(self.running_var)

    def statistics(self, side: int) -> tuple[Tensor, Tensor]:
        """The running mean and variance of the source (0) or the target (1)."""
        return (self.target_mean, self.target_var) if side else (self.running_mean, self.running_var)

    def forward(self, x: Tensor, sides: tuple[int, ...]) -> Tensor:
        return normalised(x, self, sides)


def normalised(x: Tensor, norm: Norm, sides: tuple[int, ...]) -> Tensor:
    """Normalise each of the batch's `len(sides)` equal, consecutive groups as if it had come alone."""
    groups = [
        F.batch_norm(group, *norm.statistics(side), norm.weight, norm.bias, norm.training, MOMENTUM, EPS)
        for group, side in zip(x.chunk(len(sides)), sides, strict=True)
    ]
    return torch.cat(groups) if len(groups) > 1 else groups[0]


def statistics_of(layer: nn.Module) -> dict[str, str]:
    """The names of a layer's running statistics, if it has any, each with the name of the target's own."""
    names = {
        "running_mean": "target_mean",
        "running_var": "target_var",
        "num_batches_tracked": "target_batches",
    }
    found = {name: names[name] for name in names if isinstance(getattr(layer, name, None), Tensor)}
    return found if "running_var" in found else {}
