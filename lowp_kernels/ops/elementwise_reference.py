"""The exact result of an elementwise op: from float64 where that decides, and else from MPFR."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from lowp_kernels.arrays import as_bits
from lowp_kernels.formats import Array, Format
from lowp_kernels.ops.definition import Call
from lowp_kernels.ops.estimates import APPROXIMATE, DECISIVE, MARGIN
from lowp_kernels.ops.exact import Exact, chunks
from lowp_kernels.rounding import Units, units_of_floats, units_of_ratios
from lowp_kernels.support.fpenv import ieee_arithmetic

_BITS, _EXPONENTS = 128, 4000
_MPFR_NAMES = {"subtract": "sub", "multiply": "mul", "divide": "div"}
_FRACTION = 2**52 - 1
_MARGIN_IN_BITS = int(MARGIN * 2**53)

Truncated = tuple[Any, bool]
"""An MPFR number, and whether the truth is beyond it by less than its last digit."""


@cache
def _context(bits: int, rounding: str = "RoundToZero") -> Any:
    """Its exponents reach far enough past float64's for an error to be measured there."""
    import gmpy2

    return gmpy2.context(
        precision=bits, round=getattr(gmpy2, rounding), emin=-_EXPONENTS, emax=_EXPONENTS
    )


def _sigmoid(x: Any) -> Truncated:
    """MPFR has none, so it is enclosed ever more tightly until both ends truncate alike."""
    bits, cut = 2 * _BITS, _context(_BITS).plus
    while True:
        down, up = _context(bits), _context(bits, "RoundAwayZero")
        low = down.div(1, up.add(1, up.exp(up.minus(x))))
        high = up.div(1, down.add(1, down.exp(down.minus(x))))
        if not low < high:
            return low, False
        # The truth is below `high`, which may be 1 or 1/2 itself.
        if cut(low) == cut(down.next_below(high)) or x < -2000:
            return cut(low), True
        bits *= 2


def _in_mpfr(op: str) -> Callable[..., Truncated]:
    if op == "sigmoid":
        return _sigmoid
    function = getattr(_context(_BITS), _MPFR_NAMES.get(op, op))
    return lambda *operands: (result := function(*operands), result.rc != 0)


def units_of_mpfr(numbers: Sequence[Truncated], fmt: Format) -> Units:
    import gmpy2

    specials, ratios = np.ones(len(numbers)), []
    for index, (value, is_beyond) in enumerate(numbers):
        if gmpy2.is_regular(value) and abs(gmpy2.get_exp(value)) <= _EXPONENTS:
            digits, exponent = map(int, value.as_mantissa_exp())
            ratios.append((2 * digits + int(math.copysign(is_beyond, digits)), 1, exponent - 1))
        else:
            specials[index] = float(value)
    units = units_of_floats(specials, fmt)
    for column, values in zip(units, units_of_ratios(ratios, fmt), strict=True):
        column[specials == 1] = values
    return units


def _settled_units(op: str, operands: Sequence[Array], fmt: Format) -> Units:
    """From MPFR, for flat float64 operands."""
    import gmpy2

    rows = np.stack([as_bits(x) for x in operands], axis=1)
    distinct, places = np.unique(rows, axis=0, return_inverse=True)
    function = _in_mpfr(op)
    with gmpy2.context():  # The caller's own may round, or trap.
        numbers = [function(*map(gmpy2.mpfr, row)) for row in distinct.view(np.float64).tolist()]
        return Units(*(column[places.reshape(-1)] for column in units_of_mpfr(numbers, fmt)))


def _is_near_power_of_two(bits: Array) -> Array:
    return bits + _MARGIN_IN_BITS & _FRACTION < 2 * _MARGIN_IN_BITS


def _fill_from_estimate(exact: Exact, part: slice, value: Array, margin: float) -> Array:
    """What `Exact.fill` does, in a fraction of the time. Returns the indices that it left open."""
    fmt, bits = exact.format, value.view(np.int64)
    # In a sweep most chunks lie within one binade, and their ends can then stand for them all.
    ends = np.array([bits.min(), bits.max()])
    is_narrow = ends[0] >> 52 == ends[1] >> 52
    field = np.maximum((ends[:1] if is_narrow else bits) >> 52 & 0x7FF, fmt.min_exponent + 1023)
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
    is_open, overflowed = np.abs(offset) > 0.5 - margin * 2**fmt.precision, np.zeros(1, np.bool_)
    if margin and (not is_narrow or _is_near_power_of_two(ends).any()):
        is_open |= _is_near_power_of_two(bits) & (value != 0)
    if field.max() >= 1022 + math.frexp(fmt.max_value)[1]:
        overflowed = np.abs(rounded) > fmt.max_value
        is_open &= is_finite & ~overflowed
        beyond = scaled - np.copysign(fmt.max_value * scale, value)
        offset = np.where(is_finite, np.where(overflowed, beyond, offset), 0)
        rounded = np.where(overflowed, value * np.inf, rounded)
    exact.rounded[part], exact.offset[part], exact.overflowed[part] = rounded, offset, overflowed
    return np.flatnonzero(is_open)


@ieee_arithmetic()
def evaluate_exactly(op: str, call: Call, *operands: Array) -> Exact:
    fmt = call.format
    exact = Exact(fmt, call.shape, signed_zeros=True, scaled=False)
    flat = [np.broadcast_to(x, call.shape).reshape(-1) for x in operands]
    estimate, margin = (DECISIVE[op], 0) if op in DECISIVE else (APPROXIMATE[op], MARGIN)
    for part in chunks(exact.rounded.size):
        wide = [x[part].astype(np.float64) for x in flat]
        if fmt.name == "float64":
            exact.fill(part, _settled_units(op, wide, fmt))
        elif (left := _fill_from_estimate(exact, part, estimate(*wide), margin)).size:
            exact.fill(left + part.start, _settled_units(op, [x[left] for x in wide], fmt))
    return exact
