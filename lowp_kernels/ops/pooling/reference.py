"""The exact fractional max pool: the largest value of each window, placed by exact arithmetic.

A *plane* is one channel of one image. The option `samples` holds two random numbers for each plane,
which decide where its windows start.
"""

import math
from fractions import Fraction

import numpy as np

from lowp_kernels.accuracy.exact import Exact, exact_from
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import Box, Call, Shape, box_at


def _starts(inputs: int, outputs: int, window: int, sample: float) -> Array:
    """Find where each window starts along one axis, by torch's formula with `sample` in [0, 1)."""
    u, step = Fraction(sample), Fraction(inputs - window, max(outputs - 1, 1))
    starts = [math.floor((i + u) * step) - math.floor(u * step) for i in range(outputs - 1)]
    return np.array([*starts, inputs - window])


def pool_exactly(call: Call, x: Array) -> Exact:
    (high, wide), (rows, columns) = call.options["kernel_size"], call.options["output_size"]
    largest = np.full(call.shape, -np.inf)
    for plane in np.ndindex(x.shape[:2]):
        across, down = call.options["samples"][plane]
        tops = _starts(x.shape[2], rows, high, down)
        lefts = _starts(x.shape[3], columns, wide, across)
        values = x[plane].astype(np.float64)
        for i, j in np.ndindex(high, wide):
            largest[plane] = np.maximum(largest[plane], values[np.ix_(tops + i, lefts + j)])
    return exact_from(largest, call.format)


def window_read(call: Call, name: str, shape: Shape, index: Shape) -> Box:
    """Find the window that the result reads at this index."""
    box, options = box_at(index[:2]), call.options
    # A plane's samples are for the width and then the height, the reverse of its axes.
    for axis, sample in enumerate(options["samples"][index[:2]][::-1]):
        window = options["kernel_size"][axis]
        starts = _starts(shape[2 + axis], call.shape[2 + axis], window, sample)
        start = int(starts[index[2 + axis]])
        box += (slice(start, start + window),)
    return box
