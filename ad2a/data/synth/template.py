"""The 1 mm MNI template that ships inside nilearn, and the tissue that disease takes from it."""

import importlib.util
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from scipy import ndimage

Box = tuple[tuple[int, int], ...]  # MNI millimetres, ends included

CORNER = (-98, -134, -72)  # of the template's first voxel
BRAIN: Box = ((-74, 74), (-109, 75), (-72, 84))
# The long axis of the right hippocampus, from the amygdala to the tail. The template is symmetric.
HIPPOCAMPUS = np.array([(23, -5, -20), (26, -15, -19), (30, -26, -12), (25, -37, -2)])
HIPPOCAMPUS_RADIUS = 8.0


@dataclass(frozen=True)
class Tissue:
    """The share of each 1 mm voxel of a box that is grey and that is white matter."""

    box: Box
    grey: np.ndarray
    white: np.ndarray

    @property
    def millilitres(self) -> float:
        return float(self.grey.sum() + self.white.sum()) / 1000


def axes(box: Box) -> list[np.ndarray]:
    return [np.arange(low, high + 1, dtype=np.float32) for low, high in box]


@cache
def _template(kind: str) -> np.ndarray:
    # Found without importing nilearn, which takes longer than making a small cohort.
    package = importlib.util.find_spec("nilearn")
    assert package and package.origin
    folder = Path(package.origin).parent / "datasets" / "data"
    image = nib.Nifti1Image.from_filename(folder / f"mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz")
    return np.ascontiguousarray(cast(ArrayProxy, image.dataobj).get_unscaled())


def _cut(kind: str, box: Box) -> np.ndarray:
    return _template(kind)[tuple(slice(a - c, b - c + 1) for (a, b), c in zip(box, CORNER, strict=True))]


def inside(box: Box = BRAIN) -> np.ndarray:
    """The brain with its fluid: the template is skull-stripped."""
    return _cut("t1", box) > 0


def tissue(box: Box = BRAIN) -> Tissue:
    scale = inside(box) / np.float32(255)
    return Tissue(box, _cut("gm", box) * scale, _cut("wm", box) * scale)


def _hippocampus() -> list[Tissue]:
    """Grey matter lost as the hippocampus and amygdala shrink towards their axis."""
    box = ((-40, 40), (-47, 5), (-30, 8))
    x, y, z = np.ix_(*axes(box))
    along = np.linspace(0, len(HIPPOCAMPUS) - 1, 16)
    spine = np.stack([np.interp(along, range(len(HIPPOCAMPUS)), c) for c in HIPPOCAMPUS.T], 1)
    squares = [(abs(x) - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 for a, b, c in spine.astype(np.float32)]
    distance = np.sqrt(np.minimum.reduce(squares))
    grey = tissue(box).grey * (distance < HIPPOCAMPUS_RADIUS)
    return [Tissue(box, grey * (distance >= radius), 0 * grey) for radius in (7, 6, 4.5, 0)]


def _ventricles() -> list[Tissue]:
    """Tissue lost as the walls of the lateral ventricles move outwards."""
    box = ((-46, 46), (-78, 42), (-14, 44))
    x, y, z = np.ix_(*axes(box))
    brain = tissue(box)
    fluid = inside(box) & (brain.grey + brain.white < 0.5)
    # Below and behind the thalamus, fluid near the midline is a cistern and no ventricle.
    parts, _ = ndimage.label(fluid & (z > -4) & (abs(x) > np.where((y < -20) & (z < 16), 14, 1)))
    bodies = [parts[side - box[0][0], -box[1][0], 22 - box[2][0]] for side in (-8, 8)]
    distance = ndimage.distance_transform_edt(~np.isin(parts, bodies))
    return [
        Tissue(box, brain.grey * (distance <= mm), brain.white * (distance <= mm)) for mm in (1.5, 3, 5, 8)
    ]


def _cortex() -> list[Tissue]:
    """Grey matter of the temporal lobes and the precuneus, where the cortex thins most."""
    box = ((-74, 74), (-92, 28), (-52, 64))
    x, y, z = np.ix_(*axes(box))

    def around(centre: tuple[int, int, int], width: tuple[int, int, int]) -> np.ndarray:
        gx, gy, gz = (
            np.exp(-(((v - c) / w) ** 2)) for v, c, w in zip((abs(x), y, z), centre, width, strict=True)
        )
        return gx * gy * gz

    weight = np.maximum(around((44, -14, -22), (26, 30, 18)), around((6, -56, 34), (14, 18, 16)))
    grey = tissue(box).grey * weight
    return [Tissue(box, grey, 0 * grey)]


@cache
def losses() -> dict[str, list[Tissue]]:
    """For each structure, the tissue that has turned to fluid at a few growing degrees of atrophy."""
    return {"hippocampus": _hippocampus(), "ventricles": _ventricles(), "cortex": _cortex()}
