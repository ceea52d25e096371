"""The exact variance and norms, of inputs no wider than float32, whose squares float64 holds.

Results are estimated in float64 with a *margin*, a bound on the error. Where the margin leaves the
rounding in doubt, they are *settled* in fractions. EPSILON is 2**-52, two roundings' worth.
`centres` says whether the mean is subtracted, as it is in all but RMS norm. An `Estimate`'s
`units` settles the doubtful results, and `Exact.fill` rounds and stores them all.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial

import gmpy2
import numpy as np

from lowp_kernels.accuracy.estimates import EPSILON, bounded_sum
from lowp_kernels.accuracy.exact import CHUNK, Estimate, Exact, chunks, row_chunks
from lowp_kernels.accuracy.settling import (
    Rational,
    as_ratio,
    by_row,
    exact_sum,
    rational,
    settled,
    sign,
)
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.rounding import Ratio
from lowp_kernels.ops.op import Call
from lowp_kernels.ops.reductions.reference import rows_of


def _centred(x: Array) -> tuple[Array, Array]:
    """Subtract each row's mean, and bound the error. A second pass removes the first's error."""
    count = x.shape[1]
    near = x - bounded_sum(x)[0] / count
    total, margin = bounded_sum(near)
    sizes = np.abs(near)
    shared = (margin + (sizes.sum(axis=1, keepdims=True) + np.abs(total)) * EPSILON) / count
    return near - total / count, sizes * EPSILON + shared


def _sum_of_squares(x: Array, errors: Array) -> tuple[Array, Array]:
    """Sum each row's squares, and bound the error, given the errors of its elements."""
    total, margin = bounded_sum(x * x)
    moved = (errors * (2 * np.abs(x) + errors)).sum(axis=1, keepdims=True)
    return total, margin + moved + total * EPSILON


def _moments(row: Array, centres: bool) -> tuple[Rational, Rational]:
    """Compute a row's exact mean (zero unless `centres`), and its sum of squares about that."""
    mean = exact_sum(row) / len(row) if centres else rational(0)
    return mean, exact_sum(row * row) - mean * mean * len(row)


def _settle_var(x: Array, divisor: Rational, indices: Array) -> Iterator[Ratio]:
    return (as_ratio(_moments(row, True)[1] / divisor) for row in x[indices])


def var(call: Call, x: Array) -> Exact:
    """Divide each row's squared deviations by count - correction. An empty row gives NaN."""
    exact, rows = Exact(call.format, call.shape, signed_zeros=False, scaled=False), rows_of(call, x)
    count = rows.shape[1]
    divisor = max(count - rational(call.options["correction"]), rational(0))
    for part in chunks(len(rows), max(1, CHUNK // max(count, 1))):
        wide = rows[part].astype(np.float64)
        total, margin = _sum_of_squares(*_centred(wide))
        value = (total if count else total * np.nan) / float(divisor)
        margin = np.where(np.isfinite(value), (margin + total * EPSILON) / float(divisor), 0)
        estimate = Estimate(value.ravel(), margin.ravel(), partial(_settle_var, wide, divisor))
        exact.fill(part, estimate.units(call.format))
    return exact


def _sign_beyond(above: Rational, square: Rational, bias: Rational, boundary: Rational) -> int:
    """Give the sign of above / sqrt(square) + bias - boundary, by comparing signed squares."""
    other = boundary - bias
    return sign(above * abs(above) - other * abs(other) * square)


def _settle(
    operands: Sequence[Array], eps: float, centres: bool, row: int, columns: Sequence[int]
) -> Iterator[Ratio]:
    """Compute these columns of one row in MPFR, and in fractions if beside a rounding boundary."""
    mean, total = _moments(operands[0][row], centres)
    square = total / operands[0].shape[1] + rational(eps)
    root = gmpy2.sqrt(square)

    @cache
    def result(x: float, weight: float, bias: float) -> Ratio:
        above, added = (rational(x) - mean) * rational(weight), rational(bias)
        return settled(above / root + added, partial(_sign_beyond, above, square, added))

    return map(result, *(x[row, columns].tolist() for x in operands))


def _estimate(operands: Sequence[Array], eps: float, centres: bool) -> tuple[Estimate, Array]:
    """Estimate the norm of rows of x, weight and bias, and give the magnitude for `scaled_ulp`.

    That magnitude is |normalised x * weight| + |bias|, plus |weight| if the mean is subtracted.
    """
    x, weight, bias = operands
    centred, errors = _centred(x) if centres else (x, np.zeros(1))
    # Beside an infinite weight the sign is all that counts, so it must be the true one.
    for row, column in np.argwhere(np.isinf(weight) & (np.abs(centred) < errors)):
        centred[row, column] = float(rational(x[row, column]) - exact_sum(x[row]) / x.shape[1])
    total, margin = _sum_of_squares(centred, errors)
    square = total / x.shape[1] + eps
    factor = weight / np.sqrt(square)
    product = centred * factor
    value, size = product + bias, np.abs(product)
    # 3 * EPSILON covers the five roundings between `total` and `product`.
    margin = errors * np.abs(factor) + size * (margin / x.shape[1] / square + 3 * EPSILON)
    margin = np.where(margin > 0, margin + np.abs(value) * EPSILON, 0)
    settle = partial(by_row, partial(_settle, operands, eps, centres), x.shape[1])
    estimate = Estimate(value.ravel(), np.where(np.isfinite(value), margin, 0).ravel(), settle)
    return estimate, size + np.abs(weight) * centres + np.abs(bias)


def _normalise(
    call: Call, width: int, centres: bool, x: Array, weight: Array | None, bias: Array | None
) -> Exact:
    """Compute an exact norm over rows of `width` elements. The weight and bias broadcast to x."""
    exact = Exact(call.format, x.shape, signed_zeros=False, scaled=False)
    if not x.size:
        return exact
    given = x, np.ones(()) if weight is None else weight, np.zeros(()) if bias is None else bias
    rows = [np.broadcast_to(one, x.shape).reshape(-1, width) for one in given]
    sizes = np.empty(rows[0].shape)
    for part, flat in row_chunks(*sizes.shape):
        wide = [one[part].astype(np.float64) for one in rows]
        estimate, sizes[part] = _estimate(wide, call.options["eps"], centres)
        exact.fill(flat, estimate.units(call.format))
    exact.scale_by(sizes.reshape(x.shape))
    return exact


def layer_norm(call: Call, x: Array, weight: Array | None, bias: Array | None) -> Exact:
    return _normalise(call, math.prod(call.options["normalized_shape"]), True, x, weight, bias)


def rms_norm(call: Call, x: Array, weight: Array | None) -> Exact:
    return _normalise(call, math.prod(call.options["normalized_shape"]), False, x, weight, None)


def group_norm(call: Call, x: Array, weight: Array | None, bias: Array | None) -> Exact:
    shape, width = (x.shape[1], *[1] * (x.ndim - 2)), math.prod(x.shape[1:])
    weight, bias = (None if one is None else one.reshape(shape) for one in (weight, bias))
    return _normalise(call, width // call.options["num_groups"], True, x, weight, bias)
