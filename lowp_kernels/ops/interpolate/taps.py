"""Resampling's indices and weights as integers, for backends. The reference derives its own."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from lowp_kernels.numbers.formats import Array


class Taps(NamedTuple):
    """The pixels that each output of one axis reads, and their weights.

    Output i is the sum of weight[i, k] * input[index[i, k]], divided by denominator[i].
    An output has each index at most once with a weight that is not zero. Places of weight zero must
    not be read, as they may hold a NaN. Weights are int64, or Python integers if that may overflow.
    """

    index: Array  # type: ignore[assignment]
    weight: Array
    denominator: Array


def step_of(
    inputs: int, outputs: int, scale_factor: float | None = None, align_corners: bool = False
) -> Fraction:
    """Compute how far apart two neighbouring outputs of an interpolation lie in the input.

    Args:
        inputs: The length of the input's axis.
        outputs: The length of the result's axis.
        scale_factor: The call's factor for this axis, or None to go by the lengths.
        align_corners: Whether the centres of the corner pixels coincide.

    Returns:
        The distance in input pixels.

    Example:
        >>> from lowp_kernels.plugin import step_of
        >>> step_of(4, 6)
        Fraction(2, 3)
    """
    if align_corners:
        return Fraction(inputs - 1, outputs - 1) if outputs > 1 else Fraction(0)
    if scale_factor is None:
        return Fraction(inputs, outputs)
    # The op defines a factor as the nearest fraction over at most 10**6, so 0.1 means 1/10.
    return 1 / Fraction(scale_factor).limit_denominator(10**6)


def _filter(distance: Array, width: int, mode: str, quarters: int) -> Array:
    """Evaluate the mode's filter at distance / width, scaled to whole numbers.

    The cubic has the parameter a = -quarters / 4, and is multiplied by 4 width^3.
    """
    d = np.abs(distance)
    if mode != "bicubic":
        return np.maximum(width - d, 0)
    near = (d - width) * ((8 - quarters) * d * d - 4 * width * d - 4 * width * width)
    far = -quarters * (d - width) * (d - 2 * width) ** 2
    return np.where(d < width, near, np.where(d < 2 * width, far, 0))


def _forward(n: int, m: int, step: Fraction, mode: str, aligned: bool, antialias: bool) -> Taps:
    """Tabulate the taps from n inputs to m outputs."""
    # Positions are in units of 1 / q of a pixel, so half a pixel is q / 2 and half a step is p.
    # The filter spans `reach` times `width` to each side, which takes `count` taps.
    p, q = step.numerator, 2 * step.denominator
    width = max(2 * p, q) if antialias else q
    reach = 2 if mode == "bicubic" else 1
    count = 2 * reach * width // q + antialias
    # Generous bounds on the positions and on a row's sum of weights show whether int64 will do.
    largest = max(4 * (m + 1) * max(p, n) + 8 * width, 512 * count * width ** (2 * reach - 1))
    i = np.arange(m).astype(np.int64 if largest < 2**62 else object)[:, None]
    centre = (2 * i + 1) * p
    if mode in ("nearest", "nearest-exact"):
        index = (2 * i * p if mode == "nearest" else centre) // q
        weight = np.ones((m, 1), np.int64)
    elif mode == "area":
        index = i * n // m + np.arange(n // m + 2)
        weight = (index < -(-(i + 1) * n // m)).astype(np.int64)
    elif antialias:
        index = (centre - reach * width + q // 2) // q + np.arange(count)
        weight = _filter(index * q + q // 2 - centre, width, mode, 2) * ((index >= 0) & (index < n))
    else:  # As in torch, the cubic has a = -3/4 here, and -2/4 with antialiasing.
        source = 2 * i * p if aligned else centre - q // 2
        index = source // q + np.arange(1 - reach, 1 + reach)
        weight = _filter(index * q - source, q, mode, 3)
    index = np.clip(index, 0, n - 1).astype(np.intp)
    if not antialias and mode != "area":  # Merge the taps that clipping put on one pixel.
        for k in range(1, index.shape[1]):
            moved = weight[:, k - 1] * (index[:, k] == index[:, k - 1])
            weight[:, k] += moved
            weight[:, k - 1] -= moved
    # Put each row in lowest terms, with a positive sum, which is its denominator.
    weight //= np.gcd.reduce(weight, axis=1, keepdims=True)
    weight *= np.sign(weight.sum(axis=1, keepdims=True))
    return Taps(index, weight, weight.sum(axis=1))


def _transpose(forward: Taps, inputs: int) -> Taps:
    """List for each input the outputs that read it, over a common denominator."""
    output, place = np.nonzero(forward.weight)
    order = np.argsort(forward.index[output, place], kind="stable")
    output, place = output[order], place[order]
    row = forward.index[output, place]
    # The rows are sorted, so this numbers the taps within each row.
    column = np.arange(row.size) - np.searchsorted(row, row)
    shape = inputs, int(column.max()) + 1
    index, weight, below = np.zeros(shape, np.intp), np.zeros(shape, object), np.ones(shape, object)
    index[row, column], weight[row, column] = output, forward.weight[output, place]
    below[row, column] = forward.denominator[output]
    common = np.lcm.reduce(below, axis=1)
    weight *= common[:, None] // below
    if max(common.max(), np.abs(weight).max()) < 2**62:
        return Taps(index, weight.astype(np.int64), common.astype(np.int64))
    return Taps(index, weight, common)


def interpolation_taps(
    inputs: int,
    outputs: int,
    *,
    mode: str,
    scale_factor: float | None = None,
    align_corners: bool = False,
    antialias: bool = False,
    transpose: bool = False,
) -> Taps:
    """Tabulate one axis of `interpolate` in integers.

    Args:
        inputs: The length of the input's axis.
        outputs: The length of the result's axis.
        mode: As in `interpolate`.
        scale_factor: The call's factor for this axis, or None to go by the lengths.
        align_corners: As in `interpolate`.
        antialias: As in `interpolate`.
        transpose: Whether to tabulate `interpolate_backward`, with a row for each input.

    Returns:
        The `Taps` of that axis.

    Example:
        >>> from lowp_kernels.plugin import interpolation_taps
        >>> taps = interpolation_taps(2, 4, mode="linear")
        >>> taps.index[1], taps.weight[1], int(taps.denominator[1])
        (array([0, 1]), array([3, 1]), 4)
    """
    step = step_of(inputs, outputs, scale_factor, align_corners)
    forward = _forward(inputs, outputs, step, mode, align_corners, antialias)
    return _transpose(forward, inputs) if transpose else forward
