"""The launch of a kernel that works on rows, as softmax and the norms do.

It runs twice: quickly on every row, and then precisely on the rows that the first run flagged as
*open*, which means that it could not tell how they round. The host computes any that stay open.
"""

from collections.abc import Callable

import numpy as np

from lowp_backends.cuda import device
from lowp_backends.cuda.device import Array
from lowp_backends.cuda.variants import THREADS
from lowp_backends.cuda.walks import GROUP, row_walk
from lowp_backends.shared import Array as Host
from lowp_backends.shared import Shape

_GROUPS_A_THREAD = 4
"""Less work than this does not repay joining the threads' sums."""
_LEFT_TO_THE_HOST = 2
"""The bit of a row's flag that says that the GPU could not round it."""


def filled(shape: Shape, value: float, dtype: np.dtype) -> Array:
    out = device.empty(shape, dtype)
    if out.size:
        device.overwrite(out, np.full(shape, value, dtype))
    return out


def new_flags(count: int) -> Array:
    """Allocate a flag for each of so many rows, after one that joins them all."""
    return device.zeros(4 * (1 + count)).view(np.uint32)


def left_open(flags: Array) -> Host:
    """Wait for the stream, and return the numbers of the rows that are left to the host."""
    is_any = device.download(flags[:1])[0] & _LEFT_TO_THE_HOST
    return np.flatnonzero(device.download(flags[1:]) & _LEFT_TO_THE_HOST if is_any else ())


def run(
    struct: str, rows: Array, columns: int, arguments: bytes, settle: Callable[[Host, Host], Host]
) -> Array:
    """Run the kernel `struct` on a contiguous matrix, and return one with so many columns.

    `settle` takes the rows that stay open and their numbers, and computes their results.
    """
    count, width = rows.shape
    gpu = device.current()
    out = device.empty((count, columns), rows.dtype)
    flags = new_flags(count)
    for is_precise in (False, True):
        key = struct, rows.dtype.name, is_precise
        if is_precise:
            lanes, blocks = THREADS, min(count, device.resident_blocks(key, gpu))
        else:
            lanes = device.team_size(width // (GROUP * _GROUPS_A_THREAD))
            blocks = device.blocks_for(count * lanes)
        head = device.pointers(rows, out, flags) + device.words(count, width, lanes)
        device.launch(key, gpu, blocks, head + row_walk(rows.itemsize, width) + arguments)
    numbers = left_open(flags)
    if numbers.size:
        span = slice(int(numbers[0]), int(numbers[-1]) + 1)
        places = numbers - numbers[0]
        results = device.download(out[span])
        results[places] = settle(device.download(rows[span])[places], numbers)
        device.overwrite(out[span], results)
    return out
