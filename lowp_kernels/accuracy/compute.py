"""The formats that a kernel may compute in, and how far their rounding moves an input."""

import math
from typing import NamedTuple

from lowp_kernels.numbers.formats import Format, format_of

MEAN_SPACING = 0.75
"""Roughly the RMS of ULP(x) / x over a binade, as a share of its largest value 2^(1-precision)."""
FLOAT32 = format_of("float32")
_FLOAT32_ROUNDINGS = (1 << 16) / 3
"""Any kernel may be off by as much as a float32 sum of 65,536 terms, added one after another.

Partial sums that grow evenly have a mean square of a third of the total's, hence the 3. It comes to
148 times the error of one rounding, or 7 of the 13 bits between float32 and TF32. That leaves room
for another algorithm, such as a chunked recurrence, however the reference is written."""
_NARROWEST = format_of("bfloat16")
"""Unless it says so, no kernel computes in a narrower format, even on narrower inputs."""


class Compute(NamedTuple):
    """A format that the user declares with `compute=`."""

    name: str
    title: str
    """Its name in a sentence."""
    precision: int
    ulps: float
    """Inputs move within this many of its ULPs. Two stand for four roundings in a row."""
    gain: float
    """The share by which a whole result may be too large or too small."""


COMPUTES = {
    compute.name: compute
    for compute in (
        Compute("float32", "float32", 24, 1, 0),
        # TF32 truncates both factors of a product, which loses 0.07%. The gain allows four.
        Compute("tf32", "TF32", 11, 2, 3 * 2.0**-10),
        # The gain of these two is that of one rounded constant, such as 1/30.
        Compute("float16", "float16", 11, 2, 2.0**-11),
        Compute("bfloat16", "bfloat16", 8, 2, 2.0**-8),
        # Only operands are rounded to 8 bits. Sums and constants have at least bfloat16.
        Compute("float8_e4m3fn", "float8", 4, 1, 2.0**-8),
        Compute("float8_e5m2", "float8_e5m2", 3, 1, 2.0**-8),
    )
}


def squared_ulp(precision: int) -> float:
    """Give the square of the ULP of 1 at this precision, with float32's allowance added to it."""
    return 4.0 ** (1 - precision) + _FLOAT32_ROUNDINGS * 4.0 ** (1 - FLOAT32.precision)


def input_width(fmt: Format, compute: Compute | None = None) -> float:
    """Give the relative width of the range in which an input is moved to imitate its rounding."""
    ulp = math.sqrt(squared_ulp(max(fmt.precision, _NARROWEST.precision)))
    return MEAN_SPACING * max(ulp, compute.ulps * 2.0 ** (1 - compute.precision) if compute else 0)
