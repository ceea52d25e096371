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
"""A thread gets this many groups of `GROUP` elements, a rough choice, to repay joining its sum."""
_LEFT_TO_THE_HOST = 2
"""The bit of a row's flag that the precise run sets if the row stays open. The quick run sets 1."""


def filled(shape: Shape, value: float, dtype: np.dtype) -> Array:
    out = device.empty(shape, dtype)
    if out.size:
        device.overwrite(out, np.full(shape, value, dtype))
    return out


def new_flags(count: int) -> Array:
    """Allocate a 32-bit flag for each of `count` rows, after one that is the OR of them all."""
    return device.zeros(4 * (1 + count)).view(np.uint32)


def left_open(flags: Array) -> Host:
    """Wait for the stream, and return the numbers of the rows that are left to the host."""
    is_any = device.download(flags[:1])[0] & _LEFT_TO_THE_HOST
    return np.flatnonzero(device.download(flags[1:]) & _LEFT_TO_THE_HOST if is_any else ())


def run(
    struct: str, rows: Array, columns: int, arguments: bytes, settle: Callable[[Host, Host], Host]
) -> Array:
    """Run the kernel `struct` on a contiguous matrix, and return `columns` results for each row.

    `arguments` are the struct's own packed fields, which follow those of `Rows` in
    kernels/rows.cuh. `settle` takes the rows that stay open and their indices, and computes their
    results on the host.
    """
    count, width = rows.shape
    gpu = device.current()
    out = device.empty((count, columns), rows.dtype)
    flags = new_flags(count)
    for is_precise in (False, True):
        key = struct, rows.dtype.name, is_precise
        # `lanes` threads share a row. Few rows are open, so each of those gets a whole block.
        if is_precise:
            lanes, blocks = THREADS, min(count, device.resident_blocks(key, gpu))
        else:
            lanes = device.team_size(width // (GROUP * _GROUPS_A_THREAD))
            blocks = device.blocks_for(count * lanes)
        head = device.pointers(rows, out, flags) + device.words(count, width, lanes)
        device.launch(key, gpu, blocks, head + row_walk(rows.itemsize, width) + arguments)
    numbers = left_open(flags)
    if numbers.size:
        # One copy each way moves everything from the first open row to the last.
        span = slice(int(numbers[0]), int(numbers[-1]) + 1)
        places = numbers - numbers[0]
        results = device.download(out[span])
        results[places] = settle(device.download(rows[span])[places], numbers)
        device.overwrite(out[span], results)
    return out
