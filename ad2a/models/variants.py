"""The table of variants: the paper's four, and the baselines. Imports no torch, so the driver starts fast."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ad2a.errors import suggest

PAPER = {"alpha": 0.5, "beta": 0.1}
PAPER_GRID = (0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
TRAINING = ("learning_rate", "weight_decay", "dropout", "finetune")
ADAPTING = (*TRAINING, "target_scans")
RESNET = ("learning_rate", "weight_decay", "finetune")


@dataclass(frozen=True)
class Variant:
    name: str
    model: str  # a key of models.networks.NETWORKS, or a method of models.shallow
    parameters: tuple[str, ...]  # any other is not sampled for it, and is empty in its results
    reads: Literal["volumes", "features", "covariates"] = "volumes"
    attention: bool = False
    adapts: bool = False  # unlabelled target scans take part in training
    control: str | None = None  # the variant that it is, without adaptation
    defaults: Mapping[str, float] = field(default_factory=dict)  # of [train]; the study overrides them
    fixed: Mapping[str, float] = field(default_factory=dict)
    bytes_per_voxel: int = 200  # training memory on a CPU, for each voxel of a batch

    @property
    def is_network(self) -> bool:
        return self.reads == "volumes"


def _adapted(method: str, *parameters: str) -> Variant:
    return Variant(method, method, ("C", "target_scans", *parameters), "features", adapts=True, control="LR")


VARIANTS = {
    variant.name: variant
    for variant in [
        Variant("ADN", "ADN", TRAINING),
        Variant("ADN-T", "ADN", TRAINING, attention=True),
        Variant("AD2A-S", "ADN", ("beta", *ADAPTING), adapts=True, control="ADN"),
        Variant("AD2A", "ADN", ("alpha", "beta", *ADAPTING), attention=True, adapts=True, control="ADN-T"),
        Variant(
            "AdaBN",
            "ADN",
            ADAPTING,
            attention=True,
            adapts=True,
            control="ADN-T",
            fixed={"alpha": 0, "beta": 0},
        ),
        Variant("VoxCNN", "VoxCNN", TRAINING),
        Variant("DANN", "AlexNet", ("beta", *ADAPTING), adapts=True, bytes_per_voxel=60),
        Variant(
            "ResNet18-2D",
            "ResNet18-2D",
            RESNET,
            defaults={"weight_decay": 0.01, "epochs": 36, "patience": 8, "batch_size": 16},
            bytes_per_voxel=10,
        ),
        Variant(
            "ResNet22-3D",
            "ResNet22-3D",
            RESNET,
            defaults={
                "learning_rate": 1e-3,
                "weight_decay": 1e-4,
                "epochs": 36,
                "patience": 8,
                "batch_size": 4,
            },
            bytes_per_voxel=1500,
        ),
        Variant("LR", "LR", ("C",), "features"),
        _adapted("TCA", "dimensions"),
        _adapted("SA", "dimensions"),
        _adapted("GFK", "dimensions"),
        _adapted("CORAL"),
        _adapted("ComBat"),
        Variant("Covariates", "LR", ("C",), "covariates"),
    ]
}


def variant_name(text: str) -> str:
    """The table's spelling of a name, in any letter case and with ² or 2."""
    for name in VARIANTS:
        if name.casefold() == text.strip().replace("²", "2").casefold():
            return name
    raise ValueError(f"unknown variant {text!r}. {suggest(text, VARIANTS)}")
