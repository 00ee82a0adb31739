"""The CPU kernels as functions of arrays: this module sizes their buffers and shares the work among threads.

Volumes are contiguous float32 [N, D, H, W, C], with C a multiple of eight (or one, for scans).
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import ceil, prod
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from ad2a.models.fast import background, pooling, products, winograd
from ad2a.models.fast.simd import LANES, WIDE
from ad2a.models.fast.transforms import FILTER_TRANSFORM

T = TypeVar("T")
Allocate = Callable[..., np.ndarray]  # called with a shape, like `empty`
Spans = np.ndarray | None  # from `spans_near`, or whole rows

MOST_LINES = 4096  # of cache, fetched ahead at a time
CACHED_BYTES = 1 << 20  # a smaller volume needs no fetching ahead
# For each of `background`'s places in a volume, the taps of a filter that do not read padding.
_ON_AXIS = np.array([[1, 1, 1], [0, 1, 1], [1, 1, 0], [0, 1, 0]], np.float32)
_TAPS_INSIDE = np.kron(np.kron(_ON_AXIS, _ON_AXIS), _ON_AXIS)
_UNUSED, _NO_ROWS = np.empty((0, 0, 0), np.float32), np.empty((0, 0), np.float32)
_FROM_TAPS = FILTER_TRANSFORM.astype(np.float32)
_TO_TAPS = np.pad(_FROM_TAPS, ((0, 0), (0, products.BLOCK - 9))).T.copy()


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


def spans_near(scans: np.ndarray) -> np.ndarray:
    """For a reach of one voxel and of two, each tile's stretch of W that is so near to anything but zero."""
    count, depth, height, width, _ = scans.shape
    spans = np.full((2, count, ceil(depth / 4), ceil(height / 4), 2), (width, 0), np.intp)
    background.find(scans[..., 0], spans)
    spans[..., 0] = spans.min(-1)
    return spans


def convolve(
    volume: Lazy, weight: np.ndarray, allocate: Allocate, spans: Spans = None
) -> tuple[np.ndarray, np.ndarray]:
    """The convolution y with `weight` [out, in, 3, 3, 3], and Σy and Σy² of each scan, as [N, 2, out].

    Outside `spans`, all of volume.x that a filter covers must be zero.
    """
    y, sums, _ = _sweep(volume, np.moveaxis(weight, 0, -1), None, allocate, spans)
    if spans is not None:
        taps = np.einsum("ni,oit->nto", _at_zero(volume), weight.reshape(*weight.shape[:2], 27))
        values = np.einsum("pt,nto->npo", _TAPS_INSIDE, taps, order="C")
        planes = _zeros(len(y) * y.shape[1], 2, y.shape[-1])
        _share(lambda first, last: background.fill(first, last, spans, values, y, planes), len(planes))
        sums += _by_scan(planes, len(y))
    return y, sums


def convolve_back(
    gradient: Lazy, weight: np.ndarray, volume: Lazy, allocate: Allocate, spans: Spans = None
) -> tuple[np.ndarray, ...]:
    """Take a gradient back through `convolve(volume, weight)` and the volume's ReLU.

    Returns that gradient g, its Σg and Σg·volume.x as [N, 2, in], and the weight's gradient. g may take
    the place of volume.x. With `spans`, the gradient must be a stored one and volume.x zero outside them;
    g is then left unwritten there, though its sums are whole.
    """
    flip = np.s_[:, ::-1, ::-1, ::-1]
    g, sums, flipped = _sweep(gradient, np.moveaxis(weight, 1, -1)[flip], volume, allocate, spans)
    d_weight = np.moveaxis(flipped[flip], -1, 1)
    if spans is not None:
        scans, depth, _, width, channels = gradient.x.shape
        planes = _zeros(scans * depth, 3, 3, 3, channels)

        def work(first: int, last: int) -> None:
            background.outside(first, last, spans, gradient.x, planes, _zeros(width + 3, LANES))

        _share(work, len(planes))
        outside, constant = _by_scan(planes, scans), _at_zero(volume)
        d_weight = d_weight + np.einsum("ni,ndhwo->oidhw", constant, outside)
        sums[:, 0] += (constant > 0) * np.einsum("oidhw,ndhwo->ni", weight, outside)
    return g, sums, d_weight


