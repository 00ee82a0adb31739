"""3³ convolutions and their gradients with a quarter of the multiplications.

Depth and height go through Winograd's F(4×4, 3×3) (Lavin and Gray, 2016). A row is the W × C floats at one
depth and height, and a tile is 4 × 4 rows of output, which need 6 × 6 rows of input. Fixed sums of those give
36 rows; each is convolved along W with a filter of its own; and fixed sums of the results are the tile. All
that stays in cache, so a volume is read once and written once.
"""

import numpy as np

from ad2a.models.fast.simd import (
    LANES,
    Pointer,
    at,
    block_product,
    helper,
    if_greater,
    kernel,
    load,
    splat,
    start,
    store,
)

# The transforms evaluate polynomials at 0, ±P, ±Q and infinity. These round less than the usual 1 and 2.
P, Q = 0.625, 1.5
_POINTS = np.array([0, P, -P, Q, -Q])
_FILTER = np.array([*(p ** np.arange(3) / np.prod(p - _POINTS[p != _POINTS]) for p in _POINTS), [0, 0, 1]])
FILTER_TRANSFORM = np.kron(_FILTER, _FILTER)  # [36, 9]

# Products are made BLOCK vectors at a time, which fills AVX2's registers. Buffers leave room for the overrun.
BLOCK = 12
_convolve_block = block_product([(v + tap, tap, v) for v in range(BLOCK) for tap in (2, 1, 0)])
_correlate_block = block_product([(v // 3, v % 3, v) for v in range(BLOCK)], add=True)
_product_block = block_product([(v, 0, v) for v in range(BLOCK)])

Volume = tuple[np.ndarray, np.ndarray, np.ndarray]  # an operations.Lazy


@kernel
def sweep(
    first: int,
    last: int,
    batch: int,
    volume: Volume,
    filters: np.ndarray,
    out: np.ndarray,
    sums: np.ndarray,
    partner: Volume,
    spectrum: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    partners: np.ndarray,
) -> None:
    """Work through tiles `first` to `last` of `volume`, `batch` at a time.

    Given `filters` [36, 3·in, out], write the convolution to `out` and each tile's sums to `sums`. Given
    `spectrum` [36, in·3, out], add the correlation with `partner` to it: a weight's gradient, transformed.
    A backward pass does both, from one transform of the gradient. The last three arrays are zeroed buffers of
    36 rows, in which a batch's tiles lie end to end with one voxel of padding between them.
    """
    _, depth, height, width, fan_in = volume[0].shape
    fan_out, pitch = out.shape[4], width + 1
    step_in, step_out, length = inputs.shape[1], outputs.shape[1], width * fan_out
    convolve, correlate = filters.size > 0, spectrum.size > 0
    padded = at(start(partners), 2 * fan_out)
    for begin in range(first, last, batch):
        count = min(batch, last - begin)
        for t in range(count):
            n, d, h = _corner(begin + t, depth, height)
            _gather(volume, n, d, h, np.intp(1), at(start(inputs), (t * pitch + 1) * fan_in), step_in)
            if correlate:
                _gather(partner, n, d, h, np.intp(0), at(padded, t * pitch * fan_out), step_out)

        voxels = count * pitch - 1
        for j in range(6):
            _transform_input(at(start(inputs), j * step_in), 6 * step_in, (voxels + 1) * fan_in)
            if correlate:
                _transform_partner(at(padded, j * step_out), 6 * step_out, voxels * fan_out)
            for point in range(j, 36, 6):
                row = at(start(inputs), point * step_in)
                if correlate:
                    total = at(start(spectrum), point * spectrum.shape[1] * fan_out)
                    _correlate_row(row, at(padded, point * step_out), total, voxels, fan_in, fan_out)
                if convolve:
                    taps = at(start(filters), point * 3 * fan_in * fan_out)
                    _convolve_row(row, taps, at(start(outputs), point * step_out), voxels, fan_in, fan_out)
            if convolve:
                _transform_output(at(start(outputs), j * step_out), 6 * step_out, voxels * fan_out)

        for t in range(count if convolve else 0):
            n, d, h = _corner(begin + t, depth, height)
            terms, own = at(start(partner[2]), n * 2 * fan_out), at(start(sums), (begin + t) * 2 * fan_out)
            for i in range(min(4, depth - d)):
                rows = at(start(outputs), 6 * i * step_out + t * pitch * fan_out)
                _transform_output(rows, step_out, length)
                for j in range(min(4, height - h)):
                    k = ((n * depth + d + i) * height + h + j) * length
                    row, raw = at(rows, j * step_out), at(start(partner[0]), k)
                    _write(row, at(start(out), k), own, correlate, raw, terms, length, fan_out)


@kernel
def product(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    """c = a @ b, where a has whole blocks of rows and b whole vectors of columns."""
    depth, width = b.shape
    for row in range(0, len(a), BLOCK):
        left, result = at(start(a), row * depth), at(start(c), row * width)
        for j in range(0, width, LANES):
            _product_block(left, depth, 1, at(start(b), j), 0, at(result, j), width, depth)


@helper
def _corner(tile: int, depth: int, height: int) -> tuple[int, int, int]:
    """The scan, depth and height at which a tile starts."""
    deep, high = (depth + 3) // 4, (height + 3) // 4
    return tile // (deep * high), tile // high % deep * 4, tile % high * 4


@helper
def _gather(volume: Volume, n: int, d: int, h: int, margin: int, rows: Pointer, step: int) -> None:
    """Read a tile, with a margin of one row or none, into the 6 × 6 `rows`, and transform it along H."""
    x, y, terms = volume
    _, depth, height, width, channels = x.shape
    length, count = width * channels, terms.shape[1]
    own = at(start(terms), n * count * channels)
    d, h = d - margin, h - margin
    for i in range(4 + 2 * margin):
        for j in range(4 + 2 * margin):
            row = at(rows, (6 * i + j) * step)
            if 0 <= d + i < depth and 0 <= h + j < height:
                k = ((n * depth + d + i) * height + h + j) * length
                _read(at(start(x), k), at(start(y), k), own, count, row, length, channels)
            else:
                for k in range(length):
                    row[k] = 0
        if margin:
            _transform_input(at(rows, 6 * i * step), step, length)
        else:
            _transform_partner(at(rows, 6 * i * step), step, length)


@helper
def _read(
    x: Pointer, y: Pointer, terms: Pointer, count: int, row: Pointer, length: int, channels: int
) -> None:
    """One row of a lazy volume that has `count` terms."""
    if count == 0:
        for k in range(length):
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


@helper
def _convolve_row(row: Pointer, taps: Pointer, out: Pointer, voxels: int, fan_in: int, fan_out: int) -> None:
    """out[v, o] = Σ row[v + tap, i] · taps[tap, i, o]"""
    for o in range(0, fan_out, LANES):
        for v in range(0, voxels, BLOCK):
            source, target = at(row, v * fan_in), at(out, v * fan_out + o)
            _convolve_block(source, fan_in, 1, at(taps, o), fan_in * fan_out, target, fan_out, fan_in)


@helper
def _correlate_row(
    row: Pointer, other: Pointer, out: Pointer, voxels: int, fan_in: int, fan_out: int
) -> None:
    """out[i, tap, o] += Σ row[v, i] · other[v − tap, o]"""
    for o in range(0, fan_out, LANES):
        for i in range(0, fan_in, BLOCK // 3):
            target = at(out, 3 * i * fan_out + o)
            _correlate_block(at(row, i), 1, fan_in, at(other, o), -fan_out, target, fan_out, voxels + 2)


@helper
def _transform_input(rows: Pointer, step: int, length: int) -> None:
    """Six rows, `step` apart, become six in place (the paper's Bᵀ)."""
    p, q, pp, qq = splat(P), splat(Q), splat(P * P), splat(Q * Q)
    for k in range(0, length, LANES):
        r = at(rows, k)
        x0, x1, x2 = load(r, 0), load(r, step), load(r, 2 * step)
        x3, x4, x5 = load(r, 3 * step), load(r, 4 * step), load(r, 5 * step)
        even_p, odd_p, even_q, odd_q = x4 - qq * x2, x3 - qq * x1, x4 - pp * x2, x3 - pp * x1
        store(r, 0, even_p - pp * (x2 - qq * x0))
        store(r, step, even_p + p * odd_p)
        store(r, 2 * step, even_p - p * odd_p)
        store(r, 3 * step, even_q + q * odd_q)
        store(r, 4 * step, even_q - q * odd_q)
        store(r, 5 * step, x5 - qq * x3 - pp * odd_p)


@helper
def _transform_output(rows: Pointer, step: int, length: int) -> None:
    """Six rows become four (Aᵀ)."""
    p, q, pp, qq = splat(P), splat(Q), splat(P * P), splat(Q * Q)
    for k in range(0, length, LANES):
        r = at(rows, k)
        x1, x2, x3, x4 = load(r, step), load(r, 2 * step), load(r, 3 * step), load(r, 4 * step)
        even_p, odd_p, even_q, odd_q = x1 + x2, p * (x1 - x2), x3 + x4, q * (x3 - x4)
        store(r, 0, load(r, 0) + even_p + even_q)
        store(r, step, odd_p + odd_q)
        store(r, 2 * step, pp * even_p + qq * even_q)
        store(r, 3 * step, load(r, 5 * step) + pp * odd_p + qq * odd_q)


@helper
def _transform_partner(rows: Pointer, step: int, length: int) -> None:
    """Four rows become six (A). The first stays as it is."""
    p, q, pp, qq = splat(P), splat(Q), splat(P * P), splat(Q * Q)
    for k in range(0, length, LANES):
        r = at(rows, k)
        x0, x1, x2, x3 = load(r, 0), load(r, step), load(r, 2 * step), load(r, 3 * step)
        even_p, odd_p, even_q, odd_q = x0 + pp * x2, x1 + pp * x3, x0 + qq * x2, x1 + qq * x3
        store(r, step, even_p + p * odd_p)
        store(r, 2 * step, even_p - p * odd_p)
        store(r, 3 * step, even_q + q * odd_q)
        store(r, 4 * step, even_q - q * odd_q)
        store(r, 5 * step, x3)
