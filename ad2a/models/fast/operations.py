"""The CPU kernels as functions of arrays: this module sizes their buffers and shares the work among threads.

Volumes are contiguous float32 [N, D, H, W, C], with C a multiple of eight (or one, for scans).
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import ceil, prod
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from ad2a.models.fast import pooling, winograd

T = TypeVar("T")
Allocate = Callable[..., np.ndarray]  # called with a shape, like `empty`

# Short rows are taken several at a time, so that each filter fetched from memory serves this many voxels.
VOXELS_PER_BATCH = 48
_UNUSED = np.empty((0, 0, 0), np.float32)


class Lazy(NamedTuple):
    """A volume that is never stored, but worked out from `x` row by row as a kernel reads it.

    `terms` [N, k, C] holds k numbers for each scan and channel. With none the volume is `x`; with two,
    relu(x·scale + shift); with three, x·scale + shift + y·slope, which is batch norm's gradient.
    """

    x: np.ndarray
    y: np.ndarray
    terms: np.ndarray


def lazy(x: np.ndarray, *terms: np.ndarray, y: np.ndarray | None = None) -> Lazy:
    return Lazy(x, x if y is None else y, np.stack(terms, 1, dtype=np.float32) if terms else _UNUSED)


def convolve(volume: Lazy, weight: np.ndarray, allocate: Allocate) -> tuple[np.ndarray, np.ndarray]:
    """The convolution y with `weight` [out, in, 3, 3, 3], and Σy and Σy² of each scan, as [N, 2, out]."""
    y, sums, _ = _sweep(volume, weight.transpose(2, 3, 4, 1, 0), None, allocate)
    return y, sums


def convolve_back(
    gradient: Lazy, weight: np.ndarray, volume: Lazy, allocate: Allocate
) -> tuple[np.ndarray, ...]:
    """Take a gradient back through `convolve(volume, weight)` and the volume's ReLU.

    Returns that gradient g, its Σg and Σg·volume.x as [N, 2, in], and the weight's gradient. g may take
    the place of volume.x.
    """
    g, sums, flipped = _sweep(gradient, weight.transpose(2, 3, 4, 0, 1)[::-1, ::-1, ::-1], volume, allocate)
    return g, sums, flipped[::-1, ::-1, ::-1].transpose(3, 4, 0, 1, 2)


def weight_gradient(gradient: Lazy, volume: Lazy) -> np.ndarray:
    """Only the weight's part of `convolve_back`: scans need no gradient."""
    return _sweep(volume, None, gradient, empty)[2].transpose(4, 3, 0, 1, 2)


def pool(y: np.ndarray, gamma: np.ndarray, allocate: Allocate) -> np.ndarray:
    """The value in each 2³ window that will be largest once multiplied by `gamma`."""
    scans, depth, height, width, channels = y.shape
    pooled = allocate(scans, depth // 2, height // 2, width // 2, channels)
    _share(lambda first, last: pooling.pool(first, last, y, np.sign(gamma), pooled), scans * (depth // 2))
    return pooled


def unpool(gradient: Lazy, y: np.ndarray) -> Lazy:
    """Take a gradient back through `pool(y)`. Overwrites `y` with the result, and spoils `gradient`."""
    _share(lambda first, last: pooling.unpool(first, last, gradient, y), len(y) * ceil(y.shape[1] / 2))
    return lazy(y)


def _sweep(
    volume: Lazy, weight: np.ndarray | None, partner: Lazy | None, allocate: Allocate
) -> tuple[np.ndarray, ...]:
    """Convolve with `weight` [3, 3, 3, in, out], correlate with `partner`, or both: see `winograd.sweep`."""
    scans, depth, height, width, fan_in = volume.x.shape
    if weight is None:
        fan_out, filters = (partner or volume).x.shape[-1], _UNUSED
    else:
        fan_out, filters = weight.shape[-1], _product(winograd.FILTER_TRANSFORM, weight.reshape(9, -1))
        filters = filters.reshape(36, 3 * fan_in, fan_out)
    out = allocate(0 if weight is None else scans, depth, height, width, fan_out)
    tiles = scans * ceil(depth / 4) * ceil(height / 4)
    sums = _zeros(tiles, 2, fan_out)
    batch = ceil(VOXELS_PER_BATCH / (width + 1))

    def rows(channels: int) -> np.ndarray:
        # An odd number of cache lines, or the 36 rows would evict each other.
        lines = ceil((batch * (width + 1) + winograd.BLOCK + 2) * channels / 16) | 1
        return _zeros(36, 16 * lines)

    def work(first: int, last: int) -> np.ndarray:
        spectrum = _zeros(36, max(3 * fan_in, winograd.BLOCK), fan_out) if partner else _UNUSED
        buffers = rows(fan_in), rows(fan_out), rows(fan_out if partner else 0)
        winograd.sweep(first, last, batch, volume, filters, out, sums, partner or volume, spectrum, *buffers)
        if not partner:
            return _UNUSED
        correlation = _product(winograd.FILTER_TRANSFORM.T, spectrum[:, : 3 * fan_in].reshape(36, -1))
        return correlation.reshape(3, 3, fan_in, 3, fan_out).swapaxes(2, 3)

    first, *others = _share(work, tiles)
    return out, sums.reshape(scans, -1, 2, fan_out).sum(1, dtype=np.float64), sum(others, first)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b without BLAS, whose idle threads would spin on the cores that the next kernel needs."""
    padded = np.zeros((len(a) + -len(a) % winograd.BLOCK, len(b)), np.float32)
    padded[: len(a)] = a
    c = empty(len(padded), b.shape[1])
    winograd.product(padded, np.ascontiguousarray(b), c)
    return c[: len(a)]


def _share(work: Callable[[int, int], T], count: int) -> list[T]:
    """Run `work(first, last)` over range(count), in one fixed stretch per thread so that results repeat."""
    threads = min(torch.get_num_threads(), count)
    if threads == 1:
        return [work(0, count)]
    bounds = [count * thread // threads for thread in range(threads + 1)]
    with ThreadPoolExecutor(threads - 1) as executor:
        others = executor.map(work, bounds[1:-1], bounds[2:])
        return [work(0, bounds[1]), *others]


def empty(*shape: int) -> np.ndarray:
    """An array that starts on a cache line. From numpy, which asks for huge pages where torch does not."""
    spare = np.empty(prod(shape) + 16, np.float32)
    skip = -spare.ctypes.data % 64 // 4
    return spare[skip : skip + prod(shape)].reshape(shape)


def reuse(dead: np.ndarray) -> Allocate:
    """An `empty` that hands out the memory of `dead`, piece by piece while it lasts."""
    free = dead.reshape(-1)

    def allocate(*shape: int) -> np.ndarray:
        nonlocal free
        if prod(shape) > len(free):
            return empty(*shape)
        piece, free = free[: prod(shape)], free[prod(shape) :]
        return piece.reshape(shape)

    return allocate


def _zeros(*shape: int) -> np.ndarray:
    array = empty(*shape)
    array.fill(0)
    return array
