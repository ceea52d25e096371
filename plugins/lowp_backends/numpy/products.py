"""Matrix products: BLAS in float64 with an error bound, and exact sums where that is too wide.

Operands are float32 or narrower, so they have at most 24 significant bits, and the product of two
is exact in float64. A result is *open* if the ends of its error interval round differently.
"""

import math

import numpy as np

from lowp_backends.shared import LAYER_FORMATS, MATMUL_FORMATS, Array, decide
from lowp_backends.shared.encode import BLOCK, encode
from lowp_backends.shared.limbs import reduce_exactly
from lowp_kernels.plugin import BUILT_IN, FORMATS, Backend, Format, ieee_arithmetic

_ROWS = 128
"""How many rows of the left matrix are multiplied at once: a rough choice, to bound memory."""


def _last_digits(x: Array, axis: int) -> Array:
    """Return, for each row or column, a power of two that divides all of its elements.

    It is the lowest set bit among them. For only zeros it is 2^200, which is above every float32.
    """
    fraction, exponent = np.frexp(np.nan_to_num(x, posinf=0, neginf=0))
    digits = (fraction * 2.0**24).astype(np.int32)
    last = np.ldexp((digits & -digits).astype(np.float64), exponent - 24)
    return last.min(axis=axis, keepdims=True, initial=2.0**200, where=last != 0)


def _multiply(a: Array, right: Array, out: Array, fmt: Format) -> None:
    """Write the correctly rounded product of two matrices to `out`."""
    b = right.astype(np.float64)
    b_sizes, b_digits = np.abs(b), _last_digits(b, 0)
    step = BLOCK // max(len(b), 1) + 1  # This many open results have about a cacheful of terms.
    for start in range(0, len(a), _ROWS):
        rows = a[start : start + _ROWS].astype(np.float64)
        sizes = np.abs(rows) @ b_sizes
        # Every partial sum is a multiple of the product of the last digits. If it is under 2^53 of
        # those, it is not rounded. One bit is spared for the error of `sizes` itself.
        is_exact = sizes <= _last_digits(rows, 1) * b_digits * 2.0**52
        # In any order, a sum errs by at most one rounding of `sizes` for each term.
        margin = np.where(is_exact, 0, sizes * (len(b) * decide.ROUNDING))
        rounded, is_open = decide.enclosed(decide.ieee_product(rows, b), margin, fmt)
        places = np.argwhere(is_open)
        for first in range(0, len(places), step):
            i, j = places[first : first + step].T
            rounded[i, j] = encode(reduce_exactly("sum", rows[i] * b.T[j], fmt), fmt)
        out[start : start + _ROWS] = rounded


@ieee_arithmetic()
def _matmul(a: Array, b: Array, *, dtype: np.dtype) -> Array:
    left, right = np.atleast_2d(a), b if b.ndim > 1 else b[:, None]
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    out = np.empty((*batch, left.shape[-2], right.shape[-1]), dtype)
    left, right = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (left, right))
    for index in np.ndindex(batch):
        _multiply(left[index], right[index], out[index], FORMATS[dtype.name])
    return out.reshape((*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())))


@ieee_arithmetic()
def _linear(x: Array, weight: Array, bias: Array | None) -> Array:
    a, b = x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), weight.T
    if bias is not None:  # The bias is one more term of each sum, so that there is one rounding.
        a = np.column_stack([a.astype(np.float32), np.ones(len(a), np.float32)])
        b = np.vstack([b.astype(np.float32), bias.astype(np.float32)])
    return _matmul(a, b, dtype=x.dtype).reshape(*x.shape[:-1], len(weight))


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["matmul"], dtypes=MATMUL_FORMATS, exact=True)(_matmul)
    backend.kernel(BUILT_IN["linear"], dtypes=LAYER_FORMATS, exact=True)(_linear)
