"""The cuda backend's interpolation, its backward pass, and fractional max pooling.

A *tap* is one input that an output reads along an axis, with its weight. A result is *open* if its
error bound cannot tell how it rounds. Arguments are the fields of a C++ struct, packed in order.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lowp_backends.cuda import device, taps
from lowp_backends.cuda.declarations import TYPES
from lowp_backends.cuda.device import Array, Gpu
from lowp_backends.cuda.variants import THREADS
from lowp_backends.cuda.walks import layout_of
from lowp_backends.shared import Array as Host
from lowp_backends.shared import Shape
from lowp_backends.shared.resampling import Resampling, register_images, windows_of
from lowp_kernels.plugin import FORMATS, Backend, Taps, interpolation_taps, is_channels_last

_SCRATCH_BYTES = 1 << 25
"""The most memory that the exact kernel's blocks may take together, for their long integers."""


class _Images(NamedTuple):
    """How a kernel covers its result with tiles. It sees every image as a volume."""

    order: list[int]
    """The result's axes, from the outermost in memory."""
    leading: Shape
    """The sizes that stand in for the depth, or depth and height, if the input lacks those axes."""
    tiles: int
    arguments: bytes
    """The packed `Images` of kernels/images.cuh."""


def _images(x: Array, size: Shape) -> _Images:
    """Plan the tiles for resampling x to this spatial size. Each is a warp wide, 32 columns."""
    channels_last = is_channels_last(x)
    order = [0, *range(2, x.ndim), 1] if channels_last else [*range(x.ndim)]
    images, channels = x.shape[:2]
    strides = list(x.strides)
    leading = (1,) * (3 - len(size))
    strides[2:2] = [0] * len(leading)
    if len(size) == 1:
        # A tile needs rows, so the axis next to the resampled one stands in for them.
        if channels_last:
            leading, images, strides[3] = (1, images), 1, strides[0]
        else:
            leading, channels, strides[3] = (1, channels), 1, strides[1]
    depth, height, width = *leading, *size
    planes, inner = (1, channels) if channels_last else (channels, 1)
    tiles = -(-images * channels * width // 32) * -(-height // taps.TILE_ROWS) * depth
    numbers = TYPES[layout_of(x).dtype], images, planes, depth, height, width, inner, *strides
    return _Images(order, leading, tiles, device.words(*numbers))


def _taps(job: Resampling, leading: Shape) -> list[Taps]:
    """List the taps of the depth, height and width. A leading axis is copied as it is."""
    return [*(interpolation_taps(n, n, mode="nearest") for n in leading), *job.taps()]


@lru_cache(maxsize=64)
def _indices(job: Resampling, leading: Shape, gpu: Gpu) -> tuple[Array, list[int]]:
    """Upload the input index that each output copies. Return the memory and three addresses."""
    uploaded = device.upload(axis.index.astype(np.int64) for axis in _taps(job, leading))
    device.share_between_streams()
    return uploaded


@lru_cache(maxsize=64)
def _tables(job: Resampling, leading: Shape, gpu: Gpu) -> taps.Tables:
    """Upload the taps of all three axes. `gpu` only keys the cache, here and in `_indices`."""
    tables = taps.upload(_taps(job, leading))
    device.share_between_streams()
    return tables


def _weigh(x: Array, out: Array, images: _Images, tables: taps.Tables, gpu: Gpu) -> None:
    """Compute weighted sums: in floating point, then in integers where that leaves them open."""
    fmt = FORMATS[x.dtype.name]
    # A 4-byte word tells if any result is open, and a bit for each result follows. None means that
    # all are open, as no interval of doubles could decide a float64.
    undecided = None if fmt.name == "float64" else device.zeros(4 * (2 + out.size // 32))
    exponent_span = math.frexp(fmt.max_value)[1] - fmt._lowest_exponent
    # A thread of the exact kernel has four integers of 4-byte words. Each spans the format's
    # exponents and a product of weights (`limbs` words), with three more for carries and the sign.
    block_bytes = THREADS * 4 * 4 * (exponent_span // 32 + tables.limbs + 3)
    blocks = min(
        device.blocks_for(out.size if undecided is None else undecided.size // 4),
        max(_SCRATCH_BYTES // block_bytes, 1),
        device.resident_blocks(("resample exactly",), gpu),
    )
    scratch = device.empty((blocks * block_bytes,), np.uint8)
    arguments = device.pointers(x, out, undecided, scratch)
    arguments += device.words(tables.roundings, tables.is_exact, tables.skips_float)
    arguments += images.arguments + tables.arguments
    if undecided is not None:
        # float32 is summed in double, and the others in float. If that type holds the weights, sums
        # are rounded down and up ("Enclosed"). Otherwise magnitudes bound the error ("WithSize").
        is_exact = tables.is_exact if fmt.name == "float32" else tables.is_exact_in_float
        key = "resample", fmt.name, "Enclosed" if is_exact else "WithSize"
        device.launch(key, gpu, images.tiles, arguments)
    device.launch(("resample exactly",), gpu, blocks, arguments)


def _resample(x: Array, job: Resampling) -> Array:
    gpu = device.current()
    images = _images(x, job.result_size)
    out = device.empty((*x.shape[:2], *job.result_size), x.dtype, images.order)
    if not out.size:
        return out
    if job.only_copies:
        _memory, addresses = _indices(job, images.leading, gpu)
        arguments = device.pointers(x, out) + device.words(*addresses) + images.arguments
        device.launch(("gather", x.itemsize), gpu, images.tiles, arguments)
    else:
        _weigh(x, out, images, _tables(job, images.leading, gpu), gpu)
    return out


def _max_pool(
    x: Array, *, kernel_size: Shape, output_size: Shape, samples: Host, return_indices: bool
) -> Array:
    """Take the maximum of each window, which the random `samples` place, and perhaps its index."""
    images, shape = _images(x, output_size), (*x.shape[:2], *output_size)
    out = device.empty(shape, x.dtype, images.order)
    winners = device.empty(shape, np.int64, images.order) if return_indices else None
    if out.size:
        _memory, addresses = device.upload(windows_of(x, kernel_size, output_size, samples))
        numbers = device.words(*addresses, *kernel_size, x.shape[3])
        arguments = device.pointers(x, out, winners) + numbers + images.arguments
        device.launch(("max pool",), device.current(), images.tiles, arguments)
    return out if winners is None else (out, winners)


def register(backend: Backend) -> None:
    register_images(backend, _resample, _max_pool)
