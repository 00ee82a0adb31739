"""Skipping the empty space around a brain, which is over half of its box.

There the first convolution gives zero, so the second reads one constant for each scan and channel. Each tile
of `winograd` gets a span, the stretch of W where it comes near the brain, and is convolved only there. These
kernels find the spans, and account exactly for all that lies outside them.
"""

import numpy as np

from ad2a.models.fast.simd import LANES, at, helper, kernel, load, splat, start, store, stream


@kernel
def find(scans: np.ndarray, spans: np.ndarray) -> None:
    """Widen `spans` [reach − 1, N, D/4, H/4, 2] to hold all voxels within reach of one that is not zero."""
    count, depth, height, width = scans.shape
    for n in range(count):
        for d in range(depth):
            for h in range(height):
                low, high = 0, width
                while low < high and scans[n, d, h, low] == 0:
                    low += 1
                if low == high:
                    continue
                while scans[n, d, h, high - 1] == 0:
                    high -= 1
                for reach in range(1, len(spans) + 1):
                    for i in range(max(d - reach, 0) // 4, min(d + reach, depth - 1) // 4 + 1):
                        for j in range(max(h - reach, 0) // 4, min(h + reach, height - 1) // 4 + 1):
                            span = spans[reach - 1, n, i, j]
                            span[0] = min(span[0], max(low - reach, 0))
                            span[1] = max(span[1], min(high + reach, width))


@kernel
def fill(
    first: int, last: int, spans: np.ndarray, values: np.ndarray, out: np.ndarray, sums: np.ndarray
) -> None:
    """Write `values` [N, 4, 4, 4, C], by `_place` on each axis, outside the spans. Add each plane's Σy and Σy²."""
    _, depth, height, width, channels = out.shape
    for plane in range(first, last):
        n, d = plane // depth, plane % depth
        own = at(start(sums), plane * 2 * channels)
        for h in range(height):
            row = at(start(out), (plane * height + h) * width * channels)
            choices = at(start(values), ((n * 4 + _place(d, depth)) * 4 + _place(h, height)) * 4 * channels)
            low, high = spans[n, d // 4, h // 4, 0], spans[n, d // 4, h // 4, 1]
            for c in range(0, channels, LANES):
                total = moment = splat(0)
                for w, end in ((0, low), (high, width)):
                    while w < end:
                        place = _place(w, width)
                        stop = w + 1 if place else min(end, width - 1)
                        value = load(choices, place * channels + c)
                        for k in range(w, stop):
                            stream(row, k * channels + c, value)
                        total, moment = (
                            total + splat(stop - w) * value,
                            moment + splat(stop - w) * value * value,
                        )
                        w = stop
                store(own, c, load(own, c) + total)
                store(own, channels + c, load(own, channels + c) + moment)


@kernel
def outside(
    first: int, last: int, spans: np.ndarray, gradient: np.ndarray, sums: np.ndarray, buffer: np.ndarray
) -> None:
    """Add to `sums` [plane, 3, 3, 3, C] the gradient at each voxel whose tap reads outside the spans."""
    _, depth, height, width, channels = gradient.shape
    before = start(
        buffer
    )  # zeroed; vector w + 1 is the sum of a row's voxels before w, for w from −1 to W + 1
    for plane in range(first, last):
        n, d = plane // depth, plane % depth
        for h in range(height):
            row = at(start(gradient), (plane * height + h) * width * channels)
            for c in range(0, channels, LANES):
                total = splat(0)
                for w in range(width):
                    total = total + load(row, w * channels + c)
                    store(before, (w + 2) * LANES, total)
                store(before, (width + 2) * LANES, total)
                for i in range(max(1 - d, 0), min(depth + 1 - d, 3)):
                    for j in range(max(1 - h, 0), min(height + 1 - h, 3)):
                        deep, tall = (d + i - 1) // 4, (h + j - 1) // 4
                        low, high = spans[n, deep, tall, 0], spans[n, deep, tall, 1]
                        own = at(start(sums), ((plane * 3 + i) * 3 + j) * 3 * channels + c)
                        for tap in range(3):
                            read = at(before, (2 - tap) * LANES)
                            left = load(read, low * LANES) - load(read, 0)
                            right = load(read, width * LANES) - load(read, high * LANES)
                            store(own, tap * channels, load(own, tap * channels) + left + right)


@helper
def _place(position: int, size: int) -> int:
    """0 inside an axis, 1 at its start, 2 at its end and 3 at both."""
    return (position == 0) + 2 * (position == size - 1)
