"""The exact matrix product, of operands no wider than float32, whose products float64 holds."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from lowp_kernels.accuracy.estimates import EPSILON, bounded_product, finite_part, special_product
from lowp_kernels.accuracy.exact import Estimate, Exact, chunks
from lowp_kernels.accuracy.settling import as_ratio, exact_sum
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.rounding import Ratio
from lowp_kernels.ops.op import Call

_ROWS = 256
"""How many rows of a result are estimated at a time, which bounds the memory."""


def _settle(a: Array, b: Array, indices: Array) -> Iterator[Ratio]:
    """Sum exactly the results at these flat indices, whose rounding the estimate left in doubt."""
    for row, column in zip(*np.divmod(indices, b.shape[1]), strict=True):
        yield as_ratio(exact_sum(a[row] * b[:, column]))


def _estimate(a: Array, b: Array) -> Estimate:
    """Estimate a @ b with a margin, which bounds the error. `special` has NaNs and infinities."""
    special = special_product(a, b)
    long, margin = bounded_product(finite_part(a), finite_part(b))
    value = long.astype(np.float64)  # From long double, which may round once more.
    margin += np.abs(value) * EPSILON * (value != long)
    # Adding 0.0 turns -0 into +0.
    value, margin = np.where(special != 0, special, value + 0.0), np.where(special != 0, 0, margin)
    return Estimate(value.ravel(), margin.ravel(), partial(_settle, a, b))


def _product(call: Call, a: Array, b: Array) -> Exact:
    """Multiply two matrices exactly, or two stacks of them that broadcast."""
    # Either zero counts as right. The scale for `scaled_ulp` is left out here, and set at the end.
    exact = Exact(call.format, call.shape, signed_zeros=False, scaled=False)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    lefts, rights = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    sizes, done = np.empty((*batch, a.shape[-2], b.shape[-1])), 0
    for index in np.ndindex(batch):
        right = rights[index].astype(np.float64)
        for part in chunks(a.shape[-2], _ROWS):
            left = lefts[index][part].astype(np.float64)
            start, done = done, done + len(left) * b.shape[-1]
            exact.fill(slice(start, done), _estimate(left, right).units(call.format))
            sizes[index][part] = np.abs(left) @ np.abs(right)
    exact.scale_by(sizes.reshape(call.shape))  # `scaled_ulp` is in ULPs of |a| @ |b|.
    return exact


def matmul(call: Call, a: Array, b: Array) -> Exact:
    return _product(call, np.atleast_2d(a), b if b.ndim > 1 else b[:, None])


def linear(call: Call, x: Array, weight: Array, bias: Array | None) -> Exact:
    a = x.reshape(np.prod(x.shape[:-1], dtype=int), x.shape[-1]).astype(np.float32)
    b = weight.T.astype(np.float32)
    if bias is not None:  # The bias is one more term of each sum, with a factor of 1.
        a, b = np.hstack([a, np.ones((len(a), 1))]), np.vstack([b, bias.astype(np.float32)])
    return _product(call, a, b)
