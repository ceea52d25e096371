"""The cuda backend's softmax, variance and norms: the kernels of softmax.cuh and norms.cuh."""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from lowp_backends.cuda import device, rows
from lowp_backends.cuda.cast import contiguous, copy
from lowp_backends.cuda.device import Array, Gpu
from lowp_backends.cuda.walks import Layout, layout_of
from lowp_backends.shared import LAYER_FORMATS, Shape
from lowp_backends.shared import Array as Host
from lowp_backends.shared.rows import as_rows
from lowp_kernels.plugin import BUILT_IN, Backend, ieee_arithmetic, is_channels_last

_SOFTMAX_OPS = ("softmax", "log_softmax", "logsumexp")
"""In the order in which kernels/softmax.cuh numbers them."""
_VARIANCE, _CENTRED, _ROOT_MEAN_SQUARE = range(3)


@cache
@ieee_arithmetic()
def _powers(dtype: np.dtype, gpu: Gpu) -> Array:
    """Make a table of e^x in float64 for every x of a 16-bit format. No finite x gives zero."""
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float64)
    table, _ = device.upload([np.exp(np.where(np.isinf(x), x, np.maximum(x, -680)))])
    device.share_between_streams()
    return table


def _softmax_rows(op: str, matrix: Array) -> Array:
    def settle(open_rows: Host, numbers: Host) -> Host:
        from lowp_backends.shared.softmax import softmax_of_rows

        return softmax_of_rows(op, open_rows)

    table = _powers(matrix.dtype, device.current()) if matrix.itemsize == 2 else None
    arguments = device.words(_SOFTMAX_OPS.index(op)) + device.pointers(table)
    columns = 1 if op == "logsumexp" else matrix.shape[1]
    return rows.run("Softmax", matrix, columns, arguments, settle)


def _softmax(op: str, x: Array, *, axis: int) -> Array:
    if not x.size:
        return device.empty(x.shape, x.dtype)
    if axis == -1:
        matrix, _ = as_rows(x, (x.ndim - 1,) if x.ndim else (), contiguous)
        return _softmax_rows(op, matrix).reshape(x.shape)
    swapped = [*range(x.ndim)]
    swapped[axis], swapped[-1] = swapped[-1], swapped[axis]
    return contiguous(_softmax(op, x.transpose(swapped), axis=-1), swapped)


def _logsumexp(x: Array, *, axis: Shape) -> Array:
    matrix, shape = as_rows(x, axis, contiguous)
    if not x.size:
        return rows.filled(shape, -np.inf, x.dtype)
    return _softmax_rows("logsumexp", matrix).reshape(shape)


def _parameter(x: Array | None, plane: int = 1, groups: int = 1) -> bytes:
    """Pack a weight or a bias for the kernel.

    Each of its elements applies to `plane` neighbouring elements of a row. Successive rows take
    successive parts of it, of which there are `groups`.
    """
    stored = Layout("", 4, (), (), 0) if x is None else layout_of(x)
    layout = stored._replace(shape=(*stored.shape, plane), strides=(*stored.strides, 0))
    group_bytes = math.prod(layout.shape) // groups * stored.item_size
    starts = [(groups, group_bytes)] if groups > 1 else []
    walk = layout.walk(layout.axes(range(len(layout.shape))), starts)
    return device.pointers(x) + device.words(stored.item_size == 4) + walk


def _var(x: Array, *, axis: Shape, correction: float) -> Array:
    def settle(open_rows: Host, numbers: Host) -> Host:
        from lowp_backends.shared.norms import variance_of_rows

        return variance_of_rows(open_rows, correction)

    matrix, shape = as_rows(x, axis, contiguous)
    if not x.size:
        return rows.filled(shape, np.nan, x.dtype)
    # Any positive eps serves, as it takes no part in a variance.
    arguments = device.words(_VARIANCE, 1) + device.reals(1, correction) + 2 * _parameter(None)
    return rows.run("Norm", matrix, 1, arguments, settle).reshape(shape)


def _normalise(
    op: int,
    x: Array,
    parameters: Sequence[Array | None],
    eps: float,
    width: int,
    plane: int = 1,
    groups: int = 1,
) -> Array:
    """Normalise rows of `width` elements. `_parameter` explains `plane` and `groups`."""

    def settle(open_rows: Host, numbers: Host) -> Host:
        from lowp_backends.shared.norms import normalise

        def for_open_rows(parameter: Array) -> Host:
            by_group = device.download(contiguous(parameter)).reshape(groups, -1)
            return by_group[numbers % groups].repeat(plane, 1)

        weight, bias = (None if y is None else for_open_rows(y) for y in parameters)
        return normalise(open_rows, weight, bias, width, eps, op == _CENTRED)

    if not x.size:
        return device.empty(x.shape, x.dtype)
    arguments = device.words(op, groups) + device.reals(eps, 0)
    arguments += b"".join(_parameter(y, plane, groups) for y in parameters)
    matrix = contiguous(x).reshape((x.size // width, width))
    return rows.run("Norm", matrix, width, arguments, settle).reshape(x.shape)


def _layer_norm(
    x: Array, weight: Array | None, bias: Array | None, *, normalized_shape: Shape, eps: float
) -> Array:
    return _normalise(_CENTRED, x, (weight, bias), eps, math.prod(normalized_shape))


def _rms_norm(x: Array, weight: Array | None, *, normalized_shape: Shape, eps: float) -> Array:
    return _normalise(_ROOT_MEAN_SQUARE, x, (weight, None), eps, math.prod(normalized_shape))


def _group_norm(
    x: Array, weight: Array | None, bias: Array | None, *, num_groups: int, eps: float
) -> Array:
    width, plane = math.prod(x.shape[1:]) // num_groups, math.prod(x.shape[2:])
    out = _normalise(_CENTRED, x, (weight, bias), eps, width, plane, num_groups)
    return copy(out, [0, *range(2, x.ndim), 1]) if x.ndim > 2 and is_channels_last(x) else out


def register(backend: Backend) -> None:
    for op, kernel in (
        ("softmax", partial(_softmax, "softmax")),
        ("log_softmax", partial(_softmax, "log_softmax")),
        ("logsumexp", _logsumexp),
        ("var", _var),
        ("layer_norm", _layer_norm),
        ("rms_norm", _rms_norm),
        ("group_norm", _group_norm),
    ):
        backend.kernel(BUILT_IN[op], dtypes=LAYER_FORMATS, exact=True)(kernel)
