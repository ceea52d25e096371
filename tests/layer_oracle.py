"""The layers' formulas in rationals, on finite operands. Nothing here uses the package.

Only exp, log and an irrational root come from MPFR. Equal exponents get equal powers, so a tie
cancels exactly, and the smallest term still counts.
"""

import math
from fractions import Fraction

import gmpy2
import numpy as np
from gmpy2 import mpq

from tests.oracle import array, round_fraction, wide

_PRECISE = gmpy2.context(precision=1500)
_WIDEST_GAP = 600


def rationals(x):
    return np.frompyfunc(mpq, 1, 1)(wide(x))


def rounded(values, dtype):
    values = np.asarray(values, object)
    exact = (Fraction(int(x.numerator), int(x.denominator)) for x in map(mpq, values.flat))
    return array([round_fraction(x, dtype) for x in exact], dtype).reshape(values.shape)


def _powers(exponents):
    """Of each, less the largest. A gap that no format can bridge is narrowed, to stay short."""
    distinct, depth, found = sorted(set(exponents), reverse=True), mpq(0), {}
    for above, own in zip([distinct[0], *distinct], distinct, strict=False):
        depth += min(above - own, _WIDEST_GAP)
        found[own] = mpq(_PRECISE.exp(-depth))
    return np.array([found[x] for x in exponents], object)


def _log_of_sum(row):
    return mpq(_PRECISE.log1p(_powers(row).sum() - 1))


def _root(x):
    if gmpy2.is_square(x.numerator) and gmpy2.is_square(x.denominator):
        return mpq(gmpy2.isqrt(x.numerator), gmpy2.isqrt(x.denominator))
    return mpq(_PRECISE.sqrt(x))


def softmax(x):
    return [powers / powers.sum() for powers in map(_powers, rationals(x))]


def log_softmax(x):
    return [row - row.max() - _log_of_sum(row) for row in rationals(x)]


def logsumexp(x, axis):
    return [row.max() + _log_of_sum(row) for row in rationals(x)]


def _centred(rows):
    return rows - rows.sum(axis=-1, keepdims=True) / rows.shape[-1]


def var(x, axis, correction):
    return (_centred(rationals(x)) ** 2).sum(axis=-1) / (x.shape[-1] - mpq(correction))


def _scaled(rows, eps):
    return np.array([row / _root((row**2).sum() / len(row) + mpq(eps)) for row in rows])


def layer_norm(x, normalized_shape, weight, bias, eps):
    return _scaled(_centred(rationals(x)), eps) * rationals(weight) + rationals(bias)


def rms_norm(x, normalized_shape, weight, eps):
    return _scaled(rationals(x), eps) * rationals(weight)


def group_norm(x, num_groups, weight, bias, eps):
    scaled = _scaled(_centred(rationals(x).reshape(len(x) * num_groups, -1)), eps).reshape(x.shape)
    return scaled * rationals(weight)[:, None] + rationals(bias)[:, None]


def matmul(a, b, dtype=None):
    return rationals(a) @ rationals(b)


def linear(x, weight, bias):
    return rationals(x) @ rationals(weight).T + rationals(bias)


def attention(query, key, value, mask, is_causal, scale):
    scores, values = rationals(query) @ rationals(key).T * mpq(scale), rationals(value)
    is_live = np.tri(*scores.shape, dtype=bool) | (not is_causal)
    if mask is not None and mask.dtype == bool:
        is_live &= mask
    elif mask is not None:
        scores += rationals(mask)
    found = np.zeros((len(query), value.shape[1]), object)
    for row in np.flatnonzero(is_live.any(axis=1)):
        powers = _powers(scores[row, is_live[row]])
        found[row] = powers @ values[is_live[row]] / powers.sum()
    return found


def activation(form, x):
    """One finite float's result, as a Fraction. `form` is silu, or gelu's `approximate`."""
    with gmpy2.context(precision=500):
        own = gmpy2.mpfr(max(-300, min(x, 300)))
        inner = own
        if form == "tanh":
            inner = 2 * gmpy2.sqrt(2 / gmpy2.const_pi()) * (own + own**3 * 44715 / 10**6)
        gate = (
            gmpy2.erfc(-own / gmpy2.sqrt(2)) / 2 if form == "none" else 1 / (1 + gmpy2.exp(-inner))
        )
        return Fraction(x) * Fraction(*map(int, max(gate, gmpy2.exp2(-400)).as_integer_ratio()))


def activated(form, x):
    def one(value):
        if value == 0 or not math.isfinite(value):
            return -0.0 if value == -math.inf else value
        return round_fraction(activation(form, value), x.dtype.name)

    return array(list(map(one, wide(x).tolist())), x.dtype)
