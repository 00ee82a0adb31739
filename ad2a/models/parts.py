"""The attention module, the heads and gradient reversal."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Attention(nn.Module):
    """Eq. 1: A = sigmoid(conv([max over channels, mean over channels]))."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv3d(2, 1, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        pooled = torch.cat([maps.amax(1, keepdim=True), maps.mean(1, keepdim=True)], dim=1)
        return (self.by_windows(pooled) if pooled.is_cuda else self.conv(pooled)).float().sigmoid()

    def by_windows(self, pooled: Tensor) -> Tensor:
        """The convolution without cuDNN, which is slow to load and need not repeat bit for bit."""
        windows = F.pad(pooled, (1,) * 6).unfold(2, 3, 1).unfold(3, 3, 1).unfold(4, 3, 1)
        weight, bias = self.conv.parameters()
        return (windows * weight[:, :, None, None, None]).sum((1, 5, 6, 7))[:, None] + bias


def head(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Linear(inputs, 128), nn.ReLU(), nn.Dropout(dropout)),
        *(nn.Linear(128, 64), nn.ReLU(), nn.Dropout(dropout)),
        nn.Linear(64, outputs),
    )


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, beta: float) -> Tensor:
        ctx.beta = beta
        return features.view_as(features)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * -ctx.beta, None


def reverse(features: Tensor, beta: float) -> Tensor:
    """The identity, through which the gradient passes multiplied by -β."""
    return _Reversal.apply(features, beta)
