"""Softmax, log-softmax and log-sum-exp. The numpy backend decides the rows that stay open."""

from functools import cache, partial
from typing import Any

import numpy as np

from lowp_backends.cuda import device, rows
from lowp_backends.cuda.cast import contiguous
from lowp_backends.cuda.device import Array, Gpu, Shape
from lowp_kernels.plugin import BUILT_IN, Backend, ieee_arithmetic

_OPS = ("softmax", "log_softmax", "logsumexp")


@cache
@ieee_arithmetic()
def _powers(dtype: np.dtype[Any], gpu: Gpu) -> Array:
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float64)
    table, _ = device.upload([np.exp(np.where(np.isinf(x), x, np.maximum(x, -680)))])
    device.share_between_streams()
    return table


def _of_rows(op: str, matrix: Array) -> Array:
    def settle(left: rows.Host, numbers: rows.Host) -> rows.Host:
        from lowp_backends.numpy.softmax import of_rows

        return of_rows(op, left)

    table = _powers(matrix.dtype, device.current()) if matrix.itemsize == 2 else None
    arguments = device.words(_OPS.index(op)) + device.pointers(table)
    return rows.run(
        "Softmax", matrix, 1 if op == "logsumexp" else matrix.shape[1], arguments, settle
    )


def _softmax(op: str, x: Array, *, axis: int) -> Array:
    if not x.size:
        return device.empty(x.shape, x.dtype)
    if axis == -1:
        return _of_rows(op, rows.as_rows(x, (x.ndim - 1,) if x.ndim else ())[0]).reshape(x.shape)
    swapped = [*range(x.ndim)]
    swapped[axis], swapped[-1] = swapped[-1], swapped[axis]
    return contiguous(_softmax(op, x.transpose(swapped), axis=-1), swapped)


def _logsumexp(x: Array, *, axis: Shape) -> Array:
    matrix, shape = rows.as_rows(x, axis)
    return (
        _of_rows("logsumexp", matrix).reshape(shape)
        if x.size
        else rows.filled(shape, -np.inf, x.dtype)
    )


def register(backend: Backend) -> None:
    for op in _OPS[:2]:
        backend.kernel(BUILT_IN[op], dtypes=rows.LAYER_FORMATS, exact=True)(partial(_softmax, op))
    backend.kernel(BUILT_IN["logsumexp"], dtypes=rows.LAYER_FORMATS, exact=True)(_logsumexp)
