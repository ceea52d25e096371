"""The backward passes of the norms: their steps, as ops/steps.py explains, and their reference.

Each gives the gradient of x, and that of the weight if there is one. A bias's is a plain sum. All
three norms see x as (images, groups, members, plane): a group of an image is normalised as one row,
and each member of each group has a weight. `centres` says whether the mean is subtracted.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lowp_kernels.accuracy.exact import Exact
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import Call, Shape
from lowp_kernels.ops.steps import ExactMath, Values, gradient_in_float64

_ROW = (2, 3)
_ONE_WEIGHT = (0, 3)
"""The axes along which elements have the same weight."""


def _in_groups(shape: Sequence[int], options: Mapping[str, Any]) -> Shape:
    """Give the numbers of images, of groups, of members, and of elements in a plane."""
    if groups := options.get("num_groups"):
        return shape[0], groups, shape[1] // groups, math.prod(shape[2:])
    sizes = options["normalized_shape"]
    count = len(sizes) if isinstance(sizes, tuple | list) else 1
    return math.prod(shape[:-count]), 1, math.prod(shape[-count:]), 1


def steps(
    centres: bool, exactly: ExactMath, x: Values, grad: Values, weight: Values, **options: Any
) -> list[Values]:
    def mean(values: Values) -> Values:
        return exactly.reduce("mean", values, _ROW)

    shape = _in_groups(x.shape, options)
    rows, wide = x.reshape(shape), exactly.to(grad.reshape(shape))
    deviations = exactly.to(rows) - mean(rows) if centres else exactly.to(rows)
    scale = 1 / exactly.run("sqrt", mean(deviations * deviations) + options["eps"])
    normal = deviations * scale
    weighted = wide if weight is None else wide * exactly.to(weight.reshape(*shape[1:3], 1))
    rest = weighted - normal * mean(weighted * normal)
    terms = (rest - mean(weighted) if centres else rest) * scale
    of_x = exactly.run("cast", terms.reshape(x.shape), grad.dtype)
    if weight is None:
        return [of_x]
    of_weight = exactly.run("sum", wide * normal, _ONE_WEIGHT, dtype=weight.dtype)
    return [of_x, of_weight.reshape(weight.shape)]


def reference(
    centres: bool, call: Call, x: Array, grad: Array, weight: Array | None
) -> list[Exact]:
    """Compute the gradients in float64, with the sum of their terms' magnitudes."""
    shape = _in_groups(x.shape, call.options)

    def mean(values: Array) -> Array:
        return values.sum(_ROW, keepdims=True) / math.prod(shape[2:])

    x, grad = (y.astype(np.float64).reshape(shape) for y in (x, grad))
    weighted = grad if weight is None else grad * weight.astype(np.float64).reshape(*shape[1:3], 1)
    deviations, spans, shift, shift_size = x, np.abs(x), np.zeros(()), np.zeros(())
    if centres:
        deviations, spans = x - mean(x), spans + mean(spans)
        shift, shift_size = mean(weighted), mean(np.abs(weighted))
    scale = 1 / np.sqrt(mean(deviations**2) + call.options["eps"])
    normal, size = deviations * scale, spans * scale
    of_x = (weighted - shift - normal * mean(weighted * normal)) * scale
    size_of_x = (np.abs(weighted) + shift_size + size * mean(np.abs(weighted) * size)) * scale
    of_weight = (grad * normal).sum(_ONE_WEIGHT), (np.abs(grad) * size).sum(_ONE_WEIGHT)
    return [
        gradient_in_float64(
            values.reshape(result.shape), sizes.reshape(result.shape), result.format
        )
        for result, (values, sizes) in zip(
            call.results, [(of_x, size_of_x), of_weight], strict=False
        )
    ]
