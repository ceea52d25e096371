"""The cpp backend's quantization. Its C++ takes contiguous rows of whole blocks.

A scheme, such as mxfp4, cuts one axis into blocks of narrow elements that share a scale. Some also
have one float32 scale for the whole tensor, here `overall_scale`. The others pass C++ a 1 for it.
"""

import numpy as np

from lowp_backends.cpp.library import TYPES, contiguous, native, threads_for
from lowp_backends.shared import Array
from lowp_kernels.plugin import BUILT_IN, FLOATS, Backend, Quantized, ieee_arithmetic, scheme_of

_ONE = np.array(1, np.float32)


def _sizes(scheme: str, length: int) -> tuple[int, int, int]:
    """Count the elements in a byte, the elements in a block, and the blocks in a row."""
    layout = scheme_of(scheme)
    per_byte, block = layout._per_byte, layout._block_in(length)
    # With two elements to a byte, an odd block is padded to whole bytes.
    return per_byte, block + block % per_byte, -(-length // block)


def _padded_rows(x: Array, axis: int, length: int) -> Array:
    """Move an axis to the end, pad it with zeros to this length, and make the array contiguous."""
    moved = x if axis == x.ndim - 1 else np.moveaxis(x, axis, -1)
    if moved.shape[-1] == length:
        return contiguous(moved)
    padded = np.zeros((*moved.shape[:-1], length), f"u{x.itemsize}")
    padded[..., : moved.shape[-1]] = moved.view(padded.dtype)
    return padded.view(x.dtype)


def _from_rows(rows: Array, axis: int, length: int) -> Array:
    """Undo `_padded_rows`: cut the last axis to this length, and move it back."""
    kept = rows if rows.shape[-1] == length else contiguous(rows[..., :length])
    return kept if axis == rows.ndim - 1 else np.moveaxis(kept, -1, axis)


@ieee_arithmetic()
def _float32(number: float) -> Array:
    """Round to float32 in the processor's default mode, so that no subnormal is flushed to zero."""
    return np.array(number, np.float32)


def _quantize(
    x: Array, *, scheme: str, axis: int, scale_rounding: str, tensor_scale: float | None
) -> tuple[Array, ...]:
    """Return the blocks' scales, the packed elements, and the tensor scale if there is one."""
    layout, length = scheme_of(scheme), x.shape[axis]
    per_byte, block, count = _sizes(scheme, length)
    rows = _padded_rows(x, axis, block * count)
    element = layout.element
    scales = np.empty((*rows.shape[:-1], count), layout.scale.dtype)
    stored = element.dtype if element._bits == 8 else np.uint8
    packed = np.empty((*rows.shape[:-1], block * count // per_byte), stored)
    # A copy, because C++ writes the scale into this array when it chooses one.
    overall_scale = _ONE.copy() if tensor_scale is None else _float32(tensor_scale)
    native.quantize(
        rows,
        TYPES[x.dtype],
        (packed, TYPES[element.dtype], scales, TYPES[scales.dtype], block, overall_scale),
        native.SCALE_ROUNDINGS.index(scale_rounding),
        layout.has_tensor_scale and tensor_scale is None,  # Whether it must choose the scale.
        threads_for(x.size),
    )
    results = _from_rows(scales, axis, count), _from_rows(packed, axis, -(-length // per_byte))
    return (*results, overall_scale) if layout.has_tensor_scale else results


def _dequantize(q: Quantized, *, dtype: np.dtype) -> Array:
    length, element = q.shape[q.axis], scheme_of(q.scheme).element
    per_byte, block, count = _sizes(q.scheme, length)
    packed = _padded_rows(q.packed, q.axis, block * count // per_byte)
    scales = _padded_rows(q.scales, q.axis, count)
    out = np.empty((*packed.shape[:-1], block * count), dtype)
    overall_scale = _ONE if q.tensor_scale is None else q.tensor_scale
    blocks = packed, TYPES[element.dtype], scales, TYPES[scales.dtype], block, overall_scale
    native.dequantize(blocks, out, TYPES[dtype], threads_for(out.size))
    return _from_rows(out, q.axis, length)


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["quantize"], dtypes=FLOATS, exact=True)(_quantize)
    backend.kernel(BUILT_IN["dequantize"], dtypes=FLOATS, exact=True)(_dequantize)
