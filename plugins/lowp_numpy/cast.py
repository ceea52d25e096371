"""Casts."""

from typing import Any

import numpy as np

from lowp_kernels.plugin import FLOATS, FORMATS, INTEGERS, Backend, empty_result, ieee_arithmetic
from lowp_numpy.encode import BLOCK, Array, add_with_error, encode


def _widen(x: Array, *, toward_zero: bool, to_odd: bool) -> Array:
    """x as float64. Only 64-bit integers need rounding."""
    if x.dtype.kind not in "iu" or x.itemsize < 8:
        return x.astype(np.float64)
    wide, lost = add_with_error((x >> 32) * 2.0**32, (x & 0xFFFFFFFF).astype(np.float64))
    bits = wide.view(np.int64)
    if toward_zero or to_odd:
        bits -= wide * lost < 0
    if to_odd:
        # The odd bit stands for all that was lost, so the next rounding acts as the only one.
        bits |= lost != 0
    return wide


@ieee_arithmetic()
def _cast(x: Array, *, dtype: np.dtype[Any], rounding: str, saturate: bool) -> Array:
    fmt, toward_zero = FORMATS[dtype.name], rounding == "toward_zero"
    out = empty_result(x, dtype=dtype)
    with np.nditer(
        [x, out],
        flags=["external_loop", "buffered", "zerosize_ok"],
        op_flags=[["readonly"], ["writeonly"]],
        buffersize=BLOCK,
    ) as blocks:
        for source, target in blocks:
            wide = _widen(source, toward_zero=toward_zero, to_odd=fmt.name != "float64")
            target[...] = encode(wide, fmt, toward_zero=toward_zero, saturate=saturate)
    return out


def register(backend: Backend) -> None:
    backend.kernel("cast", dtypes=FLOATS + INTEGERS, exact=True)(_cast)
