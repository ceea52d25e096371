"""Softmax, log-softmax and log-sum-exp."""

import math
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import gmpy2
import numpy as np

from lowp_backends.numpy import decide
from lowp_backends.numpy.decide import LIBRARY, ROUNDING
from lowp_backends.numpy.encode import Array, add_with_error, encode
from lowp_kernels.plugin import BUILT_IN, FORMATS, Backend, Format, ieee_arithmetic

_DEEPEST = 600.0
"""A term further below the largest counts as this far. All that matters is that it is not zero."""


def _settle(op: str, x: Array, fmt: Format, row: int, columns: list[int]) -> Iterator[float]:
    distinct, counts = (one.tolist() for one in np.unique(x[row], return_counts=True))
    if distinct[0] == -math.inf:
        del distinct[0], counts[0]
    powers = list(map(gmpy2.mpq, distinct))
    top = powers[-1]
    total = gmpy2.fsum(
        [n * gmpy2.exp(power - top) for n, power in zip(counts, powers, strict=True)]
    )
    logarithm = gmpy2.log(total)

    def against_sum(power: Any, share: Any) -> int:
        return decide.sign_of_series([1, *(-share * n for n in counts)], [power, *powers])

    @cache
    def result(own: Any) -> float:
        if op == "softmax":
            return decide.round_precise(
                gmpy2.exp(own - top) / total, fmt, partial(against_sum, own)
            )
        return decide.round_precise(own - top - logarithm, fmt, lambda y: against_sum(own - y, 1))

    if op == "logsumexp":
        return iter([decide.round_precise(top + logarithm, fmt, lambda y: -against_sum(y, 1))])
    return map(result, map(gmpy2.mpq, x[row, columns].tolist()))


def _of_infinite_rows(op: str, x: Array, top: Array) -> Array:
    """The results of rows whose largest value is not finite: their limits, or else NaN."""
    if op == "logsumexp":
        return top
    is_alone = ((x == np.inf).sum(axis=1, keepdims=True) == 1) & (top == np.inf)
    logarithm = np.where(x == np.inf, np.where(is_alone, 0, np.nan), x - top)
    return np.exp(logarithm) if op == "softmax" else logarithm


def _enclose(op: str, x: Array, top: Array, fmt: Format) -> tuple[Array, Array]:
    shifted, lost = add_with_error(x, -top)
    depth = np.minimum(-shifted, _DEEPEST)
    powers = np.where(x == -np.inf, 0, np.exp(-depth))
    errors = powers * (LIBRARY + depth * ROUNDING)
    is_other = np.arange(x.shape[1]) != x.argmax(axis=1, keepdims=True)
    rest, relative = decide.row_sums(powers * is_other)
    margin = (rest * relative + (errors * is_other).sum(axis=1, keepdims=True)) / (1 + rest)
    if op == "softmax":
        return decide.enclosed(powers / (1 + rest), errors / (1 + rest) + powers * margin, fmt)
    logarithm = np.log1p(rest)
    margin += logarithm * LIBRARY
    if op == "logsumexp":
        return decide.enclosed(logarithm, margin, fmt, top)
    return decide.enclosed(np.nan_to_num(lost) - logarithm, margin, fmt, shifted)


@ieee_arithmetic()
def of_rows(op: str, rows: Array) -> Array:
    """For a matrix with at least one column."""
    fmt = FORMATS[rows.dtype.name]
    out = np.empty((len(rows), 1 if op == "logsumexp" else rows.shape[1]), rows.dtype)
    for part, x in decide.wide_rows(rows):
        top = x.max(axis=1, keepdims=True)
        rounded, is_open = _enclose(op, x, top, fmt)
        if (is_odd := ~np.isfinite(top[:, 0])).any():
            rounded[is_odd] = encode(_of_infinite_rows(op, x[is_odd], top[is_odd]), fmt)
            is_open[is_odd] = False
        out[part] = decide.with_open_settled((rounded, is_open), partial(_settle, op, x, fmt), fmt)
    return out


def _softmax(op: str, x: Array, *, axis: int) -> Array:
    out = np.empty(x.shape, x.dtype)
    if x.size:
        source, target = (np.moveaxis(np.atleast_1d(one), axis, -1) for one in (x, out))
        target[...] = of_rows(op, source.reshape(-1, source.shape[-1])).reshape(source.shape)
    return out


def _logsumexp(x: Array, *, axis: tuple[int, ...]) -> Array:
    rows, shape = decide.as_rows(x, axis)
    return of_rows("logsumexp", rows).reshape(shape) if x.size else np.full(shape, -np.inf, x.dtype)


def register(backend: Backend) -> None:
    for name in ("softmax", "log_softmax"):
        backend.kernel(BUILT_IN[name], dtypes=decide.LAYER_FORMATS, exact=True)(
            partial(_softmax, name)
        )
    backend.kernel(BUILT_IN["logsumexp"], dtypes=decide.LAYER_FORMATS, exact=True)(_logsumexp)
