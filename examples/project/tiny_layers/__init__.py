"""Two layers in bfloat16: one in NumPy, and one in C. They do not need lowp-kernels."""

import ctypes
from importlib.util import find_spec

import ml_dtypes
import numpy as np

_spec = find_spec("tiny_layers._gemma_norm")
assert _spec, "install this package, which compiles its C"
_library = ctypes.CDLL(_spec.origin)


def softmax(x: np.ndarray, *, axis: int = -1) -> np.ndarray:
    wide = x.astype(np.float32)
    powers = np.exp(wide - wide.max(axis, keepdims=True))
    result: np.ndarray = powers / powers.sum(axis, keepdims=True)
    return result.astype(ml_dtypes.bfloat16)


def gemma_norm(x: np.ndarray, weight: np.ndarray, *, eps: float = 1e-6) -> np.ndarray:
    if not x.dtype == weight.dtype == ml_dtypes.bfloat16:
        raise TypeError("x and weight must be bfloat16")
    x = np.ascontiguousarray(x)
    weight = np.ascontiguousarray(np.broadcast_to(weight, x.shape[-1]))
    out = np.empty_like(x)
    sizes = map(ctypes.c_size_t, (x.size, x.shape[-1]))
    _library.gemma_norm(x.ctypes, weight.ctypes, out.ctypes, *sizes, ctypes.c_double(eps))
    return out
