"""The MNI152 template (ICBM 2009a, symmetric), from the files in nilearn's wheel."""

from functools import cache
from typing import Literal

import numpy as np

from ad2a.data.preprocess.images import at_resolution, resample
from ad2a.data.volumes import Volume

Part = Literal["template", "brain_mask", "gm_template", "wm_template"]


@cache
def template(resolution: float, part: Part = "template") -> Volume:
    original = _original(part)
    return resample(original, at_resolution(original, resolution))


@cache
def _original(part: Part) -> Volume:
    from nilearn import datasets

    image = getattr(datasets, f"load_mni152_{part}")(resolution=1)
    return Volume(np.ascontiguousarray(image.dataobj, np.float32), image.affine)
