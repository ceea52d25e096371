"""Finds which axes of the operands belong together, and chooses other lengths for them.

Equal lengths may be a coincidence, as in a product of square matrices. Axes belong together if the
reference accepts another length only for all of them at once. A *part* is a few axes that are known
to belong together.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice

from lowp_kernels.checking.search.change import Axis, Change, in_turns
from lowp_kernels.checking.search.integers import IntegerArguments
from lowp_kernels.checking.search.operands import Arguments, Operand
from lowp_kernels.checking.search.probe import Probe
from lowp_kernels.checking.search.resizing import Resizer

_Part = tuple[tuple[str, int], ...]
_MOST_PROBES = 64
"""For each length. It covers all the subsets of six parts."""
_MOST_ELEMENTS = 1 << 22
"""An input grows to this many elements, or by a quarter if that is more."""
_LONGEST_SEQUENCE = 4096
"""No axis but the last grows severalfold past this, as attention's memory goes with its square."""


def _blocked_lengths(operands: Sequence[Operand]) -> Iterator[int]:
    """Yield the lengths of rows that have a scale for each block. A kernel may know their ratio."""
    for x in operands:
        for y in operands:
            if len(x.shape) > 1 and x.shape[:-1] == y.shape[:-1]:
                long, short = x.shape[-1], y.shape[-1]
                is_scale = x.format != y.format or "not negative" in y.domain
                if is_scale and long > short > 1 and long % short == 0:
                    yield from (long, short)


