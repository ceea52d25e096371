"""The cuda backend's softmax, log-softmax and log-sum-exp."""

from functools import cache, partial

import numpy as np

from lowp_backends.cuda import device, rows
from lowp_backends.cuda.cast import contiguous
from lowp_backends.cuda.device import Array, Gpu
from lowp_backends.shared import LAYER_FORMATS, Shape
from lowp_backends.shared import Array as Host
from lowp_backends.shared.rows import as_rows
from lowp_kernels.plugin import BUILT_IN, Backend, ieee_arithmetic

_OPS = ("softmax", "log_softmax", "logsumexp")
"""In the order in which kernels/softmax.cuh numbers them."""


@cache
@ieee_arithmetic()
def _powers(dtype: np.dtype, gpu: Gpu) -> Array:
    """Make a table of e^x in float64 for every x of a 16-bit format. No finite x gives zero."""
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float64)
    table, _ = device.upload([np.exp(np.where(np.isinf(x), x, np.maximum(x, -680)))])
    device.share_between_streams()
    return table


def _of_rows(op: str, matrix: Array) -> Array:
    def settle(open_rows: Host, numbers: Host) -> Host:
        from lowp_backends.shared.softmax import softmax_of_rows

        return softmax_of_rows(op, open_rows)

    table = _powers(matrix.dtype, device.current()) if matrix.itemsize == 2 else None
    arguments = device.words(_OPS.index(op)) + device.pointers(table)
    columns = 1 if op == "logsumexp" else matrix.shape[1]
    return rows.run("Softmax", matrix, columns, arguments, settle)


def _softmax(op: str, x: Array, *, axis: int) -> Array:
    if not x.size:
        return device.empty(x.shape, x.dtype)
    if axis == -1:
        matrix, _ = as_rows(x, (x.ndim - 1,) if x.ndim else (), contiguous)
        return _of_rows(op, matrix).reshape(x.shape)
    swapped = [*range(x.ndim)]
    swapped[axis], swapped[-1] = swapped[-1], swapped[axis]
    return contiguous(_softmax(op, x.transpose(swapped), axis=-1), swapped)


def _logsumexp(x: Array, *, axis: Shape) -> Array:
    matrix, shape = as_rows(x, axis, contiguous)
    if not x.size:
        return rows.filled(shape, -np.inf, x.dtype)
    return _of_rows("logsumexp", matrix).reshape(shape)


def register(backend: Backend) -> None:
    for op in _OPS[:2]:
        backend.kernel(BUILT_IN[op], dtypes=LAYER_FORMATS, exact=True)(partial(_softmax, op))
    backend.kernel(BUILT_IN["logsumexp"], dtypes=LAYER_FORMATS, exact=True)(_logsumexp)
