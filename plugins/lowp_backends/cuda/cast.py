"""Casts, and the copies that other kernels need."""

import math
import secrets
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowp_backends.cuda import device
from lowp_backends.cuda.declarations import TYPES
from lowp_backends.cuda.device import Array, Shape
from lowp_backends.cuda.walks import GROUP, Layout, layout_of
from lowp_kernels.plugin import BUILT_IN, INTEGERS, Backend


@lru_cache(maxsize=256)
def _plan(
    x: Layout, dtype: np.dtype[Any], saturate: bool, order: Shape | None
) -> tuple[Sequence[int], str, bytes]:
    axes = x.order if order is None else order
    fits_float = (x.item_size <= 2 or x.dtype == "float32") and dtype.itemsize <= 4
    numbers = device.words(math.prod(x.shape), TYPES[x.dtype], TYPES[dtype.name], saturate)
    return axes, "float" if fits_float else "double", numbers + x.walk(x.axes(axes))


def _noise_arguments(
    shape: Shape, order: Sequence[int], noise: NDArray[Any] | None, seed: int | None
) -> tuple[Array, bytes]:
    """Also the memory, which the caller keeps alive. Without noise, the walk counts indices."""
    memory, size = (None, 1) if noise is None else (device.upload([noise])[0], noise.itemsize)
    strides = tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    layout, key = (
        Layout("", size, shape, strides, 0),
        secrets.randbits(64) if seed is None else seed,
    )
    numbers = key.to_bytes(8, "little") + device.words(size)
    return memory, device.pointers(memory) + numbers + layout.walk(layout.axes(order))


def _cast(
    x: Array,
    order: Shape | None,
    dtype: np.dtype[Any],
    rounding: str = "nearest_even",
    saturate: bool = False,
    *randomness: Any,
) -> Array:
    axes, number, plan = _plan(layout_of(x), dtype, saturate, order)
    out = device.empty(x.shape, dtype, axes)
    if rounding == "stochastic" and x.size:
        _memory, more = _noise_arguments(x.shape, axes, *randomness)
        plan += more
    blocks = device.blocks_for(x.size, GROUP * 256)
    device.launch(
        ("cast", number, rounding), device.current(), blocks, device.pointers(x, out) + plan
    )
    return out


def copy(x: Array, order: Sequence[int]) -> Array:
    """With its axes in this order in memory."""
    return _cast(x, tuple(order), x.dtype)


def contiguous(x: Array, order: Sequence[int] | None = None) -> Array:
    """In row-major order, once it is transposed to this order of its axes."""
    moved = x if order is None else x.transpose(list(order))
    return moved if layout_of(moved).is_contiguous else copy(moved, range(x.ndim))


def register(backend: Backend) -> None:
    compiled = [name for name in BUILT_IN["cast"].dtypes if name in TYPES]
    targets = [name for name in compiled if name == "uint8" or name not in INTEGERS]

    @backend.kernel(BUILT_IN["cast"], dtypes=compiled, targets=targets, exact=True)
    def cast(
        x: Array,
        *,
        dtype: np.dtype[Any],
        rounding: str,
        saturate: bool,
        noise: NDArray[Any] | None,
        seed: int | None,
    ) -> Array:
        return _cast(x, None, dtype, rounding, saturate, noise, seed)
