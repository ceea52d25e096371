"""NumPy as a peer: each op is written as its users write it, and promises nothing.

bfloat16 and float8 run the loops of ml_dtypes. NumPy has no erf, so that one is SciPy's.
"""

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from lowp_backends.shared import LAYER_FORMATS, Array, Shape
from lowp_kernels.plugin import BUILT_IN, FLOATS, Backend, Format

_versions = f"NumPy {np.__version__}, ml_dtypes {ml_dtypes.__version__}"
backend = Backend("numpy-native", description=f"NumPy's own functions: {_versions}")
_quietly = np.errstate(all="ignore")


@backend.kernel(BUILT_IN["cast"], dtypes=BUILT_IN["cast"].dtypes)
@_quietly
def _cast(x: Array, *, dtype: np.dtype | Format) -> Array:
    if isinstance(dtype, Format):
        raise NotImplementedError(f"NumPy has no {dtype.name}")
    try:
        return x.astype(dtype)
    except TypeError as error:
        raise NotImplementedError(error) from None


def _dtype_argument(x: Array, dtype: np.dtype) -> np.dtype | None:
    """Return the `dtype` that a user would pass. With none, NumPy averages float16 in float32."""
    return None if dtype == x.dtype else dtype


@backend.kernel(BUILT_IN["sum"], dtypes=FLOATS)
@_quietly
def _sum(x: Array, *, axis: Shape, dtype: np.dtype) -> Array:
    return x.sum(axis, dtype)


@backend.kernel(BUILT_IN["mean"], dtypes=FLOATS)
@_quietly
def _mean(x: Array, *, axis: Shape, dtype: np.dtype) -> Array:
    return np.asarray(x.mean(axis, _dtype_argument(x, dtype)), dtype)


@backend.kernel(BUILT_IN["sum_of_squares"], dtypes=FLOATS)
@_quietly
def _sum_of_squares(x: Array, *, axis: Shape, dtype: np.dtype) -> Array:
    return np.square(x.astype(dtype, copy=False)).sum(axis)


@backend.kernel(BUILT_IN["norm"], dtypes=FLOATS)
@_quietly
def _norm(x: Array, *, axis: Shape, dtype: np.dtype) -> Array:
    # This is what `np.linalg.vector_norm` does. NumPy 1 lacks it, and `lowp releases` runs this
    # kernel on old releases too.
    front = np.moveaxis(x.astype(dtype, copy=False), axis, range(len(axis)))
    terms = front.reshape(math.prod(front.shape[: len(axis)]), *front.shape[len(axis) :])
    return np.asarray(np.linalg.norm(terms, axis=0), dtype)


@backend.kernel(BUILT_IN["matmul"], dtypes=LAYER_FORMATS)
@_quietly
def _matmul(a: Array, b: Array, *, dtype: np.dtype) -> Array:
    # BLAS has no 16-bit product, so whoever wants speed widens to float32.
    return np.asarray(np.asarray(a, np.float32) @ np.asarray(b, np.float32), dtype)


def _erf(x: Array) -> Array:
    from scipy.special import erf

    return erf(x)


def _kernel(function: Callable[..., Array]) -> Callable[..., Array]:
    """Wrap a function so that it returns its operands' format, where NumPy gives a wider one."""
    return _quietly(lambda *operands: np.asarray(function(*operands), operands[0].dtype))


_UFUNCS = (
    *("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "tanh"),
    *("add", "subtract", "multiply", "divide"),
)
for _name, _function in {
    **{name: getattr(np, name) for name in _UFUNCS},
    "atan": np.arctan,
    "atan2": np.arctan2,
    "erf": _erf,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}.items():
    backend.kernel(BUILT_IN[_name], dtypes=FLOATS)(_kernel(_function))
