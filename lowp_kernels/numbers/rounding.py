"""The rounding of exact values to a format, for the references.

A value is first measured in `Units` of the format's *spacing*, the gap between its two neighbours
in the format. Floats, integers, ratios and MPFR numbers each have a function for that, and
`round_units` rounds them all. With 8 significant bits, 257 is 128.5 spacings of 2. uint8 is the
format of pixels: a value is first clamped to 0..255, and its spacing is 1.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lowp_kernels.numbers.formats import UINT8, Array, Format

if TYPE_CHECKING:
    import gmpy2

Ratio = tuple[int, int, int]
"""(n, d, e) stands for n / d * 2**e, with d positive."""
Truncated = tuple["gmpy2.mpfr", bool]
"""An MPFR number, and whether the true value is larger in size, by less than its last digit."""

MPFR_EXPONENTS = 4000
"""The largest exponent kept from MPFR: far enough past float64's to measure an error there."""
_FRACTION_BITS = 52  # The bits of a ratio's fraction that are kept, which a float64 holds exactly.


class Units(NamedTuple):
    """Values of magnitude (whole + fraction) * 2**spacing, where the exponent has no upper limit.

    `fraction` is 0 or 1/2 only if the true one is. `whole` carries any infinity or NaN.
    """

    negative: Array
    whole: Array
    fraction: Array
    spacing: Array


class Rounded(NamedTuple):
    """Values rounded to a format, with how far each moved and whether it overflowed."""

    values: Array
    offset: Array
    """The true value less the rounded one, in spacings."""
    overflowed: Array


def spacing_at(values: Array, fmt: Format) -> Array:
    """Return the exponent of the format's spacing at each float64 value."""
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
    """Measure integers, of which those of 64 bits may not fit a float64."""
    if values.itemsize < 8 or fmt is UINT8:
        return units_of_floats(values.astype(np.float64), fmt)
    size = np.abs(values).view(np.uint64)
    # Without its low 11 bits (64 - 53) a large value converts exactly, so it cannot round into the
    # next binade.
    high = np.where(size >> 53, size >> 11 << 11, size)
    spacing = spacing_at(high.astype(np.float64), fmt)
    shift = np.maximum(spacing, 0).astype(np.uint64)
    whole = np.ldexp((size >> shift << shift).astype(np.float64), -spacing)
    rest = size - (size >> shift << shift)
    # A rest that is too long for a float64 keeps one bit for all that is cut off.
    sticky = np.where(
        shift > 53, rest >> 11 << 11 | (rest & 2047 != 0).astype(np.uint64) << 11, rest
    )
    return Units(values < 0, whole, np.ldexp(sticky.astype(np.float64), -spacing), spacing)


def units_of(values: Array, fmt: Format) -> Units:
    """Measure an array of any format in the spacing of `fmt`."""
    if values.dtype.kind in "iu":
        return units_of_integers(values, fmt)
    return units_of_floats(values.astype(np.float64), fmt)


def _units_of_ratio(ratio: Ratio, fmt: Format) -> tuple[bool, int, float, int]:
    """Measure one ratio in integer arithmetic. Return the fields of `Units`."""
    numerator, denominator, exponent = ratio
    size, binade = abs(numerator), fmt.min_exponent
    if size and fmt is not UINT8:
        # The quotient's exponent is `guess`, or one less if the quotient is below 2**guess.
        guess = size.bit_length() - denominator.bit_length()
        below = size << max(-guess, 0) < denominator << max(guess, 0)
        binade = max(guess - below + exponent, binade)
    spacing = binade + 1 - fmt.precision
    shift = exponent - spacing + _FRACTION_BITS
    digits, rest = divmod(size << max(shift, 0), denominator << max(-shift, 0))
    digits |= rest != 0  # So that an inexact fraction is never 0 or 1/2.
    if fmt is UINT8:
        digits = 0 if numerator < 0 else min(digits, 255 << _FRACTION_BITS)
    whole, fraction = divmod(digits, 1 << _FRACTION_BITS)
    return numerator < 0, whole, fraction / 2**_FRACTION_BITS, spacing


def units_of_ratios(ratios: Iterable[Ratio], fmt: Format) -> Units:
    measure = cache(partial(_units_of_ratio, fmt=fmt))  # Constant data repeats a few ratios.
    table = np.array(list(map(measure, ratios)), np.float64).reshape(-1, 4)
    return Units(table[:, 0] != 0, table[:, 1], table[:, 2], table[:, 3].astype(np.int32))


def units_of_mpfr(numbers: Sequence[Truncated], fmt: Format) -> Units:
    """Measure MPFR numbers. One that is zero, not finite or out of range is taken as a float."""
    import gmpy2

    specials = np.ones(len(numbers))  # 1 marks the place of a ratio.
    ratios = []
    for index, (value, is_beyond) in enumerate(numbers):
        if gmpy2.is_regular(value) and abs(gmpy2.get_exp(value)) <= MPFR_EXPONENTS:
            digits, exponent = map(int, value.as_mantissa_exp())
            # One more bit, set if digits were cut, keeps an inexact value off ties.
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
    """Round to nearest even, or toward zero, or away from zero just where `away` is set.

    An overflow gives the largest value with `saturate`, and also toward zero or if the format has
    no NaN. `fmt._lacks` names the value that a format cannot hold: "nan", "zero" or none.
    """
    negative, whole, fraction, spacing = units
    kept = whole
    if away is not None:
        kept = whole + away
    elif not toward_zero:
        is_odd = np.floor(whole * 0.5) * 2 != whole
        kept = whole + ((fraction > 0.5) | ((fraction == 0.5) & is_odd))
    if fmt._lacks == "zero":
        # With no zero to round to, a tiny value becomes the smallest one.
        kept = np.maximum(kept, fraction > 0)
    size = np.ldexp(kept, spacing)
    offset = (whole - kept) + fraction
    overflowed = size > fmt.max_value
    if overflowed.any():
        finite = np.isfinite(whole)
        clamped = overflowed & (saturate | (fmt._lacks == "nan") | (toward_zero & finite))
        size = np.where(clamped, fmt.max_value, np.where(overflowed, np.inf, size))
        # The offset of a finite value that overflows is measured from the largest value.
        beyond = whole - np.ldexp(fmt.max_value, -spacing) + fraction
        offset = np.where(overflowed, np.where(finite, beyond, 0), offset)
    sign = 1.0 - 2.0 * negative
    if fmt._lacks == "nan":  # NaN becomes a zero of the opposite sign.
        size = np.where(np.isnan(size), -0.0, size)
    elif fmt._lacks == "zero":  # It has no sign either, so a negative value becomes NaN.
        offset = np.where(negative, 0, offset)
    # Each size is a value of the format or infinite, so this conversion does not round.
    return Rounded((size * sign).astype(fmt.dtype), offset * sign, overflowed)


def round_floats(values: Array, fmt: Format) -> Array:
    """Round float64 values to the nearest of the format."""
    return round_units(units_of_floats(values, fmt), fmt).values
