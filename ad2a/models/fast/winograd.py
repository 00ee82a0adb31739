"""3³ convolutions and their gradients with a quarter of the multiplications.

Depth and height go through Winograd's F(4×4, 3×3) (Lavin and Gray, 2016). A row is the W × C floats at one
depth and height, and a tile is 4 × 4 rows of output, which need 6 × 6 rows of input. Fixed sums of those give
36 rows; each is convolved along W with a filter of its own; and fixed sums of the results are the tile. All
that stays in cache, so a volume is read once and written once.
"""

import numpy as np

from ad2a.models.fast.products import convolve_row, correlate_row
from ad2a.models.fast.simd import (
    LANES,
    Pointer,
    at,
    helper,
    if_greater,
    kernel,
    load,
    splat,
    start,
    store,
)
from ad2a.models.fast.transforms import transform_input, transform_output, transform_partner

# Short rows are taken several at a time, so that each filter fetched from memory serves this many voxels.
BATCH = 48

Volume = tuple[np.ndarray, np.ndarray, np.ndarray]  # an operations.Lazy


@kernel
def sweep(
    first: int,
    last: int,
    spans: np.ndarray,
    gap: int,
    volume: Volume,
    filters: np.ndarray,
    out: np.ndarray,
    sums: np.ndarray,
    partner: Volume,
    spectrum: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    partners: np.ndarray,
    lines: np.ndarray,
) -> None:
    """Work through tiles `first` to `last` of `volume`, each over the stretch of W that `spans` gives it.

    Given `filters` [36, 3·in·out], write the convolution to `out` and each tile's sums to `sums`. Given
    `spectrum` [36, in·3·out], add the correlation with `partner` to it: a weight's gradient, transformed.
    A backward pass does both, from one transform of the gradient. Then come three zeroed buffers of 36
    rows, in which a batch's tiles lie end to end. Between them is a `gap` of two voxels, their neighbours
    along W, or of one where those are all padding. `lines` is room to list what memory is needed next.
    """
    _, depth, height, width, fan_in = volume[0].shape
    fan_out, step_in, step_out = out.shape[4], inputs.shape[1], outputs.shape[1]
    convolve, correlate = filters.size > 0, spectrum.size > 0
    padded = at(start(partners), 2 * fan_out)
    end, none, one = first, np.intp(0), np.intp(1)  # numba would compile a helper anew for each literal
    while end < last:
        begin, used = end, 0
        while end < last and used < BATCH:
            low, high = spans[end, 0], spans[end, 1]
            if low < high:
                n, d, h = _corner(end, depth, height)
                _gather(volume, n, d, h, low, high, one, at(start(inputs), used * fan_in), step_in)
                if correlate:
                    _gather(partner, n, d, h, low, high, none, at(padded, (used - 1) * fan_out), step_out)
                used += high - low + gap
            end += 1
        if not used:
            break

        voxels, ahead = used - gap, min(last, 2 * end - begin)
        wanted = _list(lines, none, out, spans, begin, end, none)
        wanted = _list(lines, wanted, volume[0], spans, end, ahead, one)
        if volume[2].shape[1] == 3:
            wanted = _list(lines, wanted, volume[1], spans, end, ahead, one)
        if correlate:
            wanted = _list(lines, wanted, partner[0], spans, end, ahead, none)
        for j in range(6):
            transform_input(at(start(inputs), j * step_in), 6 * step_in, (voxels + 2) * fan_in)
            if correlate:
                transform_partner(at(padded, j * step_out), 6 * step_out, (voxels + 2) * fan_out)
            for point in range(j, 36, 6):
                row = at(start(inputs), point * step_in)
                if correlate:
                    total = at(start(spectrum), point * spectrum.shape[1])
                    correlate_row(row, at(padded, point * step_out), total, voxels, fan_in, fan_out)
                if convolve:
                    taps = at(start(filters), point * filters.shape[1])
                    share = lines[point * wanted // 36 : (point + 1) * wanted // 36]
                    convolve_row(
                        row, taps, at(start(outputs), point * step_out), voxels, fan_in, fan_out, share
                    )
            if convolve:
                transform_output(at(start(outputs), j * step_out), 6 * step_out, voxels * fan_out)

        used = 0
        for tile in range(begin, end if convolve else 0):
            low, high = spans[tile, 0], spans[tile, 1]
            if low == high:
                continue
            n, d, h = _corner(tile, depth, height)
            terms, own = at(start(partner[2]), n * 2 * fan_out), at(start(sums), tile * 2 * fan_out)
            length = (high - low) * fan_out
            for i in range(min(4, depth - d)):
                rows = at(start(outputs), 6 * i * step_out + used * fan_out)
                transform_output(rows, step_out, length)
                for j in range(min(4, height - h)):
                    k = (((n * depth + d + i) * height + h + j) * width + low) * fan_out
                    row, raw = at(rows, j * step_out), at(start(partner[0]), k)
                    _write(row, at(start(out), k), own, correlate, raw, terms, length, fan_out)
            used += high - low + gap


@helper
def _corner(tile: int, depth: int, height: int) -> tuple[int, int, int]:
    """The scan, depth and height at which a tile starts."""
    deep, high = (depth + 3) // 4, (height + 3) // 4
    return tile // (deep * high), tile // high % deep * 4, tile % high * 4


@helper
def _list(
    lines: np.ndarray, count: int, x: np.ndarray, spans: np.ndarray, first: int, last: int, margin: int
) -> int:
    """Add to the `count` addresses in `lines` those of these tiles, but for what the tile before has read."""
    _, depth, height, width, channels = x.shape
    for tile in range(first, last if len(lines) else 0):
        n, d, h = _corner(tile, depth, height)
        low, size = spans[tile, 0], ((spans[tile, 1] - spans[tile, 0]) * channels + 15) // 16
        for i in range(d - margin, d + 4 + margin):
            for j in range(h + margin, h + 4 + margin):
                row = np.intp(x.ctypes.data) + 4 * channels * (((n * depth + i) * height + j) * width + low)
                room = lines[count : count + size]
                for k in range(len(room)):
                    room[k] = row + 64 * k
                count += len(room)
    return count


@helper
def _gather(
    volume: Volume, n: int, d: int, h: int, low: int, high: int, margin: int, rows: Pointer, step: int
) -> None:
    """Read a tile into the 6 × 6 `rows`, from voxel `low` − 1 on, and transform it along H.

    It has a `margin` of one voxel all round, or none. Zeros stand for a margin along W that is not read.
    """
    x, y, terms = volume
    _, depth, height, width, channels = x.shape
    count, whole = terms.shape[1], (high - low + 3 - margin) * channels
    own = at(start(terms), n * count * channels)
    d, h, w = d - margin, h - margin, max(low - margin, 0)
    skip, length = (w - low + 1) * channels, (min(high + margin, width) - w) * channels
    for i in range(4 + 2 * margin):
        for j in range(4 + 2 * margin):
            row = at(rows, (6 * i + j) * step)
            if 0 <= d + i < depth and 0 <= h + j < height:
                k = (((n * depth + d + i) * height + h + j) * width + w) * channels
                _clear(row, skip)
                _read(at(start(x), k), at(start(y), k), own, count, at(row, skip), length, channels)
                _clear(at(row, skip + length), whole - skip - length)
            else:
                _clear(row, whole)
        if margin:
            transform_input(at(rows, 6 * i * step), step, whole)
        else:
            transform_partner(at(rows, 6 * i * step), step, whole)


@helper
def _clear(row: Pointer, length: int) -> None:
    for k in range(0, length, LANES):
        store(row, k, splat(0))


@helper
def _read(
    x: Pointer, y: Pointer, terms: Pointer, count: int, row: Pointer, length: int, channels: int
) -> None:
    """One row of a lazy volume that has `count` terms."""
    if count == 0:
        whole = length - length % LANES
        for k in range(0, whole, LANES):
            store(row, k, load(x, k))
        for k in range(whole, length):
            row[k] = x[k]
        return
    for c in range(0, channels, LANES):
        scale, shift, zero = load(terms, c), load(terms, channels + c), splat(0)
        if count == 2:
            for k in range(c, length, channels):
                value = load(x, k) * scale + shift
                store(row, k, if_greater(zero, value, zero, value))  # this way round, NaN stays NaN
        else:
            slope = load(terms, 2 * channels + c)
            for k in range(c, length, channels):
                store(row, k, load(x, k) * scale + shift + load(y, k) * slope)


@helper
def _write(
    row: Pointer,
    out: Pointer,
    sums: Pointer,
    back: bool,
    x: Pointer,
    terms: Pointer,
    length: int,
    channels: int,
) -> None:
    """Write a row y, and add Σy and Σy² to `sums`. Going `back`, first undo the ReLU of x, and take Σy·x."""
    for c in range(0, channels, LANES):
        total = moment = zero = splat(0)
        if back:
            scale, shift = load(terms, c), load(terms, channels + c)
            for k in range(c, length, channels):
                raw = load(x, k)
                value = if_greater(raw * scale + shift, zero, load(row, k), zero)
                store(out, k, value)
                total, moment = total + value, moment + value * raw
        else:
            for k in range(c, length, channels):
                value = load(row, k)
                store(out, k, value)
                total, moment = total + value, moment + value * value
        store(sums, c, load(sums, c) + total)
        store(sums, channels + c, load(sums, channels + c) + moment)
