"""The exact softmax, log-softmax and log-sum-exp, of inputs no wider than float32.

Results are estimated in float64 with a *margin*, a bound on the error. Where the margin leaves the
rounding in doubt, they are *settled* in MPFR. EPSILON is 2**-52, two roundings' worth.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import gmpy2
import numpy as np

from lowp_kernels.accuracy.estimates import EPSILON, bounded_sum
from lowp_kernels.accuracy.exact import CHUNK, Estimate, Exact, chunks, row_chunks
from lowp_kernels.accuracy.settling import Rational, by_row, rational, settled, sign_of_exponentials
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.rounding import Ratio
from lowp_kernels.ops.op import Call
from lowp_kernels.ops.reductions.reference import rows_of

_LIBRARY = 2.0**-48
"""The relative error to which NumPy's exp and log1p are trusted: 16 ULP or more, an assumption."""
_LOWEST = -600.0
"""Exponents are clipped to this, so that e^x never underflows. e^-600 is far below every format."""
_GAP = 2.0**-45
"""A softmax known to be under 1 is held this far below it, so that its binade is not in doubt.

That is more than its margin there, and less than a millionth of a float32 ULP.
"""


class _Rows:
    """Estimates of each row's sum of e^x, with bounds on their errors.

    The sum is held as e^top * (1 + rest), where `rest` leaves out one largest element.
    """

    def __init__(self, x: Array) -> None:
        self.x = x = x.astype(np.float64)
        self.top = x.max(axis=1, keepdims=True)
        is_top = np.arange(x.shape[1]) == x.argmax(axis=1, keepdims=True)
        # A lone +inf gets all the weight, as it does in the limit. Two give NaN.
        self.shifted = np.where(is_top & (self.top > -np.inf), 0, x - self.top)
        self.powers = np.where(self.shifted == -np.inf, 0, np.exp(self.shifted.clip(_LOWEST)))
        # exp turns the rounding of x - top into a relative error of |shifted| * EPSILON / 2.
        self.errors = self.powers * (_LIBRARY - self.shifted.clip(_LOWEST) * EPSILON / 2)
        self.errors[self.shifted == 0] = 0
        self.rest, margin = bounded_sum(np.where(is_top, self.powers - 1, self.powers))
        self.rest_margin = margin + self.errors.sum(axis=1, keepdims=True)

    def logarithm(self) -> tuple[Array, Array]:
        """Compute log(1 + rest), and a bound on its error."""
        value = np.log1p(self.rest)
        return value, self.rest_margin / (1 + self.rest) + value * _LIBRARY


def _settle(op: str, x: Array, row: int, columns: Sequence[int]) -> Iterator[Ratio]:
    """Compute these columns of one row in MPFR.

    `settled` also takes a function that gives the exact sign of the result less a rounding
    boundary, and calls it only where MPFR's value is too near that boundary to tell.
    """
    values, counts = np.unique(x[row][x[row] > -np.inf], return_counts=True)
    terms = list(zip(counts.tolist(), map(rational, values.tolist()), strict=True))
    top = terms[-1][1]
    total = gmpy2.fsum([count * gmpy2.exp(power - top) for count, power in terms])
    logarithm = gmpy2.log(total)

    def beyond_sum(power: Rational, factor: Rational = 1) -> int:
        """Give the sign of e^power less `factor` times the row's sum."""
        return sign_of_exponentials([(1, power), *((-factor * c, d) for c, d in terms)])

    @cache
    def result(element: Rational) -> Ratio:
        if op == "softmax":
            return settled(gmpy2.exp(element - top) / total, partial(beyond_sum, element))
        return settled(element - top - logarithm, lambda boundary: beyond_sum(element - boundary))

    if op == "logsumexp":
        return iter([settled(top + logarithm, lambda boundary: -beyond_sum(boundary))])
    return (result(rational(x[row, column])) for column in columns)


def _estimate(op: str, x: Array, value: Array, margin: Array) -> Estimate:
    settle = partial(by_row, partial(_settle, op, x), value.shape[1])
    return Estimate(value.ravel(), np.where(np.isfinite(value + margin), margin, 0).ravel(), settle)


def _softmax(rows: _Rows) -> Estimate:
    total = 1 + rows.rest
    value = rows.powers / total
    margin = (rows.errors + value * rows.rest_margin) / total + value * EPSILON * (rows.rest != 0)
    value = np.where(rows.rest > 0, np.minimum(value, 1 - _GAP), value)
    value[(rows.top == np.inf) & (rows.x < np.inf)] = 0
    return _estimate("softmax", rows.x, value, margin)


def _log_softmax(rows: _Rows) -> Estimate:
    logarithm, margin = rows.logarithm()
    value = rows.shifted - logarithm
    value[(rows.top == np.inf) & (rows.x < np.inf)] = -np.inf
    return _estimate("log_softmax", rows.x, value, margin + np.abs(value) * EPSILON)


def shares_in_float64(rows: Array) -> Array:
    """Estimate the softmax of each row, to about 2^-43 for the shares that a float32 can hold."""
    return _softmax(_Rows(rows)).value.reshape(rows.shape)


def softmax_exactly(is_log: bool, call: Call, x: Array) -> Exact:
    exact = Exact(call.format, x.shape, signed_zeros=False, scaled=False)
    axis = call.options["axis"]
    if not x.size:
        return exact
    moved = np.moveaxis(np.atleast_1d(x), axis, -1)
    rows = moved.reshape(-1, moved.shape[-1])
    for part, flat in row_chunks(*rows.shape):
        estimate = (_log_softmax if is_log else _softmax)(_Rows(rows[part]))
        exact.fill(flat, estimate.units(call.format))
    if axis != -1:  # The results are in the order of `moved`.
        exact.reorder(np.moveaxis(np.arange(x.size).reshape(moved.shape), -1, axis))
    return exact


def logsumexp_exactly(call: Call, x: Array) -> Exact:
    exact = Exact(call.format, call.shape, signed_zeros=False, scaled=False)
    given = rows_of(call, x)
    given = given if given.shape[1] else np.full((len(given), 1), -np.inf)  # No terms sum to 0.
    sizes = np.empty((len(given), 1))
    for part in chunks(len(given), max(1, CHUNK // given.shape[1])):
        rows = _Rows(given[part])
        logarithm, margin = rows.logarithm()
        value = np.where(np.isinf(rows.top), rows.top, rows.top + logarithm)
        margin += np.abs(value) * EPSILON * (rows.rest != 0)
        exact.fill(part, _estimate("logsumexp", rows.x, value, margin).units(call.format))
        sizes[part] = np.abs(rows.top) + logarithm
    exact.scale_by(sizes.reshape(call.shape))  # The two terms may cancel: `scaled_ulp` allows it.
    return exact
