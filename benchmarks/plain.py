"""AD²A in plain PyTorch, as a competent researcher would write it: the baseline of every speed figure.

It shares no code with the product, whose weights load into it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class DomainNorm(nn.BatchNorm3d):
    """Batch norm with a second set of running statistics, for the target."""

    target_mean: Tensor
    target_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.register_buffer("target_mean", torch.zeros(channels))
        self.register_buffer("target_var", torch.ones(channels))

    def forward(self, x: Tensor, target: bool = False) -> Tensor:
        mean, var = (self.target_mean, self.target_var) if target else (self.running_mean, self.running_var)
        return F.batch_norm(x, mean, var, self.weight, self.bias, self.training)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, beta: float) -> Tensor:
        ctx.beta = beta
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return -ctx.beta * gradient, None


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv3d(2, 1, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(torch.cat([x.amax(1, keepdim=True), x.mean(1, keepdim=True)], 1)).sigmoid()


def head(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Linear(inputs, 128), nn.ReLU(), nn.Dropout(dropout)),
        *(nn.Linear(128, 64), nn.ReLU(), nn.Dropout(dropout)),
        nn.Linear(64, outputs),
    )


class Network(nn.Module):
    def __init__(
        self,
        shape: Sequence[int],
        channels: Sequence[int] = (8, 16, 32, 64, 128),
        classes: int = 2,
        dropout: float = 0.5,
        attention: bool = True,
    ) -> None:
        super().__init__()
        self.encoder = nn.Sequential()
        for before, width in zip((1, *channels), channels, strict=False):
            for inputs in (before, width):
                self.encoder.append(nn.Conv3d(inputs, width, 3, padding=1, bias=False))
                self.encoder.append(DomainNorm(width))
                self.encoder.append(nn.ReLU(inplace=True))
            self.encoder.append(nn.MaxPool3d(2))
        self.attention = Attention() if attention else None
        features = channels[-1] * math.prod(side >> len(channels) for side in shape)
        self.classifier = head(features, classes, dropout)
        self.discriminator = head(features, 2, dropout)

    def forward(self, x: Tensor, target: bool = False) -> tuple[Tensor, Tensor | None]:
        """The features that both heads read, and the attention map."""
        for layer in self.encoder:
            x = layer(x, target) if isinstance(layer, DomainNorm) else layer(x)
        if self.attention is None:
            return x.flatten(1), None
        attention = self.attention(x)
        return (x * attention).flatten(1), attention


class Pooled(nn.Module):
    """Any encoder, with a linear head on each channel's mean. A `sided` one is told that it sees the source."""

    def __init__(self, encoder: nn.Module, width: int, sided: bool) -> None:
        super().__init__()
        self.encoder, self.classifier, self.sides = encoder, nn.Linear(width, 2), [(0,)] * sided

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        x = self.encoder(x, *self.sides)
        return x.mean((2, 3, 4)) if x.ndim == 5 else x, None


@dataclass(frozen=True)
class Setup:
    tuned: bool = False  # fused Adam, cudnn.benchmark, and bfloat16 where the hardware has it
    channels_last: bool = False
    compiled: bool = False


# An expert tries their three and keeps the fastest. On Zen 3 a compiled step is, though a short job never
# earns back the minute spent compiling (which needs a C++ compiler).
SETUPS = {
    "stock": Setup(),
    "expert": Setup(tuned=True, channels_last=True, compiled=True),
    "expert-eager": Setup(tuned=True, channels_last=True),
    "expert-contiguous": Setup(tuned=True),
}


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


class Learner:
    """A network, its optimiser and the training step, in one of the `SETUPS`."""

    def __init__(
        self, network: Network | Pooled, setup: Setup, device: torch.device, rate: float = 1e-4
    ) -> None:
        torch.backends.cudnn.benchmark = setup.tuned
        self.device, self.bfloat16 = device, setup.tuned and has_bfloat16(device)
        self.layout = torch.channels_last_3d if setup.channels_last else torch.contiguous_format
        self.network = network.to(device, memory_format=self.layout)  # type: ignore[call-overload]
        self.forward = torch.compile(self.network) if setup.compiled else self.network
        self.optimiser = torch.optim.Adam(self.network.parameters(), rate, fused=setup.tuned or None)

    def upload(self, x: Tensor) -> Tensor:
        return x.to(self.device, non_blocking=True, memory_format=self.layout)

    def step(
        self, source: Tensor, labels: Tensor, target: Tensor | None = None, alpha: float = 0, beta: float = 0
    ) -> Tensor:
        """One update, on the classification loss alone if there is no `target`. Returns the loss."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            features, attention = self.forward(self.upload(source))
            loss = F.cross_entropy(self.network.classifier(features), labels)
            if target is not None:
                others, their_attention = self.forward(self.upload(target), True)
                logits = self.network.discriminator(Reversal.apply(torch.cat([features, others]), beta))
                is_source = torch.cat([torch.ones_like(labels), labels.new_zeros(len(target))])
                loss = loss + F.cross_entropy(logits, is_source)
                if attention is not None:
                    loss = loss + alpha * F.mse_loss(attention, their_attention)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return loss.detach()
