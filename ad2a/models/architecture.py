"""All that is needed to build a network, as plain values."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    model: str  # a key of models.networks.NETWORKS
    shape: tuple[int, ...]
    classes: int = 2
    channels: tuple[int, ...] = (8, 16, 32, 64, 128)
    attention: bool = False
    dropout: float = 0.5
    coronal: int = 0  # the slice that a 2D network reads
