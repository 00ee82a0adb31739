"""Batch norm, ReLU and pooling on [N, D, H, W, C] volumes: one pass forward, and two back."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from ad2a.models.norm import EPS, MOMENTUM, Norm

BLOCK = 4096  # values that a program reads
# A group's `terms` are these, for each channel. Its activation is scale·y + shift, and batch norm's share of
# the gradient of y is slope·y + offset.
SCALE, SHIFT, MEAN, INVERSE_STD, SLOPE, OFFSET, TERMS = map(tl.constexpr, range(7))
SIZES = ["D", "H", "W", "voxels", "members", "channels", "groups", "sides", "parts", "training"]


class Normalised(NamedTuple):
    """What the backward pass needs."""

    y: Tensor
    terms: Tensor  # [group, term, C]
    kept: Tensor  # y, where it won the pooling
    winner: Tensor | None  # its place in the window, or -1 where the ReLU stopped it
    training: bool


@triton.jit
def _totals(sums: tensor, groups: tensor, group: tensor, parts: tensor) -> tuple[tensor, tensor]:
    """This program's channel of `sums` [C, 2, groups, parts], added up over one group's parts."""
    sums += (tl.program_id(0) * 2 * groups + group) * parts
    first, second = tl.zeros((2048,), tl.float64), tl.zeros((2048,), tl.float64)
    for start in range(0, parts, 2048):
        part = start + tl.arange(0, 2048)
        first += tl.load(sums + part, part < parts, 0)
        second += tl.load(sums + groups * parts + part, part < parts, 0)
    return tl.sum(first), tl.sum(second)


@triton.jit(do_not_specialize=SIZES)
def _forward_terms(
    sums: tensor, terms: tensor, gamma: tensor, beta: tensor, source_mean: tensor, source_variance: tensor,
    target_mean: tensor, target_variance: tensor, channels: tensor, groups: tensor, sides: tensor,
    parts: tensor, count: tensor, training: tensor, EPS: constexpr, MOMENTUM: constexpr,
) -> None:  # fmt: skip
    c, C = tl.program_id(0), tl.num_programs(0)
    real = c < channels
    for group in range(groups):
        running_mean, running_variance = source_mean + c, source_variance + c
        if (sides >> group) & 1:
            running_mean, running_variance = target_mean + c, target_variance + c
        mean, variance = tl.load(running_mean, real, 0), tl.load(running_variance, real, 1)
        if training:
            total, squares = _totals(sums, groups, group, parts)
            own_mean = (total / count).to(tl.float32)
            own_variance = tl.abs((squares - total * total / count) / count).to(tl.float32)
            unbiased = own_variance * count / (count - 1)
            tl.store(running_mean, mean + MOMENTUM * (own_mean - mean), real)
            tl.store(running_variance, variance + MOMENTUM * (unbiased - variance), real)
            mean, variance = own_mean, own_variance
        inverse_std = 1 / tl.sqrt(variance + EPS)
        scale = tl.load(gamma + c, real, 0) * inverse_std
        own = terms + group * TERMS * C + c
        tl.store(own + SCALE * C, scale)
        tl.store(own + SHIFT * C, tl.load(beta + c, real, 0) - mean * scale)
        tl.store(own + MEAN * C, mean)
        tl.store(own + INVERSE_STD * C, inverse_std)


@triton.jit(do_not_specialize=SIZES)
def _backward_terms(
    sums: tensor, terms: tensor, d_gamma: tensor, d_beta: tensor, groups: tensor, parts: tensor,
    count: tensor, training: tensor,
) -> None:  # fmt: skip
    c, C = tl.program_id(0), tl.num_programs(0)
    of_gamma, of_beta = 0.0, 0.0
    for group in range(groups):
        own = terms + group * TERMS * C + c
        inverse_std = tl.load(own + INVERSE_STD * C)
        total, centred = _totals(sums, groups, group, parts)
        own_beta, own_gamma = total.to(tl.float32), centred.to(tl.float32) * inverse_std
        # In training, each voxel also moves its group's mean and variance.
        share = tl.load(own + SCALE * C) * training / count
        slope = -share * inverse_std * own_gamma
        tl.store(own + SLOPE * C, slope)
        tl.store(own + OFFSET * C, -share * own_beta - slope * tl.load(own + MEAN * C))
        of_gamma, of_beta = of_gamma + own_gamma, of_beta + own_beta
    tl.store(d_gamma + c, of_gamma)
    tl.store(d_beta + c, of_beta)


@triton.jit
def _block(terms: tensor, members: tensor, C: constexpr, ROWS: constexpr) -> tuple[tensor, ...]:
    """This program's scan, voxels [ROWS, 1] and channels [1, C], and its group's terms."""
    voxel, c = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, C)[None, :]
    return tl.program_id(1).to(tl.int64), voxel, c, terms + tl.program_id(1) // members * TERMS * C + c


@triton.jit(do_not_specialize=SIZES)
def _activate(
    y: tensor, terms: tensor, out: tensor, kept: tensor, winner: tensor, D: tensor, H: tensor, W: tensor,
    members: tensor, C: constexpr, ROWS: constexpr,
) -> None:  # fmt: skip
    scan, voxel, c, terms = _block(terms, members, C, ROWS)
    scale, shift = tl.load(terms + SCALE * C), tl.load(terms + SHIFT * C)
    y += scan * D * H * W * C
    if winner is None:
        inside, own = voxel < D * H * W, scan * D * H * W * C + (voxel * C + c)
        z = tl.load(y + (voxel * C + c), inside, 0) * scale + shift
    else:
        d, h, w = D // 2, H // 2, W // 2
        inside, own = voxel < d * h * w, scan * d * h * w * C + (voxel * C + c)
        y += ((voxel // w // h * H + voxel // w % h) * W + voxel % w) * 2 * C + c
        best, place = tl.load(y, inside, 0).to(tl.float32), tl.zeros((ROWS, C), tl.int32)
        for other in tl.static_range(1, 8):
            value = tl.load(y + ((other // 4 * H + other // 2 % 2) * W + other % 2) * C, inside, 0)
            wins = (value - best) * scale > 0
            best, place = tl.where(wins, value, best), tl.where(wins, other, place)
        z = best * scale + shift
        tl.store(kept + own, best, inside)
        tl.store(winner + own, tl.where(z > 0, place, -1), inside)
    tl.store(out + own, tl.where(z < 0, 0, z), inside)  # a maximum would hide NaN


@triton.jit(do_not_specialize=SIZES)
def _sum_gradient(
    g: tensor, kept: tensor, terms: tensor, sums: tensor, voxels: tensor, members: tensor, C: constexpr,
    ROWS: constexpr,
) -> None:  # fmt: skip
    scan, voxel, c, terms = _block(terms, members, C, ROWS)
    inside, own = voxel < voxels, scan * voxels * C + (voxel * C + c)
    value, gradient = tl.load(kept + own, inside, 0), tl.load(g + own, inside, 0).to(tl.float32)
    gradient = tl.where(value * tl.load(terms + SCALE * C) + tl.load(terms + SHIFT * C) > 0, gradient, 0)
    parts = tl.num_programs(0) * tl.num_programs(1)
    sums += tl.arange(0, C) * 2 * parts + scan * tl.num_programs(0) + tl.program_id(0)
    tl.store(sums, tl.sum(gradient, 0))
    tl.store(sums + parts, tl.sum(gradient * (value - tl.load(terms + MEAN * C)), 0))


@triton.jit(do_not_specialize=SIZES)
def _spread_gradient(
    g: tensor, winner: tensor, y: tensor, terms: tensor, D: tensor, H: tensor, W: tensor, members: tensor,
    C: constexpr, ROWS: constexpr,
) -> None:  # fmt: skip
    scan, voxel, c, terms = _block(terms, members, C, ROWS)
    inside, own = voxel < D * H * W, scan * D * H * W * C + (voxel * C + c)
    value, scale = tl.load(y + own, inside, 0), tl.load(terms + SCALE * C)
    if winner is None:
        gradient, passes = tl.load(g + own, inside, 0), value * scale + tl.load(terms + SHIFT * C) > 0
    else:
        d, h, w = D // 2, H // 2, W // 2
        k, j, i = voxel // W // H, voxel // W % H, voxel % W
        pooled = (k < 2 * d) & (j < 2 * h) & (i < 2 * w)
        window = scan * d * h * w * C + (((k // 2 * h + j // 2) * w + i // 2) * C + c)
        gradient = tl.load(g + window, pooled, 0)
        passes = tl.load(winner + window, pooled, -1) == k % 2 * 4 + j % 2 * 2 + i % 2
    shared = value * tl.load(terms + SLOPE * C) + tl.load(terms + OFFSET * C)
    tl.store(y + own, tl.where(passes, gradient * scale, 0) + shared, inside)


def _voxels(volume: Tensor) -> int:
    return volume.shape[1:4].numel()


def _blocks(volume: Tensor, values: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """A grid of programs over a volume, and their C and ROWS."""
    rows = max(1, values // volume.shape[4])
    return (-(-_voxels(volume) // rows), len(volume)), (volume.shape[4], rows)


def forward(
    y: Tensor, sums: Tensor, norm: Norm, sides: tuple[int, ...], pooled: bool
) -> tuple[Tensor, Normalised]:
    """The activation of a convolution `y`, whose `sums` are known. Updates the running statistics."""
    groups, members = len(sides), len(y) // len(sides)
    terms = sums.new_empty(groups, TERMS.value, y.shape[4])
    _forward_terms[y.shape[4],](
        *(sums, terms, norm.weight, norm.bias, *norm.statistics(0), *norm.statistics(1), len(norm.weight)),
        *(groups, sum(side << group for group, side in enumerate(sides)), sums.shape[2] // groups),
        *(float(members * _voxels(y)), int(norm.training), EPS, MOMENTUM),
    )
    out = y.new_empty(len(y), *(side >> pooled for side in y.shape[1:4]), y.shape[4])
    kept, winner = (torch.empty_like(out), torch.empty_like(out, dtype=torch.int8)) if pooled else (y, None)
    grid, block = _blocks(out, BLOCK // 4 if pooled else BLOCK)
    _activate[grid](y, terms, out, kept, winner, *y.shape[1:4], members, *block)
    return out, Normalised(y, terms, kept, winner, norm.training)


def backward(g: Tensor, record: Normalised) -> tuple[Tensor, Tensor, Tensor]:
    """From the activation's gradient, those of y (written over y), gamma and beta."""
    y, terms, kept, winner, training = record
    groups, members, channels = len(terms), len(y) // len(terms), y.shape[4]
    grid, block = _blocks(kept, BLOCK)
    sums = terms.new_empty(channels, 2, grid[0] * grid[1])
    _sum_gradient[grid](g, kept, terms, sums, _voxels(kept), members, *block)
    d_gamma, d_beta = terms.new_empty(channels), terms.new_empty(channels)
    count = float(members * _voxels(y))
    _backward_terms[channels,](sums, terms, d_gamma, d_beta, groups, grid[0] * members, count, int(training))
    grid, block = _blocks(y, BLOCK // 2)
    _spread_gradient[grid](g, winner, y, terms, *y.shape[1:4], members, *block)
    return y, d_gamma, d_beta
