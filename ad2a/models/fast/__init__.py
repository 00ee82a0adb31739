"""Two fast ways to compute the encoder's layers: `cpu` for float32 on a CPU, `portable` for all else."""

from typing import NamedTuple

from torch import nn

from ad2a.models.norm import SidedNorm


class Layer(NamedTuple):
    """A convolution, its batch norm and a ReLU; then 2³ max pooling, if it ends a stage."""

    convolution: nn.Conv3d
    norm: SidedNorm
    pooled: bool
