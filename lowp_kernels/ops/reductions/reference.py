"""The exact value of a reduction.

Each result is estimated in float64 with a *margin*, a bound on its error. Where the margin leaves
the rounding in doubt, it is *settled* in Python integers. EPSILON is 2**-52, two roundings' worth.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from lowp_kernels.accuracy.estimates import EPSILON
from lowp_kernels.accuracy.exact import CHUNK, Estimate, Exact, chunks
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.rounding import Ratio
from lowp_kernels.ops.op import Call

_SQUARING = ("sum_of_squares", "norm")


def _blocks(rows: Array) -> Iterator[Array]:
    for part in chunks(rows.shape[1]):
        yield rows[:, part].astype(np.float64)


def _settle(op: str, rows: Array, indices: Array) -> Iterator[Ratio]:
    """Reduce exactly the rows at these indices, each to (n, d, e) for n / d * 2**e."""
    power = 2 if op in _SQUARING else 1
    rows = rows[indices]
    lowest = min(int(np.frexp(block)[1].min()) for block in _blocks(rows))
    totals = np.zeros(len(rows), object)
    for block in _blocks(rows):
        fraction, exponent = np.frexp(block)
        digits = np.ldexp(fraction, 53).astype(np.int64).astype(object)
        terms = digits * digits if power == 2 else digits
        totals += (terms << (power * (exponent - lowest)).astype(object)).sum(axis=1)
    for total in totals:
        if op == "norm":
            # 100 extra bits are ample for float64's 53. With a sticky bit after them, set if the
            # root is inexact, it rounds as the true one does.
            root = math.isqrt(total << 200)
            yield 2 * root + (root * root != total << 200), 1, lowest - 53 - 101
        else:
            yield total, rows.shape[1] if op == "mean" else 1, power * (lowest - 53)


def _is_short(values: Array) -> Array:
    """Tell which values have at most 26 bits, so that the product of two is exact in float64."""
    return np.ldexp(np.frexp(values)[0], 26) % 1 == 0


def _estimate(op: str, rows: Array) -> Estimate:
    """Reduce each row in float64, and bound the error."""
    count, squares = rows.shape[1], op in _SQUARING
    # `special` sums the NaNs and infinities alone, and `size` the magnitudes of the terms.
    special, size, coarse, fine, fine_size = np.zeros((5, len(rows)))
    for block in _blocks(rows):
        terms = np.abs(block) if squares else block
        special += np.where(np.isfinite(terms), 0, terms).sum(axis=1)
        size += np.abs(terms * terms if squares else terms).sum(axis=1)

    # The anchor is a power of two above twice `size`. Adding it cuts each term at one bit position:
    # the upper parts sum exactly in `coarse`, and the remainders go to `fine`.
    anchor = np.ldexp(2.0, np.frexp(size)[1])[:, None]
    for block in _blocks(rows):
        terms = block * block if squares else block
        upper = (terms + anchor) - anchor
        coarse += upper.sum(axis=1)
        fine += (terms - upper).sum(axis=1)
        fine_size += np.abs(terms - upper).sum(axis=1)
    total = coarse + fine
    # Only `fine` and the last addition round. 5e-324, the smallest float64, covers an underflow.
    margin = np.where(fine_size == 0, 0, (count * fine_size + np.abs(total)) * EPSILON + 5e-324)

    value = total
    if op in ("mean", "norm"):
        value = total / count if op == "mean" else np.sqrt(total)
        factor = np.full_like(value, count) if op == "mean" else value
        is_exact = (margin == 0) & _is_short(value) & _is_short(factor) & (value * factor == total)
        # A quotient's or a root's error is at most margin / factor. The 2 is slack.
        margin = np.where(is_exact, 0, 2 * margin / factor + np.abs(value) * EPSILON + 5e-324)

    # Only narrower formats square exactly in float64, and only float64 can overflow it.
    unknown = ~np.isfinite(size + value) | (squares and rows.itemsize == 8)
    margin = np.where(special != 0, 0, np.where(unknown, np.inf, margin))
    if count == 0:
        margin[:] = 0
    return Estimate(np.where(special != 0, special, value), margin, partial(_settle, op, rows))


def rows_of(call: Call, x: Array) -> Array:
    """Reshape x to a row for each element of the result."""
    axes = call.combined_axes
    count = math.prod(x.shape[axis] for axis in axes)
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(call.shape), count)


def reduce_exactly(op: str, call: Call, x: Array) -> Exact:
    """Reduce x exactly. Where terms can cancel, `scaled_ulp` is in ULPs of the op on |x|."""
    rows = rows_of(call, x)
    count = rows.shape[1]
    exact = Exact(call.format, call.shape, signed_zeros=False, scaled=op not in _SQUARING)
    # `units` puts the values in ULPs of the format, and settles those whose rounding is in doubt.
    for part in chunks(len(rows), max(1, CHUNK // max(count, 1))):
        exact.fill(part, _estimate(op, rows[part]).units(call.format))
        if op not in _SQUARING:
            exact.scaled_spacing[part] = _estimate(op, np.abs(rows[part])).spacing(call.format)
    return exact
