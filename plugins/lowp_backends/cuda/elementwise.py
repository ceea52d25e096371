"""The math functions and arithmetic."""

import math
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from lowp_backends.cuda import device
from lowp_backends.cuda.declarations import FUNCTIONS, TYPES
from lowp_backends.cuda.device import Array, Gpu, Key, Shape
from lowp_backends.cuda.variants import LOOK_UP_THREADS, THREADS
from lowp_backends.cuda.walks import GROUP, Layout, layout_of
from lowp_kernels.plugin import BUILT_IN, FLOATS, Backend

_NARROW = [name for name in FLOATS if np.dtype(name).itemsize <= 2]
_IN_TWO_PRECISIONS = "arithmetic", "divide", "sqrt"
_STAGED_FROM = 1 << 15
"""Elements for each multiprocessor, from which copying the table to shared memory pays."""


@lru_cache(maxsize=256)
def _plan(choice: int, a: Layout, b: Layout) -> tuple[Shape, list[int], bytes]:
    shape = np.broadcast_shapes(a.shape, b.shape)
    order = max(a, b, key=lambda x: (len(x.shape), math.prod(x.shape))).order
    walks = (x.walk(x.axes(order, shape)) for x in (a, b))
    return shape, order, device.words(math.prod(shape), TYPES[a.dtype], choice) + b"".join(walks)


def _map(kernel: str, choice: int, *operands: Array) -> Array:
    a, b = operands[0], operands[-1]
    shape, order, plan = _plan(choice, layout_of(a), layout_of(b))
    out = device.empty(shape, a.dtype, order)
    blocks = device.blocks_for(out.size, GROUP * THREADS)
    key: Key = (kernel,)
    if kernel in _IN_TWO_PRECISIONS:
        key = kernel, "double" if a.itemsize == 8 else "float"
    device.launch(key, device.current(), blocks, device.pointers(a, b, out) + plan)
    return out


@cache
def _table(function: str, dtype: np.dtype[Any], gpu: Gpu) -> Array:
    """The result for every bit pattern."""
    codes, _ = device.upload([np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")])
    table = _map(function, 0, codes.view(f"u{dtype.itemsize}").view(dtype))
    device.share_between_streams()
    return table


@lru_cache(maxsize=256)
def _look_up_plan(x: Layout, gpu: Gpu) -> tuple[list[int], int, int, bytes]:
    count, table_bytes = math.prod(x.shape), 256**x.item_size * x.item_size
    is_staged = table_bytes <= gpu.shared_bytes and count >= _STAGED_FROM * gpu.multiprocessors
    blocks = gpu.multiprocessors if is_staged else device.blocks_for(count, GROUP * LOOK_UP_THREADS)
    plan = device.words(count, is_staged) + x.walk(x.axes(x.order))
    return x.order, blocks, table_bytes * is_staged, plan


def _look_up(function: str, x: Array) -> Array:
    gpu = device.current()
    order, blocks, shared_bytes, plan = _look_up_plan(layout_of(x), gpu)
    out = device.empty(x.shape, x.dtype, order)
    arguments = device.pointers(x, out, _table(function, x.dtype, gpu)) + plan
    device.launch(("look up", x.itemsize), gpu, blocks, arguments, shared_bytes)
    return out


def _activate(function: str, choice: int, x: Array) -> Array:
    return _look_up(function, x) if x.itemsize == 2 else _map(function, choice, x)


def _gelu(choice: int, x: Array, *, approximate: str) -> Array:
    return _activate("gelu" if approximate == "none" else "gelu_tanh", choice, x)


def register(backend: Backend) -> None:
    bounds = {function.name: function.fast_ulp for function in FUNCTIONS}
    activations: list[tuple[str, Any, float]] = [
        ("gelu", _gelu, max(bounds.pop("gelu"), bounds.pop("gelu_tanh"))),
        ("silu", partial(_activate, "silu"), bounds.pop("silu")),
    ]
    for name, kernel, bound in activations:
        backend.kernel(BUILT_IN[name], dtypes=["bfloat16", "float16", "float32"], exact=True)(
            partial(kernel, 0)
        )
        backend.kernel(BUILT_IN[name], dtypes=["float32"], max_ulp=bound)(partial(kernel, 1))
    for function in (function for function in FUNCTIONS if function.name in bounds):
        name, bound = function.name, function.fast_ulp
        exact = partial(_map, name, 0)
        narrow = exact if function.operands == 2 else partial(_look_up, name)
        backend.kernel(BUILT_IN[name], dtypes=_NARROW, exact=True)(narrow)
        backend.kernel(BUILT_IN[name], dtypes=["float32"], exact=True)(exact)
        backend.kernel(BUILT_IN[name], dtypes=["float32"], max_ulp=bound)(partial(_map, name, 1))
    for choice, name in enumerate(("add", "subtract", "multiply")):
        backend.kernel(BUILT_IN[name], dtypes=FLOATS, exact=True)(
            partial(_map, "arithmetic", choice)
        )
    for name in ("divide", "sqrt"):
        backend.kernel(BUILT_IN[name], dtypes=FLOATS, exact=True)(partial(_map, name, 0))
