"""Block-scaled formats.

A quotient in float64 is never rounded onto a tie of a narrow format, as a tie times the divisor is
a float64 itself. So dividing in float64 and rounding again is exact.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lowp_backends.numpy.encode import BLOCK, Array, encode
from lowp_kernels.plugin import (
    BUILT_IN,
    FLOATS,
    FORMATS,
    Backend,
    Format,
    Quantized,
    ieee_arithmetic,
    scheme_of,
)


def _rows(x: Array, axis: int) -> Array:
    moved = np.moveaxis(x, axis, -1)
    return moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1])


def _like(rows: Array, shape: tuple[int, ...], axis: int) -> Array:
    return np.moveaxis(rows.reshape(*shape[:axis], *shape[axis + 1 :], rows.shape[1]), -1, axis)


def _batches(rows: Array) -> Iterator[slice]:
    step = BLOCK // max(rows.shape[1], 1) + 1
    return (slice(start, start + step) for start in range(0, len(rows) * bool(rows.size), step))


def _powers(largest: Array, element: Format, rule: str) -> Array:
    one, digit = 1 << 52, 1 << 53 - element.precision
    top, top_fraction = divmod(int(np.float64(element.max_value).view(np.int64)), one)
    # Each of these carries into the exponent just where its rule takes the next power.
    carry = {"floor": 0, "ceil": one - 1, "even": digit // 2, "rceil": one - 1 - top_fraction}[rule]
    return np.ldexp(1.0, np.clip((largest.view(np.int64) + carry >> 52) - top, -127, 127))


def _over(x: Array, divisors: Any) -> Array:
    return np.where(np.isnan(divisors), 0, x / np.where(divisors, divisors, np.inf))


def _default_tensor_scale(rows: Array, top: float) -> Array:
    sizes = (np.abs(rows[part].astype(np.float64)) for part in _batches(rows))
    largest = max((x.max(initial=0, where=np.isfinite(x)) for x in sizes), default=0.0)
    return encode(np.array([largest / top]), FORMATS["float32"], saturate=True).reshape(())


@ieee_arithmetic()
def _quantize(
    x: Array, *, scheme: str, axis: int, scale_rounding: str, tensor_scale: float | None
) -> tuple[Array, ...]:
    found, rows = scheme_of(scheme), _rows(x, axis)
    element, length = found.element, rows.shape[1]
    block, whole = found._block_in(length), np.array(tensor_scale or 1, np.float32)
    if found.has_tensor_scale and tensor_scale is None:
        whole = _default_tensor_scale(rows, element.max_value * found.scale.max_value)
    starts = np.arange(0, length, block)
    scales = np.empty((len(rows), len(starts)), found.scale.dtype)
    codes = np.zeros((len(rows), length + length % 2), np.uint8)
    for part in _batches(rows):
        values = rows[part].astype(np.float64)
        largest = np.maximum.reduceat(np.abs(values), starts, 1)
        if found._is_mx:
            real = _powers(largest, element, scale_rounding)
        else:
            real = _over(largest, element.max_value * float(whole))
        scales[part] = encode(
            np.where(np.isfinite(largest), real, np.nan), found.scale, saturate=True
        )
        divisors = (scales[part].astype(np.float64) * float(whole)).repeat(block, 1)[:, :length]
        real = np.clip(_over(values, divisors), -element.max_value, element.max_value)
        rounded = encode(real, element) if element._is_float else np.rint(real).astype(np.int8)
        codes[part, :length] = rounded.view(np.uint8)
    packed = codes[:, ::2] | codes[:, 1::2] << 4 if element._bits == 4 else codes[:, :length].copy()
    packed = packed.view(element.dtype) if element._bits == 8 else packed
    return (
        _like(scales, x.shape, axis),
        _like(packed, x.shape, axis),
        *[whole] * found.has_tensor_scale,
    )


@ieee_arithmetic()
def _dequantize(q: Quantized, *, dtype: np.dtype[Any]) -> Array:
    elements, scales = _rows(q.elements, q.axis), _rows(q.scales, q.axis)
    out, length = np.empty(elements.shape, dtype), q.shape[q.axis]
    block, whole = (
        scheme_of(q.scheme)._block_in(length),
        1 if q.tensor_scale is None else q.tensor_scale,
    )
    for part in _batches(elements):
        factors = (scales[part].astype(np.float64) * whole).repeat(block, 1)[:, :length]
        out[part] = encode(elements[part].astype(np.float64) * factors, FORMATS[dtype.name])
    return _like(out, q.shape, q.axis)


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["quantize"], dtypes=FLOATS, exact=True)(_quantize)
    backend.kernel(BUILT_IN["dequantize"], dtypes=FLOATS, exact=True)(_dequantize)
