"""The cuda backend's math functions, activations and arithmetic.

A kernel's `choice` is a switch that it reads at run time. For a math function, it is `_EXACT` or
`_FAST`. For the kernel "arithmetic", it is the position of the op in `_ARITHMETIC`.
A thread takes `GROUP` neighbouring elements at once. A `Key` names one compiled kernel.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np

from lowp_backends.cuda import device
from lowp_backends.cuda.declarations import FUNCTIONS, TYPES
from lowp_backends.cuda.device import Array, Gpu, Key
from lowp_backends.cuda.variants import LOOK_UP_THREADS, THREADS
from lowp_backends.cuda.walks import GROUP, Layout, layout_of
from lowp_backends.shared import LAYER_FORMATS, NARROW_FLOATS, Shape
from lowp_kernels.plugin import BUILT_IN, FLOATS, Backend

_EXACT, _FAST = range(2)
_ARITHMETIC = "add", "subtract", "multiply"
_IN_TWO_PRECISIONS = "arithmetic", "divide", "sqrt"
"""The kernels that are compiled once for float and once for double."""
_STAGED_FROM = 1 << 15
"""From this many elements for each multiprocessor (a rough choice), a table of results is *staged*:
copied to shared memory, where scattered reads are quicker."""


@lru_cache(maxsize=256)
def _plan(choice: int, a: Layout, b: Layout) -> tuple[Shape, list[int], bytes]:
    """Return the result's shape, its order in memory, and the packed arguments.

    The order is that of the operand with more axes, or else more elements. The arguments are the
    fields of `Operands` in kernels/elementwise.cuh, after its pointers. A *walk* is the sizes and
    strides by which a thread finds an operand's elements.
    """
    shape = np.broadcast_shapes(a.shape, b.shape)
    order = max(a, b, key=lambda x: (len(x.shape), math.prod(x.shape))).order
    walks = (x.walk(x.axes(order, shape)) for x in (a, b))
    return shape, order, device.words(math.prod(shape), TYPES[a.dtype], choice) + b"".join(walks)


def _map(kernel: str, choice: int, *operands: Array) -> Array:
    """Run an elementwise kernel. All take two operands, so a single one is passed twice."""
    a, b = operands[0], operands[-1]
    shape, order, plan = _plan(choice, layout_of(a), layout_of(b))
    out = device.empty(shape, a.dtype, order)
    blocks = device.blocks_for(out.size, GROUP * THREADS)
    key: Key = (kernel,)
    if kernel in _IN_TWO_PRECISIONS or a.itemsize == 8:
        key = kernel, "double" if a.itemsize == 8 else "float"
    device.launch(key, device.current(), blocks, device.pointers(a, b, out) + plan)
    return out


@cache
def _table(function: str, dtype: np.dtype, gpu: Gpu) -> Array:
    """Compute the result for every bit pattern of a narrow format."""
    codes, _ = device.upload([np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")])
    table = _map(function, _EXACT, codes.view(f"u{dtype.itemsize}").view(dtype))
    device.share_between_streams()  # It waits, so that any stream may read the cached table.
    return table


@lru_cache(maxsize=256)
def _look_up_plan(x: Layout, gpu: Gpu) -> tuple[list[int], int, int, bytes]:
    """Return the result's order in memory, the blocks, their shared bytes, and the arguments."""
    count = math.prod(x.shape)
    table_bytes = 256**x.item_size * x.item_size
    is_staged = table_bytes <= gpu.shared_bytes and count >= _STAGED_FROM * gpu.multiprocessors
    blocks = gpu.multiprocessors if is_staged else device.blocks_for(count, GROUP * LOOK_UP_THREADS)
    plan = device.words(count, is_staged) + x.walk(x.axes(x.order))
    return x.order, blocks, table_bytes if is_staged else 0, plan


def _look_up(function: str, x: Array) -> Array:
    """Compute a function of an 8- or 16-bit array from the table of all its exact results."""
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
    # The activations are popped from these bounds, which leaves the plain math functions.
    bounds = {function.name: function.fast_ulp for function in FUNCTIONS}
    activations: list[tuple[str, Callable[..., Array], float]] = [
        ("gelu", _gelu, max(bounds.pop("gelu"), bounds.pop("gelu_tanh"))),
        ("silu", partial(_activate, "silu"), bounds.pop("silu")),
    ]
    for name, kernel, bound in activations:
        backend.kernel(BUILT_IN[name], dtypes=LAYER_FORMATS, exact=True)(partial(kernel, _EXACT))
        backend.kernel(BUILT_IN[name], dtypes=["float32"], max_ulp=bound)(partial(kernel, _FAST))
    for name, bound in bounds.items():
        op, exact = BUILT_IN[name], partial(_map, name, _EXACT)
        narrow = exact if len(op.operands) == 2 else partial(_look_up, name)
        backend.kernel(op, dtypes=NARROW_FLOATS, exact=True)(narrow)
        backend.kernel(op, dtypes=["float32"], exact=True)(exact)
        backend.kernel(op, dtypes=["float32"], max_ulp=bound)(partial(_map, name, _FAST))
    for choice, name in enumerate(_ARITHMETIC):
        kernel = partial(_map, "arithmetic", choice)
        backend.kernel(BUILT_IN[name], dtypes=FLOATS, exact=True)(kernel)
    for name in ("divide", "sqrt"):
        backend.kernel(BUILT_IN[name], dtypes=FLOATS, exact=True)(partial(_map, name, _EXACT))
    kernel = partial(_map, "rsqrt", _EXACT)
    backend.kernel(BUILT_IN["rsqrt"], dtypes=["float64"], exact=True)(kernel)
