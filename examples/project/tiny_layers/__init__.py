"""Two layers in bfloat16: one in NumPy, and one in C. They do not need lowp-kernels."""

import ctypes
from importlib.util import find_spec
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_spec = find_spec("tiny_layers._rms_norm")
assert _spec, "install this package, which compiles its C"
_library = ctypes.CDLL(_spec.origin)


def softmax(x: Array, *, axis: int = -1) -> Array:
    wide = x.astype(np.float32)
    powers = np.exp(wide - wide.max(axis, keepdims=True))
    result: Array = powers / powers.sum(axis, keepdims=True)
    return result.astype(ml_dtypes.bfloat16)


def rms_norm(x: Array, weight: Array, *, eps: float = 1e-6) -> Array:
    if not x.dtype == weight.dtype == ml_dtypes.bfloat16:
        raise TypeError("x and weight must be bfloat16")
    x, weight = np.ascontiguousarray(x), np.ascontiguousarray(np.broadcast_to(weight, x.shape[-1]))
    out, sizes = np.empty_like(x), map(ctypes.c_size_t, (x.size, x.shape[-1]))
    _library.rms_norm(x.ctypes, weight.ctypes, out.ctypes, *sizes, ctypes.c_double(eps))
    return out
