"""The reference of a cast, which is the rounding itself."""

import numpy as np

from lowp_kernels.accuracy.exact import Exact, chunks, exact_from
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.rounding import Units, units_of
from lowp_kernels.ops.op import Call


def _carries(x: Array, units: Units, noise: Array) -> Array:
    """Tell where stochastic rounding goes outward: where fraction + noise / 2^width reaches 1.

    `units` has |x| as a whole number of the target's ULPs and a fraction, and a ULP is 2**spacing.
    `noise` holds the caller's random bits: an unsigned integer of `width` bits for each element.
    """
    width = 8 * noise.itemsize
    digits = np.ldexp(units.fraction, width).astype(np.uint64)
    # A 64-bit integer can drop more bits than the 53 of `fraction`, and 64-bit noise sees them.
    if x.dtype.kind in "iu" and x.itemsize == noise.itemsize == 8:
        for place in np.flatnonzero(units.spacing > 53):
            digits[place] = (abs(int(x[place])) << width >> int(units.spacing[place])) % 2**width
    return digits > ~noise  # digits + noise >= 2^width, with no overflow.


def cast(call: Call, x: Array) -> Exact:
    """Round x as the call asks. With noise, a stochastic rounding has one right result too."""
    rounding, saturate, noise = (call.options[key] for key in ("rounding", "saturate", "noise"))
    if noise is None:  # A stochastic rounding may then give either neighbour.
        return exact_from(
            x,
            call.format,
            signed_zeros=True,
            stochastic=rounding == "stochastic",
            toward_zero=rounding == "toward_zero",
            saturate=saturate,
        )
    # A zero's sign counts, and as no terms cancel, scaled ULP needs no unit of its own.
    exact = Exact(call.format, x.shape, signed_zeros=True, scaled=False)
    x, noise = x.reshape(-1), noise.reshape(-1)
    for part in chunks(x.size):
        units = units_of(x[part], call.format)
        exact.fill(part, units, away=_carries(x[part], units, noise[part]), saturate=saturate)
    return exact
