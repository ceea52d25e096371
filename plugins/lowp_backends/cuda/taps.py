"""The tables of an interpolation on the device, as the `Taps` of kernels/resample.cuh."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowp_backends.cuda import device
from lowp_kernels.plugin import Taps

Host = NDArray[Any]

TILE_ROWS = 32
_SMALL_DIVISOR = 1 << 16
"""Up to this, results are often ties, which only whole weights decide. They cost a division."""


class Tables(NamedTuple):
    memory: device.Array
    arguments: bytes
    is_exact: bool
    is_exact_in_float: bool
    """Whether a double, and a float, holds the weights and their products."""
    skips_float: bool
    roundings: int
    limbs: int


def _limbs(numbers: Host, count: int) -> Host:
    return np.stack([numbers >> 32 * i & 0xFFFFFFFF for i in range(count)], -1).astype(np.uint32)


def _axis(taps: Taps, is_divided: bool) -> tuple[list[Host], int]:
    output, place = np.nonzero(taps.weight)
    index, whole = taps.index[output, place].astype(np.int64), taps.weight[output, place]
    first = np.searchsorted(output, np.arange(len(taps.index) + 1))
    weight = whole / taps.denominator[output] if is_divided else whole
    divisor = np.ones(len(taps.index)) if is_divided else taps.denominator
    # Each band's rows, once each and in order.
    span = int(index.max(initial=0)) + 1
    keys, slot = np.unique(output // TILE_ROWS * span + index, return_inverse=True)
    band_first = np.searchsorted(keys, span * np.arange(-(-len(taps.index) // TILE_ROWS) + 1))
    sizes = np.abs(whole)
    count = -(-int(max(sizes.max(initial=1), taps.denominator.max())).bit_length() // 32)
    tables = [first, index, weight.astype(np.float64), divisor.astype(np.float64)]
    tables += [x.astype(np.float32) for x in tables[2:]]
    tables += [band_first, keys % span, slot, _limbs(sizes, count), _limbs(taps.denominator, count)]
    return tables, count


def upload(axes: Sequence[Taps]) -> Tables:
    """For depth, height and width."""
    divisor = math.prod(int(axis.denominator.max()) for axis in axes)
    is_binary = divisor <= 2**48 and not any(
        np.any(axis.denominator & axis.denominator - 1) for axis in axes
    )
    is_whole = divisor <= _SMALL_DIVISOR and not is_binary
    made = [_axis(axis, not is_whole) for axis in axes]
    memory, addresses = device.upload(table for tables, _ in made for table in tables)
    each = len(made[0][0])
    parts = (device.words(*addresses[n * each :][:each], made[n][1]) for n in range(3))
    depth, height, width = (axis.index.shape[1] for axis in axes)
    largest = math.prod(int(np.abs(axis.weight).max(initial=1)) for axis in axes)
    return Tables(
        *(memory, b"".join(parts), is_binary or is_whole),
        is_exact_in_float=(is_binary or is_whole) and max(divisor, largest) <= 2**24,
        # Whole weights that a float rounds have no bound, as theirs leaves out the division.
        skips_float=(is_whole and largest > 2**24)
        or min(float(np.abs(tables[2]).min(initial=1)) for tables, _ in made) < 2.0**-40,
        # One for each tap on the way, up to three for each axis's weight, and some to spare.
        roundings=depth * height + width + 12,
        limbs=sum(count for _, count in made),
    )
