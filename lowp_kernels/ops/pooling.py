"""Fractional max pooling."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from lowp_kernels.arrays import as_numpy
from lowp_kernels.formats import DTYPES, FORMATS, Array
from lowp_kernels.ops.definition import (
    BOTH_LAYOUTS,
    IMAGE_FORMATS,
    ONE_AND_ALL,
    Box,
    Call,
    Entry,
    Op,
    Operand,
    Shape,
    box_at,
    check_flag,
    check_sizes,
    differing,
)
from lowp_kernels.ops.exact import Exact, exact_from_floats
from lowp_kernels.support.fpenv import ieee_arithmetic


def _check_samples(samples: Any, shape: tuple[int, ...]) -> Array:
    given = as_numpy(samples, "samples")
    if given.dtype.name not in DTYPES or given.shape not in ((), (2,), shape):
        raise ValueError(
            f"samples must be numbers of shape {shape}, or one or two for every channel, "
            f"not {given.dtype} of shape {given.shape}"
        )
    values = np.broadcast_to(given, shape).astype(np.float64, order="C")
    if not ((values >= 0) & (values < 1)).all():
        raise ValueError("samples must be at least 0 and less than 1")
    return values


def _check(
    x: Operand,
    kernel_size: Any = None,
    output_size: Any = None,
    samples: Any = None,
    return_indices: bool = False,
) -> Call:
    if len(x.shape) != 4 or 0 in x.shape[1:]:
        raise ValueError(f"x must have the shape (N, C, H, W), with only N empty, not {x.shape}")
    window = check_sizes("kernel_size", kernel_size, 2)
    size = check_sizes("output_size", output_size, 2)
    if any(m + k - 1 > n for n, m, k in zip(x.shape[2:], size, window, strict=True)):
        raise ValueError(
            f"output_size {size} plus kernel_size {window}, less 1, "
            f"must not pass the input's size {x.shape[2:]}"
        )
    options = {
        "kernel_size": window,
        "output_size": size,
        "samples": _check_samples(samples, (*x.shape[:2], 2)),
        "return_indices": check_flag("return_indices", return_indices),
    }
    identity = {"kernel_size": window, "output_size": size, "samples": samples}
    required = differing(options, return_indices=False) | set(identity)
    shape = (*x.shape[:2], *size)
    return Call(options, required, FORMATS[x.dtype], shape, shape, identity=identity)


def _starts(inputs: int, outputs: int, window: int, sample: float) -> Array:
    u, step = Fraction(sample), Fraction(inputs - window, max(outputs - 1, 1))
    starts = [math.floor((i + u) * step) - math.floor(u * step) for i in range(outputs - 1)]
    return np.array([*starts, inputs - window])


@ieee_arithmetic()
def _reference(call: Call, x: Array) -> Exact:
    (high, wide), (rows, columns) = call.options["kernel_size"], call.options["output_size"]
    largest = np.full(call.shape, -np.inf)
    for plane in np.ndindex(x.shape[:2]):
        across, down = call.options["samples"][plane]
        tops, lefts = (
            _starts(x.shape[2], rows, high, down),
            _starts(x.shape[3], columns, wide, across),
        )
        values = x[plane].astype(np.float64)
        for i, j in np.ndindex(high, wide):
            largest[plane] = np.maximum(largest[plane], values[np.ix_(tops + i, lefts + j)])
    return exact_from_floats(largest, call.format)


def _sources(call: Call, shape: Shape, index: Shape) -> Box:
    box, options = box_at(index[:2]), call.options
    for axis, sample in enumerate(options["samples"][index[:2]][::-1]):
        window = options["kernel_size"][axis]
        starts = _starts(shape[2 + axis], call.shape[2 + axis], window, sample)
        start = int(starts[index[2 + axis]])
        box += (slice(start, start + window),)
    return box


def _selection() -> Iterator[Entry]:
    yield Entry(
        "bfloat16", (1, 3, 540, 540), {"kernel_size": 2, "output_size": 300, "samples": 0.5}
    )


def _catalogue() -> Iterator[Entry]:
    for dtype in (*IMAGE_FORMATS, "uint8"):
        options: dict[str, Any] = {"kernel_size": 3, "output_size": 40, "samples": 0.3}
        yield Entry(dtype, (8, 32, 64, 64), options, layouts=BOTH_LAYOUTS, threads=ONE_AND_ALL)
        options = {"kernel_size": 2, "output_size": (5, 65), "samples": (0.9, 0.1)}
        yield Entry(dtype, (1, 2, 9, 300), options, inputs=None)


FRACTIONAL_MAX_POOL2D = Op(
    "fractional_max_pool2d",
    (*IMAGE_FORMATS, "uint8"),
    _check,
    _reference,
    _selection,
    _catalogue,
    _sources,
)
