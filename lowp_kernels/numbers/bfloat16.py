"""Quick conversions for bfloat16, which is the upper half of a float32. ml_dtypes' are slow."""

import numpy as np

from lowp_kernels.numbers.formats import DTYPES, Array


def widened(x: Array) -> Array:
    """Give bfloat16 values in float32, and any others as they are."""
    if x.dtype != DTYPES["bfloat16"]:
        return x
    return np.left_shift(x.view(np.uint16), 16, dtype=np.uint32).view(np.float32)


def store_magnitudes(target: Array, magnitudes: Array) -> None:
    """Write values that are neither negative nor NaN to an array. bfloat16 rounds a tie upward."""
    if target.dtype == DTYPES["bfloat16"]:
        target.view(np.uint16)[...] = (magnitudes.astype(np.float32).view(np.uint32) + 0x8000) >> 16
    else:
        target[...] = magnitudes
