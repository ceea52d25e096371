"""Interpolation, its transpose, and fractional max pooling.

float64 with an error bound decides most results. The others are summed as integers. The *taps* of
an axis are a table: output i is the sum over k of weight[i, k] * input[index[i, k]], over
denominator[i], all three in integers.
"""

import math
from collections.abc import Sequence

import gmpy2
import numpy as np

from lowp_backends.shared import Array, Shape
from lowp_backends.shared.encode import BLOCK, bits_differ, encode, round_rationals
from lowp_backends.shared.resampling import Resampling, empty_images, register_images, windows_of
from lowp_kernels.plugin import FORMATS, Backend, Format, Taps, ieee_arithmetic, is_channels_last


def _weigh(values: Array, taps: Sequence[Taps], weights: Sequence[Array]) -> Array:
    """Take the weighted sums along each axis but the first, the most shrinking one first."""
    for axis in sorted(range(len(taps)), key=lambda a: len(taps[a].index) / values.shape[a + 1]):
        shape = [-1 if other == axis + 1 else 1 for other in range(values.ndim)]
        total = np.zeros(())
        for index, weight in zip(taps[axis].index.T, weights[axis].T, strict=True):
            terms = values.take(index, axis + 1)
            terms[(slice(None),) * (axis + 1) + (weight == 0,)] = 0  # An unused tap may read a NaN.
            terms *= weight.reshape(shape)
            total = np.add(terms, total, out=terms)
        values = total
    return values


def _enclose(values: Array, taps: Sequence[Taps], fmt: Format) -> tuple[Array, Array]:
    """Return a lower and an upper bound in float64 on each result."""
    divisor = math.prod(int(axis.denominator.max()) for axis in taps)
    # A shortcut: sum exactly with whole weights, divide once, and return that as both bounds. With
    # a divisor this small, float64 cannot round a quotient onto a midpoint of the format.
    if divisor <= 2 ** (51 - fmt.precision):
        gain = math.prod(int(np.abs(axis.weight).sum(axis=1).max()) for axis in taps)
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        # The sums are exact if the largest is within 53 bits of the smallest input's last bit.
        if sizes.max(initial=0) * gain <= sizes.min(initial=np.inf) * 2.0 ** (52 - fmt.precision):
            sums = _weigh(values, taps, [axis.weight.astype(np.float64) for axis in taps])
            sums /= math.prod(np.ix_(*(axis.denominator.astype(np.float64) for axis in taps)))
            return sums, sums
    weights = [(axis.weight / axis.denominator[:, None]).astype(np.float64) for axis in taps]
    sums = _weigh(values, taps, weights)
    sizes = _weigh(np.abs(values), taps, [*map(np.abs, weights)])
    # Each axis costs one rounding for each tap, and four cover making and applying a weight. Each
    # is counted at 2^-52, twice its cost, which covers the error of the bound itself.
    roundings = sum(weight.shape[1] + 4 for weight in weights)
    margin = np.where(np.isfinite(sums), sizes * roundings * 2.0**-52, 0)
    return sums - margin, sums + margin


def _settle(values: Array, taps: Sequence[Taps], where: Sequence[Array], fmt: Format) -> Array:
    """Compute the results at the indices `where` in integers, and round them, in float64."""
    indices = [where[0]]
    weights: Array = np.ones(len(where[0]), object)
    divisors = np.ones(len(where[0]), object)
    # Gather each result's inputs and weights: the outer product of its taps on all axes.
    for rank, (axis, at) in enumerate(zip(taps, where[1:], strict=True)):
        new_axis = (slice(None),) + (None,) * rank
        indices = [index[..., None] for index in indices] + [axis.index[at][new_axis]]
        weights = weights[..., None] * axis.weight[at].astype(object)[new_axis]
        divisors *= axis.denominator[at].astype(object)
    weights = weights.reshape(len(divisors), -1)
    terms = np.where(weights != 0, values[tuple(indices)].reshape(weights.shape), 0)
    finite = np.isfinite(terms)
    special = np.where(finite, 0, np.where(weights < 0, -terms, terms)).sum(axis=1)  # Inf or NaN.
    fraction, exponent = np.frexp(np.where(finite, terms, 0))
    lowest = int(exponent.min())
    digits = (fraction * 2.0**53).astype(np.int64).astype(object)
    totals = (digits * weights << (exponent - lowest).astype(object)).sum(axis=1)
    unit = gmpy2.mpq(2) ** (lowest - 53)
    exact = [total * unit / divisor for total, divisor in zip(totals, divisors, strict=True)]
    return np.where(special != 0, special, round_rationals(exact, fmt))


def _resample_planes(planes: Array, taps: Sequence[Taps]) -> Array:
    """Resample a stack of planes, each of which is one channel of one image."""
    values, fmt = planes.astype(np.float64), FORMATS[planes.dtype.name]
    if planes.itemsize == 8:  # No bound in float64 could decide a float64.
        out = np.empty((len(planes), *(len(axis.index) for axis in taps)))
        undecided = np.arange(out.size)
    else:
        lower, upper = _enclose(values, taps, fmt)
        out = encode(lower, fmt)
        if lower is upper:
            return out
        undecided = np.flatnonzero(bits_differ(out, encode(upper, fmt)))
    step = max(1, BLOCK // math.prod(axis.index.shape[1] for axis in taps))
    for start in range(0, undecided.size, step):
        where = np.unravel_index(undecided[start : start + step], out.shape)
        out[where] = encode(_settle(values, taps, where, fmt), fmt)
    return out


@ieee_arithmetic()
def _resample(x: Array, job: Resampling) -> Array:
    taps = job.taps()
    out = empty_images(x, job.result_size, x.dtype, is_channels_last(x))
    if job.only_copies:
        for axis, table in enumerate(taps, 2):
            x = x.take(table.index[:, 0], axis)
        out[...] = x
        return out
    step = max(1, BLOCK // max(math.prod(job.inputs), math.prod(job.outputs)))
    for image, result in zip(x, out, strict=True):
        for start in range(0, len(image), step):
            result[start : start + step] = _resample_planes(image[start : start + step], taps)
    return out


@ieee_arithmetic()
def _max_pool(
    x: Array, *, kernel_size: Shape, output_size: Shape, samples: Array, return_indices: bool
) -> Array | tuple[Array, Array]:
    """Take the maximum of each window, which the random `samples` place.

    The first NaN wins, and otherwise the first of equals. An index counts within its plane.
    """
    images, channels, height, width = x.shape
    tops, lefts = windows_of(x, kernel_size, output_size, samples)
    corners = tops[..., None] * width + lefts[..., None, :]
    flat = x.reshape(images, channels, height * width)
    planes = np.ix_(range(images), range(channels), [0], [0])[:2]
    best = np.full(corners.shape, -np.inf)
    winners = empty_images(x, output_size, np.dtype(np.int64), is_channels_last(x))
    winners[...] = corners
    for i, j in np.ndindex(kernel_size):
        places = corners + (i * width + j)
        values = flat[(*planes, places)].astype(np.float64)
        wins = (values > best) | (np.isnan(values) & ~np.isnan(best))
        np.copyto(best, values, where=wins)
        np.copyto(winners, places, where=wins)
    out = empty_images(x, output_size, x.dtype, is_channels_last(x))
    out[...] = flat[(*planes, winners)]
    return (out, winners) if return_indices else out


def register(backend: Backend) -> None:
    register_images(backend, _resample, _max_pool)
