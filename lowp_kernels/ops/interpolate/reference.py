"""The exact value of an interpolation or its transpose, from PyTorch's formulas in fractions.

Results are estimated in float64 with a *margin*, a bound on the error. Where the margin leaves the
rounding in doubt, they are *settled* in integers. A *tap* is one pixel that an output reads.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpq

from lowp_kernels.accuracy.exact import Estimate, Exact, chunks
from lowp_kernels.numbers.formats import FORMATS, Array
from lowp_kernels.numbers.rounding import Ratio
from lowp_kernels.ops.op import Box, Call, Shape, box_at

_HALF = mpq(1, 2)


def _cubic(x: mpq, a: mpq) -> mpq:
    """Evaluate the cubic convolution filter with the parameter `a`, at a distance of x pixels."""
    x = abs(x)
    if x <= 1:
        return ((a + 2) * x - (a + 3)) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * a if x < 2 else 0


def _weights(
    i: int, n: int, m: int, step: mpq, mode: str, aligned: bool, antialias: bool
) -> list[tuple[int, mpq]]:
    """List the pixels that output i of m reads among n inputs, with their weights.

    `step` is the outputs' distance in input pixels. The cubic's -1/2 and -3/4 are PyTorch's.
    """
    if mode in ("nearest", "nearest-exact"):
        return [(min(math.floor((i + (_HALF if mode != "nearest" else 0)) * step), n - 1), mpq(1))]
    if mode == "area":
        window = range(i * n // m, -(-(i + 1) * n // m))
        return [(j, mpq(1, len(window))) for j in window]
    if antialias:
        stretch, centre = max(step, 1), step * (i + _HALF)
        support = stretch * (2 if mode == "bicubic" else 1)
        window = range(max(int(centre - support + _HALF), 0), min(int(centre + support + _HALF), n))
        offsets = [(j + _HALF - centre) / stretch for j in window]
        raw = [_cubic(x, -_HALF) if mode == "bicubic" else max(1 - abs(x), mpq(0)) for x in offsets]
        total = sum(raw)
        return [(j, weight / total) for j, weight in zip(window, raw, strict=True)]
    source = step * i if aligned else step * (i + _HALF) - _HALF
    if mode == "bicubic":
        window = range(math.floor(source) - 1, math.floor(source) + 3)
        return [(min(max(j, 0), n - 1), _cubic(source - j, mpq(-3, 4))) for j in window]
    left, part = divmod(max(source, mpq(0)), 1)
    return [(min(left, n - 1), 1 - part), (min(left + 1, n - 1), part)]


class _Axis(NamedTuple):
    """The weights along one axis, as fractions and as floats, with a row for each output.

    Unused places have the index -1, where `_apply` appends a zero. A row has one denominator.
    """

    index: Array  # type: ignore[assignment]
    numerator: Array
    denominator: Array
    weight: Array


@lru_cache(maxsize=4)
def _axis(
    n: int, m: int, scale: float | None, mode: str, aligned: bool, antialias: bool, backward: bool
) -> _Axis:
    """Tabulate the weights from n inputs to m outputs, or with `backward` their transpose."""
    # The op defines a factor as the nearest fraction with a denominator up to 10**6: 0.1 is 1/10.
    step = mpq(n, m) if scale is None else 1 / mpq(Fraction(scale).limit_denominator(10**6))
    if aligned:
        step = mpq(n - 1, m - 1) if m > 1 else mpq(0)
    rows: list[dict[int, mpq]] = [{} for _ in range(n if backward else m)]
    for i in range(m):
        for j, weight in _weights(i, n, m, step, mode, aligned, antialias):
            row, column = (rows[j], i) if backward else (rows[i], int(j))
            row[column] = row.get(column, 0) + weight
    shape = len(rows), max(map(len, rows))
    axis = _Axis(
        np.full(shape, -1), np.zeros(shape, object), np.ones(len(rows), object), np.zeros(shape)
    )
    for i, row in enumerate(rows):
        axis.denominator[i] = common = math.lcm(*(int(w.denominator) for w in row.values()))
        for k, (column, weight) in enumerate((c, w) for c, w in row.items() if w):
            axis.index[i, k], axis.weight[i, k] = column, float(weight)
            axis.numerator[i, k] = int(weight * common)
    return axis


def _apply(values: Array, axes: Sequence[_Axis], weights: Sequence[Array]) -> Array:
    """Resample a stack of planes along each spatial axis in turn."""
    for axis, weight in zip(axes, weights, strict=True):
        # Each pass takes the first spatial axis and leaves its result last.
        moved = np.moveaxis(values, 1, 0)
        padded = np.concatenate([moved, np.zeros_like(moved[:1])])
        spread = (slice(None),) + (None,) * (moved.ndim - 1)
        total = np.zeros((len(weight), *moved.shape[1:]), values.dtype)
        for k in range(weight.shape[1]):
            total += padded[axis.index[:, k]] * weight[:, k][spread]
        values = np.moveaxis(total, 0, -1)
    return values


def _settle(
    values: Array, axes: Sequence[_Axis], numerators: Sequence[Array], indices: Array
) -> Iterable[Ratio]:
    """Compute the results at these flat indices, each as (n, d, e) for n / d * 2**e."""
    fraction, exponent = np.frexp(np.where(np.isfinite(values), values, 0))
    lowest = int(exponent.min())
    digits = np.ldexp(fraction, 53).astype(np.int64)
    shape = (len(values), *(len(axis.index) for axis in axes))
    plane, *position = np.unravel_index(indices, shape)
    below: Any = math.prod(axis.denominator[at] for axis, at in zip(axes, position, strict=True))
    taps = [range(axis.index.shape[1]) for axis in axes]
    # With many indices, resampling everything axis by axis costs less. The half is a rough weight.
    if len(indices) * math.prod(map(len, taps)) > math.prod(shape) * sum(map(len, taps)) // 2:
        whole = digits.astype(object) << (exponent - lowest).astype(object)
        totals = _apply(whole, axes, numerators)[(plane, *position)]
    else:
        # Each doubtful element's taps, laid along one new axis per spatial one.
        grids = np.ix_(range(len(indices)), *taps)
        picks = [(at[grids[0]], k) for at, k in zip(position, grids[1:], strict=True)]
        where = (plane[grids[0]], *(a.index[p] for a, p in zip(axes, picks, strict=True)))
        terms = digits[where].astype(object) << (exponent[where] - lowest).astype(object)
        for numerator, pick in zip(numerators, picks, strict=True):
            terms *= numerator[pick]
        totals = terms.reshape(len(indices), -1).sum(axis=1)
    return zip(totals.tolist(), below.tolist(), [lowest - 53] * len(indices), strict=True)


def _estimates(planes: Array, axes: Sequence[_Axis]) -> tuple[Estimate, Estimate]:
    """Estimate the results, and what absolute inputs and weights give, for `scaled_ulp`."""
    values = planes.astype(np.float64)
    weights, numerators = [a.weight for a in axes], [a.numerator for a in axes]
    estimate = _apply(values, axes, weights).ravel()
    size = _apply(np.abs(values), axes, list(map(np.abs, weights))).ravel()
    # In each pass a term is rounded with its weight, as a product, and once per later tap.
    margin = size * (sum(weight.shape[1] + 1 for weight in weights) + 1) * 2.0**-53
    if planes.itemsize == 8:
        # A sum of float64 inputs may overflow or underflow, so all are settled but those that
        # an input's NaN or infinity decides.
        special = _apply(
            np.where(np.isfinite(values), 0, values), axes, list(map(np.sign, weights))
        )
        estimate = np.where(special.ravel() != 0, special.ravel(), estimate)
        margin = np.where(special.ravel() != 0, 0, np.inf)
    else:
        common = math.prod(max(axis.denominator) for axis in axes)
        digits = FORMATS[planes.dtype.name].precision
        dyadic = all(d & (d - 1) == 0 for axis in axes for d in axis.denominator)
        smallest = np.abs(values).min(initial=np.inf, where=np.abs(values) > 0)
        # With denominators that are powers of two, every partial sum is a multiple of a unit above
        # smallest / 2**digits / common. It is exact if it stays within 2**52 such units.
        fits = size * common <= smallest * 2.0 ** (52 - digits) if dyadic else False
        margin[fits | ~np.isfinite(estimate)] = 0
    absolute = partial(_settle, np.abs(values), axes, list(map(np.abs, numerators)))
    return (
        Estimate(estimate, margin, partial(_settle, values, axes, numerators)),
        Estimate(size, margin, absolute),
    )


def _axes(options: Mapping[str, Any], shape: Sequence[int]) -> list[_Axis]:
    """Tabulate each spatial axis. Only the transpose, the gradient, has an `input_size`."""
    # `small` and `large` are the forward op's input and output sizes, whichever is larger.
    backward = "input_size" in options
    small, large = (options["input_size"][2:], shape) if backward else (shape, options["size"])
    method = options["mode"], options["align_corners"], options["antialias"], backward
    scales = options["scale_factor"] or [None] * len(shape)
    return [_axis(*sizes, *method) for sizes in zip(small, large, scales, strict=True)]


def pixels_read(call: Call, name: str, shape: Shape, index: Shape) -> Box:
    """Find the pixels that the result reads at this index."""
    box = box_at(index[:2])
    for axis, i in zip(_axes(call.options, shape[2:]), index[2:], strict=True):
        read = [int(place) for place in axis.index[i] if place >= 0]
        box += (slice(min(read, default=0), max(read, default=-1) + 1),)
    return box


def interpolate_exactly(call: Call, x: Array) -> Exact:
    """Compute an interpolation or its transpose exactly, a few planes at a time."""
    axes = _axes(call.options, x.shape[2:])
    exact = Exact(call.format, call.shape, signed_zeros=False, scaled=True)
    planes, area = x.reshape(-1, *x.shape[2:]), math.prod(call.shape[2:])
    # About 2**16 pixels at a time, a rough limit on the size of temporaries.
    for part in chunks(len(planes), max(1, 2**16 // max(area, math.prod(x.shape[2:])))):
        value, size = _estimates(planes[part], axes)
        where = slice(part.start * area, part.stop * area)
        exact.fill(where, value.units(call.format))
        exact.scaled_spacing[where] = size.spacing(call.format)
    return exact
