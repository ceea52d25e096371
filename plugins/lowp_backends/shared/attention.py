"""Attention, correctly rounded in the stages of decide.py.

Results are computed in float64 with an error bound. One is *open* if the bound cannot tell how it
rounds, and is then *settled* in MPFR. Operands are float32 or narrower, so their products are exact
in float64. `ROUNDING` and `LIBRARY` bound the relative error of one rounding and of one exp.

A few queries are taken at a time, so that memory grows with the sequence and not with its square.
Within this file `added` is the mask as numbers to add to the scores: minus infinity hides a key.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby

import gmpy2
import numpy as np

from lowp_backends.shared import Array, decide
from lowp_backends.shared.decide import LIBRARY, ROUNDING
from lowp_backends.shared.encode import encode
from lowp_backends.shared.limbs import exact_sums
from lowp_kernels.plugin import FORMATS, Format, ieee_arithmetic

_QUERIES = 64
"""How many queries are computed at once."""
_DEEPEST = 500.0
"""A key's *depth* is how far its score is below the best. A deeper key counts as this deep, with an
error as large as its weight. It is a rough choice: e^-500 times any float32 is a normal float64."""


def _settle(
    operands: Sequence[Array], scale: float, fmt: Format, row: int, columns: list[int]
) -> Iterator[float]:
    """Compute some columns of one query's result in MPFR."""
    query, key, value, added = operands
    live = added[row] > -np.inf
    scores = exact_sums(query[row] * key[live]) * gmpy2.mpq(scale)
    scores += np.array(list(map(gmpy2.mpq, added[row, live].tolist())), object)
    weights = list(map(gmpy2.exp, scores - scores.max()))
    total = gmpy2.fsum(weights)

    def compare(values: Sequence[float], y: gmpy2.mpq) -> int:
        """Return the sign of the true weighted mean of `values`, less y."""
        return decide.sign_of_series((gmpy2.mpq(x) - y for x in values), scores)

    for values in value[live][:, columns].T.tolist():
        mean = gmpy2.fsum([x * weight for x, weight in zip(values, weights, strict=True)]) / total
        yield decide.round_precise(mean, fmt, partial(compare, values))


def _enclose(operands: Sequence[Array], scale: float, fmt: Format) -> tuple[Array, Array]:
    """Compute in float64 with an error bound. Return the results, and which are open.

    The operands must be finite, but for the minus infinity that hides a key.
    """
    query, key, value, added = operands
    is_live = added > -np.inf
    scores = np.where(is_live, query @ key.T * scale + added, -np.inf)
    # `errors` bounds in turn the error of each score, of its depth, and of its weight.
    errors = np.abs(query) @ np.abs(key).T * (abs(scale) * (key.shape[1] + 1)) + np.abs(scores)
    errors = np.where(is_live, errors * ROUNDING, 0)
    best = scores.argmax(axis=1, keepdims=True)
    depth = np.take_along_axis(scores, best, 1) - scores
    errors += np.take_along_axis(errors, best, 1) + depth * ROUNDING
    # An error d in an exponent is a relative one of e^d - 1, and 1.01 covers rounding that bound.
    errors = np.where(depth - errors > _DEEPEST + 1, 1, np.expm1(errors) * 1.01 + LIBRARY)
    np.put_along_axis(errors, best, 0, 1)  # The best key's weight is exactly 1.
    weights = np.where(is_live, np.exp(-np.minimum(depth, _DEEPEST)), 0)
    errors = np.where(is_live, weights * (errors + (len(key) + 2) * ROUNDING), 0)
    total = np.maximum(weights.sum(axis=1, keepdims=True), 1)  # Below 1 only with no live key.
    mean = weights @ value / total
    drift = errors.sum(axis=1, keepdims=True) / total  # The relative error of the total.
    # While the drift is under 0.25, doubling the first-order error covers the higher orders.
    margin = 2 * (errors @ np.abs(value) / total + np.abs(mean) * drift)
    return decide.enclosed(np.nan_to_num(mean), np.where(drift < 0.25, margin, np.inf), fmt)


@ieee_arithmetic()
def _of_queries(
    head: Sequence[Array], mask: Array | None, rows: Array, is_causal: bool, scale: float
) -> Array:
    """Compute these rows of one head's result. `head` is its query, key and value."""
    fmt = FORMATS[head[0].dtype.name]
    query, key, value = (x.astype(np.float64) for x in (head[0][rows], *head[1:]))
    added = np.zeros((len(rows), len(key)))
    if mask is not None:
        mask = mask[rows]
        added += np.where(mask, 0, -np.inf) if mask.dtype == np.bool_ else mask.astype(np.float64)
    if is_causal:
        added[np.arange(len(key)) > rows[:, None]] = -np.inf
    special = np.zeros((len(rows), value.shape[1]))  # The results that are infinite or NaN.
    if not all(np.isfinite(x).all() for x in (query, key, value, added.clip(0))):
        # Find what infinities and NaNs give, and then zero them for the finite computation. Such a
        # value reaches each query that sees its key. A score of NaN or +inf makes a whole row NaN.
        products = decide.ieee_product(query, key.T)
        scores = np.where(np.isfinite(products), 0, products) * scale + added
        added[scores == -np.inf] = -np.inf
        is_live = added != -np.inf
        for kind in (np.inf, -np.inf, np.nan):
            is_kind = np.isnan(value) if np.isnan(kind) else value == kind
            special += np.where(is_live @ is_kind, kind, 0)
        special[(is_live & ~np.isfinite(scores)).any(axis=1)] = np.nan
        added[~np.isfinite(added)] = -np.inf
        query, key, value = (np.where(np.isfinite(x), x, 0) for x in (query, key, value))
    operands = query, key, value, added
    rounded, is_open = _enclose(operands, scale, fmt)
    is_special = special != 0
    rounded[is_special] = encode(special[is_special], fmt)
    settle = partial(_settle, operands, scale, fmt)
    return decide.settle_open(rounded, is_open & ~is_special, settle, fmt)


def write_queries(
    out: Array,
    numbers: Iterable[int],
    operands: Sequence[Array],
    mask: Array | None,
    is_causal: bool,
    scale: float,
) -> None:
    """Compute the rows of the result that have these numbers, which count through all its heads.

    `operands` are the query, the key and the value. They and the mask broadcast to the heads.
    """
    batch, length = out.shape[:-2], out.shape[-2]
    operands = [np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in operands]
    if mask is not None:
        mask = np.broadcast_to(mask, (*batch, length, operands[1].shape[-2]))
    places = (divmod(number, length) for number in sorted(numbers))
    for (head, _), group in groupby(places, lambda place: (place[0], place[1] // _QUERIES)):
        index = np.unravel_index(head, batch)
        rows = np.array([row for _, row in group])
        parts = [x[index] for x in operands]
        head_mask = None if mask is None else mask[index]
        out[index][rows] = _of_queries(parts, head_mask, rows, is_causal, scale)
