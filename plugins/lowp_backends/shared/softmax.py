"""Softmax, log-softmax and log-sum-exp of rows, correctly rounded in the stages of decide.py.

Results are computed in float64 with a *margin*, a bound on the absolute error. One is *open* if
that cannot tell how it rounds, and is then *settled* in MPFR. `top` is a row's largest element.
`ROUNDING` and `LIBRARY` bound the relative error of one rounding and of one exp or log.
"""

import math
from collections.abc import Iterator
from functools import cache, partial

import gmpy2
import numpy as np

from lowp_backends.shared import Array, decide
from lowp_backends.shared.decide import LIBRARY, ROUNDING
from lowp_backends.shared.encode import add_with_error, encode
from lowp_kernels.plugin import FORMATS, Format, ieee_arithmetic

_DEEPEST = 600.0
"""An element further below the top counts as this far. Its term is negligible, but may break a tie,
so must not be zero. This is a rough choice below 708, past which e^-x is no normal float64."""


def _settle(op: str, x: Array, fmt: Format, row: int, columns: list[int]) -> Iterator[float]:
    """Compute some columns of one row in MPFR. Equal elements are computed once."""
    distinct, counts = (y.tolist() for y in np.unique(x[row], return_counts=True))
    if distinct[0] == -math.inf:
        del distinct[0], counts[0]
    powers = list(map(gmpy2.mpq, distinct))
    top = powers[-1]
    total = gmpy2.fsum(
        [n * gmpy2.exp(power - top) for n, power in zip(counts, powers, strict=True)]
    )
    logarithm = gmpy2.log(total)

    def against_sum(power: gmpy2.mpq, share: gmpy2.mpq) -> int:
        """Return the sign of e^power less `share` times the sum of e^x over the row."""
        return decide.sign_of_series([1, *(-share * n for n in counts)], [power, *powers])

    @cache
    def result(element: gmpy2.mpq) -> float:
        """Round one element's result. Near a tie y, the callback tells which side it is on."""
        if op == "softmax":
            return decide.round_precise(
                gmpy2.exp(element - top) / total, fmt, partial(against_sum, element)
            )
        return decide.round_precise(
            element - top - logarithm, fmt, lambda y: against_sum(element - y, 1)
        )

    if op == "logsumexp":
        return iter([decide.round_precise(top + logarithm, fmt, lambda y: -against_sum(y, 1))])
    return map(result, map(gmpy2.mpq, x[row, columns].tolist()))


def _of_infinite_rows(op: str, x: Array, top: Array) -> Array:
    """Compute the rows whose largest value is not finite: limits, or else NaN."""
    if op == "logsumexp":
        return top
    is_alone = ((x == np.inf).sum(axis=1, keepdims=True) == 1) & (top == np.inf)
    logarithm = np.where(x == np.inf, np.where(is_alone, 0, np.nan), x - top)
    return np.exp(logarithm) if op == "softmax" else logarithm


def _enclose(op: str, x: Array, top: Array, fmt: Format) -> tuple[Array, Array]:
    """Compute in float64 with an error bound. Return the results, and which are open.

    The sum's largest term is exactly 1. It is kept apart from the `rest`, which it would swamp.
    """
    shifted, lost = add_with_error(x, -top)
    depth = np.minimum(-shifted, _DEEPEST)
    powers = np.where(x == -np.inf, 0, np.exp(-depth))
    # The rounding of the depth is an absolute error in the exponent, and so a relative one here.
    errors = powers * (LIBRARY + depth * ROUNDING)
    is_other = np.arange(x.shape[1]) != x.argmax(axis=1, keepdims=True)
    rest, relative = decide.row_sums(powers * is_other)
    # The relative error of the total, 1 + rest, which is also the absolute error of its logarithm.
    margin = (rest * relative + (errors * is_other).sum(axis=1, keepdims=True)) / (1 + rest)
    if op == "softmax":
        return decide.enclosed(powers / (1 + rest), errors / (1 + rest) + powers * margin, fmt)
    logarithm = np.log1p(rest)
    margin += logarithm * LIBRARY
    # `enclosed` adds its last argument without losing the logarithm, however small that is.
    if op == "logsumexp":
        return decide.enclosed(logarithm, margin, fmt, top)
    return decide.enclosed(np.nan_to_num(lost) - logarithm, margin, fmt, shifted)


@ieee_arithmetic()
def softmax_of_rows(op: str, rows: Array) -> Array:
    """Compute "softmax", "log_softmax" or "logsumexp" of each row. No row may be empty."""
    fmt = FORMATS[rows.dtype.name]
    out = np.empty((len(rows), 1 if op == "logsumexp" else rows.shape[1]), rows.dtype)
    for part, (x,) in decide.wide_rows(rows):
        top = x.max(axis=1, keepdims=True)
        rounded, is_open = _enclose(op, x, top, fmt)
        if (is_special := ~np.isfinite(top[:, 0])).any():
            rounded[is_special] = encode(_of_infinite_rows(op, x[is_special], top[is_special]), fmt)
            is_open[is_special] = False
        out[part] = decide.settle_open(rounded, is_open, partial(_settle, op, x, fmt), fmt)
    return out
