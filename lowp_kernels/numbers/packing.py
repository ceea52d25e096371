"""Values as bytes, which is how kernels hold the formats that their library has no type for."""

import numpy as np

from lowp_kernels.numbers.formats import FLOATS, FORMATS, Array, Format

FLOAT4 = FORMATS["float4_e2m1fn"]


def pack_pairs(values: Array, axis: int = -1) -> Array:
    """Pack 4-bit values two to a byte, the first in the low half. A zero pads an odd axis."""
    codes = np.moveaxis(values.view(np.uint8), axis, -1)
    packed = codes[..., ::2] & 15
    packed[..., : codes.shape[-1] // 2] |= codes[..., 1::2] << 4
    return np.moveaxis(packed, -1, axis)


def unpack_pairs(packed: Array, axis: int = -1, length: int | None = None) -> Array:
    """Undo `pack_pairs`, and keep the first `length` values along the axis."""
    pairs = np.moveaxis(np.atleast_1d(packed).view(np.uint8), axis, -1)
    codes = np.empty((*pairs.shape[:-1], 2 * pairs.shape[-1]), np.uint8)
    codes[..., ::2], codes[..., 1::2] = pairs & 15, pairs >> 4
    return np.moveaxis(codes[..., :length].view(FLOAT4.dtype), -1, axis)


def from_bytes(x: Array, fmt: Format, shape: tuple[int, ...] | None) -> Array:
    """Read a kernel's result as values of this format and shape, if it is their uint8 codes.

    float4 may also be packed in pairs along any axis. Anything else is returned as it is. A
    `shape` of None accepts any shape.
    """
    # Only the narrow floats without arithmetic may come as codes. `FLOATS` lists the others.
    may_be_codes = fmt._is_float and fmt._bits <= 8 and fmt.name not in FLOATS
    if not may_be_codes or x.dtype not in (np.uint8, fmt.dtype):
        return x
    if shape is None or shape == x.shape:
        return x.view(fmt.dtype)
    if fmt is not FLOAT4:
        return x
    for axis, size in enumerate(shape):
        before, after = shape[:axis], shape[axis + 1 :]
        if x.dtype == np.uint8 and x.shape == (*before, (size + 1) // 2, *after):
            return unpack_pairs(x, axis, size)
        if x.dtype != np.uint8 and x.shape == (*before, size + size % 2, *after):
            return np.delete(x, size, axis)  # Already unpacked, but with an odd axis's padding.
    return x
