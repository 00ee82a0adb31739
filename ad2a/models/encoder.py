"""The convolutional encoder of AD²A and VoxCNN."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ad2a.models.fast import Layer, gpu_obstacle, portable, suits_cpu_kernels
from ad2a.models.norm import SidedNorm


class Encoder(nn.Module):
    """Stages of 3³ convolutions, each with batch norm and ReLU; 2³ max pooling ends a stage.

    The modules hold the weights, numbered as in an `nn.Sequential` of the plain layers so that they load into
    one. They are not called one by one: `ad2a.models.fast` computes the same function sooner.
    """

    def __init__(self, stages: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.layers: list[Layer] = []
        modules: list[nn.Module] = []
        channels = 1
        for widths in stages:
            for position, width in enumerate(widths, 1):
                convolution, norm = nn.Conv3d(channels, width, 3, padding=1, bias=False), SidedNorm(width)
                self.layers.append(Layer(convolution, norm, pooled=position == len(widths)))
                modules += [convolution, norm, nn.ReLU()]
                channels = width
            modules.append(nn.MaxPool3d(2))
        for index, module in enumerate(modules):
            self.add_module(str(index), module)

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        halvings = sum(layer.pooled for layer in self.layers)
        return (self.layers[-1].convolution.out_channels, *(side >> halvings for side in shape))

    def forward(self, x: Tensor, sides: tuple[int, ...]) -> Tensor:
        """Encode `x` [N, 1, D, H, W], which holds one equal, consecutive group of scans per side."""
        shortest = 2 ** sum(layer.pooled for layer in self.layers)
        if x.ndim != 5 or x.shape[1] != 1 or min(x.shape[2:]) < shortest or not len(x) or len(x) % len(sides):
            raise ValueError(
                f"The encoder takes [N, 1, D, H, W], with N a multiple of {len(sides)} and each axis "
                f"at least {shortest} long; got {list(x.shape)}."
            )
        float32 = x.dtype == self.layers[0].convolution.weight.dtype == torch.float32
        usual = float32 and not x.requires_grad
        if usual and suits_cpu_kernels(x):
            from ad2a.models.fast import cpu  # loads numba, which a GPU worker never needs

            return cpu.encode(x, self.layers, sides)
        if usual and x.is_cuda and not gpu_obstacle():
            from ad2a.models.fast import gpu

            if gpu.takes(x, self.layers):
                return gpu.encode(x, self.layers, sides)
        return portable.encode(x, self.layers, sides)


def adn(channels: Sequence[int]) -> Encoder:
    return Encoder([(width, width) for width in channels])


def voxcnn() -> Encoder:
    return Encoder([(8, 8), (16, 16), (32, 32, 32), (64, 64, 64)])
