"""The variance and the norms. The numpy backend decides the rows that C++ leaves open."""

import math
from functools import partial
from typing import Any

import numpy as np

from lowp_backends.cpp.library import TYPES, Array, contiguous, native, threads_for, typed
from lowp_backends.cpp.rows import LAYER_FORMATS, as_rows
from lowp_kernels.plugin import BUILT_IN, Backend, empty_result

Shape = tuple[int, ...]


def _var(x: Array, *, axis: Shape, correction: float) -> Array:
    rows, width, shape = as_rows(x, axis)
    if not x.size:
        return np.full(shape, np.nan, x.dtype)
    out = np.empty(shape, x.dtype)
    if left := native.variance(rows, out, TYPES[x.dtype], width, correction, threads_for(x.size)):
        from lowp_backends.numpy.norms import var

        matrix = rows.reshape(-1, width)[left]
        out.reshape(-1)[left] = var(matrix, axis=(1,), correction=correction)
    return out


def _parameter(x: Array | None) -> tuple[Any, ...]:
    return typed(None if x is None else contiguous(x))


def _layer_norm(
    centres: bool,
    fast: bool,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    normalized_shape: Shape,
    eps: float,
) -> Array:
    x, out, width = contiguous(x), np.empty(x.shape, x.dtype), math.prod(normalized_shape)
    options = _parameter(weight), _parameter(bias), eps, centres, fast, threads_for(x.size)
    if x.size and (left := native.normalise_rows(x, out, TYPES[x.dtype], width, *options)):
        from lowp_backends.numpy.norms import normalise

        shape = -1, *normalized_shape
        rows = x.reshape(shape)[left]
        out.reshape(shape)[left] = normalise(rows, weight, bias, width, eps, centres)
    return out


def _rms_norm(
    fast: bool, x: Array, weight: Array | None, *, normalized_shape: Shape, eps: float
) -> Array:
    return _layer_norm(False, fast, x, weight, None, normalized_shape=normalized_shape, eps=eps)


def _group_norm(
    fast: bool, x: Array, weight: Array | None, bias: Array | None, *, num_groups: int, eps: float
) -> Array:
    if not x.size:
        return empty_result(x)
    is_last = x.transpose(0, *range(2, x.ndim), 1).flags.c_contiguous
    x = x if is_last else contiguous(x)
    out, members = np.empty_like(x), x.shape[1] // num_groups
    options = _parameter(weight), _parameter(bias), eps, fast, threads_for(x.size)
    for row in native.normalise_groups(x, out, TYPES[x.dtype], num_groups, is_last, *options):
        from lowp_backends.numpy.norms import normalise

        image, group = divmod(row, num_groups)
        channels, shape = slice(group * members, (group + 1) * members), (-1, *[1] * (x.ndim - 2))
        weights, biases = (
            None if one is None else one[channels].reshape(shape) for one in (weight, bias)
        )
        part = x[image, channels]
        out[image, channels] = normalise(part, weights, biases, part.size, eps, True)
    return out


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["var"], dtypes=LAYER_FORMATS, exact=True)(_var)
    norms: dict[str, Any] = {
        "layer_norm": partial(_layer_norm, True),
        "rms_norm": _rms_norm,
        "group_norm": _group_norm,
    }
    for op, kernel in norms.items():
        backend.kernel(BUILT_IN[op], dtypes=LAYER_FORMATS, exact=True)(partial(kernel, False))
        # The bound is derived in src/simd/norms.cpp.
        backend.kernel(BUILT_IN[op], dtypes=["float32"], scaled_ulp=6)(partial(kernel, True))
