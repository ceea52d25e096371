"""Attention, a few queries at a time, so that memory grows with the sequence and not its square."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import gmpy2
import numpy as np

from lowp_backends.numpy import decide
from lowp_backends.numpy.decide import LIBRARY, ROUNDING
from lowp_backends.numpy.encode import Array, encode
from lowp_backends.numpy.limbs import exact_sums
from lowp_backends.numpy.products import ieee_product
from lowp_kernels.plugin import BUILT_IN, FORMATS, Backend, Format, ieee_arithmetic

_QUERIES = 64
_DEEPEST = 500.0
"""A key further below the best counts as this far, with an error as large as its weight."""


def _settle(
    operands: Sequence[Array], scale: float, fmt: Format, row: int, columns: list[int]
) -> Iterator[float]:
    query, key, value, added = operands
    live = added[row] > -np.inf
    scores = exact_sums(query[row] * key[live]) * gmpy2.mpq(scale)
    scores += np.array(list(map(gmpy2.mpq, added[row, live].tolist())), object)
    weights = list(map(gmpy2.exp, scores - scores.max()))
    total = gmpy2.fsum(weights)

    def compare(values: Sequence[float], y: Any) -> int:
        return decide.sign_of_series((gmpy2.mpq(x) - y for x in values), scores)

    for values in value[live][:, columns].T.tolist():
        mean = gmpy2.fsum([x * weight for x, weight in zip(values, weights, strict=True)]) / total
        yield decide.round_precise(mean, fmt, partial(compare, values))


def _enclose(operands: Sequence[Array], scale: float, fmt: Format) -> tuple[Array, Array]:
    """The operands are finite, but for the minus infinity that masks a key."""
    query, key, value, added = operands
    is_live = added > -np.inf
    scores = np.where(is_live, query @ key.T * scale + added, -np.inf)
    errors = np.abs(query) @ np.abs(key).T * (abs(scale) * (key.shape[1] + 1)) + np.abs(scores)
    errors = np.where(is_live, errors * ROUNDING, 0)
    best = scores.argmax(axis=1, keepdims=True)
    depth = np.take_along_axis(scores, best, 1) - scores
    errors += np.take_along_axis(errors, best, 1) + depth * ROUNDING
    errors = np.where(depth - errors > _DEEPEST + 1, 1, np.expm1(errors) * 1.01 + LIBRARY)
    np.put_along_axis(errors, best, 0, 1)
    weights = np.where(is_live, np.exp(-np.minimum(depth, _DEEPEST)), 0)
    errors = np.where(is_live, weights * (errors + (len(key) + 2) * ROUNDING), 0)
    total = np.maximum(weights.sum(axis=1, keepdims=True), 1)
    mean, drift = weights @ value / total, errors.sum(axis=1, keepdims=True) / total
    margin = 2 * (errors @ np.abs(value) / total + np.abs(mean) * drift)
    return decide.enclosed(np.nan_to_num(mean), np.where(drift < 0.25, margin, np.inf), fmt)


@ieee_arithmetic()
def of_queries(
    head: Sequence[Array], mask: Array | None, rows: Array, is_causal: bool, scale: float
) -> Array:
    """These rows of the result of one head, which is its query, key and value."""
    fmt = FORMATS[head[0].dtype.name]
    query, key, value = (x.astype(np.float64) for x in (head[0][rows], *head[1:]))
    added = np.zeros((len(rows), len(key)))
    if mask is not None:
        own = mask[rows]
        added += np.where(own, 0, -np.inf) if own.dtype == np.bool_ else own.astype(np.float64)
    if is_causal:
        added[np.arange(len(key)) > rows[:, None]] = -np.inf
    special = np.zeros((len(rows), value.shape[1]))
    if not all(np.isfinite(x).all() for x in (query, key, value, added.clip(0))):
        products = ieee_product(query, key.T)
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
    rounded[special != 0], is_open[special != 0] = encode(special[special != 0], fmt), False
    return decide.with_open_settled((rounded, is_open), partial(_settle, operands, scale, fmt), fmt)


def broadcast_heads(*operands: Array, mask: Array | None) -> tuple[list[Array], Array | None]:
    """The query, key and value with the same batch axes, and the mask with the scores' shape."""
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
    heads = [np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in operands]
    scores = *heads[0].shape[:-1], heads[1].shape[-2]
    return heads, None if mask is None else np.broadcast_to(mask, scores)


def settle_queries(
    out: Array,
    numbers: Iterable[int],
    operands: Sequence[Any],
    mask: Array | None,
    is_causal: bool,
    scale: float,
) -> None:
    """Write these rows of the result, which are counted through all its heads."""
    (heads, mask), length = broadcast_heads(*operands, mask=mask), out.shape[-2]
    for (head, _), rows in groupby(sorted(numbers), lambda row: (row // length, row // _QUERIES)):
        index, queries = np.unravel_index(head, out.shape[:-2]), np.array(list(rows)) % length
        own = None if mask is None else mask[index]
        out[index][queries] = of_queries([x[index] for x in heads], own, queries, is_causal, scale)


def _attention(
    query: Array, key: Array, value: Array, mask: Array | None, *, is_causal: bool, scale: float
) -> Array:
    heads, mask = broadcast_heads(query, key, value, mask=mask)
    out = np.zeros((*heads[0].shape[:-1], value.shape[-1]), query.dtype)
    for index in np.ndindex(out.shape[:-2]) if key.shape[-2] else ():
        head, own = [x[index] for x in heads], None if mask is None else mask[index]
        for start in range(0, out.shape[-2], _QUERIES):
            rows = np.arange(start, min(start + _QUERIES, out.shape[-2]))
            out[index][rows] = of_queries(head, own, rows, is_causal, scale)
    return out


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["attention"], dtypes=decide.LAYER_FORMATS, exact=True)(_attention)
