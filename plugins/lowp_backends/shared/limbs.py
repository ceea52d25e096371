"""Sums of rows with no rounding but the last.

Each float is an integer times a power of two. That integer is cut into pieces, and each piece is
added to the *limb*, a 16-bit column of one long fixed-point number, in which it starts.
"""

from collections.abc import Iterator

import gmpy2
import numpy as np

from lowp_backends.shared import Array
from lowp_backends.shared.encode import BLOCK, round_rationals, rounding_context
from lowp_kernels.plugin import Format

# A piece has at most 27 bits, so that the product of two fits int64, and 42 once shifted within its
# limb. A block of 2^15 columns adds under 2^18 pieces to a limb, so int64 holds the sum.
_LIMB_BITS = 16
_PIECE_BITS = 27
_UNIT = -1074 - 53
"""No float64, written as a 53-bit integer times a power of two, has a lower exponent."""


def wide_blocks(rows: Array) -> Iterator[Array]:
    """Yield the matrix in float64, a block of columns at a time."""
    for start in range(0, rows.shape[1], BLOCK):
        yield rows[:, start : start + BLOCK].astype(np.float64)


def _split(digits: Array, position: Array) -> list[tuple[Array, Array]]:
    """Cut integers into a low and a high piece, each with the position of its last bit."""
    low = digits & ((1 << _PIECE_BITS) - 1)
    return [(low, position), (digits >> _PIECE_BITS, position + _PIECE_BITS)]


def _sum_block(block: Array, squares: bool) -> Array:
    """Return each row's sum as a Python integer, in units of 2**_UNIT or of its square."""
    fraction, exponent = np.frexp(block)
    pieces = _split((fraction * 2.0**53).astype(np.int64), exponent.astype(np.int64) - 53 - _UNIT)
    if squares:
        (low, low_at), (high, high_at) = pieces
        pieces = [
            *_split(low * low, 2 * low_at),
            *_split(2 * low * high, low_at + high_at),
            *_split(high * high, 2 * high_at),
        ]
    first = min(int(at.min()) for _, at in pieces) // _LIMB_BITS
    width = max(int(at.max()) for _, at in pieces) // _LIMB_BITS - first + 1
    limbs = np.zeros(len(block) * width, np.int64)
    starts = np.arange(len(block))[:, None] * width - first
    for digits, at in pieces:
        # These are the quotient and the remainder of the position by `_LIMB_BITS`.
        np.add.at(limbs, (starts + (at >> 4)).ravel(), (digits << (at & 15)).ravel())
    used = np.flatnonzero(limbs)
    totals = np.zeros(len(block), object)
    shifts = (used % width + first) * _LIMB_BITS
    np.add.at(totals, used // width, limbs[used].astype(object) << shifts.astype(object))
    return totals


def exact_sums(rows: Array, squares: bool = False) -> Array:
    """Return each finite row's sum, or its sum of squares, as a rational."""
    totals = np.zeros(len(rows), object)
    for block in wide_blocks(rows):
        totals += _sum_block(block, squares)
    return totals * gmpy2.mpq(1, 1 << -_UNIT * (2 if squares else 1))


def reduce_exactly(op: str, rows: Array, fmt: Format) -> Array:
    """Reduce each row, round it to the format, and return the results in float64.

    `op` is "sum", "mean", "sum_of_squares" or "norm".
    """
    squares = op in ("sum_of_squares", "norm")
    special = np.zeros(len(rows))  # The sum of the infinities and NaNs.
    totals = np.zeros(len(rows), object)
    for block in wide_blocks(rows):
        finite = np.isfinite(block)
        if not finite.all():
            special += np.where(finite, 0, np.abs(block) if squares else block).sum(axis=1)
            block[~finite] = 0
        totals += _sum_block(block, squares)

    unit = gmpy2.mpq(1, 1 << -_UNIT * (2 if squares else 1))
    if op == "norm":
        exact, context = gmpy2.context(), rounding_context(fmt)
        # With as many digits as the total has, only the root is rounded.
        sums = (gmpy2.mpfr(total * unit, total.bit_length() + 2, exact) for total in totals)
        results = np.array([float(context.sqrt(value)) for value in sums])
    else:
        unit /= rows.shape[1] if op == "mean" else 1
        results = round_rationals((total * unit for total in totals), fmt)
    return np.where(special != 0, special, results)
