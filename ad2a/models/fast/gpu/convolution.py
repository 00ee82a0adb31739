"""3³ convolutions on [N, D, H, W, C] volumes, as matrix products whose rows are gathered on the way in.

Eight channels would fill little of a tensor core. So in a narrow layer one row of the product is a block of 2³
voxels: it reads the 4³ around them, and the filter is laid out eight times, shifted. That takes 2.4 times the
multiplications, and reads each voxel 8 times instead of 27.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

NARROW = 16
DEPTH = 128  # a matrix's rows are padded to a multiple of this, which every tiling's `depth` divides
PROGRAMS = 264  # that share a weight gradient: fixed, so that the order of its sum is too
SIZES = ["D", "H", "W", "tiles", "total", "measure"]  # vary without another compilation


class Tiling(NamedTuple):
    tile: tuple[int, int, int]  # the rows that a program takes at once, as a box
    depth: int  # input columns at once
    width: int  # output columns at once
    warps: int = 4
    stages: int = 3


def padded(channels: int) -> int:
    """Whole 16-byte vectors. The channels that this adds stay zero throughout."""
    return max(8, triton.next_power_of_2(channels))


def fold_of(inputs: int, outputs: int) -> int:
    return 2 if max(inputs, outputs) <= NARROW else 1


def as_matrix(weight: np.ndarray, inputs: int, outputs: int) -> np.ndarray:
    """A filter [out, in, 3, 3, 3], for padded channels, as [(voxel of a block, out), (voxel around it, in)]."""
    fold = fold_of(inputs, outputs)
    matrix = np.zeros((fold, fold, fold, outputs, fold + 2, fold + 2, fold + 2, inputs), weight.dtype)
    for z, y, x in itertools.product(range(fold), repeat=3):
        shifted = matrix[z, y, x, : len(weight), z : z + 3, y : y + 3, x : x + 3, : weight.shape[1]]
        shifted[...] = np.moveaxis(weight, 1, 4)
    matrix = matrix.reshape(fold**3 * outputs, -1)
    return np.pad(matrix, ((0, -len(matrix) % 16), (0, -matrix.shape[1] % DEPTH)))


def forward_tiling(inputs: int, outputs: int, dtype: torch.dtype) -> Tiling:
    depth = 128 // dtype.itemsize
    if fold_of(inputs, outputs) == 2:
        return Tiling((4, 4, 8), depth, 8 * outputs, 2 * dtype.itemsize)
    return Tiling((2, 4, 8), depth, min(max(outputs, 16), 64))


def gradient_tiling(inputs: int, outputs: int, dtype: torch.dtype) -> Tiling:
    width = min(max(fold_of(inputs, outputs) ** 3 * outputs, 16), 64)
    if dtype == torch.bfloat16 and 1 < inputs <= NARROW and outputs <= NARROW:
        return Tiling((2, 4, 8), 256, 8 * outputs, outputs // 2, 1 if outputs == 8 else 2)
    return Tiling((4 // dtype.itemsize, 4, 8), 64 if inputs == 1 else 128, width)


@triton.jit
def _patches(
    tile: tensor, columns: tensor, D: tensor, H: tensor, W: tensor, C: constexpr, FOLD: constexpr,
    HALO: constexpr, TILE: constexpr,
) -> tuple[tensor, tensor]:  # fmt: skip
    """Where a tile's [rows, columns] lie in a scan, and which are inside it. A row is a block with its halo."""
    SIDE: tl.constexpr = FOLD + 2 * HALO
    across, down = tl.cdiv(W, FOLD * TILE[2]), tl.cdiv(H, FOLD * TILE[1])
    z0 = tile // across // down * (FOLD * TILE[0]) - HALO
    y0 = tile // across % down * (FOLD * TILE[1]) - HALO
    x0 = tile % across * (FOLD * TILE[2]) - HALO
    row, voxel = tl.arange(0, TILE[0] * TILE[1] * TILE[2])[:, None], columns[None, :] // C
    z, y, x = row // (TILE[1] * TILE[2]) * FOLD, row // TILE[2] % TILE[1] * FOLD, row % TILE[2] * FOLD
    dz, dy, dx = voxel // (SIDE * SIDE), voxel // SIDE % SIDE, voxel % SIDE
    within = ((z * H + y) * W + x) * C + (((dz * H + dy) * W + dx) * C + columns[None, :] % C)
    # As unsigned numbers, coordinates below zero are too large as well.
    inside = (dz < SIDE) & ((z0 + z + dz).to(tl.uint32) < D)
    inside &= ((y0 + y + dy).to(tl.uint32) < H) & ((x0 + x + dx).to(tl.uint32) < W)
    return ((z0 * H + y0) * W + x0) * C + within, inside


