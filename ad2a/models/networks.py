"""One network for all variants: an encoder, and by flags attention and a domain discriminator."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ad2a.identity import seed_for
from ad2a.models import alexnet, resnets
from ad2a.models.architecture import Architecture
from ad2a.models.encoder import Encoder
from ad2a.models.norm import SidedNorm
from ad2a.models.parts import Attention, head

SOURCE, TARGET = 0, 1
# An encoder, the number of features that it gives, and the classifier that reads them.
Parts = tuple[nn.Module, int, nn.Sequential]


def _convolutional(plan: Architecture, stages: Sequence[Sequence[int]]) -> Parts:
    width = stages[-1][-1] * math.prod(side >> len(stages) for side in plan.shape)
    return Encoder(stages), width, head(width, plan.classes, plan.dropout)


def _linear(plan: Architecture, encoder: nn.Module, width: int) -> Parts:
    return encoder, width, nn.Sequential(nn.Linear(width, plan.classes))


NETWORKS: dict[str, Callable[[Architecture], Parts]] = {
    "ADN": lambda plan: _convolutional(plan, [(width, width) for width in plan.channels]),
    "VoxCNN": lambda plan: _convolutional(plan, [(8, 8), (16, 16), (32, 32, 32), (64, 64, 64)]),
    "AlexNet": lambda plan: _linear(plan, alexnet.AlexNet(plan.shape, plan.dropout), alexnet.WIDTH),
    "ResNet18-2D": lambda plan: _linear(plan, resnets.ResNet18(plan.coronal), resnets.WIDTH),
    "ResNet22-3D": lambda plan: _linear(plan, resnets.ResNet22(), resnets.WIDTH),
}


class Network(nn.Module):
    def __init__(self, plan: Architecture, seed: int = 0, adapts: bool = False) -> None:
        super().__init__()
        self.encoder, width, self.classifier = NETWORKS[plan.model](plan)
        self.attention = Attention() if plan.attention else None
        self.discriminator = head(width, 2, plan.dropout) if adapts else None
        # Each layer has a stream of its own, so variants with one seed start alike where they are alike.
        for name, module in self.named_modules():
            if reset := getattr(module, "reset_parameters", None):
                torch.default_generator.manual_seed(seed_for(seed, "weights", name))
                reset()

    def forward(self, x: Tensor, sides: tuple[int, ...]) -> tuple[Tensor, Tensor | None]:
        """What the heads read, [N, features], and the attention map, [N, 1, d, h, w].

        The batch is `len(sides)` equal groups, each normalised as SOURCE or TARGET.
        """
        maps = self.encoder(x, sides)
        if self.attention is None:
            return maps.flatten(1), None
        attention = self.attention(maps)
        return (maps * attention).flatten(1), attention

    def share_statistics(self) -> None:
        """A model that has seen no target scan scores them with the source's statistics."""
        for module in self.modules():
            if isinstance(module, SidedNorm):
                module.share_statistics()
