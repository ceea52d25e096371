"""The *domain* of an array: the traits of its values, which every changed copy must have too.

Nothing else says which inputs a kernel is meant for. A trait that holds by chance costs the search
some inputs, but one that is missed gives a false alarm.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.numbers.formats import Array, Format
from lowp_kernels.numbers.trees import float_format

_Traits = Iterator[tuple[str, Callable[[Array], object]]]
_HIDING = -9000
"""A value below this hides a term from a softmax. This admits -10,000, rounded."""
_FEWEST_SORTED = 6
"""Fewer elements are too often in order by chance."""

NORMS: dict[str, Callable[[Array], Array]] = {
    "probabilities": lambda x: np.where(x < 0, np.nan, x),
    "log-probabilities": np.exp,
    "unit rows": np.square,
}
"""For each kind of normalised rows, the terms that sum to one."""


def values_of(x: Any) -> Array:
    """Give an array or a list as a NumPy array, in a format that NumPy can compute in."""
    values = as_numpy(x, "an argument")
    return values.astype(np.float32) if float_format(values) and values.itemsize < 4 else values


def _is_square(x: Array) -> bool:
    return x.ndim > 1 and x.shape[-1] == x.shape[-2]


def _is_causal(x: Array) -> bool:
    """Say whether each matrix has one value above its diagonal, one on it, and one below."""
    if not _is_square(x):
        return False
    rows, columns = np.arange(x.shape[-1])[:, None], np.arange(x.shape[-1])
    return np.array_equal(x, x[..., (rows > columns) * 1, (rows < columns) * 1])


def _has_equal_halves(x: Array) -> bool:
    first, second = np.array_split(x, 2, -1)
    return np.array_equal(first, second)


def _sums_to_one(kind: str, axis: int, fmt: Format, x: Array) -> bool:
    # An error in a logarithm grows with its size, and that is about 8 in a large vocabulary.
    tolerance = max(2.0**-fmt.precision, 1e-5) * (16 if kind == "log-probabilities" else 4)
    sums = NORMS[kind](x).sum(axis, dtype=np.float64)
    return bool((np.abs(sums - 1) < min(tolerance, 0.1)).all())


def _mask_traits(given: Array) -> _Traits:
    def shown(x: Array) -> Array:
        return np.atleast_1d(x > _HIDING if given.min() <= _HIDING else x != 0)

    yield "mask", lambda x: True
    # Either value may be the one that hides, and attention over a row with no key is undefined.
    yield "something in each row", lambda x: shown(x).any(-1).all()
    yield "a gap in each row", lambda x: not shown(x).all(-1).any()
    if _is_square(given) and given.min() != given.max():
        yield "causal", _is_causal
        yield "triangular", lambda x: not np.triu(shown(x), 1).any()


def _float_traits(given: Array, fmt: Format) -> _Traits:
    low, high = given.min(), given.max()
    yield "finite", lambda x: np.isfinite(x).all()
    yield "not negative", lambda x: (x >= 0).all()
    if high > 1:  # A scale or a variance, unlike a probability, has no edge at zero.
        yield "positive", lambda x: (x > 0).all()
    if low < 0:
        yield "not positive", lambda x: (x <= 0).all()
    # Signed values that stay far from 1 are only small, and log-gates have no lower bound.
    if high > 0 and (low >= 0 or max(high, -low) > 0.5):
        yield "within one", lambda x: (np.abs(x) <= 1).all()
    if low == high:
        return
    yield "whole", lambda x: (x == np.round(x)).all()
    yield "equal halves", _has_equal_halves
    yield "equal pairs", lambda x: np.array_equal(x[..., ::2], x[..., 1::2])
    if _is_square(given) and given.shape[-1] > 1:
        yield "triangular", lambda x: not (np.triu(x, 1).any() and np.tril(x, -1).any())
        yield "symmetric", lambda x: np.array_equal(x, x.swapaxes(-1, -2))


def _integer_traits(given: Array) -> _Traits:
    def are_distinct(x: Array) -> bool:
        return not ((np.diff(x := np.sort(x), axis=-1) == 0) & (x[..., 1:] >= 0)).any()

    if given.ndim and given.shape[-1] > 1 and given.itemsize > 1:
        yield "distinct", lambda x: are_distinct(x.reshape(-1))
        yield "distinct in rows", are_distinct
        yield "permutation", lambda x: (np.sort(x) == np.arange(x.shape[-1])).all()


class Domain:
    """The traits of one array, such as "not negative". Ask for one with `in`."""

    def __init__(self, array: Any) -> None:
        given = values_of(array)
        fmt = float_format(array) if hasattr(array, "dtype") else None
        self.is_constant = bool(given.min() == given.max())
        self.norm: tuple[str, int] | None = None
        """The key in `NORMS` that it has, with the axis."""
        is_binary = given.ndim and ((given == 0) | (given == 1)).all()
        if fmt:
            is_binary = is_binary and (not self.is_constant or (given.ndim > 1 and given.all()))
        else:  # Integers that are all zero may as well be indices.
            is_binary = given.dtype == bool or (is_binary and given.ndim > 1 and given.any())
        if is_binary or (fmt and given.min() <= _HIDING and given.max() < -_HIDING / 32):
            traits = list(_mask_traits(given))
        else:
            traits = list(_float_traits(given, fmt) if fmt else _integer_traits(given))
            if not self.is_constant and given.size >= _FEWEST_SORTED:
                traits.append(("sorted", lambda x: (x[..., 1:] >= x[..., :-1]).all()))
        with np.errstate(all="ignore"):
            self._traits = {name: holds for name, holds in traits if holds(given)}
            if given.ndim and given.shape[-1] == 1:
                self._traits.pop("sorted", None)
            if fmt and "mask" not in self:
                self._find_norm(given, fmt)

    def _find_norm(self, given: Array, fmt: Format) -> None:
        for axis in reversed(range(given.ndim)):
            for kind in NORMS if given.shape[axis] > 1 else ():
                if (holds := partial(_sums_to_one, kind, axis, fmt))(given):
                    self.norm, self._traits[kind] = (kind, axis), holds
                    return

    def __contains__(self, trait: str) -> bool:
        return trait in self._traits

    def drop(self, *traits: str) -> None:
        """Forget traits that are known to hold only by chance."""
        for trait in traits:
            self._traits.pop(trait, None)

    def admits(self, array: Any) -> bool:
        """Say whether another array has all the traits."""
        values = values_of(array)
        with np.errstate(all="ignore"):
            return all(holds(values) for holds in self._traits.values())
