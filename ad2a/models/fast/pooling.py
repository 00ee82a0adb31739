"""2³ pooling that stores no indices. A slab is two planes of one scan, and threads share the slabs."""

import numpy as np

from ad2a.models.fast.simd import LANES, at, if_equal, if_greater, kernel, load, splat, start, store


@kernel
def pool(first: int, last: int, y: np.ndarray, signs: np.ndarray, out: np.ndarray) -> None:
    """Keep each window's largest value, its smallest or its first, as the channel's sign is 1, −1 or 0."""
    _, depth, height, width, channels = y.shape
    row, plane = width * channels, height * width * channels
    for slab in range(first, last):
        n, d = slab // (depth // 2), slab % (depth // 2) * 2
        for h in range(height // 2):
            source = at(start(y), (n * depth + d) * plane + 2 * h * row)
            target = at(start(out), (slab * (height // 2) + h) * (width // 2) * channels)
            for c in range(0, channels, LANES):
                sign = load(start(signs), c)
                for w in range(width // 2):
                    window = at(source, 2 * w * channels + c)
                    best = load(window, 0)
                    for i in range(1, 8):
                        value = load(window, i // 4 * plane + i // 2 % 2 * row + i % 2 * channels)
                        best = if_greater(sign * value, sign * best, value, best)
                    store(target, w * channels + c, best)


@kernel
def unpool(first: int, last: int, gradient: tuple[np.ndarray, np.ndarray, np.ndarray], y: np.ndarray) -> None:
    """Replace y by g·scale + shift + y·slope. A window's g goes to the first voxel with its kept value."""
    g, kept, terms = gradient
    _, depth, height, width, channels = y.shape
    slabs, zero = (depth + 1) // 2, splat(0)
    for slab in range(first, last):
        n, top = slab // slabs, slab % slabs * 2
        own = at(start(terms), n * 3 * channels)
        for line in range(min(2, depth - top) * height):
            d, h = top + line // height, line % height
            row = at(start(y), ((n * depth + d) * height + h) * width * channels)
            k = ((n * (depth // 2) + d // 2) * (height // 2) + h // 2) * (width // 2) * channels
            winners, unclaimed = at(start(kept), k), at(start(g), k)
            # An odd last plane, row or voxel is in no window, but still counts in the statistics.
            windows = width // 2 if d // 2 < depth // 2 and h // 2 < height // 2 else 0
            for c in range(0, channels, LANES):
                scale, shift, slope = load(own, c), load(own, channels + c), load(own, 2 * channels + c)
                for w in range(windows):
                    winner, rest = load(winners, w * channels + c), load(unclaimed, w * channels + c)
                    for side in range(2):
                        k = (2 * w + side) * channels + c
                        value = load(row, k)
                        store(row, k, if_equal(value, winner, rest, zero) * scale + shift + value * slope)
                        rest = if_equal(value, winner, zero, rest)
                    store(unclaimed, w * channels + c, rest)
                for k in range(2 * windows * channels + c, width * channels, channels):
                    store(row, k, shift + load(row, k) * slope)
