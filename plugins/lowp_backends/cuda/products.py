"""The cuda backend's matrix products and attention.

Each kernel's arguments are the fields of its C++ struct, packed in order. A result is *open* if the
error bound of a sum in double cannot tell how it rounds.
"""

import math

import numpy as np

from lowp_backends.cuda import device, rows
from lowp_backends.cuda.cast import contiguous
from lowp_backends.cuda.declarations import TYPES
from lowp_backends.cuda.device import Array
from lowp_backends.cuda.walks import Layout, layout_of
from lowp_backends.shared import LAYER_FORMATS, MATMUL_FORMATS, Shape
from lowp_backends.shared.rows import as_rows
from lowp_kernels.plugin import BUILT_IN, Backend

_TILE = 64
"""The side of the square of results that one block computes: `kTile` in kernels/products.cuh."""
_SCRATCH_BYTES = 1 << 26
"""The most memory that attention's blocks may take together, for their scores."""


def _matrices(x: Array | None, batch: Shape) -> bytes:
    """Pack a stack of matrices, broadcast to `batch`, as the `Matrices` of kernels/products.cuh.

    That is its address, type, row and column strides, and a *walk*: the sizes and strides that lead
    to each matrix. A missing axis, or one of length 1, gets the stride 0, and so broadcasts.
    """
    # An absent operand has a null address, so any layout serves: here that of an aligned scalar.
    layout = Layout("uint8", 1, (), (), 0) if x is None else layout_of(x)
    axes = zip(layout.shape, layout.strides, strict=True)
    steps = [0, 0, *(0 if size == 1 else step for size, step in axes)]
    stack = layout._replace(shape=layout.shape[:-2], strides=layout.strides[:-2])
    walk = stack.walk(stack.axes(range(len(batch)), batch))
    return device.pointers(x) + device.words(TYPES[layout.dtype], *steps[-2:]) + walk


def _multiply(a: Array, b: Array, bias: Array | None, dtype: np.dtype) -> Array:
    """Compute a @ b + bias, where b has two or more axes.

    The first kernel flags each result whose rounding it cannot tell. The second sums those exactly.
    """
    gpu = device.current()
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = device.empty((*batch, *a.shape[-2:-1], b.shape[-1]), dtype)
    count, height, width = math.prod(batch), math.prod(a.shape[-2:-1]), b.shape[-1]
    # A 32-bit word that tells if any result is open, and then whole words with a bit for each.
    flags = device.zeros(4 * (2 + out.size // 32))
    arguments = device.pointers(out, flags)
    arguments += device.words(TYPES[dtype.name], count, height, width, a.shape[-1])
    arguments += _matrices(a, batch) + _matrices(b, batch) + _matrices(bias, ())
    tiles = count * device.blocks_for(height, _TILE) * device.blocks_for(width, _TILE)
    device.launch(("multiply",), gpu, tiles, arguments)
    blocks = min(device.blocks_for(out.size), device.resident_blocks(("multiply exactly",), gpu))
    device.launch(("multiply exactly",), gpu, blocks, arguments)
    return out


def _matmul(a: Array, b: Array, *, dtype: np.dtype) -> Array:
    if b.ndim > 1:
        return _multiply(a, b, None, dtype)
    return _multiply(a, b[:, None], None, dtype).reshape(a.shape[:-1])


def _linear(x: Array, weight: Array, bias: Array | None) -> Array:
    matrix, shape = as_rows(x, (x.ndim - 1,), contiguous)
    product = _multiply(matrix, weight.transpose([1, 0]), bias, x.dtype)
    return product.reshape((*shape, weight.shape[0]))


def _attention(
    query: Array, key: Array, value: Array, mask: Array | None, *, is_causal: bool, scale: float
) -> Array:
    gpu = device.current()
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in (query, key, value)))
    queries, depth = query.shape[-2:]
    keys, width = value.shape[-2:]
    out = device.empty((*batch, queries, width), query.dtype)
    if not out.size:
        return out
    heads = math.prod(batch)
    is_boolean = mask is not None and mask.dtype == np.bool_
    if mask is not None and is_boolean:
        mask = mask.view(np.uint8)
    # A block keeps two doubles, a score and its error, for each key. There may be no keys.
    most_blocks = _SCRATCH_BYTES // (16 * keys + 1) + 1
    blocks = min(heads * queries, device.resident_blocks(("attend",), gpu), most_blocks)
    flags = rows.new_flags(heads * queries)
    scratch = device.empty((blocks, keys, 2), np.float64)
    arguments = device.pointers(out, flags, scratch)
    arguments += device.words(heads, queries, keys, depth, width, is_causal) + device.reals(scale)
    arguments += b"".join(_matrices(x, batch) for x in (query, key, value, mask))
    device.launch(("attend",), gpu, blocks, arguments)
    open_rows = rows.left_open(flags).tolist()
    if open_rows:  # The host computes the rare queries that the GPU could not round.
        from lowp_backends.shared.attention import write_queries

        operands = [device.download(contiguous(x)) for x in (query, key, value)]
        if mask is not None:
            mask = device.download(contiguous(mask))
            mask = mask != 0 if is_boolean else mask
        results = device.download(out)
        write_queries(results, open_rows, operands, mask, is_causal, scale)
        device.overwrite(out, results)
    return out


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["matmul"], dtypes=MATMUL_FORMATS, exact=True)(_matmul)
    backend.kernel(BUILT_IN["linear"], dtypes=LAYER_FORMATS, exact=True)(_linear)
    backend.kernel(BUILT_IN["attention"], dtypes=LAYER_FORMATS, exact=True)(_attention)