@triton.jit(do_not_specialize=SIZES)
def _convolve(
    x: tensor, matrix: tensor, y: tensor, sums: tensor, D: tensor, H: tensor, W: tensor, measure: tensor,
    IN: constexpr, OUT: constexpr, FOLD: constexpr, STRIDE: constexpr, TILE: constexpr, DEPTH: constexpr,
    WIDTH: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    ROWS: tl.constexpr = TILE[0] * TILE[1] * TILE[2]
    tile, scan = tl.program_id(0), tl.program_id(2)
    before = scan.to(tl.int64) * D * H * W
    columns = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    result = tl.zeros((ROWS, WIDTH), tl.float32)
    for start in range(0, (FOLD + 2) ** 3 * IN, DEPTH):
        taps = start + tl.arange(0, DEPTH)
        offsets, inside = _patches(tile, taps, D, H, W, IN, FOLD, 1, TILE)
        patches = tl.load(x + before * IN + offsets, inside, 0).to(y.dtype.element_ty)
        weights = tl.load(matrix + columns[None, :] * STRIDE + taps[:, None])
        result = tl.dot(patches, weights, result, input_precision=PRECISION)
    offsets, inside = _patches(tile, columns, D, H, W, OUT, FOLD, 0, TILE)
    rounded = result.to(y.dtype.element_ty)
    tl.store(y + before * OUT + offsets, rounded, inside)
    if measure:
        OWN: tl.constexpr = min(OUT, WIDTH)
        values = tl.where(inside, rounded.to(tl.float32), 0).reshape(ROWS, WIDTH // OWN, OWN)
        parts = tl.num_programs(0) * tl.num_programs(2)
        own = (
            sums + (tl.program_id(1) * OWN + tl.arange(0, OWN)) * 2 * parts + scan * tl.num_programs(0) + tile
        )
        tl.store(own, tl.sum(tl.sum(values, 1), 0))
        tl.store(own + parts, tl.sum(tl.sum(values * values, 1), 0))


@triton.jit(do_not_specialize=SIZES)
def _correlate(
    x: tensor, d_y: tensor, parts: tensor, D: tensor, H: tensor, W: tensor, tiles: tensor, total: tensor,
    IN: constexpr, OUT: constexpr, FOLD: constexpr, STRIDE: constexpr, TILE: constexpr, DEPTH: constexpr,
    WIDTH: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    taps = tl.program_id(0) * DEPTH + tl.arange(0, DEPTH)
    columns = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    result = tl.zeros((DEPTH, WIDTH), tl.float32)
    for index in range(tl.program_id(2), total, tl.num_programs(2)):
        before, tile = (index // tiles * D).to(tl.int64) * H * W, index % tiles
        offsets, inside = _patches(tile, taps, D, H, W, IN, FOLD, 1, TILE)
        patches = tl.load(x + before * IN + offsets, inside, 0).to(d_y.dtype.element_ty)
        offsets, inside = _patches(tile, columns, D, H, W, OUT, FOLD, 0, TILE)
        gradients = tl.load(d_y + before * OUT + offsets, inside, 0)
        result = tl.dot(tl.trans(patches), gradients, result, input_precision=PRECISION)
    parts += tl.program_id(2) * tl.num_programs(1) * WIDTH * STRIDE
    tl.store(parts + columns[None, :] * STRIDE + taps[:, None], result)


PRECISION = "tf32x3"  # for float32: three products on the tensor cores, which lose nothing that matters


def _launch_options(x: Tensor, outputs: int, stride: int, tiling: Tiling) -> tuple[int, dict[str, object]]:
    """The tiles in a scan, and a kernel's constants."""
    fold = fold_of(x.shape[4], outputs)
    tiles = math.prod(-(-side // (fold * rows)) for side, rows in zip(x.shape[1:4], tiling.tile, strict=True))
    return tiles, {
        **{"IN": x.shape[4], "OUT": outputs, "FOLD": fold, "STRIDE": stride, "PRECISION": PRECISION},
        **{"TILE": tiling.tile, "DEPTH": tiling.depth, "WIDTH": tiling.width},
        **{"num_warps": tiling.warps, "num_stages": tiling.stages},
    }


def convolve(x: Tensor, matrix: Tensor, outputs: int, measure: bool) -> tuple[Tensor, Tensor]:
    """The convolution, in `matrix`'s type. If asked, also each tile's sums of y and y², [C, 2, N · tiles]."""
    tiling = forward_tiling(x.shape[4], outputs, matrix.dtype)
    tiles, options = _launch_options(x, outputs, matrix.shape[1], tiling)
    y = matrix.new_empty(*x.shape[:4], outputs)
    sums = x.new_empty(outputs, 2, len(x) * tiles, dtype=torch.float32)
    grid = tiles, len(matrix) // tiling.width, len(x)
    _convolve[grid](x, matrix, y, sums, *x.shape[1:4], int(measure), **options)
    return y, sums


def matrix_gradient(x: Tensor, d_y: Tensor, shape: torch.Size) -> Tensor:
    """The gradient of a matrix of this `shape`, in float32. Columns that only pad it are not written."""
    inputs, outputs = x.shape[4], d_y.shape[4]
    tiling = gradient_tiling(inputs, outputs, d_y.dtype)
    tiles, options = _launch_options(x, outputs, shape[1], tiling)
    grid = -(-((fold_of(inputs, outputs) + 2) ** 3) * inputs // tiling.depth), shape[0] // tiling.width
    splits = max(1, min(PROGRAMS // math.prod(grid), len(x) * tiles // 4))
    parts = x.new_empty(splits, *shape, dtype=torch.float32)
    _correlate[*grid, splits](x, d_y, parts, *x.shape[1:4], tiles, len(x) * tiles, **options)
    return parts.sum(0)
