"""The numpy backend's softmax, norms and attention.

The arithmetic is in lowp_backends.shared, and works on rows. These kernels lay the operands out.
"""

import math
from functools import partial

import numpy as np

from lowp_backends.shared import LAYER_FORMATS, Array, Shape
from lowp_backends.shared.attention import write_queries
from lowp_backends.shared.norms import normalise, variance_of_rows
from lowp_backends.shared.rows import as_rows
from lowp_backends.shared.softmax import softmax_of_rows
from lowp_kernels.plugin import BUILT_IN, Backend, empty_result


def _softmax(op: str, x: Array, *, axis: int) -> Array:
    out = np.empty(x.shape, x.dtype)
    if x.size:
        source, target = (np.moveaxis(np.atleast_1d(array), axis, -1) for array in (x, out))
        rows = source.reshape(-1, source.shape[-1])
        target[...] = softmax_of_rows(op, rows).reshape(source.shape)
    return out


def _logsumexp(x: Array, *, axis: Shape) -> Array:
    rows, shape = as_rows(x, axis)
    if not x.size:
        return np.full(shape, -np.inf, x.dtype)
    return softmax_of_rows("logsumexp", rows).reshape(shape)


def _var(x: Array, *, axis: Shape, correction: float) -> Array:
    rows, shape = as_rows(x, axis)
    if not x.size:
        return np.full(shape, np.nan, x.dtype)
    return variance_of_rows(rows, correction).reshape(shape)


def _layer_norm(
    x: Array, weight: Array | None, bias: Array | None, *, normalized_shape: Shape, eps: float
) -> Array:
    return normalise(x, weight, bias, math.prod(normalized_shape), eps, centres=True)


def _rms_norm(x: Array, weight: Array | None, *, normalized_shape: Shape, eps: float) -> Array:
    return normalise(x, weight, None, math.prod(normalized_shape), eps, centres=False)


def _group_norm(
    x: Array, weight: Array | None, bias: Array | None, *, num_groups: int, eps: float
) -> Array:
    per_channel = x.shape[1], *[1] * (x.ndim - 2)
    weight, bias = (None if y is None else y.reshape(per_channel) for y in (weight, bias))
    out = empty_result(x)
    out[...] = normalise(x, weight, bias, math.prod(x.shape[1:]) // num_groups, eps, centres=True)
    return out


def _attention(
    query: Array, key: Array, value: Array, mask: Array | None, *, is_causal: bool, scale: float
) -> Array:
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in (query, key, value)))
    out = np.zeros((*batch, query.shape[-2], value.shape[-1]), query.dtype)
    if key.shape[-2]:  # With no keys, the result is zeros.
        every_row = range(math.prod(out.shape[:-1]))
        write_queries(out, every_row, (query, key, value), mask, is_causal, scale)
    return out


def register(backend: Backend) -> None:
    for op, kernel in (
        ("softmax", partial(_softmax, "softmax")),
        ("log_softmax", partial(_softmax, "log_softmax")),
        ("logsumexp", _logsumexp),
        ("var", _var),
        ("layer_norm", _layer_norm),
        ("rms_norm", _rms_norm),
        ("group_norm", _group_norm),
        ("attention", _attention),
    ):
        backend.kernel(BUILT_IN[op], dtypes=LAYER_FORMATS, exact=True)(kernel)
