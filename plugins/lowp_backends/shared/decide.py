"""The three stages by which a layer's result is correctly rounded.

1. `enclosed`: compute it in float64, with a bound on the error. If both ends of that interval round
   alike, that is the result. Otherwise the element is *open*.
2. `round_precise`: compute an open element in MPFR, with 704 bits. That is to *settle* it.
3. If that is still too near a tie, find exactly on which side of the tie the true value lies.
"""

from collections.abc import Callable, Iterable, Iterator

import gmpy2
import numpy as np

from lowp_backends.shared import Array
from lowp_backends.shared.encode import BLOCK, add_with_error, bits_differ, encode, rounding_context
from lowp_kernels.plugin import Format

ROUNDING = 2.0**-52
"""Twice what one rounding in float64 can cost, relatively."""
LIBRARY = 2.0**-47
"""32 times the relative error of a sound exp or log in float64."""
_MPFR_BITS = 704
_MPFR_ERROR = gmpy2.mpq(1, 1 << 350)
"""A generous bound on the absolute error of any layer's formula, computed with `_MPFR_BITS`. The
354 bits between the two are room for large values, whose absolute error is large too. The bound
itself is far below 2^-149, the least spacing of float32, so at most one tie lies within it."""

Settle = Callable[[int, list[int]], Iterable[float]]
"""Takes the number of a row and some of its columns, and gives the rounded results there."""


def wide_rows(*matrices: Array) -> Iterator[tuple[slice, list[Array]]]:
    """Yield a few rows at a time: their slice, and those rows of each matrix in float64."""
    count, width = matrices[0].shape
    step = max(1, BLOCK // max(width, 1))
    for start in range(0, count, step):
        part = slice(start, start + step)
        yield part, [x[part].astype(np.float64, order="C") for x in matrices]


def row_sums(terms: Array) -> tuple[Array, float]:
    """Return the rows' sums as a column, and their error relative to the sum of the magnitudes.

    A row is folded into a square and summed along each side, so the bound grows as sqrt(width).
    """
    count, width = terms.shape
    side = int(width**0.5) + 1
    square = np.zeros((count, side * side))
    square[:, :width] = terms
    return square.reshape(count, side, side).sum(axis=2).sum(axis=1, keepdims=True), side * ROUNDING


def ieee_product(a: Array, b: Array) -> Array:
    """Multiply matrices, keeping the NaN of 0 * inf, which BLAS may lose by skipping the zero."""
    is_finite = np.isfinite(a).all() and np.isfinite(b).all()
    return a @ b if is_finite else np.einsum("ik,kj", a, b)


def _odd_sum(a: Array | float, b: Array) -> Array:
    """Add, and round to odd, so that however small b is, it decides a tie that a is on."""
    total, lost = add_with_error(np.asarray(a), b)
    # Step back where the sum was rounded away from zero, and set the last bit if it was inexact.
    bits = (total + 0.0).view(np.int64) - (np.sign(total) * lost < 0) | (np.abs(lost) > 0)
    return bits.view(np.float64)


def enclosed(
    value: Array, margin: Array, fmt: Format, base: Array | float | None = None
) -> tuple[Array, Array]:
    """Round base + value, which is within `margin` of the true value.

    `base` is exact, and is passed apart so that it cannot swamp a tiny `value`. Return the results,
    and a mask of those that are open. An infinity or a NaN is taken as it is.
    """
    # The margin grows to cover the rounding of the two ends. Adding 0.0 turns -0 into +0.
    margin = np.where(np.isfinite(value) & (margin != 0), margin + np.abs(value) * ROUNDING, 0)
    ends = value - margin + 0.0, value + margin + 0.0
    low, high = (encode(x if base is None else _odd_sum(base, x), fmt) for x in ends)
    return low, bits_differ(low, high) | np.isnan(margin)


def settle_open(rounded: Array, is_open: Array, settle: Settle, fmt: Format) -> Array:
    """Replace the open elements of a matrix by what `settle` computes in MPFR, and return it."""
    for row in np.flatnonzero(is_open.any(axis=1)).tolist():
        columns = np.flatnonzero(is_open[row]).tolist()
        with gmpy2.context(precision=_MPFR_BITS):
            rounded[row, columns] = encode(np.array(list(settle(row, columns))), fmt)
    return rounded


def round_precise(value: gmpy2.mpfr, fmt: Format, compare: Callable[[gmpy2.mpq], int]) -> float:
    """Round a value that MPFR computed, as the true value would round.

    Near a tie it calls `compare(tie)`, which must return the sign of the true value less the tie.
    """
    # As a rational, a value such as e^-1e9 would fill the memory.
    centre = gmpy2.mpq(value if abs(value) > _MPFR_ERROR**2 else 0)
    context = rounding_context(fmt)

    def rounded(x: gmpy2.mpq) -> float:
        return float(gmpy2.mpfr(x, 0, context))

    low, high = rounded(centre - _MPFR_ERROR), rounded(centre + _MPFR_ERROR)
    if low.hex() == high.hex():  # Unlike the numbers, these tell -0 from +0.
        return low
    middle = (gmpy2.mpq(low) + gmpy2.mpq(high)) / 2
    return {-1: low, 0: rounded(middle), 1: high}[compare(middle)]


def sign_of_series(factors: Iterable[gmpy2.mpq], exponents: Iterable[gmpy2.mpq]) -> int:
    """Return the sign of the sum of factor * e^exponent, for rationals.

    By the Lindemann-Weierstrass theorem, the sum is zero only if the factors of each distinct
    exponent cancel. Otherwise the precision is raised, in roughly chosen steps, until the sum
    exceeds its error. No power is above 1, so 16 roundings of the factors' total size bound that
    error.
    """
    series: dict[gmpy2.mpq, gmpy2.mpq] = {}
    for factor, exponent in zip(factors, exponents, strict=True):
        series[exponent] = series.get(exponent, 0) + factor
    series = {exponent: factor for exponent, factor in series.items() if factor}
    top, digits = max(series, default=0), 64
    while series:
        digits *= 3
        with gmpy2.context(precision=digits):
            total = gmpy2.fsum([x * gmpy2.exp(exponent - top) for exponent, x in series.items()])
            if abs(total) * 2 ** (digits - 4) > sum(map(abs, series.values())):
                return gmpy2.sign(total)
    return 0