class Axes:
    """The axes that can be resized. Those with a `frozen` length stay as they are."""

    def __init__(
        self,
        arguments: Arguments,
        probe: Probe,
        integers: IntegerArguments,
        resizer: Resizer,
        frozen: Collection[int],
    ) -> None:
        self._arguments, self._probe, self._resizer = arguments, probe, resizer
        self._groupings = {name: x for name, x in integers.by_name.items() if x.total}
        arrays = [x for x in arguments.operands.values() if not x.is_list]
        self._operands = {x.name: x for x in arrays if x.name not in self._groupings}
        # Whatever has one entry for each group keeps its length, as the groups keep their number.
        counts = [
            len(x.given) - (x.role == "offsets" and not x.given[0])
            for x in self._groupings.values()
        ]
        self._members: dict[int, list[tuple[str, int]]] = defaultdict(list)
        for x in self._operands.values():
            for axis, length in enumerate(x.shape):
                self._members[length].append((x.name, axis))
        lengths = set(self._members) - {1, *frozen, *counts, *_blocked_lengths(arrays)}
        self.found = [x for length in sorted(lengths, reverse=True) for x in self._split(length)]
        if 1 not in frozen:
            self.found = [*self._of_length_one(), *self.found]

    def _axis(self, length: int, parts: Collection[_Part]) -> Axis:
        members = tuple(chain.from_iterable(parts))
        # Of several axes with the length that groups add up to, the first is taken to be theirs.
        is_first = self._members[length][0] in members
        totals = [name for name, x in self._groupings.items() if x.total == length and is_first]
        return Axis(length, members, tuple(totals))

    def _accepts(self, axis: Axis, length: int) -> bool:
        return self._probe.is_affected_by(self._resizer.lines({axis: length}))

    def _trial_lengths(self, length: int) -> list[int]:
        """Give a shorter and a longer length, which keep as many of its factors as they can."""
        shorter, longer = (
            (length // 2, 2 * length) if length <= 256 else (length - 128, length + 128)
        )
        return [shorter, longer] if shorter > 1 else [longer]  # A length of 1 would broadcast.

    def _parts(self, length: int, joins_alike: bool) -> list[_Part]:
        """Join the two axes of a causal mask, and leading axes of one rank, as in q, k and v."""
        parts = defaultdict(list)
        for name, axis in self._members[length]:
            x = self._operands[name]
            key: tuple[object, int] = name, axis
            is_matrix = any(trait in x.domain for trait in ("causal", "triangular", "symmetric"))
            if is_matrix and axis >= len(x.shape) - 2:
                key = name, -1
            elif joins_alike and len(x.shape) > 2 and axis < len(x.shape) - 1:
                key = len(x.shape), axis
            parts[key].append((name, axis))
        return list(map(tuple, parts.values()))

    def _separable(self, length: int, parts: list[_Part]) -> Iterator[Axis]:
        """Yield the smallest sets of parts that can change alone, and take them out of `parts`."""
        subsets = (x for n in range(1, len(parts)) for x in combinations(tuple(parts), n))
        for subset in islice(subsets, _MOST_PROBES):
            if set(subset) < set(parts):
                axis = self._axis(length, subset)
                # A loop over one operand's steps would accept a longer second one, but no shorter.
                # Operands with results of their own, as q and k in RoPE, accept anything.
                trials = (self._resizer.lines({axis: new}) for new in self._trial_lengths(length))
                if all(map(self._probe.is_affected_throughout, trials)):
                    parts[:] = [part for part in parts if part not in subset]
                    yield axis

    def _split(self, length: int) -> list[Axis]:
        found = list(self._separable(length, parts := self._parts(length, joins_alike=True)))
        names = [name for name, _ in self._members[length]]
        if not found and len(set(names)) < len(names):
            found = list(self._separable(length, parts := self._parts(length, joins_alike=False)))
        rest = self._axis(length, parts)
        numbers = self._arguments.numbers.items()
        stating = tuple(name for name, x in numbers if type(x) is int and x == length)
        for axis in (rest, rest._replace(numbers=stating)):
            if any(self._accepts(axis, new) for new in self._trial_lengths(length)):
                return [*found, axis]
        return found

    def _grows_like_a_batch(self, axis: Axis) -> bool:
        """Say whether the reference accepts it, and no result grows along two axes by broadcast."""
        given, grown = self._probe.given, self._probe.outcome(self._resizer.lines({axis: 2}))
        if not (given and grown) or grown == given or grown.shapes.keys() != given.shapes.keys():
            return False
        pairs = (zip(x, grown.shapes[name], strict=False) for name, x in given.shapes.items())
        return all(sum(old != new for old, new in shapes) <= 1 for shapes in pairs)

    def _of_length_one(self) -> Iterator[Axis]:
        """Yield a batch of 1. It grows in all the operands that can, lest some broadcast."""
        shapes = {name: x.shape for name, x in self._operands.items()}
        if not (ones := self._members[1]) or any(1 in x for x in self._arguments.pinned_shapes):
            return
        rank, largest = max(map(len, shapes.values())), max(x.size for x in self._operands.values())
        inner = {axis for name, axis in ones if 0 < axis < len(shapes[name]) - 1}
        for place in [0, *inner] if len(inner) == 1 else [0]:
            # A weight of a lower rank has no batch, so it may have the heads on an earlier axis.
            earliest = {name: max(place - rank + len(x), 0) for name, x in shapes.items()}
            latest = {name: axis for name, axis in ones if earliest[name] <= axis <= place}
            members = list(latest.items())
            members.sort(key=lambda member: len(shapes[member[0]]))
            # If the main operands have other lengths there, it is an axis that only broadcasts.
            others = (x for name, x in self._operands.items() if name not in latest)
            if not members or any(len(x.shape) == rank and x.size == largest for x in others):
                continue
            lesser = [x for x in members if len(shapes[x[0]]) < rank]
            for left_out in chain([()], *(combinations(lesser, n) for n in (1, 2))):
                axis = Axis(1, tuple(x for x in members if x not in left_out))
                if axis.members and self._grows_like_a_batch(axis):
                    yield axis
                    break

    def _fits(self, lengths: Mapping[Axis, int]) -> bool:
        sizes = {name: x.size for name, x in self._operands.items()}
        limit = max(_MOST_ELEMENTS, 1.25 * sum(sizes.values()))
        for axis, new in lengths.items():
            for name, _ in axis.members:
                sizes[name] = sizes[name] * new // axis.length
        return sum(sizes.values()) <= limit

    def _new_lengths(self, axis: Axis) -> list[int]:
        if (old := axis.length) == 1:
            return [2, 3]
        is_last = all(i == len(self._operands[name].shape) - 1 for name, i in axis.members)
        # Short axes grow the most, to get past a kernel's first block.
        multiples = (old * factor for factor in range(min(max(256 // old, 4), 16), 1, -1))
        fitting = (
            x for x in multiples if self._fits({axis: x}) and (is_last or x <= _LONGEST_SEQUENCE)
        )
        # One more than a power of two leaves a kernel's last block with a single element.
        past_a_block = (1 << (old - 1).bit_length()) + 1
        lengths = old + 1, next(fitting, old + 1), 1, old - 1, past_a_block, old // 2
        return [x for x in dict.fromkeys(lengths) if self._fits({axis: x})]

    def changes(self) -> list[Change]:
        return in_turns(
            [Change("sizes", lengths={axis: new}) for new in self._new_lengths(axis)]
            for axis in self.found
        )
