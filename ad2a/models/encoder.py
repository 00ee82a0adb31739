"""The convolutional encoder of AD²A and VoxCNN."""

from collections.abc import Sequence

from torch import Tensor, nn

from ad2a.models.norm import SidedNorm


class Encoder(nn.Module):
    """Stages of 3³ convolutions, each with batch norm and ReLU; 2³ max pooling ends a stage.

    The layers are numbered as in an `nn.Sequential` of the plain modules, so the weights load into one.
    """

    def __init__(self, stages: Sequence[Sequence[int]]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        channels = 1
        for widths in stages:
            for width in widths:
                layers += [nn.Conv3d(channels, width, 3, padding=1, bias=False), SidedNorm(width), nn.ReLU()]
                channels = width
            layers.append(nn.MaxPool3d(2))
        for index, layer in enumerate(layers):
            self.add_module(str(index), layer)

    def forward(self, x: Tensor, sides: tuple[int, ...]) -> Tensor:
        """Encode `x` [N, 1, D, H, W], which holds one equal, consecutive group of scans per side."""
        for layer in self.children():
            x = layer(x, sides) if isinstance(layer, SidedNorm) else layer(x)
        return x
