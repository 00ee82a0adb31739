"""The fixed sums of Winograd's F(4, 3), on rows of floats. `winograd` applies them along two axes.

Each works on whole vectors, and so runs past `length` by less than one.
"""

import numpy as np

from ad2a.models.fast.simd import WIDE, Pointer, at, helper
from ad2a.models.fast.simd import load_wide as load
from ad2a.models.fast.simd import splat_wide as splat
from ad2a.models.fast.simd import store_wide as store

# The transforms evaluate polynomials at 0, ±P, ±Q and infinity. These round less than the usual 1 and 2.
P, Q = 0.625, 1.5
_POINTS = np.array([0, P, -P, Q, -Q])
_FILTER = np.array([*(p ** np.arange(3) / np.prod(p - _POINTS[p != _POINTS]) for p in _POINTS), [0, 0, 1]])
FILTER_TRANSFORM = np.kron(_FILTER, _FILTER)  # [36, 9]


@helper
def transform_input(rows: Pointer, step: int, length: int) -> None:
    """Six rows, `step` apart, become six in place (the paper's Bᵀ)."""
    p, q, pp, qq = splat(P), splat(Q), splat(P * P), splat(Q * Q)
    for k in range(0, length, WIDE):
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
def transform_output(rows: Pointer, step: int, length: int) -> None:
    """Six rows become four (Aᵀ)."""
    p, q, pp, qq = splat(P), splat(Q), splat(P * P), splat(Q * Q)
    for k in range(0, length, WIDE):
        r = at(rows, k)
        x1, x2, x3, x4 = load(r, step), load(r, 2 * step), load(r, 3 * step), load(r, 4 * step)
        even_p, odd_p, even_q, odd_q = x1 + x2, p * (x1 - x2), x3 + x4, q * (x3 - x4)
        store(r, 0, load(r, 0) + even_p + even_q)
        store(r, step, odd_p + odd_q)
        store(r, 2 * step, pp * even_p + qq * even_q)
        store(r, 3 * step, load(r, 5 * step) + pp * odd_p + qq * odd_q)


@helper
def transform_partner(rows: Pointer, step: int, length: int) -> None:
    """Four rows become six (A). The first stays as it is."""
    p, q, pp, qq = splat(P), splat(Q), splat(P * P), splat(Q * Q)
    for k in range(0, length, WIDE):
        r = at(rows, k)
        x0, x1, x2, x3 = load(r, 0), load(r, step), load(r, 2 * step), load(r, 3 * step)
        even_p, odd_p, even_q, odd_q = x0 + pp * x2, x1 + pp * x3, x0 + qq * x2, x1 + qq * x3
        store(r, step, even_p + p * odd_p)
        store(r, 2 * step, even_p - p * odd_p)
        store(r, 3 * step, even_q + q * odd_q)
        store(r, 4 * step, even_q - q * odd_q)
        store(r, 5 * step, x3)