def weight_gradient(gradient: Lazy, volume: Lazy, spans: Spans) -> np.ndarray:
    """Only the weight's part of `convolve_back`: scans need no gradient."""
    return np.moveaxis(_sweep(volume, None, gradient, empty, spans)[2], -1, 0)


def _at_zero(volume: Lazy) -> np.ndarray:
    """[N, C]: what a scan or a normalised volume is where its x is zero."""
    return np.maximum(volume.terms[:, 1], 0) if volume.terms.size else _zeros(len(volume.x), 1)


def _by_scan(parts: np.ndarray, scans: int) -> np.ndarray:
    return parts.reshape(scans, -1, *parts.shape[1:]).sum(1, dtype=np.float64)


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
    volume: Lazy, weight: np.ndarray | None, partner: Lazy | None, allocate: Allocate, spans: Spans
) -> tuple[np.ndarray, ...]:
    """Convolve with `weight` [in, 3, 3, 3, out], correlate with `partner`, or both: see `winograd.sweep`."""
    scans, depth, height, width, fan_in = volume.x.shape
    fan_out = (partner or volume).x.shape[-1] if weight is None else weight.shape[-1]
    filters = _NO_ROWS if weight is None else _filters(weight)
    out = allocate(0 if weight is None else scans, depth, height, width, fan_out)
    tiles = scans * ceil(depth / 4) * ceil(height / 4)
    sums = _zeros(tiles, 2, fan_out)
    gap, spans = (1, np.full((tiles, 2), (0, width), np.intp)) if spans is None else (2, spans.reshape(-1, 2))
    voxels = winograd.BATCH + width + products.BLOCK + WIDE + 4

    def work(first: int, last: int) -> np.ndarray:
        spectrum = _rows(36, max(3 * fan_in, products.BLOCK) * fan_out) if partner else _NO_ROWS
        lines = np.empty(MOST_LINES if out.nbytes > CACHED_BYTES else 0, np.intp)
        buffers = [_rows(36, voxels * channels) for channels in (fan_in, fan_out, fan_out if partner else 0)]
        winograd.sweep(
            first, last, spans, gap, volume, filters, out, sums, partner or volume, spectrum, *buffers, lines
        )
        if not partner:
            return _UNUSED
        correlation = _product(_TO_TAPS, spectrum)[:9, : 3 * fan_in * fan_out]
        # Stored by input channel, from where any order of the axes can be read within the cache.
        return correlation.reshape(3, 3, fan_in, 3, fan_out).transpose(2, 0, 1, 3, 4).copy()

    first, *others = _share(work, tiles)
    return out, _by_scan(sums, scans), sum(others, first)


def _filters(weight: np.ndarray) -> np.ndarray:
    """Each of the 36 rows starts with its filter [3, in, out], or [3, in / 2, out, 2] for inputs in pairs."""
    taps, ordered = _rows(9, weight.size // 9), np.moveaxis(weight.copy(), 0, 3)
    if products.in_pairs.py_func(*weight.shape[::4]):
        ordered = ordered.reshape(27, -1, 2, LANES).swapaxes(2, 3)
    taps[:, : weight.size // 9] = ordered.reshape(9, -1)
    return _product(_FROM_TAPS, taps)


def _rows(count: int, least: int) -> np.ndarray:
    """Rows of zeros, each an odd number of cache lines long, or they would evict each other."""
    return _zeros(count, 16 * (ceil(least / 16) | 1))


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b without BLAS, whose idle threads would spin on the cores that the next kernel needs."""
    c = empty(len(a), b.shape[1])
    products.product(a, b, c)
    return c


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
