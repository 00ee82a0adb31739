"""The four steps: skull stripping, bias correction, registration and tissue segmentation."""

from functools import cache
from typing import Any

import numpy as np
import SimpleITK as sitk

from ad2a.data.preprocess.images import at_resolution, resample, to_array, to_image, voxel_sizes
from ad2a.data.preprocess.template import template
from ad2a.data.volumes import Volume

BRAIN_ML = (600, 2600)
REGISTRATION_MM = (8.0, 4.0)
# Registration measures space in brain radii. A step in the matrix and an equal one in the translation then
# move the cortex equally far, and one step length suits them all.
_TO_RADII = np.diag([1 / 60, 1 / 60, 1 / 60, 1])
# The share of the tissue priors that is flat, so that a shrunken brain is not given the template's cortex.
_FLAT_PRIOR = 0.5


class Failure(Exception):
    """A scan that a step can make nothing of. The message is shown to the user."""


def brain_mask(head: Volume) -> np.ndarray:
    extractor = _deepbet()
    try:
        return extractor.postprocess(extractor.run_model(head.data) > 0.5).astype(bool)
    except (AssertionError, ValueError):  # deepbet's two ways of finding nothing
        raise Failure("no brain was found in it") from None


@cache
def _deepbet() -> Any:
    from deepbet import BrainExtraction

    return BrainExtraction(no_gpu=True)


def check_size(brain_ml: float) -> None:
    if not BRAIN_ML[0] <= brain_ml <= BRAIN_ML[1]:
        raise Failure(
            f"its brain mask holds {brain_ml:.0f} ml, outside {BRAIN_ML[0]} to {BRAIN_ML[1]}: "
            "look for a wrong voxel size or a scan that is not a whole T1 head"
        )


def crop_to(mask: np.ndarray, head: Volume) -> tuple[Volume, np.ndarray]:
    """The head and its mask in a box around the brain, which is a quarter of a typical field of view."""
    margins = np.ceil(10 / voxel_sizes(head.affine)).astype(int)
    where = np.nonzero(mask)
    box = tuple(slice(max(i.min() - m, 0), i.max() + m + 1) for i, m in zip(where, margins, strict=True))
    affine = head.affine.copy()
    affine[:, 3] = head.affine @ [*(part.start for part in box), 1]
    return Volume(head.data[box], affine), mask[box]


def correct_bias(head: Volume, mask: np.ndarray) -> Volume:
    """The brain alone, divided by N4's field, which is smooth enough to be fitted on voxels of about 6 mm."""
    lowest = head.data[mask].min()
    image = to_image(Volume(head.data - min(lowest, 0), head.affine))  # N4 takes logarithms
    inside = (to_image(Volume(mask, head.affine)) > 0) & (image > 0)
    shrink = [max(1, round(6 / size)) for size in image.GetSpacing()]
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations([20, 20, 20])
    n4.Execute(sitk.Shrink(image, shrink), sitk.Shrink(inside, shrink))
    field = np.exp(to_array(n4.GetLogBiasFieldAsImage(image)))
    return Volume(np.where(mask, to_array(image) / field, np.float32(0)), head.affine)


def register(brain: Volume) -> np.ndarray:
    """The 4×4 affine from the template's millimetres to the scan's."""
    levels = []
    for millimetres in REGISTRATION_MM:
        pair = template(millimetres), resample(brain, at_resolution(brain, millimetres))
        levels.append([to_image(Volume(volume.data, _TO_RADII @ volume.affine)) for volume in pair])
    moments = sitk.CenteredTransformInitializerFilter.MOMENTS
    centred = sitk.CenteredTransformInitializer(*levels[0], sitk.Similarity3DTransform(), moments)
    rough = sitk.Similarity3DTransform(centred)
    _fit(rough, *levels[0])
    full = sitk.AffineTransform(rough.GetMatrix(), rough.GetTranslation(), rough.GetCenter())
    for level in levels:
        _fit(full, *level)
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(full.GetMatrix(), (3, 3))
    affine[:3, 3] = full.TransformPoint((0.0, 0.0, 0.0))
    return np.linalg.inv(_TO_RADII) @ affine @ _TO_RADII


def _fit(transform: sitk.Transform, fixed: sitk.Image, moving: sitk.Image) -> None:
    """Every voxel is used, so nothing is random."""
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(
        learningRate=fixed.GetSpacing()[0] / 4,
        minStep=5e-4,
        numberOfIterations=100,
        gradientMagnitudeTolerance=1e-10,
    )
    method.SetInitialTransform(transform, inPlace=True)
    method.Execute(fixed, sitk.ConstantPad(moving, [4] * 3, [4] * 3))


def grey_matter(brain: Volume, mask: np.ndarray, to_scan: np.ndarray) -> Volume:
    """Each voxel's probability of grey matter, on the scan's own grid.

    A mixture of three Gaussians (CSF, grey, white) with the template's tissue maps as priors, fitted by EM.
    They share one variance, so that no class wins in both tails.
    """
    grid, to_template = brain.grid, np.linalg.inv(to_scan)
    grey, white = (
        resample(template(2.0, part), grid, to_template).data[mask] for part in ("gm_template", "wm_template")
    )
    atlas = np.stack([np.maximum(1 - grey - white, 0), grey, white])  # [3, voxels]
    priors = (1 - _FLAT_PRIOR) * atlas + _FLAT_PRIOR / 3
    values = brain.data[mask]
    values = np.minimum(values / np.quantile(values, 0.99), 1).astype(np.float32)  # vessels are outliers

    def posterior(some: slice) -> np.ndarray:
        distance = (values[some] - means) ** 2 / (2 * variance)
        joint = priors[:, some] * np.exp(distance.min(0) - distance)
        return joint / joint.sum(0)

    sample = slice(None, None, max(1, len(values) // 100_000))
    weights = atlas[:, sample]
    for _ in range(30):
        means = (weights * values[sample]).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
        variance = (weights * (values[sample] - means) ** 2).sum() / weights.sum() + 1e-6
        weights = posterior(sample)
    if not means[0] < means[1] < means[2]:
        raise Failure("its contrast is not that of a T1 scan")
    probability = np.zeros(mask.shape, np.float32)
    probability[mask] = posterior(slice(None))[1]
    return Volume(probability, brain.affine)
