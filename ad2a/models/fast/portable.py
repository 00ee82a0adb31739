"""The encoder in plain PyTorch operations, for GPUs and bfloat16. Nothing here waits for the device.

The narrow first layers take most of the time, since eight channels fill little of a vector or a tensor core.
But a channels-last tensor of C channels is also, with no copy, one of fold·C channels and fewer voxels.
"""

from collections.abc import Sequence
from math import gcd
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from ad2a.models.fast import Layer
from ad2a.models.norm import EPS, MOMENTUM, normalised

NARROW = 16  # wider layers are small, and there torch's batch norm wins by launching fewer kernels
FOLDED_CHANNELS = 512


def encode(x: Tensor, layers: Sequence[Layer], sides: tuple[int, ...]) -> Tensor:
    for convolution, norm, pooled in layers:
        if norm.training and convolution.out_channels <= NARROW:
            # With gamma's sign moved into the filter, the largest raw value is the largest after the norm.
            sign = torch.ones_like(norm.weight).copysign(norm.weight.detach())
            y = _convolve(x, convolution.weight * sign.view(-1, 1, 1, 1, 1))
            mean, variance = _statistics(y.detach(), len(sides))
            count = y[:, 0].numel() // len(sides)
            for group, side in enumerate(sides):
                running_mean, running_variance = norm.statistics(side)
                running_mean.lerp_(mean[group] * sign, MOMENTUM)
                running_variance.lerp_(variance[group] * (count / (count - 1)), MOMENTUM)
            x = _NormPoolRelu.apply(y, norm.weight * sign, norm.bias, mean, variance, pooled)
        else:
            x = normalised(_convolve(x, convolution.weight), norm, sides)
            x = (F.max_pool3d(x, 2) if pooled else x).relu_()
    return x


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    """A channels-last convolution. One from 1 to C channels runs as one from 4 to 4·C, if W allows."""
    fold = gcd(x.shape[4], 4) if x.shape[1] == 1 else 1
    if fold > 1:
        # Output voxel i of a fold reads voxels i − 1 to i + 1, among three folds of input.
        shifted = torch.cat([F.pad(weight[:, 0], (fold - 1 + i, 2 * fold - 2 - i)) for i in range(fold)])
        weight = shifted.unflatten(3, (3, fold)).movedim(4, 1)
        x = x[:, 0].unflatten(3, (-1, fold)).movedim(4, 1)
    y = F.conv3d(x, weight.to(memory_format=torch.channels_last_3d), padding=1)
    return y.movedim(1, 4).contiguous().view(len(y), *y.shape[2:4], fold * y.shape[4], -1).movedim(4, 1)


def _folded(y: Tensor, groups: int) -> Tensor:
    """View [N, C, D, H, W] as [groups, rows, fold·C], with the longest rows that divide it evenly."""
    channels, voxels = y.shape[1], y[:, 0].numel() // groups
    fold = next(fold for fold in range(FOLDED_CHANNELS // channels, 0, -1) if voxels % fold == 0)
    return y.movedim(1, 4).reshape(groups, -1, fold * channels)


def _unfolded(rows: Tensor, like: Tensor) -> Tensor:
    return rows.view(like.movedim(1, 4).shape).movedim(4, 1)


def _along(rows: Tensor, values: Tensor) -> Tensor:
    """Repeat `values` [groups, C] to broadcast against folded `rows`."""
    return values.to(rows.dtype).repeat(1, rows.shape[2] // values.shape[1])[:, None]


def _statistics(y: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """Each group's mean and variance [groups, C], pooled over the copies of a channel in the folded view."""
    rows = _folded(y, groups)
    # Running statistics that nobody reads: their type makes torch answer a bfloat16 input in float32.
    spare = rows.new_zeros(2, rows.shape[2], dtype=torch.promote_types(y.dtype, torch.float32))
    found = [part for group in rows for part in torch.batch_norm_update_stats(group, spare[0], spare[1], 0)]
    means, variances = torch.stack(found).view(groups, 2, -1, y.shape[1]).unbind(1)
    between, mean = torch.var_mean(means, 1, correction=0)
    return mean, variances.mean(1) + between


class _NormPoolRelu(torch.autograd.Function):
    """Batch norm in training (gamma ≥ 0), ReLU and optional pooling. Pooling goes first, to save work."""

    @staticmethod
    def forward(
        ctx: Any, y: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor, pooled: bool
    ) -> Tensor:
        kept, indices = F.max_pool3d(y, 2, return_indices=True) if pooled else (y, None)
        inverse_std = (variance + EPS).rsqrt()
        scale, rows = gamma * inverse_std, _folded(kept, len(mean))
        out = torch.empty_like(kept, memory_format=torch.channels_last_3d)
        shift = _along(rows, beta - mean * scale)
        torch.addcmul(shift, rows, _along(rows, scale), out=_folded(out, len(mean))).relu_()
        ctx.save_for_backward(y, kept, indices, out, mean, inverse_std, scale)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        y, kept, indices, out, mean, inverse_std, scale = ctx.saved_tensors
        groups, channels = mean.shape
        g = torch.ops.aten.threshold_backward(_folded(gradient, groups), _folded(out, groups), 0)
        means, inverse_stds = (each.repeat(1, g.shape[2] // channels) for each in (mean, inverse_std))
        sums = []
        for own, rows, m, i in zip(g, _folded(kept, groups), means, inverse_stds, strict=True):
            # Only gamma's and beta's gradients are asked for, and they do not depend on the weight given.
            wanted = [False, True, True]
            sums += torch.ops.aten.native_batch_norm_backward(
                own, rows, i, None, None, m, i, True, EPS, wanted
            )[1:]
        d_gamma, d_beta = torch.stack(sums).view(groups, 2, -1, channels).sum(2).unbind(1)

        # Each voxel also moves its group's mean and variance.
        share = scale / (y[:, 0].numel() // groups)
        slope = -share * inverse_std * d_gamma
        rows = _folded(y, groups)
        d_y = torch.addcmul(_along(rows, -share * d_beta - slope * mean), rows, _along(rows, slope))
        if indices is None:
            d_y.addcmul_(g, _along(g, scale))
        else:
            flat = len(y), -1, channels
            d_y.view(flat).scatter_add_(
                1, indices.movedim(1, 4).reshape(flat), g.mul_(_along(g, scale)).view(flat)
            )
        return _unfolded(d_y, y), d_gamma.sum(0), d_beta.sum(0), None, None, None
