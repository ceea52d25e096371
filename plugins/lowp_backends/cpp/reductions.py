"""The cpp backend's sum, mean, sum of squares and norm.

With `fast`, a function runs the kernel that promises a bound, and not the exact one.
"""

from functools import partial

import numpy as np

from lowp_backends.cpp.library import TYPES, native, threads_for
from lowp_backends.shared import Array, Shape
from lowp_kernels.plugin import BUILT_IN, FLOATS, Backend


def _reduce(reduction: int, fast: bool, x: Array, *, axis: Shape, dtype: np.dtype) -> Array:
    """Reduce x over `axis`, by the op at position `reduction` in `native.REDUCTIONS`."""
    kept = x.ndim - len(axis)
    if kept > 1:  # The result keeps the memory order of x. The arguments are `order` and `subok`.
        shape = [1 if index in axis else size for index, size in enumerate(x.shape)]
        out = np.empty_like(x, dtype, "K", False, shape).squeeze(axis)
    else:
        # The one axis that is left, if any, is the number that `axis` lacks of 0 + 1 + 2 + ...
        out = np.empty(x.shape[sum(range(x.ndim)) - sum(axis)] if kept else (), dtype)
    native.reduce(reduction, x, TYPES[x.dtype], out, TYPES[dtype], axis, fast, threads_for(x.size))
    return out


def register(backend: Backend) -> None:
    for index, name in enumerate(native.REDUCTIONS):
        backend.kernel(BUILT_IN[name], dtypes=FLOATS, exact=True)(partial(_reduce, index, False))
        # In ULPs of the sum of the terms' magnitudes, as derived in src/simd/double_sums.cpp.
        backend.kernel(BUILT_IN[name], dtypes=["float64"], scaled_ulp=4)(
            partial(_reduce, index, True)
        )
