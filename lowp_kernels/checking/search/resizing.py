"""The lines that give axes other lengths, and keep each operand within its domain."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lowp_kernels.checking.search.change import Axis
from lowp_kernels.checking.search.integers import IntegerArguments, Integers
from lowp_kernels.checking.search.operands import Arguments, Operand, subscript
from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.trees import map_leaves

_LONGEST_LITERAL = 4096
"""More integers than this are not written out in a line."""


def _grown_floats(x: Operand, axis: int, new: int) -> str:
    """Append copies that are each rolled and scaled in their own way, so that no two rows agree."""
    copies = -(-new // x.shape[axis])
    others = [other for other, length in enumerate(x.shape) if other != axis and length > 1]
    is_rigid = any(trait in x.domain for trait in ("sorted", "triangular", "symmetric"))
    step = "2 * i" if "equal pairs" in x.domain else "i"
    copy = f"{{lib}}.roll({{x}}, {step}, {others[-1]})" if others and not is_rigid else "{x}"
    if x.format and "whole" not in x.domain:
        copy += f" * (1 - i / {2 * copies})"
    grown = f"{{lib}}.concatenate([{copy} for i in range({copies})], {axis})"
    return x.assign(grown + subscript(axis, f":{new}"))


def _grown(x: Operand, axis: int, new: int) -> str:
    old, is_mask = x.shape[axis], "mask" in x.domain
    if "sorted" in x.domain and axis == len(x.shape) - 1:
        place = f"i * {old} // {new}"
    elif is_mask and axis:  # Padding stays at its end.
        place = f"min(i, {old - 1})"
    elif not is_mask and (x.format or x.array.itemsize == 1):
        return _grown_floats(x, axis, new)
    else:
        place = f"i % {old}"
    return x.assign("{x}" + subscript(axis, f"[{place} for i in range({new})]"))


def _of_array(x: Operand, lengths: Mapping[int, int]) -> Iterator[str]:
    lengths, last = dict(lengths), len(x.shape) - 1
    if "causal" in x.domain and lengths.get(last, 0) > x.shape[last]:
        steps = f"np.arange({lengths.pop(last)})"
        lengths.pop(last - 1, None)
        below, above = (f"({steps}[:, None] {sign} {steps}) * 1" for sign in "><")
        yield x.assign(f"{{x}}[..., {below}, {above}]")
    cuts = "".join(subscript(axis, f":{n}") for axis, n in lengths.items() if n < x.shape[axis])
    grown = [_grown(x, axis, n) for axis, n in lengths.items() if n > x.shape[axis]]
    yield from grown[:-1]
    yield (grown[-1] if grown else f"{x.name} = {x.name}") + cuts + x.dense()
    if x.domain.norm and (x.domain.norm[1] in lengths or not cuts):
        yield from x.renormalised()


def _valid_integers(x: Integers, values: Array, lengths: Mapping[Axis, int], vary: bool) -> Array:
    """Bring resized lengths or indices within the axes that they may refer to."""
    top, domain = x.top, x.operand.domain
    cut = (new for axis, new in lengths.items() if new < axis.length >= x.given.max())
    if x.role == "lengths":
        if vary and values.size > x.given.size:  # New samples get lengths of their own.
            new = values.reshape(-1)[x.given.size :]
            new[:] = np.maximum(new * np.linspace(0.75, 0.25, len(new)), 1)
        return np.minimum(values, min((top, *cut)))
    if "permutation" in domain:
        return values.argsort(-1, kind="stable").argsort(-1)
    # An index is below the length of its axis, so an axis as short as the largest is not that one.
    cut = (new for axis, new in lengths.items() if new < axis.length > x.given.max())
    bound = min((top + 1, *cut))
    values = np.where(values < 0, values, (values - x.bottom) % max(bound - x.bottom, 1) + x.bottom)
    if vary and "distinct" in domain and values.size <= bound - x.bottom:
        flat = values.reshape(-1)
        repeats = np.setdiff1d(np.flatnonzero(flat >= 0), np.unique(flat, return_index=True)[1])
        unused = np.setdiff1d(np.arange(x.bottom, min(bound, 2 * flat.size)), flat)
        flat[repeats] = unused[: len(repeats)]
        values = flat.reshape(values.shape)
    return np.sort(values) if "sorted" in domain else values


class Resizer:
    """Writes the lines for new lengths. With `keeps_integers`, old integers keep their values."""

    def __init__(
        self, arguments: Arguments, integers: IntegerArguments, keeps_integers: bool
    ) -> None:
        self._arguments, self._integers = arguments, integers.by_name
        self._keeps_integers = keeps_integers

    def _of_integers(
        self, x: Integers, own: Mapping[int, int], lengths: Mapping[Axis, int]
    ) -> Iterator[str]:
        plain = x.given
        for axis, new in own.items():
            plain = plain.take(np.arange(new) % plain.shape[axis], axis)
        valid = _valid_integers(x, plain.copy(), lengths, vary=not self._keeps_integers)
        if np.array_equal(valid, plain):
            yield from _of_array(x.operand, own) if own else ()
        elif valid.size <= _LONGEST_LITERAL or "distinct" in x.operand.domain:
            yield x.operand.literal(valid)
        else:
            yield from _of_array(x.operand, own)
            yield x.operand.assign("{x}.clip(None, {top})", top=valid.max())

    def lines(self, lengths: Mapping[Axis, int]) -> list[str]:
        lines: list[str] = []
        numbers = self._arguments.numbers
        for name, x in self._arguments.operands.items():
            own = {i: new for axis, new in lengths.items() for y, i in axis.members if y == name}
            integers = self._integers.get(name)
            if lengths and integers and integers.role in ("lengths", "indices"):
                lines += self._of_integers(integers, own, lengths)
            elif own:
                lines += _of_array(x, own)
        for axis, new in lengths.items():
            lines += (f"{name} = {new}" for name in axis.numbers)
            for integers in (self._integers[name] for name in axis.totals):
                values = integers.with_total(new)
                lines += integers.operand.literal(values), *integers.restated(values, numbers)
        return lines


def resized_where(
    where: object, before: Mapping[str, tuple[int, ...]], after: Mapping[str, tuple[int, ...]]
) -> Any:
    """Resize the masks of `where` as the results were, given the results' shapes.

    New samples count where those that they copy do. New places on any other axis may be padding, so
    they do not count.
    """
    pairs = [(before[name], after[name]) for name in before if name in after]

    def resized(given: Any) -> Array:
        mask = as_numpy(given, "where").astype(bool)
        for old, new in pairs:
            places = range(-mask.ndim, 0)
            if len(new) == len(old) >= mask.ndim and all(
                mask.shape[i] in (1, old[i]) for i in places
            ):
                for axis in (i for i in places if 1 < mask.shape[i] != new[i]):
                    mask = mask.take(np.arange(new[axis]) % old[axis], axis)
                    if axis != -len(old):
                        np.moveaxis(mask, axis, 0)[old[axis] :] = False
                break
        return mask

    return map_leaves(resized, where)
