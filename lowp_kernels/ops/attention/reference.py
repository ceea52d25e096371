"""Exact attention. Its results cancel so far that the estimate needs long doubles.

Each result is first estimated, with a *margin* that bounds its error. Where that leaves its
rounding in doubt, it is *settled* in MPFR and rationals. Operands are at most float32, so the
product of two is exact in float64. A *special* value is an infinity or NaN.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import gmpy2
import numpy as np

from lowp_kernels.accuracy.estimates import (
    EPSILON,
    LONG_EPSILON,
    bounded_product,
    finite_part,
    special_product,
)
from lowp_kernels.accuracy.exact import Estimate, Exact, chunks
from lowp_kernels.accuracy.settling import (
    Rational,
    by_row,
    exact_sum,
    rational,
    settled,
    sign_of_exponentials,
)
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.rounding import Ratio
from lowp_kernels.ops.op import Call

_QUERIES = 128
"""How many queries are estimated at a time, which bounds the memory for their scores."""
_LOWEST = -500.0
"""Exponents are clipped to this. e^-500 is under 2^-721, so even beside float32's largest values
the change is below `_FLOOR`, which every margin includes."""
_FLOOR = 2.0**-500


@dataclass
class _Block:
    """Some queries of one head, in float64."""

    query: Array
    key: Array
    value: Array
    added: Array
    """What is added to each score. It is minus infinity where the key is masked."""
    scale: float

    def __post_init__(self) -> None:
        special = special_product(self.query, self.key.T) * self.scale + self.added
        # A key is live for a query unless it is masked or scores minus infinity. A query is
        # spoiled, and all its results are NaN, if a live key scores NaN or plus infinity.
        self.is_live = (self.added != -np.inf) & (special != -np.inf)
        self.is_spoiled = (self.is_live & ~np.isfinite(special)).any(axis=1, keepdims=True)

    def _weights(self) -> tuple[Array, Array]:
        """Compute e^(score - the row's largest score), and a bound on its error."""
        product, error = bounded_product(finite_part(self.query), finite_part(self.key).T)
        product *= self.scale
        scores = product + finite_part(self.added)
        error = error * abs(self.scale) + (np.abs(product) + np.abs(scores)) * LONG_EPSILON
        scores[~self.is_live] = -np.inf
        top = scores.argmax(axis=1, keepdims=True)
        shifted = scores - np.take_along_axis(scores, top, 1)
        # The subtraction rounds by a share of |shifted|, and exp is allowed 16 ULPs. The largest
        # score's weight is exactly 1, and `_FLOOR` covers the weights that are surely clipped.
        error += np.take_along_axis(error, top, 1) + (16 - shifted) * LONG_EPSILON
        np.put_along_axis(error, top, 0, 1)
        error = np.where(self.is_live & ~(shifted + error < _LOWEST), error, 0)
        weights = np.where(self.is_live, np.exp(shifted.clip(_LOWEST)), 0)
        # An error d in the exponent changes a weight by under 1.01 d of itself, for d below 1e-3.
        return weights, np.where(error < 1e-3, 1.01 * error * weights, np.inf).astype(np.float64)

    def _special(self) -> Array:
        """Give each result that must be an infinity or NaN, and zero elsewhere.

        A live key has a weight above zero however low its score is.
        """
        special = np.zeros((len(self.query), self.value.shape[1]))
        for key in np.flatnonzero(~np.isfinite(self.value).all(axis=1)):
            special[self.is_live[:, key]] += np.where(
                np.isfinite(self.value[key]), 0, self.value[key]
            )
        return np.where(self.is_spoiled, np.nan, special)

    def estimate(self) -> tuple[Estimate, Array]:
        """Estimate each result, and sum the magnitudes of its terms, which sets `scaled_ulp`."""
        weights, errors = self._weights()
        upper = weights.astype(np.float64)  # The rest of each long double is added below.
        # A last column of ones sums the weights.
        values = np.hstack([finite_part(self.value), np.ones((len(self.value), 1))])
        sums, margins = bounded_product(upper, values)
        sums += (weights - upper).astype(np.float64) @ values
        sizes, total = upper @ np.abs(values), sums[:, -1:].astype(np.float64)
        margins += errors @ np.abs(values) + sizes * (2 * LONG_EPSILON)
        value = (sums[:, :-1] / sums[:, -1:]).astype(np.float64)
        margin = (margins[:, :-1] + np.abs(value) * margins[:, -1:]) / total
        margin = np.nan_to_num(margin + np.abs(value) * EPSILON + _FLOOR, nan=np.inf, posinf=np.inf)
        special = self._special()
        is_known = (special != 0) | (sizes[:, :-1] == 0)
        value = np.where(is_known, special, np.nan_to_num(value))
        settle = partial(by_row, self._settle, value.shape[1])
        estimate = Estimate(value.ravel(), np.where(is_known, 0, margin).ravel(), settle)
        return estimate, sizes[:, :-1] / total

    def _settle(self, row: int, columns: Sequence[int]) -> Iterator[Ratio]:
        """Decide in MPFR the results of one query that the estimate left in doubt."""
        live = np.flatnonzero(self.is_live[row])
        products, scale = self.query[row] * self.key[live], rational(self.scale)
        added = map(rational, self.added[row, live].tolist())
        scores = [exact_sum(terms) * scale + x for terms, x in zip(products, added, strict=True)]
        top = max(scores)
        weights = [gmpy2.exp(score - top) for score in scores]
        total = gmpy2.fsum(weights)

        def sign_beyond(values: Sequence[float], boundary: Rational) -> int:
            """Give the sign of the exact result less a rounding boundary, with no division."""
            factors = (rational(value) - boundary for value in values)
            return sign_of_exponentials(zip(factors, scores, strict=True))

        for values in self.value[live][:, columns].T.tolist():
            mixed = gmpy2.fsum([weight * x for weight, x in zip(weights, values, strict=True)])
            yield settled(mixed / total, partial(sign_beyond, values))


def _added(mask: Array, part: slice, is_causal: bool) -> Array:
    """Join the mask and `is_causal` into what is added to the scores of these queries."""
    rows = mask[part]
    added = np.where(rows, 0, -np.inf) if rows.dtype == np.bool_ else rows.astype(np.float64)
    if is_causal:
        added[np.arange(rows.shape[1]) > np.arange(part.start, part.stop)[:, None]] = -np.inf
    return added


def attend_exactly(call: Call, query: Array, key: Array, value: Array, mask: Array | None) -> Exact:
    """Compute attention exactly, for one head and one block of queries at a time."""
    exact = Exact(call.format, call.shape, signed_zeros=False, scaled=False)
    *batch, length, width = call.shape
    if not key.shape[-2]:  # No key at all is like one that is masked.
        key, value, mask = np.zeros((1, key.shape[-1])), np.zeros((1, width)), np.array(False)
    heads = [np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (query, key, value)]
    masks = np.broadcast_to(True if mask is None else mask, (*batch, length, key.shape[-2]))
    sizes, done = np.empty(call.shape), 0
    for index in np.ndindex(*batch):
        queries, keys, values = (x[index].astype(np.float64) for x in heads)
        for part in chunks(length, _QUERIES):
            added = _added(masks[index], part, call.options["is_causal"])
            block = _Block(queries[part], keys, values, added, call.options["scale"])
            estimate, sizes[index][part] = block.estimate()
            start, done = done, done + len(added) * width
            exact.fill(slice(start, done), estimate.units(call.format))
    exact.scale_by(sizes)
    return exact
