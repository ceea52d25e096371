"""The rounding of float64 values and of rationals to any format, in one step."""

from collections.abc import Iterable

import gmpy2
import numpy as np

from lowp_backends.shared import Array
from lowp_kernels.plugin import FLOATS, Format

BLOCK = 1 << 15
"""How many elements are handled at once, so that temporaries stay in cache."""


def spacing_at(values: Array, fmt: Format) -> Array:
    """Return the exponent of the format's last digit at each value."""
    return np.frexp(np.fmax(np.abs(values), 2.0**fmt.min_exponent))[1] - fmt.precision


def _encode_by_value(values: Array, fmt: Format, toward_zero: bool) -> Array:
    """Round to any format in float64 arithmetic, so that the final conversion is exact.

    This serves the formats that are only cast to: those outside `FLOATS`, which arithmetic takes.
    As in ml_dtypes, a format that lacks NaN (float6, float4) saturates, and turns NaN into a zero
    of the other sign. One that lacks zero (e8m0) rounds a tiny positive value up to its smallest.
    """
    spacing = spacing_at(values, fmt)
    digits = (np.trunc if toward_zero else np.rint)(np.ldexp(np.abs(values), -spacing))
    size = np.ldexp(np.maximum(digits, values > 0) if fmt._lacks == "zero" else digits, spacing)
    is_clamped = (fmt._lacks == "nan") | (toward_zero & np.isfinite(values))
    size = np.where(size > fmt.max_value, np.where(is_clamped, fmt.max_value, np.inf), size)
    signed = np.copysign(size, values)
    if fmt._lacks == "nan":
        signed = np.where(np.isnan(values), -np.copysign(0, values), signed)
    return signed.astype(fmt.dtype)


def _encode_by_bits(values: Array, fmt: Format, toward_zero: bool) -> Array:
    """Round to a format of `FLOATS` by building its bit patterns, or codes, which is quicker."""
    word = np.dtype(f"u{fmt.dtype.itemsize}")
    sign_bit = 1 << (8 * word.itemsize - 1)
    max_code = int(np.array(fmt.max_value, fmt.dtype).view(word))
    dropped = 53 - fmt.precision
    smallest_normal = (fmt.min_exponent + 1023) << 52  # As the bits of a float64.

    size = np.fmin(np.abs(values), 2 * fmt.max_value)  # Still overflows, but keeps `anchor` finite.
    binade = np.maximum(size.view(np.int64) & (0x7FF << 52), smallest_normal)
    # `anchor` is a power of two whose float64 spacing is the target's. Adding it rounds, and leaves
    # the significand in the low bits. The code is that plus the binade's number in the exponent.
    anchor = binade + (dropped << 52)
    rounded = size + anchor.view(np.float64)
    wide = rounded.view(np.int64) - anchor + ((binade - smallest_normal) >> dropped)
    if toward_zero:
        wide -= rounded - anchor.view(np.float64) > size
    # The code after the largest value is infinity, or NaN where the format has no infinity.
    codes: Array = np.minimum(wide, max_code + (not toward_zero)).astype(word)
    if toward_zero:
        codes[np.isinf(values)] = max_code + 1
    codes[np.isnan(values)] = sign_bit - 1
    codes |= np.signbit(values) * word.type(sign_bit)
    return codes.view(fmt.dtype)


def encode(
    values: Array, fmt: Format, *, toward_zero: bool = False, saturate: bool = False
) -> Array:
    """Round float64 values to the format: to nearest even, unless `toward_zero`."""
    if fmt.name == "uint8":
        clamped = np.fmin(np.fmax(values, 0), fmt.max_value)
        return np.asarray(clamped if toward_zero else np.rint(clamped)).astype(np.uint8)
    if saturate:
        values = np.clip(values, -fmt.max_value, fmt.max_value)
    if fmt.name == "float64":
        return values
    if fmt.name not in FLOATS:
        return _encode_by_value(values, fmt, toward_zero)
    return _encode_by_bits(values, fmt, toward_zero)


def bits_differ(a: Array, b: Array) -> Array:
    """Compare bit patterns, so that -0 differs from +0 and a NaN equals itself."""
    word = f"u{a.itemsize}"
    return a.view(word) != b.view(word)


def rounding_context(fmt: Format) -> gmpy2.context:
    """Make an MPFR context that rounds as the format does, subnormals included.

    It has no upper limit on the exponent: an overflow stays a number, for `encode` to judge.
    """
    lowest = fmt.min_exponent - fmt.precision + 2  # MPFR's significands lie in [0.5, 1).
    return gmpy2.context(precision=fmt.precision, emin=lowest, subnormalize=True)


def round_rationals(values: Iterable[gmpy2.mpq], fmt: Format) -> Array:
    """Round rationals to the format, and return them in float64."""
    if fmt.name == "uint8":
        return np.array([float(round(value)) for value in values])
    context = rounding_context(fmt)
    return np.array([float(gmpy2.mpfr(value, 0, context)) for value in values])


def add_with_error(a: Array, b: Array) -> tuple[Array, Array]:
    """Return the rounded sum, and exactly what the rounding lost (Knuth's TwoSum)."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)
