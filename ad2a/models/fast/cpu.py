"""The whole encoder as one autograd function, for float32 on a CPU.

Only raw convolution outputs are stored. A convolution sums its output for batch norm as it writes it, and
the next one applies that norm and the ReLU as it reads. Pooling comes before both, since they keep the order
of values (or reverse it, where gamma is negative).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ad2a.models.fast import Layer, operations
from ad2a.models.fast.operations import Allocate, Lazy, empty, lazy, reuse
from ad2a.models.fast.simd import LANES
from ad2a.models.norm import EPS, MOMENTUM, Norm

# The first convolution is as large as any, yet costs a twentieth of a step. Above this size it lends its
# memory, first to the later stages and then to its own gradient, and is computed again after each. That saves
# over a third of a step's memory, and changes no result.
LEND_BYTES = 200e6


def encode(x: Tensor, layers: Sequence[Layer], sides: tuple[int, ...]) -> Tensor:
    parameters = []
    for index, (convolution, norm, _) in enumerate(layers):
        weight: Tensor = convolution.weight
        gamma: Tensor = norm.weight
        beta: Tensor = norm.bias
        # The kernels work on whole vectors of channels. The channels added here stay zero throughout.
        spare_out, spare_in = -len(weight) % LANES, -weight.shape[1] % LANES if index else 0
        if spare_out or spare_in:
            weight = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, spare_in, 0, spare_out))
            gamma, beta = F.pad(gamma, (0, spare_out)), F.pad(beta, (0, spare_out))
        parameters += [weight, gamma, beta]
    features = _Encode.apply(x, layers, sides, torch.is_grad_enabled(), *parameters)
    return features.permute(0, 4, 1, 2, 3)[:, : len(layers[-1].norm.weight)]


class _Record(NamedTuple):
    """What a layer's backward pass needs."""

    volume: Lazy  # its input
    y: np.ndarray  # its convolution
    kept: np.ndarray  # y, pooled if the layer ends a stage
    mean: np.ndarray  # [N, C], like the next
    inverse_std: np.ndarray
    training: bool


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        layers: Sequence[Layer],
        sides: tuple[int, ...],
        record: bool,
        *parameters: Tensor,
    ) -> Tensor:
        ctx.records, ctx.groups, ctx.lent = [], len(sides), False
        ctx.plan = []
        allocate: Allocate = empty
        volume = lazy(x[:, 0, ..., None].contiguous().numpy())
        # Only the first two layers find empty space constant. Further on, the padding has left its mark.
        spans = list(operations.spans_near(volume.x))[: 1 if layers[0].pooled else 2]
        ctx.spans, ctx.sparse = spans[0], len(spans) == 2
        for (_, norm, pooled), (weight, gamma, beta) in zip(layers, _by_layer(parameters), strict=True):
            y, sums = operations.convolve(volume, weight, allocate, spans.pop(0) if spans else None)
            if len(ctx.records) == 1 and not layers[0].pooled and volume.x.nbytes > LEND_BYTES:
                allocate, ctx.lent = reuse(volume.x), True
            mean, variance = _statistics(norm, sides, sums / y[0, ..., 0].size, y[..., 0].size // len(sides))
            inverse_std = (variance + EPS) ** -0.5
            kept = operations.pool(y, gamma, allocate) if pooled else y
            if record:
                ctx.plan.append((pooled, None if norm.training else (mean, variance)))
                ctx.records.append(_Record(volume, y, kept, mean, inverse_std, norm.training))
            volume = lazy(kept, gamma * inverse_std, beta - mean * gamma * inverse_std)
            del y  # scoring holds only what the next layer reads
        scale, shift = volume.terms.swapaxes(0, 1)[:, :, None, None, None]
        features = torch.from_numpy(np.maximum(volume.x * scale + shift, 0))
        ctx.save_for_backward(features, x, *parameters)
        return features

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, x, *parameters = ctx.saved_tensors
        # The kernels' backward pass reuses its memory, so it runs once, and it has no gradient of its own.
        if not ctx.records or torch.is_grad_enabled():
            return None, None, None, None, *_plain_gradients(x, parameters, ctx.plan, ctx.groups, gradient)
        features, gradient = features.detach(), gradient.detach()
        g = np.ascontiguousarray(np.where(features.numpy() > 0, gradient.numpy(), 0))
        sums = np.stack([each.sum((1, 2, 3), np.float64) for each in (g, g * ctx.records[-1].kept)], 1)
        gradients: list[np.ndarray] = []
        by_layer = _by_layer(parameters)
        for weight, gamma, _ in reversed(by_layer):
            volume, y, kept, mean, inverse_std, training = ctx.records.pop()
            d_beta, d_gamma = sums[:, 0], (sums[:, 1] - mean * sums[:, 0]) * inverse_std
            scale = gamma * inverse_std
            # In training, each voxel also moves its group's mean and variance.
            share = scale * training / y[0, ..., 0].size
            slope = -share * inverse_std * _group_mean(d_gamma, ctx.groups)
            d_y = lazy(g, scale, -share * _group_mean(d_beta, ctx.groups) - slope * mean, slope, y=kept)
            if kept is not y:
                d_y = operations.unpool(d_y, y)
            # The first layer's gradient is needed only within its own spans.
            spans = ctx.spans if len(ctx.records) == 1 and ctx.sparse and kept is not y else None
            if not ctx.records:
                d_weight = operations.weight_gradient(d_y, volume, ctx.spans)
            elif len(ctx.records) == 1 and ctx.lent:
                first = ctx.records[0]
                operations.convolve(first.volume, by_layer[0][0], reuse(first.y), ctx.spans)
                g, sums, d_weight = operations.convolve_back(d_y, weight, volume, reuse(first.y), spans)
                y, _ = operations.convolve(first.volume, by_layer[0][0], reuse(y), ctx.spans)
                ctx.records[0] = first._replace(y=y, kept=y)
            else:
                g, sums, d_weight = operations.convolve_back(d_y, weight, volume, empty, spans)
            gradients[:0] = d_weight, d_gamma.sum(0), d_beta.sum(0)
        return None, None, None, None, *(torch.from_numpy(each.astype(np.float32, "C")) for each in gradients)


def _plain_gradients(
    x: Tensor,
    parameters: Sequence[Tensor],
    plan: Sequence[tuple[bool, tuple[np.ndarray, np.ndarray] | None]],
    groups: int,
    gradient: Tensor,
) -> list[Tensor | None]:
    """By torch's own operations, for a loss that takes gradients itself.

    `plan` says for each layer whether it pools, and gives each scan's statistics unless they are the batch's.
    """
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views of their own, so that no gradient here flows on from one parameter to another that it is made of.
        parameters = [own.view_as(own) for own in parameters]
        for index, (pooled, fixed) in enumerate(plan):
            weight, gamma, beta = parameters[3 * index : 3 * index + 3]
            x = F.conv3d(x, weight, padding=1)
            if fixed:
                mean, variance = (torch.from_numpy(own).float()[..., None, None, None] for own in fixed)
                x = (x - mean) * (variance + EPS).rsqrt() * gamma.view(-1, 1, 1, 1) + beta.view(-1, 1, 1, 1)
            else:
                x = torch.cat(
                    [F.batch_norm(own, None, None, gamma, beta, True, eps=EPS) for own in x.chunk(groups)]
                )
            x = (F.max_pool3d(x, 2) if pooled else x).relu()
        wanted = [own for own in parameters if own.requires_grad]
        found = iter(torch.autograd.grad(x, wanted, gradient.permute(0, 4, 1, 2, 3), create_graph=again))
    return [next(found) if own.requires_grad else None for own in parameters]


def _by_layer(parameters: Sequence[Tensor]) -> list[list[np.ndarray]]:
    return [[each.detach().numpy() for each in parameters[i : i + 3]] for i in range(0, len(parameters), 3)]


def _group_mean(values: np.ndarray, groups: int) -> np.ndarray:
    """Replace each scan's row by the mean of its group's rows."""
    size = len(values) // groups
    return (values.reshape(groups, size, -1).sum(1) / size).repeat(size, 0)


def _statistics(
    norm: Norm, sides: tuple[int, ...], moments: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance that normalise each scan, from its mean y and y²; groups have `count` voxels."""
    mean, square = _group_mean(moments[:, 0], len(sides)), _group_mean(moments[:, 1], len(sides))
    variance = np.maximum(square - mean**2, 0)
    size, channels = len(mean) // len(sides), len(norm.weight)
    for group, side in enumerate(sides):
        running_mean, running_variance = (each.numpy() for each in norm.statistics(side))
        if norm.training:
            unbiased = variance[group * size, :channels] * count / (count - 1)
            running_mean += MOMENTUM * (mean[group * size, :channels] - running_mean)
            running_variance += MOMENTUM * (unbiased - running_variance)
        else:
            own = np.s_[group * size : (group + 1) * size, :channels]
            mean[own], variance[own] = running_mean, running_variance
    return mean, variance
