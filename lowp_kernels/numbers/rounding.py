"""Real numbers measured in a format's spacing, and rounded to it.

Floats, integers and ratios each have a way into `Units`, and one function rounds them all.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from lowp_kernels.numbers.formats import UINT8, Array, Format

Ratio = tuple[int, int, int]
"""(n, d, e) stands for n / d * 2**e, with d positive."""
Truncated = tuple[Any, bool]
"""An MPFR number, and whether the truth is beyond it by less than its last digit."""

MPFR_EXPONENTS = 4000
"""Far enough past those of float64 for an error to be measured there."""
_FRACTION_BITS = 52


class Units(NamedTuple):
    """Values of magnitude (whole + fraction) * 2**spacing, with no upper limit on `spacing`.

    `fraction` is 0 or 1/2 only if the true one is. `whole` carries any infinity or NaN.
    """

    negative: Array
    whole: Array
    fraction: Array
    spacing: Array


class Rounded(NamedTuple):
    values: Array
    """In the format."""
    offset: Array
    """The true value less the rounded one, in spacings."""
    overflowed: Array


def spacing_at(values: Array, fmt: Format) -> Array:
    """The exponent of the format's spacing at each float64 value."""
    if fmt is UINT8:
        return np.zeros(values.shape, np.int32)
    bounded = np.fmax(np.abs(values), 2.0**fmt.min_exponent)
    bounded[bounded == np.inf] = fmt.max_value
    return np.frexp(bounded)[1] - fmt.precision


def units_of_floats(values: Array, fmt: Format) -> Units:
    if fmt is UINT8:
        values = np.fmin(np.fmax(values, 0), fmt.max_value)
    spacing = spacing_at(values, fmt)
    scaled = np.ldexp(np.abs(values), -spacing)
    whole = np.floor(scaled)
    return Units(np.signbit(values), whole, np.fmax(scaled - whole, 0), spacing)


def units_of_integers(values: Array, fmt: Format) -> Units:
    if values.itemsize < 8 or fmt is UINT8:
        return units_of_floats(values.astype(np.float64), fmt)
    size = np.abs(values).view(np.uint64)
    # Without its low bits a large value converts exactly, so it cannot round into the next binade.
    high = np.where(size >> 53, size >> 11 << 11, size)
    spacing = spacing_at(high.astype(np.float64), fmt)
    shift = np.maximum(spacing, 0).astype(np.uint64)
    whole = np.ldexp((size >> shift << shift).astype(np.float64), -spacing)
    rest = size - (size >> shift << shift)
    sticky = np.where(
        shift > 53, rest >> 11 << 11 | (rest & 2047 != 0).astype(np.uint64) << 11, rest
    )
    return Units(values < 0, whole, np.ldexp(sticky.astype(np.float64), -spacing), spacing)


def units_of(values: Array, fmt: Format) -> Units:
    """Of numbers in any format."""
    if values.dtype.kind in "iu":
        return units_of_integers(values, fmt)
    return units_of_floats(values.astype(np.float64), fmt)


def _units_of_ratio(ratio: Ratio, fmt: Format) -> tuple[bool, int, float, int]:
    numerator, denominator, exponent = ratio
    size, binade = abs(numerator), fmt.min_exponent
    if size and fmt is not UINT8:
        guess = size.bit_length() - denominator.bit_length()
        below = size << max(-guess, 0) < denominator << max(guess, 0)
        binade = max(guess - below + exponent, binade)
    spacing = binade + 1 - fmt.precision
    shift = exponent - spacing + _FRACTION_BITS
    digits, rest = divmod(size << max(shift, 0), denominator << max(-shift, 0))
    digits |= rest != 0
    if fmt is UINT8:
        digits = 0 if numerator < 0 else min(digits, 255 << _FRACTION_BITS)
    whole, fraction = divmod(digits, 1 << _FRACTION_BITS)
    return numerator < 0, whole, fraction / 2**_FRACTION_BITS, spacing


def units_of_ratios(ratios: Iterable[Ratio], fmt: Format) -> Units:
    measure = cache(partial(_units_of_ratio, fmt=fmt))  # Constant data repeats a few ratios.
    table = np.array(list(map(measure, ratios)), np.float64).reshape(-1, 4)
    return Units(table[:, 0] != 0, table[:, 1], table[:, 2], table[:, 3].astype(np.int32))


def units_of_mpfr(numbers: Sequence[Truncated], fmt: Format) -> Units:
    import gmpy2

    specials, ratios = np.ones(len(numbers)), []
    for index, (value, is_beyond) in enumerate(numbers):
        if gmpy2.is_regular(value) and abs(gmpy2.get_exp(value)) <= MPFR_EXPONENTS:
            digits, exponent = map(int, value.as_mantissa_exp())
            ratios.append((2 * digits + int(math.copysign(is_beyond, digits)), 1, exponent - 1))
        else:
            specials[index] = float(value)
    units = units_of_floats(specials, fmt)
    for column, values in zip(units, units_of_ratios(ratios, fmt), strict=True):
        column[specials == 1] = values
    return units


def round_units(
    units: Units,
    fmt: Format,
    *,
    toward_zero: bool = False,
    saturate: bool = False,
    away: Array | None = None,
) -> Rounded:
    """To nearest even, toward zero, or away from zero just where `away` is set."""
    negative, whole, fraction, spacing = units
    kept = whole
    if away is not None:
        kept = whole + away
    elif not toward_zero:
        is_odd = np.floor(whole * 0.5) * 2 != whole
        kept = whole + ((fraction > 0.5) | ((fraction == 0.5) & is_odd))
    if fmt._lacks == "zero":
        kept = np.maximum(kept, fraction > 0)
    size = np.ldexp(kept, spacing)
    offset = (whole - kept) + fraction
    overflowed = size > fmt.max_value
    if overflowed.any():
        finite = np.isfinite(whole)
        clamped = overflowed & (saturate | (fmt._lacks == "nan") | (toward_zero & finite))
        size = np.where(clamped, fmt.max_value, np.where(overflowed, np.inf, size))
        beyond = whole - np.ldexp(fmt.max_value, -spacing) + fraction
        offset = np.where(overflowed, np.where(finite, beyond, 0), offset)
    sign = 1.0 - 2.0 * negative
    if fmt._lacks == "nan":
        size = np.where(np.isnan(size), -0.0, size)
    elif fmt._lacks == "zero":
        offset = np.where(negative, 0, offset)
    # Each size is a value of the format or infinite, so this conversion does not round.
    return Rounded((size * sign).astype(fmt.dtype), offset * sign, overflowed)


def round_floats(values: Array, fmt: Format) -> Array:
    """float64 values in the format, to nearest."""
    return round_units(units_of_floats(values, fmt), fmt).values
