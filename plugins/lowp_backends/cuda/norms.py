"""The variance and the norms. The numpy backend decides the rows that stay open."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowp_backends.cuda import device, rows
from lowp_backends.cuda.cast import contiguous, copy
from lowp_backends.cuda.device import Array, Shape
from lowp_backends.cuda.walks import Layout, layout_of
from lowp_kernels.plugin import BUILT_IN, Backend, is_channels_last

_VARIANCE, _CENTRED, _ROOT_MEAN_SQUARE = range(3)


def _parameter(x: Array | None, plane: int = 1, groups: int = 1) -> bytes:
    """Each of its elements serves `plane` elements in a row."""
    own = Layout("", 4, (), (), 0) if x is None else layout_of(x)
    layout = own._replace(shape=(*own.shape, plane), strides=(*own.strides, 0))
    starts = [(groups, math.prod(layout.shape) // groups * own.item_size)] * (groups > 1)
    walk = layout.walk(layout.axes(range(len(layout.shape))), starts)
    return device.pointers(x) + device.words(own.item_size == 4) + walk


def _var(x: Array, *, axis: Shape, correction: float) -> Array:
    def settle(left: rows.Host, numbers: rows.Host) -> rows.Host:
        from lowp_backends.numpy.norms import var

        return var(left, axis=(1,), correction=correction)[:, None]

    matrix, shape = rows.as_rows(x, axis)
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
    def settle(left: rows.Host, numbers: rows.Host) -> rows.Host:
        from lowp_backends.numpy.norms import normalise

        def spread(one: Array) -> rows.Host:
            return (
                device.download(contiguous(one))
                .reshape(groups, -1)[numbers % groups]
                .repeat(plane, 1)
            )

        weight, bias = (None if one is None else spread(one) for one in parameters)
        return normalise(left, weight, bias, width, eps, op == _CENTRED)

    if not x.size:
        return device.empty(x.shape, x.dtype)
    arguments = device.words(op, groups) + device.reals(eps, 0)
    arguments += b"".join(_parameter(one, plane, groups) for one in parameters)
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
    kernels: dict[str, Any] = {"var": _var, "layer_norm": _layer_norm, "rms_norm": _rms_norm}
    for name, kernel in (*kernels.items(), ("group_norm", _group_norm)):
        backend.kernel(BUILT_IN[name], dtypes=rows.LAYER_FORMATS, exact=True)(kernel)
