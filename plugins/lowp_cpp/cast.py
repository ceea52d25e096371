"""Casts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowp_cpp.library import TYPES, native, threads_for
from lowp_kernels.plugin import FLOATS, INTEGERS, Backend, empty_result


def _cast(x: NDArray[Any], *, dtype: np.dtype[Any], rounding: str, saturate: bool) -> NDArray[Any]:
    out = empty_result(x, dtype=dtype)
    toward_zero = rounding == "toward_zero"
    native.cast(x, TYPES[x.dtype], out, TYPES[dtype], toward_zero, saturate, threads_for(x.size))
    return out


def register(backend: Backend) -> None:
    backend.kernel("cast", dtypes=FLOATS + INTEGERS, exact=True)(_cast)
