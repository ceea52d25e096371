"""Sums and matrix products for the references, each with a *margin*, a bound on its error.

Each number is split into an upper part of few bits, whose arithmetic is exact, and a small rest.
"""

import numpy as np

from lowp_kernels.numbers.formats import Array

EPSILON = 2.0**-52
"""Twice the largest relative error of a float64 rounding. The factor covers second-order terms."""
LONG_EPSILON = float(np.finfo(np.longdouble).eps)


def _upper_part(x: Array, size: Array, bits: int) -> Array:
    """Round x to a multiple of 2^-bits times the power of two above `size`."""
    anchor = np.ldexp(1.5, np.frexp(size)[1] + 52 - bits)
    return (x + anchor) - anchor  # The sum rounds to the anchor's last place.


def bounded_sum(terms: Array) -> tuple[Array, Array]:
    """Add up each row of float64 terms, and return the sums and their margins as columns."""
    size = np.abs(terms).sum(axis=-1, keepdims=True)
    # With 51 bits, every partial sum of the upper parts fits in float64's 53, and so is exact.
    upper = _upper_part(terms, size, 51)
    lower = terms - upper
    total = upper.sum(axis=-1, keepdims=True) + lower.sum(axis=-1, keepdims=True)
    rest = np.abs(lower).sum(axis=-1, keepdims=True)
    # Each addition of lower parts errs by a rounding of at most `rest`, and the last by one more.
    margin = np.where(rest == 0, 0, (terms.shape[-1] * rest + np.abs(total)) * EPSILON)
    return np.where(np.isfinite(size), total, terms.sum(axis=-1, keepdims=True)), margin


def finite_part(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0)


def special_product(a: Array, b: Array) -> Array:
    """Give a @ b where IEEE 754 makes that infinite or NaN, and zero elsewhere."""
    if np.isfinite(a).all() and np.isfinite(b).all():
        return np.zeros((len(a), b.shape[1]))
    # With its finite numbers reduced to their signs, the product cannot overflow.
    signs = (np.where(np.isfinite(x), np.sign(x), x) for x in (a, b))
    product = np.einsum("ik,kj", *signs)  # Some BLAS skip a zero, even beside an infinity.
    return np.where(np.isfinite(product), 0, product)


def bounded_product(a: Array, b: Array) -> tuple[Array, Array]:
    """Multiply finite float64 matrices, and return the product as long doubles and its margin."""
    count = len(b)
    # A sum of `count` products of two upper parts fits in 53 bits, so BLAS is exact in any order.
    bits = (52 - count.bit_length()) // 2
    a_upper = _upper_part(a, np.abs(a).max(axis=1, keepdims=True, initial=0), bits)
    b_upper = _upper_part(b, np.abs(b).max(axis=0, keepdims=True, initial=0), bits)
    # left @ right is a @ b - a_upper @ b_upper. Its 2 * count terms each round by EPSILON / 2.
    left, right = np.hstack([a - a_upper, a_upper]), np.vstack([b, b - b_upper])
    value = (a_upper @ b_upper).astype(np.longdouble) + left @ right
    rest = np.abs(left) @ np.abs(right)
    rounding = np.where(rest == 0, 0, np.abs(value).astype(np.float64) * LONG_EPSILON)
    return value, rest * ((count + 1) * EPSILON) + rounding
