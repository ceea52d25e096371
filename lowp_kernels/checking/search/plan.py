"""The list of changes that a search tries, and the input that each of them makes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from lowp_kernels.checking.declared import Declared
from lowp_kernels.checking.holdings import Function, Inputs
from lowp_kernels.checking.program import Program
from lowp_kernels.checking.search.axes import Axes
from lowp_kernels.checking.search.change import Change
from lowp_kernels.checking.search.integers import IntegerArguments
from lowp_kernels.checking.search.layouts import layout_changes
from lowp_kernels.checking.search.operands import Arguments, slots
from lowp_kernels.checking.search.probe import Probe
from lowp_kernels.checking.search.resizing import Resizer, resized_where
from lowp_kernels.checking.search.unread import unread_changes
from lowp_kernels.checking.search.values import number_changes, value_changes
from lowp_kernels.checking.search.weights import Weights

_MOST = {"values": 42, "integers": 12, "numbers": 8, "weights": 6, "sizes": 28, "layouts": 20}
"""How many changes of each family are tried. With at most four of unread places, that makes 120."""


class Plan:
    def __init__(self, kernel: Function, reference: Function, program: Program) -> None:
        self._program, declared = program, program.declared
        self.arguments = arguments = Arguments(kernel, reference, program.inputs, declared.fixed)
        self._probe = probe = Probe(reference, arguments)

        # What only the kernel reads may derive from other arguments, as packed weights do.
        ignored = [x for name, x in arguments.operands.items() if probe.ignores(name)]
        frozen = {length for x in ignored for length in x.shape}
        for x in ignored:
            del arguments.operands[x.name]
        numbers = [name for name, x in arguments.numbers.items() if type(x) is int]
        frozen |= {int(arguments.numbers[x]) for x in numbers if probe.ignores(x)} - {1}
        self._has_own_arguments = bool(ignored)
        has_own_integers = any(not x.format or "mask" in x.domain for x in ignored)

        self._has_mask = declared.where is not None and not callable(declared.where)
        self._keeps_integers = self._has_mask or has_own_integers or not probe.given
        self._integers = integers = IntegerArguments(arguments, probe)
        if self._keeps_integers:
            frozen |= {x.total for x in integers.by_name.values() if x.total}
        if has_own_integers:
            frozen |= {length for x in arguments.operands.values() for length in x.shape[:-1]}
        self._resizer = Resizer(arguments, integers, self._keeps_integers)
        self.axes = Axes(arguments, probe, integers, self._resizer, frozen)

    def lines(self, change: Change) -> list[str]:
        return [*self._resizer.lines(change.lengths), *change.lines]

    def _stays_in_the_domain(self, change: Change, lines: list[str], inputs: Inputs) -> bool:
        made = slots(inputs)
        return all(
            (x.is_list or made[x.name].dtype == x.array.dtype)
            and (change.kind == "unread places" or x.domain.admits(made[x.name]))
            for x in self.arguments.changed_by(lines)
        )

    def _declared(self, change: Change, lines: list[str]) -> Declared | None:
        """Give the declarations for a changed input, or None if an array `where` cannot follow."""
        declared, given = self._program.declared, self._probe.given
        if not (self._has_mask and change.lengths):
            return declared
        if not (given and (outcome := self._probe.outcome(lines))):
            return None
        # Integers that an axis does not run through were cut to fit it, and it may not be theirs.
        resized = {name for axis in change.lengths for name, _ in axis.members}
        if any(x.name not in resized for x in self.arguments.changed_by(lines) if not x.format):
            return None
        return replace(declared, where=resized_where(declared.where, given.shapes, outcome.shapes))

    def program(self, change: Change) -> Program | None:
        """Run a change's lines. Give None if the input that they make is not one to try."""
        lines, probe = self.lines(change), self._probe
        inputs = self.arguments.after(lines)
        if not self._stays_in_the_domain(change, lines, inputs):
            return None
        if change.must_matter and not probe.is_affected_by(lines):
            return None
        if probe.uses_the_host and change.lengths and not probe.outcome(lines):
            return None
        if not (declared := self._declared(change, lines)):
            return None
        return Program(inputs, grad=self._program.has_gradients, declared=declared)

    def _valid(self, changes: Iterable[Change]) -> Iterator[Change]:
        seen = set()
        for change in changes:
            if (lines := tuple(self.lines(change))) not in seen:
                seen.add(lines)
                if change.kind == "weights" or self.program(change):
                    yield change

    def changes(self, weights: Weights) -> list[Change]:
        """List the changes. Those that a kernel may not survive come last."""
        operands = list(self.arguments.operands.values())
        numbers = self.arguments.numbers.items()
        # An integer may state a length, or be one from which `where` derives.
        stated = {length for x in operands for length in x.shape} - {1}
        free = {
            name: x
            for name, x in numbers
            if type(x) is float or not (self._keeps_integers or x in stated)
        }
        families = {
            "values": value_changes(operands, self._has_own_arguments),
            "numbers": number_changes(free),
            "weights": weights.changes(),
            "layouts": layout_changes(operands),
            "sizes": self.axes.changes(),
            "integers": [] if self._keeps_integers else self._integers.changes(),
        }
        changes = [
            x for key, all_ in families.items() for x in islice(self._valid(all_), _MOST[key])
        ]
        is_ragged = bool(self.arguments.pinned_shapes) or any(
            not x.format or "mask" in x.domain for x in operands
        )
        if self._probe.given:
            changes += unread_changes(operands, self._probe, is_ragged)
        return changes
