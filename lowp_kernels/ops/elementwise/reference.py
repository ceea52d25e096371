"""The exact result of an elementwise op: from float64 where that decides, and else from MPFR.

An `Exact` keeps each value as its correct rounding, the exponent of the ULP there (`spacing`), and
the remainder in ULPs (`offset`). An estimate has a relative error of at most `margin`. It is *open*
if that leaves its rounding or its ULP in doubt, and MPFR then *settles* it.
"""

import math
from collections.abc import Sequence

import gmpy2
import numpy as np

from lowp_kernels.accuracy.exact import Exact, chunks
from lowp_kernels.numbers.arrays import as_bits
from lowp_kernels.numbers.formats import Array, Format
from lowp_kernels.numbers.rounding import Units, units_of_mpfr
from lowp_kernels.ops.elementwise.functions import MARGIN, Function
from lowp_kernels.ops.op import Call

_FRACTION = 2**52 - 1
"""The mask of a float64's fraction field."""
_MARGIN_IN_BITS = int(MARGIN * 2**53)
"""The most steps of a float64's last bit that the relative error `MARGIN` can span."""


def _settled_units(function: Function, operands: Sequence[Array], fmt: Format) -> Units:
    """Evaluate flat float64 operands in MPFR, once for each distinct combination."""
    rows = np.stack([as_bits(x) for x in operands], axis=1)
    distinct, places = np.unique(rows, axis=0, return_inverse=True)
    with gmpy2.context():  # The caller's own context may round, or trap.
        listed = distinct.view(np.float64).tolist()
        numbers = [function.truncated(*map(gmpy2.mpfr, row)) for row in listed]
        return Units(*(column[places.reshape(-1)] for column in units_of_mpfr(numbers, fmt)))


def _is_near_power_of_two(bits: Array) -> Array:
    """Say where an estimate may lie in the wrong binade, which leaves its ULP in doubt.

    This uses `MARGIN` even for a function with a wider one, whose estimates are held only `GAP` off
    a power of two. A miss there could mistake a result's ULP, but never its rounding.
    """
    return ((bits + _MARGIN_IN_BITS) & _FRACTION) < 2 * _MARGIN_IN_BITS


def _fill_from_estimate(exact: Exact, part: slice, value: Array, margin: float) -> Array:
    """Round float64 estimates into `exact`, and return the indices that they cannot decide.

    This does what `Exact.fill` does, in a fraction of the time, by working on the exponent fields.
    """
    fmt, bits = exact.format, value.view(np.int64)
    # In a sweep most chunks lie within one binade, and their ends can then stand for them all.
    ends = np.array([bits.min(), bits.max()])
    is_narrow = ends[0] >> 52 == ends[1] >> 52
    field = np.maximum((ends[:1] if is_narrow else bits) >> 52 & 0x7FF, fmt.min_exponent + 1023)
    # With float64's bias of 1023, the ULP is 2^(field - 1023 - (precision - 1)). `scale` is its
    # reciprocal, built from its exponent field.
    exact.spacing[part] = field - (1022 + fmt.precision)
    scale = (2045 + fmt.precision - field << 52).view(np.float64)
    is_finite = field < 0x7FF
    if not is_finite.any():
        exact.rounded[part], exact.offset[part], exact.overflowed[part] = value, 0, np.isinf(value)
        return np.empty(0, np.int64)

    scaled = value * scale
    rounded = np.rint(scaled)
    offset = scaled - rounded
    rounded *= 1 / scale
    is_open = np.abs(offset) > 0.5 - margin * 2**fmt.precision  # Too near a midpoint.
    overflowed = np.zeros(1, np.bool_)
    if margin and (not is_narrow or _is_near_power_of_two(ends).any()):
        is_open |= _is_near_power_of_two(bits) & (value != 0)
    if field.max() >= 1022 + math.frexp(fmt.max_value)[1]:  # The format's top binade, or above.
        overflowed = np.abs(rounded) > fmt.max_value
        is_open &= is_finite & ~overflowed
        # An overflowed value's offset is taken from the largest finite one.
        beyond = scaled - np.copysign(fmt.max_value * scale, value)
        offset = np.where(is_finite, np.where(overflowed, beyond, offset), 0)
        rounded = np.where(overflowed, value * np.inf, rounded)
    exact.rounded[part], exact.offset[part], exact.overflowed[part] = rounded, offset, overflowed
    return np.flatnonzero(is_open)


def evaluate_exactly(function: Function, call: Call, *operands: Array) -> Exact:
    """Compute the function exactly: from its estimate where that decides, and else from MPFR."""
    fmt = call.format
    exact = Exact(fmt, call.shape, signed_zeros=True, scaled=False)
    flat = [np.broadcast_to(x, call.shape).reshape(-1) for x in operands]
    for part in chunks(exact.rounded.size):
        wide = [x[part].astype(np.float64) for x in flat]
        if fmt.name == "float64":  # An estimate in float64 has no spare bits to decide by.
            exact.fill(part, _settled_units(function, wide, fmt))
            continue
        left = _fill_from_estimate(exact, part, function.estimate(*wide), function.margin)
        if left.size:
            exact.fill(left + part.start, _settled_units(function, [x[left] for x in wide], fmt))
    return exact
