"""The cpp backend's softmax, log-softmax and log-sum-exp.

Python computes the rare rows that C++ cannot round. With `fast`, a function runs the kernel that
promises a bound, and not the exact one.
"""

from functools import partial

import numpy as np

from lowp_backends.cpp.library import TYPES, contiguous, native, threads_for
from lowp_backends.shared import LAYER_FORMATS, Array, Shape
from lowp_backends.shared.rows import as_rows
from lowp_kernels.plugin import BUILT_IN, Backend

_OPS = ("softmax", "log_softmax", "logsumexp")
"""In the order in which the compiled library numbers them."""


def _of_rows(op: str, fast: bool, x: Array, width: int, out: Array) -> Array:
    """Fill and return `out`, from a contiguous x whose rows have `width` elements."""
    threads = threads_for(x.size)
    if open_rows := native.softmax(_OPS.index(op), x, out, TYPES[x.dtype], width, fast, threads):
        from lowp_backends.shared.softmax import softmax_of_rows

        matrix = x.reshape(-1, width)
        out.reshape(len(matrix), -1)[open_rows] = softmax_of_rows(op, matrix[open_rows])
    return out


def _softmax(op: str, fast: bool, x: Array, *, axis: int) -> Array:
    if axis != -1:
        return contiguous(_softmax(op, fast, x.swapaxes(axis, -1), axis=-1).swapaxes(axis, -1))
    out = np.empty(x.shape, x.dtype)
    return _of_rows(op, fast, contiguous(x), x.shape[-1] if x.ndim else 1, out) if x.size else out


def _logsumexp(fast: bool, x: Array, *, axis: Shape) -> Array:
    rows, shape = as_rows(x, axis, contiguous)
    if not x.size:
        return np.full(shape, -np.inf, x.dtype)
    return _of_rows("logsumexp", fast, rows, rows.shape[1], np.empty(shape, x.dtype))


def register(backend: Backend) -> None:
    for op in _OPS:
        kernel = partial(_logsumexp) if op == "logsumexp" else partial(_softmax, op)
        backend.kernel(BUILT_IN[op], dtypes=LAYER_FORMATS, exact=True)(partial(kernel, False))
        # The bound is derived in src/layers/softmax.cpp.
        backend.kernel(BUILT_IN[op], dtypes=["float32"], max_ulp=9)(partial(kernel, True))
