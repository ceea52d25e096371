"""What the integers among the arguments mean, and changes that keep that meaning.

*Sizes* and *offsets* cut an axis into groups. *Lengths* count the elements of an axis that are in
use, and *indices* pick some. A *mark* is an index with a meaning of its own, as -100 in a loss.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Literal

import numpy as np

from lowp_kernels.checking.program import operands
from lowp_kernels.checking.search.change import Change, in_turns
from lowp_kernels.checking.search.operands import Arguments, Operand
from lowp_kernels.checking.search.probe import Outcome, Probe
from lowp_kernels.numbers.formats import Array

Role = Literal["sizes", "offsets", "lengths", "indices", "data"]
_USUAL_MARKS = -100, -1
_MOST_MARKS = 2  # This cap and the next only bound the time.
_MOST_AXES = 4
_LOOKUPS = {"cross_entropy", "nll_loss", "embedding", "embedding_bag", "one_hot"}
"""Functions of torch whose indices may repeat, and may be 0."""
_BY_CHANCE = "distinct", "distinct in rows", "permutation"


class Integers:
    """One operand of integers. `lengths` are those of the axes of all other arrays, in order."""

    def __init__(self, operand: Operand, probe: Probe, lengths: Sequence[int]) -> None:
        self.operand, self._probe, self._axes = operand, probe, lengths
        self.given = given = operand.values()
        self._first = (0,) * given.ndim
        self.top = int(given.max())
        """The largest value that is known to be valid."""
        self.bottom = int(given.min() > 0)
        """The smallest. Indices that lack 0 may have reserved it, as CTC's have for the blank."""
        self.role: Role = self._role_of_a_list() or "data"
        is_packed = given.itemsize == 1 or given.min() < min(_USUAL_MARKS)
        if self.role == "data" and not (is_packed or operand.is_list):
            self.role = self._lengths_or_indices()
        if self.role in ("sizes", "offsets", "lengths"):
            operand.domain.drop(*_BY_CHANCE, "sorted")

    def _role_of_a_list(self) -> Role | None:
        given = self.given
        if given.ndim != 1 or len(given) < 2 or given.min() < 0:
            return None
        if "permutation" in self.operand.domain:
            return None
        steps = np.diff(given)
        if steps.min() >= 0 and steps.any():
            # Offsets may lack the first or the last, but one that repeats from 0 up is a label.
            is_label = steps.max() <= 1
            if not is_label and (given[0] == 0 or given[-1] in self._axes):
                return "sizes" if given[0] and given.sum() in self._axes else "offsets"
        # Among many small labels, the sum may equal a length by chance.
        return "sizes" if given.sum() in self._axes and given.max() > 1 else None

    def _with_first(self, value: int) -> list[str]:
        if not self._first:
            return [self.operand.literal(np.array(value))]
        return [self.operand.put([str(list(self._first))], value)]

    def _outcome(self, value: int) -> Outcome | None:
        with suppress(OverflowError, RuntimeError):  # The format does not hold the value.
            return self._probe.outcome(self._with_first(value))
        return None

    def _lengths_or_indices(self) -> Role:
        """Find how far the values may go, from the shortest axis that they could refer to."""
        for length in [x for x in self._axes if x >= self.top][:_MOST_AXES]:
            if role := self._role_along(length):
                return role
        return "indices"

    def _role_along(self, length: int) -> Role | None:
        """Say what the values are to an axis of this length, or None if they go on past its end."""
        full, before = self._outcome(length), self._outcome(length - 1)
        # Code that compares with each valid index in turn takes all the others alike.
        is_length = full and full not in (before, self._outcome(-1))
        # Past a full length nothing more is read, where an index picks something else or raises.
        is_last_index = length + 1 in self._axes and not self._outcome(length + 1)
        has_end = self._outcome(length + 1) in (full, None) and not is_last_index
        if is_length and has_end and self.given.min() >= 0:
            self.top = length
            return "lengths"
        if is_length:
            return None
        if before and before != self._outcome(length - 2):
            self.top = max(self.top, length - 1)
        return "indices"

    @property
    def total(self) -> int | None:
        """The length of the axis that sizes or offsets cut up."""
        if self.role == "offsets":
            return next((x for x in self._axes if x >= self.given[-1]), None)
        return int(self.given.sum()) if self.role == "sizes" else None

    def _ends(self) -> Array:
        return np.cumsum(self.given) if self.role == "sizes" else self.given.copy()

    def _from_ends(self, ends: Array) -> Array:
        return np.diff(ends, prepend=0) if self.role == "sizes" else ends

    def with_total(self, total: int) -> Array:
        """Give sizes or offsets that cut an axis of another length in the same proportions."""
        assert self.total
        return self._from_ends(self._ends().astype(np.int64) * total // self.total)

    def longest(self, values: Array) -> int:
        """Give the longest group or length, which a Python integer may state too."""
        return int((np.diff(values, prepend=0) if self.role == "offsets" else values).max())

    def _groupings(self) -> Iterator[Array]:
        """Yield an empty group in the middle, first and last, and then one of a single element."""
        ends = self._ends()
        first = int(self.role == "offsets" and ends[0] == 0)
        if len(ends) - first < 2:
            return
        starts, middle = np.append(0, ends), (first + len(ends) - 1) // 2
        moves = (middle, starts[middle]), (first, 0), (-2, ends[-1]), (first, 1)
        for place, end in moves:
            moved = ends.copy()
            moved[place] = end
            if (np.diff(moved) >= 0).all():
                yield self._from_ends(moved)

    def _other_lengths(self) -> Iterator[Array]:
        """Yield ragged lengths, from full to 1 and back, and then all of 1 and all full."""
        ragged = np.linspace(self.top, 1, self.given.size).round().astype(int)
        for values in (ragged, ragged[::-1], np.ones_like(ragged), np.full_like(ragged, self.top)):
            yield values.reshape(self.given.shape)

    def means_something(self, mark: int) -> bool:
        """Say whether the reference has a rule for a value that is no valid index."""

        def as_valid_index(value: int) -> list[Outcome | None]:
            wrapped = {value % length for length in self._axes if length > self.given.max()}
            return list(map(self._outcome, {0, self.top, *sorted(wrapped)[:4]}))

        neighbour = mark + (1 if mark > 0 else -1)
        marked, far = self._outcome(mark), self._outcome(max(self._axes, default=0) + abs(mark) + 2)
        if not marked or marked in (far, *as_valid_index(mark)):
            return False
        # A position that enters a formula gives a new result for every value.
        return self._outcome(neighbour) in (None, marked, far, *as_valid_index(neighbour))

    def _marks(self, named: Sequence[int]) -> list[int]:
        if self.given.min() < 0:
            return [int(self.given.min())]
        marks: dict[object, int] = {}
        for mark in dict.fromkeys((*named, *_USUAL_MARKS)):
            is_valid = 0 <= mark <= self.top or self.means_something(mark)
            if is_valid and (outcome := self._outcome(mark)):
                marks.setdefault(outcome.digests, mark)
        return list(marks.values())[:_MOST_MARKS]

    def _of_indices(self, named: Sequence[int]) -> Iterator[list[str]]:
        x = self.operand
        for mark in self._marks(named):
            yield self._with_first(mark)
            if x.shape and len(self.given) > 2:
                yield [x.put(["[1::2]"], mark)]
        yield from map(self._with_first, (self.top, self.bottom))
        if x.size > 1:
            yield [x.assign("{x} * 0 + {top}", top=self.given.max())]
            yield [x.assign("{lib}.roll({x}, 1, -1)")]

    def edits(self, named: Sequence[int], numbers: Mapping[str, float]) -> Iterator[list[str]]:
        """Yield the lines of each change. `named` are the integers that the reference names."""
        if self.role == "indices":
            yield from self._of_indices(named)
        elif self.role != "data":
            for values in self._other_lengths() if self.role == "lengths" else self._groupings():
                yield [self.operand.literal(values), *self.restated(values, numbers)]

    def restated(self, values: Array, numbers: Mapping[str, float]) -> list[str]:
        """Write lines that keep a number such as `max_seqlen` true of new values."""
        old, new = self.longest(self.given), self.longest(values)
        stating = (name for name, x in numbers.items() if type(x) is int and old <= x < new)
        return [f"{name} = {new}" for name in stating if old > 1]


class IntegerArguments:
    """All the operands that are integers or masks."""

    def __init__(self, arguments: Arguments, probe: Probe) -> None:
        self._arguments, self._probe = arguments, probe
        arrays = operands(arguments.inputs) | probe.holdings.arrays
        self.by_name: dict[str, Integers] = {}
        for name, x in arguments.operands.items():
            if not x.format and "mask" not in x.domain:
                shapes = [y.shape for other, y in arrays.items() if other != name]
                lengths = {length for shape in shapes for length in shape if length > 1}
                self.by_name[name] = Integers(x, probe, sorted(lengths))
        indices = [x for x in self.by_name.values() if x.role == "indices"]
        if len(indices) == 1 and any(name in _LOOKUPS for name, _, _ in self._calls):
            indices[0].operand.domain.drop(*_BY_CHANCE, "sorted")
            indices[0].bottom = 0

    @cached_property
    def _calls(self) -> list[tuple[str, Sequence[object], dict[str, object]]]:
        return self._probe.calls()

    def _named(self) -> list[int]:
        """List the integers that the reference ignores, pads with, or compares for equality."""
        named: list[object] = []
        compared: list[object] = list(self._arguments.numbers.values())
        for name, args, options in self._calls:
            named += (options.get(key) for key in ("ignore_index", "padding_idx"))
            compared += args[1:2] if name.strip("_") in ("eq", "ne") else ()
        if any(x.bottom for x in self.by_name.values() if x.role == "indices"):
            compared = [x for x in compared if x != 0]
        named += compared
        return [x for x in dict.fromkeys(named) if type(x) is int][: 2 * _MOST_MARKS]

    def _of_masks(self) -> Iterator[Change]:
        """Hide the end of the first sample, where a mask hides nothing."""
        for x in self._arguments.operands.values():
            if "mask" in x.domain and x.domain.is_constant and len(x.shape) > 1 < x.shape[-1]:
                end = f"[0, ..., {(x.shape[-1] + 1) // 2}:]"
                yield Change("lengths", [x.put([end], int(not x.values().any()))])

    def changes(self) -> list[Change]:
        named = self._named() if any(x.role == "indices" for x in self.by_name.values()) else []
        each = (
            [
                Change("indices" if x.role == "indices" else "lengths", y, must_matter=True)
                for y in x.edits(named, self._arguments.numbers)
            ]
            for x in self.by_name.values()
        )
        return in_turns([*each, self._of_masks()])
