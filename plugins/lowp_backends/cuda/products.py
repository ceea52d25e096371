"""Matrix products and attention. The numpy backend decides the queries that stay open."""

import math
from typing import Any

import numpy as np

from lowp_backends.cuda import device, rows
from lowp_backends.cuda.cast import contiguous
from lowp_backends.cuda.declarations import TYPES
from lowp_backends.cuda.device import Array, Shape
from lowp_backends.cuda.walks import Layout, layout_of
from lowp_kernels.plugin import BUILT_IN, Backend

_TILE, _SCRATCH_BYTES = 64, 1 << 26


def _matrices(x: Array | None, batch: Shape) -> bytes:
    """The `Matrices` of kernels/products.cuh. Missing axes, and those of length 1, are repeated."""
    own = Layout("uint8", 1, (), (), 0) if x is None else layout_of(x)
    steps = [0, 0, *(step * (size != 1) for size, step in zip(own.shape, own.strides, strict=True))]
    stack = own._replace(shape=own.shape[:-2], strides=own.strides[:-2])
    walk = stack.walk(stack.axes(range(len(batch)), batch))
    return device.pointers(x) + device.words(TYPES[own.dtype], *steps[-2:]) + walk


def _multiply(a: Array, b: Array, bias: Array | None, dtype: np.dtype[Any]) -> Array:
    """b has two or more axes."""
    batch, gpu = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), device.current()
    out = device.empty((*batch, *a.shape[-2:-1], b.shape[-1]), dtype)
    sizes = math.prod(batch), math.prod(a.shape[-2:-1]), b.shape[-1]
    flags = device.zeros(4 * (2 + out.size // 32))
    arguments = device.pointers(out, flags) + device.words(TYPES[dtype.name], *sizes, a.shape[-1])
    arguments += _matrices(a, batch) + _matrices(b, batch) + _matrices(bias, ())
    tiles = sizes[0] * -(-sizes[1] // _TILE) * -(-sizes[2] // _TILE)
    device.launch(("multiply",), gpu, tiles, arguments)
    blocks = min(device.blocks_for(out.size), device.resident_blocks(("multiply exactly",), gpu))
    device.launch(("multiply exactly",), gpu, blocks, arguments)
    return out


def _matmul(a: Array, b: Array, *, dtype: np.dtype[Any]) -> Array:
    if b.ndim > 1:
        return _multiply(a, b, None, dtype)
    return _multiply(a, b[:, None], None, dtype).reshape(a.shape[:-1])


def _linear(x: Array, weight: Array, bias: Array | None) -> Array:
    matrix, shape = rows.as_rows(x, (x.ndim - 1,))
    return _multiply(matrix, weight.transpose([1, 0]), bias, x.dtype).reshape(
        (*shape, weight.shape[0])
    )


def _attention(
    query: Array, key: Array, value: Array, mask: Array | None, *, is_causal: bool, scale: float
) -> Array:
    batch, gpu = np.broadcast_shapes(*(x.shape[:-2] for x in (query, key, value))), device.current()
    (queries, depth), (keys, width) = query.shape[-2:], value.shape[-2:]
    out, count = device.empty((*batch, queries, width), query.dtype), math.prod(batch) * queries
    if not out.size:
        return out
    is_boolean = mask is not None and mask.dtype == np.bool_
    operands = query, key, value, mask.view(np.uint8) if mask is not None and is_boolean else mask
    blocks = min(
        count, device.resident_blocks(("attend",), gpu), _SCRATCH_BYTES // (16 * keys + 1) + 1
    )
    flags, scratch = rows.new_flags(count), device.empty((blocks, keys, 2), np.float64)
    arguments = device.pointers(out, flags, scratch)
    arguments += device.words(
        math.prod(batch), queries, keys, depth, width, is_causal
    ) + device.reals(scale)
    device.launch(
        ("attend",), gpu, blocks, arguments + b"".join(_matrices(x, batch) for x in operands)
    )
    if (numbers := rows.left_open(flags)).size:
        from lowp_backends.numpy.attention import settle_queries

        *heads, own = (None if x is None else device.download(contiguous(x)) for x in operands)
        own = own != 0 if own is not None and is_boolean else own
        results = device.download(out)
        settle_queries(results, numbers.tolist(), heads, own, is_causal, scale)
        device.overwrite(out, results)
    return out


def register(backend: Backend) -> None:
    formats = (*rows.LAYER_FORMATS, "float8_e4m3fn", "float8_e5m2")
    backend.kernel(BUILT_IN["matmul"], dtypes=formats, exact=True)(_matmul)
    backend.kernel(BUILT_IN["linear"], dtypes=rows.LAYER_FORMATS, exact=True)(_linear)
    backend.kernel(BUILT_IN["attention"], dtypes=rows.LAYER_FORMATS, exact=True)(_attention)
