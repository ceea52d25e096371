"""The backward passes of softmax and log-softmax: their steps, and their reference.

ops/steps.py says what steps are. A *share* is an element of the softmax.
"""

import numpy as np

from lowp_kernels.accuracy.estimates import bounded_sum
from lowp_kernels.accuracy.exact import Exact
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import Call
from lowp_kernels.ops.softmax.reference import shares_in_float64
from lowp_kernels.ops.steps import ExactMath, Values, gradient_in_float64

_LEAST_SHARE = 2.0**-126
"""A smaller share has fewer digits in float32, and so counts as this large among the terms."""


def steps(is_log: bool, exactly: ExactMath, x: Values, grad: Values, axis: int) -> list[Values]:
    # float32 is the widest format that softmax takes.
    shares = exactly.to(exactly.run("softmax", exactly.to(x, "float32"), axis))
    wide, axes = exactly.to(grad), [axis] if x.ndim else []
    if is_log:
        terms = wide - shares * exactly.reduce("sum", grad, axes)
    else:
        terms = shares * (wide - exactly.reduce("sum", shares * wide, axes))
    return [exactly.run("cast", terms, grad.dtype)]


def reference(is_log: bool, call: Call, x: Array, grad: Array) -> Exact:
    """Compute the gradient in float64."""
    if not x.size:
        return gradient_in_float64(np.zeros(x.shape), np.zeros(x.shape), call.format)
    shape, axis = x.shape, call.options["axis"]
    x, grad = (np.atleast_1d(y).swapaxes(axis, -1).astype(np.float64) for y in (x, grad))
    shares = shares_in_float64(x.reshape(-1, x.shape[-1])).reshape(x.shape)
    large, size = np.maximum(shares, _LEAST_SHARE), np.abs(grad)
    if is_log:
        values = grad - shares * bounded_sum(grad)[0]
        sizes = size + large * size.sum(-1, keepdims=True)
    else:
        values = shares * (grad - bounded_sum(shares * grad)[0])
        sizes = large * (size + (large * size).sum(-1, keepdims=True))
    values, sizes = (y.swapaxes(axis, -1).reshape(shape) for y in (values, sizes))
    return gradient_in_float64(values, sizes, call.format)
