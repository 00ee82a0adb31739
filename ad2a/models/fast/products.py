"""The multiplications of `winograd`: small matrix products along a row, summed in registers.

A vector holds output channels. Where it has room for sixteen and a layer has only eight, it holds each of the
eight twice, for a pair of input channels.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ad2a.models.fast.simd import (
    FUSE,
    LANES,
    WIDE,
    Pointer,
    at,
    emit_load,
    emit_repeat,
    emit_store,
    floats,
    helper,
    index,
    instruction,
    kernel,
    pointer,
    prefetch,
    start,
)

# Products are made BLOCK vectors at a time, which fills AVX2's registers. Buffers leave room for the overrun.
BLOCK = 12


def _lanes(builder: Any, first: Any, second: Any, places: Sequence[int]) -> Any:
    """Those places of the two vectors, laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(places))(list(places)))


def _block(
    terms: Sequence[tuple[int, int, int]],
    lanes: int = LANES,
    add: bool = False,
    pairs: Literal["summed", "apart"] | None = None,
) -> Any:
    """A block of a matrix product, with one vector for each row of the result.

    `product(a, a_row, a_step, b, b_tap, b_step, c, width, depth)` sets (or with `add`, increases) the vector
    at c[out·width] to the sum, over k < depth and each (row, tap, out) of `terms`, of the number
    a[row·a_row + k·a_step] times the vector at b[tap·b_tap + k·b_step].

    With `pairs`, that number is two, for the even lanes and the odd ones. If they are `summed`, b has a lane for
    each, and two rows of c make one vector. If they are kept `apart`, b's lanes serve both, and the second's
    sums lie three rows of c after the first's.
    """

    def factors(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
        if not pairs:
            return emit_repeat(builder, builder.load(a), lanes), emit_load(builder, b, lanes)
        both = builder.load(builder.bitcast(a, ir.DoubleType().as_pointer()), align=4)
        left = builder.bitcast(emit_repeat(builder, both, lanes // 2), floats(lanes))
        if pairs == "summed":
            return left, emit_load(builder, b, lanes)
        right = emit_load(builder, b, lanes // 2)
        return left, _lanes(builder, right, right, [lane // 2 for lane in range(lanes)])

    def rows(builder: Any, totals: dict[int, Any]) -> dict[int, Any]:
        if pairs == "summed":
            return {
                out: builder.fadd(
                    *(
                        _lanes(builder, totals[out], totals[out + 1], range(odd, 2 * lanes, 2))
                        for odd in (0, 1)
                    )
                )
                for out in list(totals)[::2]
            }
        if pairs == "apart":
            return {
                out + 3 * odd: _lanes(builder, total, total, range(odd, lanes, 2))
                for out, total in totals.items()
                for odd in (0, 1)
            }
        return totals

    @instruction(types.void(pointer, index, index, pointer, index, index, pointer, index, index))
    def product(builder: Any, *arguments: Any) -> None:
        a, a_row, a_step, b, b_tap, b_step, c, width, depth = arguments

        def offset(base: Any, stride: Any, times: Any) -> Any:
            return builder.gep(
                base, [builder.mul(stride, stride.type(times) if type(times) is int else times)]
            )

        totals = {out: cgutils.alloca_once_value(builder, floats(lanes)(None)) for _, _, out in terms}
        with cgutils.for_range(builder, depth) as loop:
            a, b = offset(a, a_step, loop.index), offset(b, b_step, loop.index)
            for row, tap, out in sorted(terms):  # LLVM merges repeated loads; in this order, none spills
                term = builder.fmul(
                    *factors(builder, offset(a, a_row, row), offset(b, b_tap, tap)), flags=FUSE
                )
                builder.store(builder.fadd(builder.load(totals[out]), term, flags=FUSE), totals[out])
        for out, total in rows(builder, {out: builder.load(own) for out, own in totals.items()}).items():
            place = offset(c, width, out)
            emit_store(
                builder,
                place,
                builder.fadd(total, emit_load(builder, place, total.type.count)) if add else total,
            )

    return product


def _convolution(voxels: int) -> list[tuple[int, int, int]]:
    return [(v + tap, tap, v) for v in range(voxels) for tap in (2, 1, 0)]


def _correlation(inputs: int, rows: int = 3) -> list[tuple[int, int, int]]:
    return [(i, tap, rows * i + tap) for i in range(inputs) for tap in range(3)]


_convolve, _convolve_half = (_block(_convolution(size)) for size in (BLOCK, BLOCK // 2))
_convolve_wide, _convolve_wide_half = (_block(_convolution(size), WIDE) for size in (BLOCK, BLOCK // 2))
_convolve_pairs = _block(_convolution(BLOCK), 2 * LANES, pairs="summed")
_correlate, _correlate_one = (_block(_correlation(inputs), add=True) for inputs in (BLOCK // 3, 1))
_correlate_wide = _block(_correlation(BLOCK // 3), WIDE, add=True)
_correlate_pairs = _block(_correlation(BLOCK // 3, rows=6), 2 * LANES, add=True, pairs="apart")
_product = _block([(v, 0, v) for v in range(BLOCK)], WIDE)


@helper
def in_pairs(fan_in: int, fan_out: int) -> bool:
    return fan_out == LANES < WIDE and fan_in > 1


@kernel
def product(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    """c = a @ b, where a has whole blocks of rows and b whole wide vectors of columns."""
    depth, width = b.shape
    for row in range(0, len(a), BLOCK):
        left, result = at(start(a), row * depth), at(start(c), row * width)
        for j in range(0, width, WIDE):
            _product(left, depth, 1, at(start(b), j), 0, width, at(result, j), width, depth)


@helper
def convolve_row(
    row: Pointer, taps: Pointer, out: Pointer, voxels: int, fan_in: int, fan_out: int, lines: np.ndarray
) -> None:
    """out[v, o] = Σ row[v + tap, i] · taps[tap, i, o]. Memory is idle meanwhile, so it fetches `lines`."""
    lanes, tap = LANES if fan_out % WIDE else WIDE, fan_in * fan_out
    fetched, each = 0, len(lines) // ((voxels + BLOCK - 1) // BLOCK * fan_out // lanes) + 1
    for o in range(0, fan_out, lanes):
        for v in range(0, voxels, BLOCK):
            for line in lines[fetched : fetched + each]:
                prefetch(line)
            fetched += each
            a, b, c = at(row, v * fan_in), at(taps, o), at(out, v * fan_out + o)
            whole = voxels - v > BLOCK // 2
            if in_pairs(fan_in, fan_out):
                _convolve_pairs(a, fan_in, 2, b, tap, 2 * LANES, c, LANES, fan_in // 2)
            elif lanes > LANES and whole:
                _convolve_wide(a, fan_in, 1, b, tap, fan_out, c, fan_out, fan_in)
            elif lanes > LANES:
                _convolve_wide_half(a, fan_in, 1, b, tap, fan_out, c, fan_out, fan_in)
            elif whole:
                _convolve(a, fan_in, 1, b, tap, fan_out, c, fan_out, fan_in)
            else:
                _convolve_half(a, fan_in, 1, b, tap, fan_out, c, fan_out, fan_in)


@helper
def correlate_row(row: Pointer, other: Pointer, out: Pointer, voxels: int, fan_in: int, fan_out: int) -> None:
    """out[i, tap, o] += Σ row[v, i] · other[v − tap, o]"""
    paired, lanes = in_pairs(fan_in, fan_out), LANES if fan_out % WIDE or fan_in == 1 else WIDE
    for o in range(0, fan_out, lanes):
        for i in range(0, fan_in, BLOCK // 3 * (1 + paired)):
            a, b, c = at(row, i), at(other, o), at(out, 3 * i * fan_out + o)
            if paired:
                _correlate_pairs(a, 2, fan_in, b, -LANES, LANES, c, LANES, voxels + 2)
            elif fan_in == 1:
                _correlate_one(a, 1, 1, b, -fan_out, fan_out, c, fan_out, voxels + 2)
            elif lanes > LANES:
                _correlate_wide(a, 1, fan_in, b, -fan_out, fan_out, c, fan_out, voxels + 2)
            else:
                _correlate(a, 1, fan_in, b, -fan_out, fan_out, c, fan_out, voxels + 2)
