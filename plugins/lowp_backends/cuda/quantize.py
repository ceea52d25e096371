"""Block-scaled formats. The kernels take contiguous rows."""

import math
import struct
from typing import Any

import numpy as np

from lowp_backends.cuda import device
from lowp_backends.cuda.cast import contiguous
from lowp_backends.cuda.declarations import TYPES
from lowp_backends.cuda.device import Array
from lowp_backends.cuda.walks import GROUP, row_walk
from lowp_kernels.plugin import BUILT_IN, FLOATS, Backend, Quantized, scheme_of

_RULES = "floor", "ceil", "even", "rceil"


def _last(axis: int, rank: int) -> list[int]:
    return [*range(axis), *range(axis + 1, rank), axis]


def _restored(rows: Array, axis: int) -> Array:
    return rows.transpose([*range(axis), rows.ndim - 1, *range(axis, rows.ndim - 1)])


def _numbers(values: Array, scheme: str, rule: int, length: int, lanes: int = 1) -> bytes:
    """The end of the `Blocks` of kernels/quantize.cuh."""
    found, rows = scheme_of(scheme), values.size // max(length, 1)
    types = TYPES[values.dtype.name], TYPES[found.element.name], TYPES[found.scale.name]
    numbers = device.words(*types, rule, rows, length, found._block_in(length), lanes)
    return numbers + row_walk(values.itemsize, length)


def _quantize(
    x: Array, *, scheme: str, axis: int, scale_rounding: str, tensor_scale: float | None
) -> tuple[Array, ...]:
    found, rows, gpu = scheme_of(scheme), contiguous(x, _last(axis, x.ndim)), device.current()
    *others, length = rows.shape
    block, element = found._block_in(length), found.element
    scales = device.empty((*others, -(-length // block)), found.scale.dtype)
    stored = (length + 1) // 2 if element._bits == 4 else length
    packed = device.empty((*others, stored), element.dtype if element._bits == 8 else np.uint8)
    whole, largest = (
        (device.empty((), np.float32), device.zeros(8)) if found.has_tensor_scale else (None, None)
    )
    head = device.pointers(rows, packed, scales, whole, largest)
    number = "double" if x.itemsize == 8 else "float"
    if whole is not None:
        (given,) = struct.unpack("q", device.reals(tensor_scale or 0))
        arguments, key = head + _numbers(rows, scheme, given, rows.size), ("find largest", number)
        if tensor_scale is None:
            blocks = min(
                device.blocks_for(rows.size, GROUP * 256), device.resident_blocks(key, gpu)
            )
            device.launch(key, gpu, blocks, arguments)
        device.launch(("set tensor scale",), gpu, 1, arguments)
    lanes = device.team_size(block // GROUP)
    arguments = head + _numbers(rows, scheme, _RULES.index(scale_rounding), length, lanes)
    device.launch(("quantize", number), gpu, device.blocks_for(scales.size * lanes), arguments)
    return _restored(scales, axis), _restored(packed, axis), *([] if whole is None else [whole])


def _dequantize(q: Quantized, *, dtype: np.dtype[Any]) -> Array:
    order, length = _last(q.axis, len(q.shape)), q.shape[q.axis]
    packed, scales = contiguous(q.packed.view(np.uint8), order), contiguous(q.scales, order)
    out = device.empty(tuple(q.shape[axis] for axis in order), dtype)
    arguments = device.pointers(out, packed, scales, q.tensor_scale, None) + _numbers(
        out, q.scheme, 0, length
    )
    groups = math.prod(out.shape[:-1]) * -(-length // GROUP)
    device.launch(("dequantize",), device.current(), device.blocks_for(groups), arguments)
    return _restored(out, q.axis)


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["quantize"], dtypes=FLOATS, exact=True)(_quantize)
    backend.kernel(BUILT_IN["dequantize"], dtypes=FLOATS, exact=True)(_dequantize)
