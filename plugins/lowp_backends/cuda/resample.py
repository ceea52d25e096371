"""Interpolation, its transpose, and fractional max pooling."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowp_backends.cuda import device, taps
from lowp_backends.cuda.declarations import TYPES
from lowp_backends.cuda.device import Array, Gpu, Shape
from lowp_backends.cuda.variants import THREADS
from lowp_backends.cuda.walks import layout_of
from lowp_kernels.plugin import (
    BUILT_IN,
    FORMATS,
    Backend,
    Taps,
    interpolation_taps,
    is_channels_last,
    window_starts,
)

Scales = tuple[float, ...] | None

_FORMATS = ("bfloat16", "float16", "float32", "float64")
_SCRATCH_BYTES = 1 << 25


class _Images(NamedTuple):
    """The `Images` of kernels/images.cuh."""

    order: list[int]
    leading: Shape
    """The sizes of the depth and height, where the input has no such axes to resample."""
    tiles: int
    arguments: bytes


def _images(x: Array, size: Shape) -> _Images:
    layout, is_last = layout_of(x), is_channels_last(x)
    order = [0, *range(2, x.ndim), 1] if is_last else [*range(x.ndim)]
    (images, channels), strides = x.shape[:2], list(x.strides)
    leading = (1,) * (3 - len(size))
    strides[2:2] = [0] * len(leading)
    if len(size) == 1:
        # A tile needs rows, so the axis next to the resampled one stands in for them.
        if is_last:
            leading, images, strides[3] = (1, images), 1, strides[0]
        else:
            leading, channels, strides[3] = (1, channels), 1, strides[1]
    depth, height, width = *leading, *size
    planes, inner = (1, channels) if is_last else (channels, 1)
    tiles = -(-images * channels * width // 32) * -(-height // taps.TILE_ROWS) * depth
    numbers = TYPES[layout.dtype], images, planes, depth, height, width, inner, *strides
    return _Images(order, leading, tiles, device.words(*numbers))


class _Method(NamedTuple):
    small: Shape
    large: Shape
    scales: Scales
    mode: str
    align_corners: bool
    antialias: bool
    transpose: bool

    def axes(self, leading: Shape) -> list[Taps]:
        options = {name: getattr(self, name) for name in self._fields[3:]}
        sizes = zip(self.small, self.large, self.scales or [None] * len(self.small), strict=True)
        return [
            *(interpolation_taps(n, n, mode="nearest") for n in leading),
            *(interpolation_taps(n, m, scale_factor=scale, **options) for n, m, scale in sizes),
        ]


@lru_cache(maxsize=64)
def _indices(method: _Method, leading: Shape, gpu: Gpu) -> tuple[Array, list[int]]:
    found = device.upload(axis.index.astype(np.int64) for axis in method.axes(leading))
    device.share_between_streams()
    return found


@lru_cache(maxsize=64)
def _tables(method: _Method, leading: Shape, gpu: Gpu) -> taps.Tables:
    found = taps.upload(method.axes(leading))
    device.share_between_streams()
    return found


def _weigh(x: Array, out: Array, images: _Images, tables: taps.Tables, gpu: Gpu) -> None:
    fmt = FORMATS[x.dtype.name]
    # No interval of doubles could decide a float64, so then every output is settled.
    undecided = None if fmt.name == "float64" else device.zeros(4 * (2 + out.size // 32))
    span = math.frexp(fmt.max_value)[1] - (fmt.min_exponent - fmt.precision + 1)
    block_bytes = THREADS * 4 * 4 * (span // 32 + tables.limbs + 3)
    most = min(
        max(_SCRATCH_BYTES // block_bytes, 1), device.resident_blocks(("resample exactly",), gpu)
    )
    blocks = min(device.blocks_for(out.size if undecided is None else undecided.size // 4), most)
    scratch = device.empty((blocks * block_bytes,), np.uint8)
    arguments = device.pointers(x, out, undecided, scratch) + device.words(
        tables.roundings, tables.is_exact, tables.skips_float
    )
    arguments += images.arguments + tables.arguments
    if undecided is not None:
        is_exact = tables.is_exact if fmt.name == "float32" else tables.is_exact_in_float
        device.launch(
            ("resample", fmt.name, "Enclosed" if is_exact else "WithSize"),
            gpu,
            images.tiles,
            arguments,
        )
    device.launch(("resample exactly",), gpu, blocks, arguments)


def _resample(x: Array, method: _Method) -> Array:
    gpu, size = device.current(), method.small if method.transpose else method.large
    images = _images(x, size)
    out = device.empty((*x.shape[:2], *size), x.dtype, images.order)
    if not out.size:
        return out
    if method.mode.startswith("nearest") and not method.transpose:
        _memory, addresses = _indices(method, images.leading, gpu)
        arguments = device.pointers(x, out) + device.words(*addresses) + images.arguments
        device.launch(("gather", x.itemsize), gpu, images.tiles, arguments)
    else:
        _weigh(x, out, images, _tables(method, images.leading, gpu), gpu)
    return out


def _interpolate(
    x: Array, *, size: Shape, scale_factor: Scales, mode: str, align_corners: bool, antialias: bool
) -> Array:
    method = _Method(x.shape[2:], size, scale_factor, mode, align_corners, antialias, False)
    return _resample(x, method)


def _interpolate_backward(
    grad: Array,
    *,
    input_size: Shape,
    scale_factor: Scales,
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> Array:
    sizes = input_size[2:], grad.shape[2:]
    return _resample(grad, _Method(*sizes, scale_factor, mode, align_corners, antialias, True))


def _max_pool(
    x: Array, *, kernel_size: Shape, output_size: Shape, samples: NDArray[Any], return_indices: bool
) -> Array:
    images, shape = _images(x, output_size), (*x.shape[:2], *output_size)
    out = device.empty(shape, x.dtype, images.order)
    winners = device.empty(shape, np.int64, images.order) if return_indices else None
    if out.size:
        tops = window_starts(x.shape[2], output_size[0], kernel_size[0], samples[..., 1])
        lefts = window_starts(x.shape[3], output_size[1], kernel_size[1], samples[..., 0])
        _memory, addresses = device.upload([tops, lefts])
        numbers = device.words(*addresses, *kernel_size, x.shape[3])
        arguments = device.pointers(x, out, winners) + numbers + images.arguments
        device.launch(("max pool",), device.current(), images.tiles, arguments)
    return out if winners is None else (out, winners)


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["interpolate"], dtypes=(*_FORMATS, "uint8"), exact=True)(_interpolate)
    backend.kernel(BUILT_IN["interpolate_backward"], dtypes=_FORMATS, exact=True)(
        _interpolate_backward
    )
    backend.kernel(BUILT_IN["fractional_max_pool2d"], dtypes=(*_FORMATS, "uint8"), exact=True)(
        _max_pool
    )
