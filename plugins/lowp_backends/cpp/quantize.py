"""Block-scaled formats. The compiled kernels take whole, contiguous blocks."""

from typing import Any

import numpy as np

from lowp_backends.cpp.library import TYPES, Array, contiguous, native, threads_for
from lowp_kernels.plugin import BUILT_IN, FLOATS, Backend, Quantized, ieee_arithmetic, scheme_of

_ONE = np.array(1, np.float32)


def _sizes(scheme: str, length: int) -> tuple[int, int, int]:
    """Elements in a byte and in a block, and blocks in a row."""
    found = scheme_of(scheme)
    per_byte, block = 1 + (found.element._bits == 4), found._block_in(length)
    return per_byte, block + block % per_byte, -(-length // block)


def _rows(x: Array, axis: int, length: int) -> Array:
    """Contiguous, with that axis last and padded with zeros to this length."""
    moved = x if axis == x.ndim - 1 else np.moveaxis(x, axis, -1)
    if moved.shape[-1] == length:
        return contiguous(moved)
    padded = np.zeros((*moved.shape[:-1], length), f"u{x.itemsize}")
    padded[..., : moved.shape[-1]] = moved.view(padded.dtype)
    return padded.view(x.dtype)


def _restored(rows: Array, axis: int, length: int) -> Array:
    kept = rows if rows.shape[-1] == length else contiguous(rows[..., :length])
    return kept if axis == rows.ndim - 1 else np.moveaxis(kept, -1, axis)


@ieee_arithmetic()
def _float32(number: float) -> Array:
    return np.array(number, np.float32)


def _quantize(
    x: Array, *, scheme: str, axis: int, scale_rounding: str, tensor_scale: float | None
) -> tuple[Array, ...]:
    found, length = scheme_of(scheme), x.shape[axis]
    per_byte, block, count = _sizes(scheme, length)
    rows, element = _rows(x, axis, block * count), found.element
    scales = np.empty((*rows.shape[:-1], count), found.scale.dtype)
    stored = element.dtype if element._bits == 8 else np.uint8
    packed = np.empty((*rows.shape[:-1], block * count // per_byte), stored)
    whole = _ONE.copy() if tensor_scale is None else _float32(tensor_scale)
    native.quantize(
        rows,
        TYPES[x.dtype],
        (packed, TYPES[element.dtype], scales, TYPES[scales.dtype], block, whole),
        native.SCALE_ROUNDINGS.index(scale_rounding),
        found.has_tensor_scale and tensor_scale is None,
        threads_for(x.size),
    )
    results = _restored(scales, axis, count), _restored(packed, axis, -(-length // per_byte))
    return (*results, whole) if found.has_tensor_scale else results


def _dequantize(q: Quantized, *, dtype: np.dtype[Any]) -> Array:
    length, element = q.shape[q.axis], scheme_of(q.scheme).element
    per_byte, block, count = _sizes(q.scheme, length)
    packed, scales = (
        _rows(q.packed, q.axis, block * count // per_byte),
        _rows(q.scales, q.axis, count),
    )
    out = np.empty((*packed.shape[:-1], block * count), dtype)
    whole = _ONE if q.tensor_scale is None else q.tensor_scale
    blocks = packed, TYPES[element.dtype], scales, TYPES[scales.dtype], block, whole
    native.dequantize(blocks, out, TYPES[dtype], threads_for(out.size))
    return _restored(out, q.axis, length)


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["quantize"], dtypes=FLOATS, exact=True)(_quantize)
    backend.kernel(BUILT_IN["dequantize"], dtypes=FLOATS, exact=True)(_dequantize)
