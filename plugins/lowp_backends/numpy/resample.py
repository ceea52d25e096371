"""Interpolation, its transpose, and fractional max pooling.

float64 with an error bound decides most results. The others are summed as integers.
"""

import math
from collections.abc import Sequence
from typing import Any

import gmpy2
import numpy as np

from lowp_backends.numpy.encode import BLOCK, Array, encode, round_rationals
from lowp_kernels.plugin import (
    BUILT_IN,
    FORMATS,
    Backend,
    Format,
    Taps,
    ieee_arithmetic,
    interpolation_taps,
    is_channels_last,
    window_starts,
)

Shape = tuple[int, ...]
Scales = tuple[float, ...] | None

_FORMATS = ("bfloat16", "float16", "float32", "float64")


def _weigh(values: Array, taps: Sequence[Taps], weights: Sequence[Array]) -> Array:
    """The separable weighted sum over every axis but the first."""
    for axis in sorted(range(len(taps)), key=lambda a: len(taps[a].index) / values.shape[a + 1]):
        shape = [-1 if other == axis + 1 else 1 for other in range(values.ndim)]
        total: Any = 0.0
        for index, weight in zip(taps[axis].index.T, weights[axis].T, strict=True):
            terms = values.take(index, axis + 1)
            terms[(slice(None),) * (axis + 1) + (weight == 0,)] = 0
            terms *= weight.reshape(shape)
            total = np.add(terms, total, out=terms)
        values = total
    return values


def _enclose(values: Array, taps: Sequence[Taps], fmt: Format) -> tuple[Array, Array]:
    """Two float64 values per result. If they round alike, so does the result."""
    divisor = math.prod(int(axis.denominator.max()) for axis in taps)
    if divisor <= 2 ** (51 - fmt.precision):
        gain = math.prod(int(np.abs(axis.weight).sum(axis=1).max()) for axis in taps)
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        # Whole weights then give exact sums, and a quotient is a midpoint only if the true one is.
        if sizes.max(initial=0) * gain <= sizes.min(initial=np.inf) * 2.0 ** (52 - fmt.precision):
            sums = _weigh(values, taps, [axis.weight.astype(np.float64) for axis in taps])
            sums /= math.prod(np.ix_(*(axis.denominator.astype(np.float64) for axis in taps)))
            return sums, sums
    weights = [(axis.weight / axis.denominator[:, None]).astype(np.float64) for axis in taps]
    sums, sizes = (
        _weigh(values, taps, weights),
        _weigh(np.abs(values), taps, [*map(np.abs, weights)]),
    )
    roundings = sum(weight.shape[1] + 4 for weight in weights)
    reach = np.where(np.isfinite(sums), sizes * roundings * 2.0**-52, 0)
    return sums - reach, sums + reach


def _settle(values: Array, taps: Sequence[Taps], where: Sequence[Array], fmt: Format) -> Array:
    """The correctly rounded results at some places, held in float64."""
    indices = [where[0]]
    weights: Array = np.ones(len(where[0]), object)
    divisors = np.ones(len(where[0]), object)
    for rank, (axis, at) in enumerate(zip(taps, where[1:], strict=True)):
        new_axis = (slice(None),) + (None,) * rank
        indices = [index[..., None] for index in indices] + [axis.index[at][new_axis]]
        weights = weights[..., None] * axis.weight[at].astype(object)[new_axis]
        divisors *= axis.denominator[at].astype(object)
    weights = weights.reshape(len(divisors), -1)
    terms = np.where(weights != 0, values[tuple(indices)].reshape(weights.shape), 0)
    finite = np.isfinite(terms)
    special = np.where(finite, 0, np.where(weights < 0, -terms, terms)).sum(axis=1)
    fraction, exponent = np.frexp(np.where(finite, terms, 0))
    lowest = int(exponent.min())
    digits = (fraction * 2.0**53).astype(np.int64).astype(object)
    totals = (digits * weights << (exponent - lowest).astype(object)).sum(axis=1)
    unit = gmpy2.mpq(2) ** (lowest - 53)
    exact = [total * unit / divisor for total, divisor in zip(totals, divisors, strict=True)]
    return np.where(special != 0, special, round_rationals(exact, fmt))


