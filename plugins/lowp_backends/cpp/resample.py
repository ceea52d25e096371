"""Interpolation, its transpose, and fractional max pooling."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowp_backends.cpp.library import TYPES, native, threads_for
from lowp_kernels.plugin import BUILT_IN, Backend, is_channels_last, step_of, window_starts

Array = NDArray[Any]
Shape = tuple[int, ...]
Scales = tuple[float, ...] | None

_MODES = {"nearest": 0, "nearest-exact": 1, "linear": 2, "bilinear": 2, "trilinear": 2}
_MODES |= {"bicubic": 3, "area": 4}
_FORMATS = ("bfloat16", "float16", "float32", "float64")
_MOST_CHANNELS = 2048
"""A pixel with more does not fit the kernels' row buffers."""


def _empty(shape: Shape, dtype: Any, channels_last: bool) -> Array:
    if not channels_last:
        return np.empty(shape, dtype)
    rank = len(shape)
    return np.empty((shape[0], *shape[2:], shape[1]), dtype).transpose(0, -1, *range(1, rank - 1))


def _dense(x: Array) -> tuple[Array, bool]:
    """x as a contiguous or a channels-last array, and whether it is the latter."""
    if is_channels_last(x):
        last = np.ascontiguousarray(x.transpose(0, *range(2, x.ndim), 1))
        return last.transpose(0, -1, *range(1, x.ndim - 1)), True
    return np.ascontiguousarray(x), False


def _planes_and_channels(x: Array, channels_last: bool) -> tuple[int, int]:
    return (x.shape[0], x.shape[1]) if channels_last else (x.shape[0] * x.shape[1], 1)


@lru_cache(maxsize=256)
def _plan(
    small: Shape, large: Shape, scales: Scales, mode: str, aligned: bool, antialias: bool
) -> list[Shape]:
    axes: list[Shape] = [(1, 1, 1, 1, 0, 0, 0)] * (3 - len(small))
    for n, m, scale in zip(small, large, scales or [None] * len(small), strict=True):
        step = step_of(n, m, scale, aligned).as_integer_ratio()
        axes.append((n, m, *step, _MODES[mode], int(aligned), int(antialias)))
    return axes


def _resample(x: Array, size: Shape, axes: list[Shape], backward: bool) -> Array:
    x, channels_last = _dense(x)
    out = _empty((*x.shape[:2], *size), x.dtype, channels_last)
    if channels_last and x.shape[1] > _MOST_CHANNELS:
        out[...] = _resample(np.ascontiguousarray(x), size, axes, backward)
        return out
    planes, channels = _planes_and_channels(x, channels_last)
    threads = threads_for(x.size + out.size)
    native.interpolate(x, out, TYPES[x.dtype], planes, channels, axes, backward, threads)
    return out


def _interpolate(
    x: Array, *, size: Shape, scale_factor: Scales, mode: str, align_corners: bool, antialias: bool
) -> Array:
    axes = _plan(x.shape[2:], size, scale_factor, mode, align_corners, antialias)
    return _resample(x, size, axes, False)


def _interpolate_backward(
    grad: Array,
    *,
    input_size: Shape,
    scale_factor: Scales,
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> Array:
    axes = _plan(input_size[2:], grad.shape[2:], scale_factor, mode, align_corners, antialias)
    return _resample(grad, input_size[2:], axes, True)


def _max_pool(
    x: Array, *, kernel_size: Shape, output_size: Shape, samples: Array, return_indices: bool
) -> Array | tuple[Array, Array]:
    x, channels_last = _dense(x)
    out = _empty((*x.shape[:2], *output_size), x.dtype, channels_last)
    indices = _empty(out.shape, np.int64, channels_last) if return_indices else None
    tops = window_starts(x.shape[2], output_size[0], kernel_size[0], samples[..., 1])
    lefts = window_starts(x.shape[3], output_size[1], kernel_size[1], samples[..., 0])
    planes, channels = _planes_and_channels(x, channels_last)
    native.max_pool(
        x,
        out,
        indices,
        TYPES[x.dtype],
        planes,
        channels,
        kernel_size,
        tops,
        lefts,
        threads_for(x.size),
    )
    return out if indices is None else (out, indices)


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["interpolate"], dtypes=(*_FORMATS, "uint8"), exact=True)(_interpolate)
    backend.kernel(BUILT_IN["interpolate_backward"], dtypes=_FORMATS, exact=True)(
        _interpolate_backward
    )
    backend.kernel(BUILT_IN["fractional_max_pool2d"], dtypes=(*_FORMATS, "uint8"), exact=True)(
        _max_pool
    )
