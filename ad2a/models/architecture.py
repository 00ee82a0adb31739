"""All that is needed to build a network, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass

from ad2a.data.frame import Frame
from ad2a.data.settings import Setting
from ad2a.models.variants import Variant

CORONAL = 88 / 145  # the slice of ResNet18-2D in its paper, from the back of an uncropped scan


@dataclass(frozen=True)
class Architecture:
    model: str  # a key of models.networks.NETWORKS
    shape: tuple[int, ...]
    classes: int = 2
    channels: tuple[int, ...] = (8, 16, 32, 64, 128)
    attention: bool = False
    dropout: float = 0.5
    coronal: int = 0  # the slice that a 2D network reads


def architecture_of(
    variant: Variant,
    parameters: Mapping[str, float],
    frame: Frame,
    setting: Setting,
    channels: tuple[int, ...],
) -> Architecture:
    """What a network ignores is left out, so that it cannot keep equal stages from being shared."""
    coronal = min(max(round(CORONAL * frame.grid.shape[1]) - frame.box[1][0], 0), frame.shape[1] - 1)
    return Architecture(
        variant.model,
        frame.shape,
        len(setting.classes),
        channels if variant.model == "ADN" else (),
        variant.attention,
        parameters.get("dropout", 0.0),
        coronal if variant.model == "ResNet18-2D" else 0,
    )
