"""`define_format`: a user's own number format."""

import math
import re
from dataclasses import replace
from typing import Literal

from lowp_kernels.numbers.formats import DTYPES, FORMATS, SPELLINGS, USER_FORMATS, Format
from lowp_kernels.ops.arguments import is_integer, validate_flag, validate_real


def _holds(wide: Format, fmt: Format) -> bool:
    """Tell whether `wide` has every value of `fmt`."""
    has_range = fmt.max_value <= wide.max_value and fmt._lowest_exponent >= wide._lowest_exponent
    return has_range and fmt.precision <= wide.precision


def define_format(
    name: str,
    *,
    exponent_bits: int,
    fraction_bits: int,
    bias: int | None = None,
    has_infinity: bool = True,
    max_value: float | None = None,
) -> Format:
    """Add a floating-point format that results can be rounded to and measured in.

    Its values are held in float32 if that has them all, and otherwise in float64.

    Args:
        name: A lower-case name that none of our formats has.
        exponent_bits: From 2 to 10.
        fraction_bits: From 1 to 50, not counting the leading bit.
        bias: That of the exponent. By default it is IEEE 754's, 2**(exponent_bits - 1) - 1.
        has_infinity: If False, the format has no NaN either, and saturates.
        max_value: Its largest value, if that is less than the bits could hold.

    Returns:
        The format. It or its name can then be given as a `dtype`.

    Example:
        >>> import lowp_kernels as lk
        >>> tf32 = define_format("tf32", exponent_bits=8, fraction_bits=10)
        >>> lk.cast([1 + 2**-12], tf32)
        array([1.], dtype=float32)
    """
    if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9_]*", name) or name in SPELLINGS:
        raise ValueError(f"a format needs a lower-case name that none of ours has, not {name!r}")
    if not all(map(is_integer, (exponent_bits, fraction_bits, bias or 0))):
        raise TypeError(f"format {name!r}: exponent_bits, fraction_bits and bias must be integers")
    if not (2 <= exponent_bits <= 10 and 1 <= fraction_bits <= 50):
        raise ValueError(f"format {name!r} must have 2 to 10 exponent and 1 to 50 fraction bits")
    has_infinity = validate_flag("has_infinity", has_infinity)
    bias = 2 ** (exponent_bits - 1) - 1 if bias is None else int(bias)
    max_exponent = 2**exponent_bits - 1 - has_infinity - bias
    precision = int(fraction_bits) + 1
    # Exact values are worked out in float64, and 960 stays about 60 binades inside its range.
    if max_exponent > 960 or bias > 960:
        raise ValueError(f"format {name!r} must keep its exponents within ±960: change its bias")
    step = math.ldexp(1, int(max_exponent) + 1 - precision)  # The ULP of the top binade.
    full = (2**precision - 1) * step
    largest = full if max_value is None else validate_real("max_value", max_value)
    if not full / 2 < largest <= full or largest % step:
        raise ValueError(f"format {name!r}: max_value must be one of its values above {full / 2:g}")

    lacks: Literal["", "nan"] = "" if has_infinity else "nan"
    # 1 - bias is the least normal exponent, () means no aliases, and 32 is the bits of storage.
    fmt = Format(name, DTYPES["float32"], precision, 1 - bias, largest, has_infinity, (), 32, lacks)
    if not _holds(FORMATS["float32"], fmt):
        fmt = replace(fmt, dtype=DTYPES["float64"], _bits=64)
    if USER_FORMATS.setdefault(name, fmt) != fmt:
        raise ValueError(f"format {name!r} is already defined as {USER_FORMATS[name]}")
    return USER_FORMATS[name]
