"""The variance, and layer, RMS and group norm."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import gmpy2
import numpy as np

from lowp_backends.numpy import decide
from lowp_backends.numpy.decide import ROUNDING
from lowp_backends.numpy.encode import Array, encode, round_rationals
from lowp_backends.numpy.limbs import exact_sums
from lowp_kernels.plugin import BUILT_IN, FORMATS, Backend, Format, empty_result, ieee_arithmetic


def _spread(x: Array, centres: bool) -> tuple[Array, Array, Array, Array]:
    """The deviations and their margin, and then the sum of their squares and its margin."""
    count, margin = x.shape[1], np.zeros((len(x), 1))
    if centres:
        x = x - decide.row_sums(x)[0] / count
        total, relative = decide.row_sums(x)
        margin = np.abs(x).sum(axis=1, keepdims=True) * ((relative + 3 * ROUNDING) / count)
        x = x - total / count
    squares, relative = decide.row_sums(x * x)
    # The deviations add up to zero, so an error that they share counts only by its square.
    reach = squares * (relative + 4 * ROUNDING) + 3 * count * margin * margin
    return x, margin, squares, reach


def _moments(rows: Array) -> tuple[Array, Array]:
    """Each row's mean and its sum of squared deviations, as rationals."""
    totals = exact_sums(rows)
    means = totals / rows.shape[1]
    return means, exact_sums(rows, squares=True) - totals * means


@ieee_arithmetic()
def var(x: Array, *, axis: tuple[int, ...], correction: float) -> Array:
    (rows, shape), fmt = decide.as_rows(x, axis), FORMATS[x.dtype.name]
    if not x.size:
        return np.full(shape, np.nan, x.dtype)
    out = np.empty((len(rows), 1), x.dtype)
    divisor = max(rows.shape[1] - gmpy2.mpq(correction), 0)
    for part, wide in decide.wide_rows(rows):
        squares, reach = (one / float(divisor) for one in _spread(wide, True)[2:])
        out[part], is_open = decide.enclosed(squares, reach, fmt)
        if is_open.any():
            exact = _moments(wide[is_open[:, 0]])[1] / divisor
            out[part][is_open] = encode(round_rationals(exact, fmt), fmt)
    return out.reshape(shape)


def _settle(
    operands: Sequence[Array], eps: float, centres: bool, fmt: Format, row: int, columns: list[int]
) -> Iterator[float]:
    own = operands[0][row : row + 1]
    (mean,), (squares,) = _moments(own) if centres else ([0], exact_sums(own, squares=True))
    square = squares / own.size + gmpy2.mpq(eps)
    root = gmpy2.sqrt(square)

    def compare(product: Any, bias: Any, y: Any) -> int:
        left, right = gmpy2.sign(product), gmpy2.sign(y - bias)
        if left != right:
            return gmpy2.sign(left - right)
        return left * gmpy2.sign(product**2 - (y - bias) ** 2 * square)

    @cache
    def result(x: float, weight: float, bias: float) -> float:
        if math.isinf(weight):
            return gmpy2.sign(gmpy2.mpq(x) - mean) * weight + bias
        product, added = (gmpy2.mpq(x) - mean) * gmpy2.mpq(weight), gmpy2.mpq(bias)
        return decide.round_precise(product / root + added, fmt, partial(compare, product, added))

    return map(result, *(x[row, columns].tolist() for x in operands))


@ieee_arithmetic()
def normalise(
    x: Array, weight: Array | None, bias: Array | None, width: int, eps: float, centres: bool
) -> Array:
    """The weight and the bias broadcast to x, whose rows are `width` long."""
    fmt, out = FORMATS[x.dtype.name], np.empty(x.shape, x.dtype)
    if not x.size:
        return out
    given = x, np.float32(1) if weight is None else weight, np.float32(0) if bias is None else bias
    rows = (np.broadcast_to(one, x.shape).reshape(-1, width) for one in given)
    for part, *wide in decide.wide_rows(*rows):
        deviations, shared, squares, reach = _spread(wide[0], centres)
        square = squares / width + eps
        factor = wide[1] / np.sqrt(square)
        product = deviations * factor
        relative = np.nan_to_num(reach / width / square) + 5 * ROUNDING
        margin = shared * np.abs(factor) + np.abs(product) * relative
        rounded, is_open = decide.enclosed(product, margin, fmt, wide[2])
        is_open &= np.isfinite(wide[2])
        is_open |= np.isinf(wide[1]) & (np.abs(deviations) < 2 * shared)
        settle = partial(_settle, wide, eps, centres, fmt)
        out.reshape(-1, width)[part] = decide.with_open_settled((rounded, is_open), settle, fmt)
    return out


def _layer_norm(
    x: Array, weight: Array | None, bias: Array | None, *, normalized_shape: Any, eps: float
) -> Array:
    return normalise(x, weight, bias, math.prod(normalized_shape), eps, True)


def _rms_norm(x: Array, weight: Array | None, *, normalized_shape: Any, eps: float) -> Array:
    return normalise(x, weight, None, math.prod(normalized_shape), eps, False)


def _group_norm(
    x: Array, weight: Array | None, bias: Array | None, *, num_groups: int, eps: float
) -> Array:
    out, shape = empty_result(x), (x.shape[1], *[1] * (x.ndim - 2))
    weight, bias = (None if one is None else one.reshape(shape) for one in (weight, bias))
    out[...] = normalise(x, weight, bias, math.prod(x.shape[1:]) // num_groups, eps, True)
    return out


def register(backend: Backend) -> None:
    kernels: dict[str, Any] = {"var": var, "layer_norm": _layer_norm, "rms_norm": _rms_norm}
    for name, kernel in (*kernels.items(), ("group_norm", _group_norm)):
        backend.kernel(BUILT_IN[name], dtypes=decide.LAYER_FORMATS, exact=True)(kernel)
