"""The launches of a row op, and the rows that they leave to the host."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowp_backends.cuda import device
from lowp_backends.cuda.cast import contiguous
from lowp_backends.cuda.device import Array, Shape
from lowp_backends.cuda.variants import THREADS
from lowp_backends.cuda.walks import GROUP, row_walk

LAYER_FORMATS = ("bfloat16", "float16", "float32")
Host = NDArray[Any]
_GROUPS_A_THREAD, _LEFT_TO_THE_HOST = 4, 2


def as_rows(x: Array, axes: Shape) -> tuple[Array, Shape]:
    """A contiguous matrix with a row for each result of a reduction, and those results' shape."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape, width = tuple(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes)
    return contiguous(x, [*kept, *axes]).reshape((math.prod(shape), width)), shape


def filled(shape: Shape, value: float, dtype: np.dtype[Any]) -> Array:
    out = device.empty(shape, dtype)
    if out.size:
        device.overwrite(out, np.full(shape, value, dtype))
    return out


def new_flags(count: int) -> Array:
    return device.zeros(4 * (1 + count)).view(np.uint32)


def left_open(flags: Array) -> Host:
    """The numbers of the rows. This waits for the stream."""
    is_any = device.download(flags[:1])[0] & _LEFT_TO_THE_HOST
    return np.flatnonzero(device.download(flags[1:]) & _LEFT_TO_THE_HOST if is_any else ())


def run(
    struct: str, rows: Array, columns: int, arguments: bytes, settle: Callable[[Host, Host], Host]
) -> Array:
    """Gives a matrix with so many columns. `settle` takes the rows left open, and their numbers."""
    (count, width), gpu = rows.shape, device.current()
    out, flags = device.empty((count, columns), rows.dtype), new_flags(count)
    for is_precise in (False, True):
        key = struct, rows.dtype.name, is_precise
        lanes = THREADS if is_precise else device.team_size(width // (GROUP * _GROUPS_A_THREAD))
        blocks = (
            min(count, device.resident_blocks(key, gpu))
            if is_precise
            else device.blocks_for(count * lanes)
        )
        head = device.pointers(rows, out, flags) + device.words(count, width, lanes)
        device.launch(key, gpu, blocks, head + row_walk(rows.itemsize, width) + arguments)
    if (numbers := left_open(flags)).size:
        span, places = slice(int(numbers[0]), int(numbers[-1]) + 1), numbers - numbers[0]
        results = device.download(out[span])
        results[places] = settle(device.download(rows[span])[places], numbers)
        device.overwrite(out[span], results)
    return out
