"""The math functions and arithmetic."""

from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowp_backends.cpp.library import TYPES, native, threads_for
from lowp_backends.cpp.rows import LAYER_FORMATS
from lowp_kernels.plugin import BUILT_IN, FLOATS, Backend, empty_result

Array = NDArray[Any]

_NARROW = [name for name in FLOATS if np.dtype(name).itemsize <= 2]
_SILU = native.FUNCTIONS.index("silu")
_GELU = {"none": native.FUNCTIONS.index("gelu"), "tanh": native.FUNCTIONS.index("gelu_tanh")}


def _of_one(function: int, fast: bool, x: Array) -> Array:
    out = empty_result(x)
    native.elementwise(function, fast, x, x, out, TYPES[x.dtype], threads_for(x.size))
    return out


def _of_two(function: int, fast: bool, a: Array, b: Array) -> Array:
    out = empty_result(a, b)
    native.elementwise(function, fast, a, b, out, TYPES[a.dtype], threads_for(out.size))
    return out


@cache
def table(function: int, dtype: np.dtype[Any]) -> Array:
    """The result for every bit pattern."""
    codes = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    return _of_one(function, False, codes.view(dtype))


def _look_up(function: int, x: Array) -> Array:
    out = empty_result(x)
    native.look_up(table(function, x.dtype), x, out, TYPES[x.dtype], threads_for(x.size))
    return out


def _activate(function: int, fast: bool, x: Array) -> Array:
    return _look_up(function, x) if x.itemsize == 2 else _of_one(function, fast, x)


def _gelu(fast: bool, x: Array, *, approximate: str) -> Array:
    return _activate(_GELU[approximate], fast, x)


def _register_activation(backend: Backend, name: str, kernel: Any, *functions: int) -> None:
    backend.kernel(BUILT_IN[name], dtypes=LAYER_FORMATS, exact=True)(partial(kernel, False))
    bound = max(map(native.fast_bound, functions))
    backend.kernel(BUILT_IN[name], dtypes=["float32"], max_ulp=bound)(partial(kernel, True))


def register(backend: Backend) -> None:
    _register_activation(backend, "gelu", _gelu, *_GELU.values())
    _register_activation(backend, "silu", partial(_activate, _SILU), _SILU)
    for index, name in enumerate(native.FUNCTIONS):
        if index in (_SILU, *_GELU.values()):
            continue
        direct = _of_two if native.operands_of(index) == 2 else _of_one
        # The square root instruction is quicker than a table.
        has_table = direct is _of_one and name != "sqrt"
        narrow = partial(_look_up, index) if has_table else partial(direct, index, False)
        backend.kernel(BUILT_IN[name], dtypes=_NARROW, exact=True)(narrow)
        backend.kernel(BUILT_IN[name], dtypes=["float32"], exact=True)(
            partial(direct, index, False)
        )
        # Each bound stands beside its kernel, in plugins/include/lowp/math.
        if bound := native.fast_bound(index):
            backend.kernel(BUILT_IN[name], dtypes=["float32"], max_ulp=bound)(
                partial(direct, index, True)
            )
