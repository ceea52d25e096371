"""The variance and the normalisation of rows, correctly rounded in the stages of decide.py.

Rows are float32 or narrower, and are computed in float64 with a *margin*, a bound on the absolute
error. A result is *open* if that cannot tell how it rounds, and is then *settled* in rationals or
MPFR. `ROUNDING` is 2^-52, twice the relative error of one float64 operation. A small multiple,
such as `3 * ROUNDING`, allows for that many roundings in the value whose margin it is part of.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial

import gmpy2
import numpy as np

from lowp_backends.shared import Array, decide
from lowp_backends.shared.decide import ROUNDING
from lowp_backends.shared.encode import encode, round_rationals
from lowp_backends.shared.limbs import exact_sums
from lowp_kernels.plugin import FORMATS, Format, ieee_arithmetic


def _deviations(x: Array, centres: bool) -> tuple[Array, Array, Array, Array]:
    """Compute each row's deviations from its mean in float64, or from zero unless `centres`.

    Return them, a bound on the error that they share, the sum of their squares, and its bound.
    """
    count = x.shape[1]
    margin = np.zeros((len(x), 1))
    if centres:
        x = x - decide.row_sums(x)[0] / count
        # A second pass takes out the error of that mean.
        total, relative = decide.row_sums(x)
        margin = np.abs(x).sum(axis=1, keepdims=True) * ((relative + 3 * ROUNDING) / count)
        x = x - total / count
    squares, relative = decide.row_sums(x * x)
    # The deviations add up to zero, so an error that they share counts only by its square, once for
    # each element. The factor 3 leaves room for its products with the other errors.
    squares_margin = squares * (relative + 4 * ROUNDING) + 3 * count * margin * margin
    return x, margin, squares, squares_margin


def _moments(rows: Array) -> tuple[Array, Array]:
    """Return each row's mean and its sum of squared deviations, as rationals."""
    totals = exact_sums(rows)
    means = totals / rows.shape[1]
    return means, exact_sums(rows, squares=True) - totals * means


@ieee_arithmetic()
def variance_of_rows(rows: Array, correction: float) -> Array:
    """Return the variance of each row, which must not be empty, as a column."""
    fmt = FORMATS[rows.dtype.name]
    out = np.empty((len(rows), 1), rows.dtype)
    divisor = max(rows.shape[1] - gmpy2.mpq(correction), 0)
    for part, (wide,) in decide.wide_rows(rows):
        *_, squares, margin = _deviations(wide, centres=True)
        out[part], is_open = decide.enclosed(squares / float(divisor), margin / float(divisor), fmt)
        if is_open.any():
            exact = _moments(wide[is_open[:, 0]])[1] / divisor
            out[part][is_open] = encode(round_rationals(exact, fmt), fmt)
    return out


def _settle(
    operands: Sequence[Array], eps: float, centres: bool, fmt: Format, row: int, columns: list[int]
) -> Iterator[float]:
    """Compute some columns of one row in MPFR. The operands are x, the weight and the bias."""
    values = operands[0][row : row + 1]
    (mean,), (squares,) = _moments(values) if centres else ([0], exact_sums(values, squares=True))
    square = squares / values.size + gmpy2.mpq(eps)
    root = gmpy2.sqrt(square)

    def compare(product: gmpy2.mpq, bias: gmpy2.mpq, y: gmpy2.mpq) -> int:
        """Return the sign of product / root + bias - y. Squaring leaves only rationals."""
        left, right = gmpy2.sign(product), gmpy2.sign(y - bias)
        if left != right:
            return gmpy2.sign(left - right)
        return left * gmpy2.sign(product**2 - (y - bias) ** 2 * square)

    @cache
    def result(x: float, weight: float, bias: float) -> float:
        if math.isinf(weight):  # No rational holds it, and only the deviation's sign matters.
            return gmpy2.sign(gmpy2.mpq(x) - mean) * weight + bias
        product, added = (gmpy2.mpq(x) - mean) * gmpy2.mpq(weight), gmpy2.mpq(bias)
        return decide.round_precise(product / root + added, fmt, partial(compare, product, added))

    return map(result, *(x[row, columns].tolist() for x in operands))


@ieee_arithmetic()
def normalise(
    x: Array, weight: Array | None, bias: Array | None, width: int, eps: float, centres: bool
) -> Array:
    """Normalise x in rows of `width` elements, then apply a weight and a bias that broadcast to it.

    With `centres` the mean is taken out, as in layer norm. Without, this is RMS norm.
    """
    fmt = FORMATS[x.dtype.name]
    out = np.empty(x.shape, x.dtype)
    if not x.size:
        return out
    given = x, np.float32(1) if weight is None else weight, np.float32(0) if bias is None else bias
    matrices = (np.broadcast_to(operand, x.shape).reshape(-1, width) for operand in given)
    for part, operands in decide.wide_rows(*matrices):
        rows, weights, biases = operands
        deviations, mean_margin, squares, squares_margin = _deviations(rows, centres)
        square = squares / width + eps
        factor = weights / np.sqrt(square)
        product = deviations * factor
        relative = np.nan_to_num(squares_margin / width / square) + 5 * ROUNDING
        margin = mean_margin * np.abs(factor) + np.abs(product) * relative
        # This rounds product + biases at both ends of the margin, and is open where they differ.
        rounded, is_open = decide.enclosed(product, margin, fmt, biases)
        is_open &= np.isfinite(biases)  # With any other bias the result is infinite or NaN.
        # An infinite weight needs the exact sign of the deviation.
        is_open |= np.isinf(weights) & (np.abs(deviations) < 2 * mean_margin)
        settle = partial(_settle, operands, eps, centres, fmt)
        out.reshape(-1, width)[part] = decide.settle_open(rounded, is_open, settle, fmt)
    return out
