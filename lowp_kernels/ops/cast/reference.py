"""The reference of a cast, which is the rounding itself."""

import numpy as np

from lowp_kernels.accuracy.exact import Exact, chunks, exact_from
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.rounding import Units, units_of
from lowp_kernels.ops.op import Call


def _carries(x: Array, units: Units, noise: Array) -> Array:
    """Tell where stochastic rounding goes up: the dropped fraction plus the noise reaches 1."""
    width = 8 * noise.itemsize
    digits = np.ldexp(units.fraction, width).astype(np.uint64)
    if x.dtype.kind in "iu" and x.itemsize == noise.itemsize == 8:  # A float has too few digits.
        for place in np.flatnonzero(units.spacing > 53):
            digits[place] = (abs(int(x[place])) << width >> int(units.spacing[place])) % 2**width
    return digits > ~noise


def cast(call: Call, x: Array) -> Exact:
    """Round x as the call asks. With noise, a stochastic rounding has one right result too."""
    rounding, saturate, noise = (call.options[key] for key in ("rounding", "saturate", "noise"))
    if noise is None:
        return exact_from(
            x,
            call.format,
            signed_zeros=True,
            stochastic=rounding == "stochastic",
            toward_zero=rounding == "toward_zero",
            saturate=saturate,
        )
    exact = Exact(call.format, x.shape, signed_zeros=True, scaled=False)
    x, noise = x.reshape(-1), noise.reshape(-1)
    for part in chunks(x.size):
        units = units_of(x[part], call.format)
        exact.fill(part, units, away=_carries(x[part], units, noise[part]), saturate=saturate)
    return exact