def _resample_planes(planes: Array, taps: Sequence[Taps]) -> Array:
    values, fmt = planes.astype(np.float64), FORMATS[planes.dtype.name]
    if planes.itemsize == 8:
        out = np.empty((len(planes), *(len(axis.index) for axis in taps)))
        undecided = np.arange(out.size)
    else:
        lower, upper = _enclose(values, taps, fmt)
        out = encode(lower, fmt)
        if lower is upper:
            return out
        word = f"u{out.itemsize}"
        undecided = np.flatnonzero(out.view(word) != encode(upper, fmt).view(word))
    step = max(1, BLOCK // math.prod(axis.index.shape[1] for axis in taps))
    for start in range(0, undecided.size, step):
        where = np.unravel_index(undecided[start : start + step], out.shape)
        out[where] = encode(_settle(values, taps, where, fmt), fmt)
    return out


def _empty_like(x: Array, size: Shape, dtype: Any = None) -> Array:
    """Channels-last if x is, and otherwise contiguous."""
    if is_channels_last(x):
        return np.moveaxis(np.empty((len(x), *size, x.shape[1]), dtype or x.dtype), -1, 1)
    return np.empty((*x.shape[:2], *size), dtype or x.dtype)


@ieee_arithmetic()
def _resample(x: Array, small: Shape, large: Shape, scales: Scales, **method: Any) -> Array:
    taps = [
        interpolation_taps(n, m, scale_factor=scale, **method)
        for n, m, scale in zip(small, large, scales or [None] * len(small), strict=True)
    ]
    out = _empty_like(x, small if method["transpose"] else large)
    if method["mode"].startswith("nearest") and not method["transpose"]:
        for axis, table in enumerate(taps, 2):
            x = x.take(table.index[:, 0], axis)
        out[...] = x
        return out
    step = max(1, BLOCK // max(math.prod(small), math.prod(large)))
    for image, result in zip(x, out, strict=True):
        for start in range(0, len(image), step):
            result[start : start + step] = _resample_planes(image[start : start + step], taps)
    return out


def _interpolate(
    x: Array, *, size: Shape, scale_factor: Scales, mode: str, align_corners: bool, antialias: bool
) -> Array:
    method = {"mode": mode, "align_corners": align_corners, "antialias": antialias}
    return _resample(x, x.shape[2:], size, scale_factor, **method, transpose=False)


def _interpolate_backward(
    grad: Array,
    *,
    input_size: Shape,
    scale_factor: Scales,
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> Array:
    method = {"mode": mode, "align_corners": align_corners, "antialias": antialias}
    return _resample(grad, input_size[2:], grad.shape[2:], scale_factor, **method, transpose=True)


@ieee_arithmetic()
def _max_pool(
    x: Array, *, kernel_size: Shape, output_size: Shape, samples: Array, return_indices: bool
) -> Array | tuple[Array, Array]:
    images, channels, height, width = x.shape
    tops = window_starts(height, output_size[0], kernel_size[0], samples[..., 1])
    lefts = window_starts(width, output_size[1], kernel_size[1], samples[..., 0])
    corners = tops[..., None] * width + lefts[..., None, :]
    flat = x.reshape(images, channels, height * width)
    planes = np.ix_(range(images), range(channels), [0], [0])[:2]
    winners, best = _empty_like(x, output_size, np.int64), np.full(corners.shape, -np.inf)
    winners[...] = corners
    for i, j in np.ndindex(kernel_size):
        places = corners + (i * width + j)
        values = flat[(*planes, places)].astype(np.float64)
        wins = (values > best) | (np.isnan(values) & ~np.isnan(best))
        np.copyto(best, values, where=wins)
        np.copyto(winners, places, where=wins)
    out = _empty_like(x, output_size)
    out[...] = flat[(*planes, winners)]
    return (out, winners) if return_indices else out


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["interpolate"], dtypes=(*_FORMATS, "uint8"), exact=True)(_interpolate)
    backend.kernel(BUILT_IN["interpolate_backward"], dtypes=_FORMATS, exact=True)(
        _interpolate_backward
    )
    backend.kernel(BUILT_IN["fractional_max_pool2d"], dtypes=(*_FORMATS, "uint8"), exact=True)(
        _max_pool
    )
