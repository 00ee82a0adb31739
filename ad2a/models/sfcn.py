"""The simple fully convolutional network (Peng et al., 2021)."""

import torch
from torch import Tensor, nn

from ad2a.models.fast import Layer, gains_by_kernels, suits_cpu_kernels
from ad2a.models.norm import SidedNorm
from ad2a.models.resnets import Chain
from ad2a.models.strides import halving_strides

WIDTHS = (1, 32, 64, 128, 256, 256)
FEATURES = 64


class SFCN(Chain):
    def __init__(self, shape: tuple[int, ...]) -> None:
        layers: list[nn.Module] = []
        quick: list[Layer] = []  # the first blocks, which the CPU kernels take
        for index, stride in enumerate(halving_strides(shape, len(WIDTHS) - 1)):
            inputs, width = WIDTHS[index : index + 2]
            convolution = nn.Conv3d(inputs, width, 3, padding=1, bias=False)
            layers += [convolution, norm := SidedNorm(width), nn.MaxPool3d(stride), nn.ReLU()]
            if stride == (2, 2, 2) and gains_by_kernels([side >> index for side in shape], width):
                quick.append(Layer(convolution, norm, pooled=True))
        super().__init__(
            *layers, nn.Conv3d(WIDTHS[-1], FEATURES, 1, bias=False), SidedNorm(FEATURES), nn.ReLU()
        )
        self.quick = quick
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (FEATURES,)

    def forward(self, x: Tensor, sides: tuple[int, ...]) -> Tensor:  # type: ignore[override]
        if not (self.quick and suits_cpu_kernels(x)):
            return super().forward(x, sides).mean((2, 3, 4))
        from ad2a.models.fast import cpu  # loads numba, which a GPU worker never needs

        rest = Chain(*list(self)[4 * len(self.quick) :])
        return rest(cpu.encode(x, self.quick, sides), sides).mean((2, 3, 4))
