"""The cpp backend's interpolation, its backward pass, and fractional max pooling."""

from functools import lru_cache

import numpy as np

from lowp_backends.cpp.library import TYPES, native, threads_for
from lowp_backends.shared import Array, Shape
from lowp_backends.shared.resampling import Resampling, empty_images, register_images, windows_of
from lowp_kernels.plugin import Backend, is_channels_last, step_of

_MODES = {"nearest": 0, "nearest-exact": 1, "bicubic": 3, "area": 4}
_MODES |= dict.fromkeys(("linear", "bilinear", "trilinear"), 2)
"""The number by which the compiled library knows each mode."""
_MOST_CHANNELS = 2048
"""A channels-last pixel with more does not fit the kernels' row buffers."""


def _dense(x: Array) -> tuple[Array, bool, int, int]:
    """Make x contiguous, or dense and channels-last if it is nearer to that.

    Return it, whether it is channels-last, its number of planes, and the channels in a plane. A
    plane is what C++ resamples as one: a whole image if channels-last, and otherwise one channel.
    """
    images, channels = x.shape[:2]
    if is_channels_last(x):
        pixels = np.ascontiguousarray(x.transpose(0, *range(2, x.ndim), 1))
        return pixels.transpose(0, -1, *range(1, x.ndim - 1)), True, images, channels
    return np.ascontiguousarray(x), False, images * channels, 1


@lru_cache(maxsize=256)
def _plan(job: Resampling) -> tuple[Shape, list[Shape]]:
    """Return the result's size, and the depth, height and width as the compiled library takes them.

    Each is (input size, output size, step's numerator, step's denominator, mode, align_corners,
    antialias). The step is the distance between outputs, in inputs. A missing axis has size 1.
    """
    axes: list[Shape] = [(1, 1, 1, 1, 0, 0, 0)] * (3 - len(job.inputs))
    for n, m, scale in job.axes():
        step = step_of(n, m, scale, job.align_corners).as_integer_ratio()
        axes.append((n, m, *step, _MODES[job.mode], int(job.align_corners), int(job.antialias)))
    return job.result_size, axes


def _resample(x: Array, job: Resampling) -> Array:
    """Interpolate x or, with `job.transpose`, compute the backward pass."""
    size, axes = _plan(job)
    x, channels_last, planes, channels = _dense(x)
    out = empty_images(x, size, x.dtype, channels_last)
    if channels > _MOST_CHANNELS:
        out[...] = _resample(np.ascontiguousarray(x), job)
        return out
    threads = threads_for(x.size + out.size)
    native.interpolate(x, out, TYPES[x.dtype], planes, channels, axes, job.transpose, threads)
    return out


def _max_pool(
    x: Array, *, kernel_size: Shape, output_size: Shape, samples: Array, return_indices: bool
) -> Array | tuple[Array, Array]:
    """Max-pool x over windows whose top rows and left columns come from the random `samples`."""
    x, channels_last, planes, channels = _dense(x)
    out = empty_images(x, output_size, x.dtype, channels_last)
    indices = None
    if return_indices:
        indices = empty_images(x, output_size, np.dtype(np.int64), channels_last)
    windows = kernel_size, *windows_of(x, kernel_size, output_size, samples)
    threads = threads_for(x.size)
    native.max_pool(x, out, indices, TYPES[x.dtype], planes, channels, *windows, threads)
    return out if indices is None else (out, indices)


def register(backend: Backend) -> None:
    register_images(backend, _resample, _max_pool)
