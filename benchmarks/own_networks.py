"""Networks as a user would write them, for `benchmarks.step --network`."""

from torch import Tensor, nn


class Stack(nn.Sequential):
    """Convolutions, batch norm, ReLU and pooling, with torch's defaults."""

    def __init__(self) -> None:
        super().__init__()
        for inputs, width in zip((1, 16, 32, 64), (16, 32, 64, 128), strict=True):
            convolution = nn.Conv3d(inputs, width, 3, padding=1)
            self.extend([convolution, nn.BatchNorm3d(width), nn.ReLU(inplace=True), nn.MaxPool3d(2)])


class Residual(nn.Module):
    """Strides, group norm and shortcuts, none of which the kernels have."""

    def __init__(self) -> None:
        super().__init__()
        widths = (16, 32, 64, 128)
        self.halvings = nn.ModuleList(
            nn.Conv3d(a, b, 3, 2, 1) for a, b in zip((1, *widths), widths, strict=False)
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GroupNorm(4, width), nn.GELU(), nn.Conv3d(width, width, 3, padding=1))
            for width in widths
        )

    def forward(self, x: Tensor) -> Tensor:
        for halve, block in zip(self.halvings, self.blocks, strict=True):
            x = halve(x)
            x = x + block(x)
        return x
