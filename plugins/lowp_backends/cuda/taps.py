"""The tables that the cuda backend's interpolation reads: the `Taps` of kernels/resample.cuh.

A *tap* is one input that an output reads, with its weight: an integer over a denominator.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowp_backends.cuda import device
from lowp_backends.shared import Array as Host
from lowp_kernels.plugin import Taps

TILE_ROWS = 32
"""The height of a *band*: the output rows that one block computes together."""
_SMALL_DIVISOR = 1 << 16
"""Up to this denominator results are often ties, so the kernel sums with the integer weights,
which is exact, and divides last. Above it, the weights are divided beforehand."""


class Tables(NamedTuple):
    """The tables of three axes on the GPU, and what their weights mean for the error."""

    memory: device.Array
    arguments: bytes
    """The three `Taps` structs: for each axis, its tables' addresses and a weight's limb count."""
    is_exact: bool
    """Whether a double holds the weights and their products."""
    is_exact_in_float: bool
    skips_float: bool
    """Whether sums in float would have no error bound, and must not be tried."""
    roundings: int
    """A bound on how many roundings reach one result."""
    limbs: int
    """How many 32-bit words hold a product of three integer weights."""


def _limbs(numbers: Host, count: int) -> Host:
    """Cut each integer into `count` *limbs*, which are 32-bit words, the lowest first."""
    return np.stack([numbers >> 32 * i & 0xFFFFFFFF for i in range(count)], -1).astype(np.uint32)


def _axis(taps: Taps, is_divided: bool) -> tuple[list[Host], int]:
    """Build one axis's tables, in the order of the struct's fields, and count a weight's limbs.

    Only the taps whose weight is not zero are kept. Those of output i begin at `first[i]`. With
    `is_divided`, the floating-point weights are already over their denominators.
    """
    output, place = np.nonzero(taps.weight)
    index, whole = taps.index[output, place].astype(np.int64), taps.weight[output, place]
    first = np.searchsorted(output, np.arange(len(taps.index) + 1))
    weight = whole / taps.denominator[output] if is_divided else whole
    divisor = np.ones(len(taps.index)) if is_divided else taps.denominator
    # List the input rows that each band reads, once each and in order. A tap has a slot there.
    span = int(index.max(initial=0)) + 1
    keys, slot = np.unique(output // TILE_ROWS * span + index, return_inverse=True)
    band_first = np.searchsorted(keys, span * np.arange(-(-len(taps.index) // TILE_ROWS) + 1))
    sizes = np.abs(whole)
    count = -(-int(max(sizes.max(initial=1), taps.denominator.max())).bit_length() // 32)
    tables = [first, index, weight.astype(np.float64), divisor.astype(np.float64)]
    tables += [x.astype(np.float32) for x in tables[2:]]  # The same weights and divisors.
    tables += [band_first, keys % span, slot, _limbs(sizes, count), _limbs(taps.denominator, count)]
    return tables, count


def upload(axes: Sequence[Taps]) -> Tables:
    """Build the tables of the depth, height and width, and send them to the GPU."""
    divisor = math.prod(int(axis.denominator.max()) for axis in axes)
    are_powers_of_two = not any(np.any(axis.denominator & axis.denominator - 1) for axis in axes)
    # Weights over powers of two, and their products, fit a double. 48 bits is a rough, safe limit.
    divides_exactly = are_powers_of_two and divisor <= 2**48
    divides_last = divisor <= _SMALL_DIVISOR and not divides_exactly
    is_exact = divides_exactly or divides_last
    tables, limbs = zip(*(_axis(axis, not divides_last) for axis in axes), strict=True)
    memory, addresses = device.upload(table for of_axis in tables for table in of_axis)
    per_axis = np.reshape(addresses, (3, -1)).tolist()
    depth, height, width = (axis.index.shape[1] for axis in axes)
    largest = math.prod(int(np.abs(axis.weight).max(initial=1)) for axis in axes)
    smallest = min(float(np.abs(weights).min(initial=1)) for _, _, weights, *_ in tables)
    return Tables(
        memory=memory,
        arguments=b"".join(device.words(*x, n) for x, n in zip(per_axis, limbs, strict=True)),
        is_exact=is_exact,
        is_exact_in_float=is_exact and max(divisor, largest) <= 2**24,
        # The bound for rounded weights allows for no last division, so a float must hold whole
        # weights exactly. And a product of three weights of 2^-40 or more is still a normal float.
        skips_float=(divides_last and largest > 2**24) or smallest < 2.0**-40,
        # One for each tap on the way, up to three for each axis's weight, and three to spare.
        roundings=depth * height + width + 12,
        limbs=sum(limbs),
    )
