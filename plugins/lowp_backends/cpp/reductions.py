"""The cpp backend's sum, mean, sum of squares and norm.

With `fast`, a function runs the kernel that promises a bound, and not the exact one.
"""

from functools import lru_cache, partial

import numpy as np

from lowp_backends.cpp.library import TYPES, native, threads_for
from lowp_backends.shared import Array, Shape
from lowp_kernels.plugin import BUILT_IN, FLOATS, Backend


@lru_cache(maxsize=256)
def _describe(shape: Shape, axis: Shape) -> tuple[Shape, int]:
    """Return the result's shape with its reduced axes kept, and those axes as a mask of bits."""
    kept = tuple(1 if index in axis else size for index, size in enumerate(shape))
    return kept, sum(1 << index for index in axis)


def _reduce(reduction: int, fast: bool, x: Array, *, axis: Shape, dtype: np.dtype) -> Array:
    """Reduce x over `axis`, by the op at position `reduction` in `native.REDUCTIONS`."""
    shape, axes = _describe(x.shape, axis)
    has_order = x.ndim - len(axis) > 1  # Then the result keeps the memory order of x.
    # The positional arguments are `order`, `subok` and `shape`.
    out = np.empty_like(x, dtype, "K", False, shape) if has_order else np.empty(shape, dtype)
    native.reduce(reduction, x, TYPES[x.dtype], out, TYPES[dtype], axes, fast, threads_for(x.size))
    return out.squeeze(axis)


def register(backend: Backend) -> None:
    for index, name in enumerate(native.REDUCTIONS):
        backend.kernel(BUILT_IN[name], dtypes=FLOATS, exact=True)(partial(_reduce, index, False))
        # In ULPs of the sum of the terms' magnitudes, as derived in src/simd/double_sums.cpp.
        backend.kernel(BUILT_IN[name], dtypes=["float64"], scaled_ulp=4)(
            partial(_reduce, index, True)
        )
