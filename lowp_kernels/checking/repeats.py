"""A kernel's calls for a benchmark, which all start from the same input and the same state.

*State* is what the reference writes to, and a *cotangent* is the gradient that backward is given.
"""

from contextlib import ExitStack
from typing import Self

from lowp_kernels.checking.declared import is_within
from lowp_kernels.checking.holdings import Function, Holdings, module_of
from lowp_kernels.checking.pairing import counterparts
from lowp_kernels.checking.program import Program, is_variable, map_operands, operands
from lowp_kernels.checking.reference import Reference
from lowp_kernels.checking.state import Snapshot, Undo
from lowp_kernels.numbers import devices
from lowp_kernels.numbers.trees import copy_of, leaves


class Repeats:
    """Calls a kernel that has passed. Use it in a `with` block, which undoes the calls."""

    def __init__(self, kernel: Function, reference: Function, program: Program) -> None:
        self._kernel, self._program = kernel, program
        run, holdings = Reference(reference, program), Holdings(kernel, program.inputs)
        may_write = [*run.state, *program.declared.may_write]
        self.needs_reset = bool(may_write)
        """Whether `reset` must come before each call."""
        self._written = [x for x in operands(program.inputs) if is_within(x, may_write)]
        held = {name: x for name, x in holdings.arrays.items() if is_variable(x)}
        self._weights = held or run.variables()
        self._snapshots = [run.snapshot]
        if run.state:
            self._snapshots.append(own := Snapshot(holdings))
            own.keep(counterparts(run.holdings, run.snapshot.kept, holdings).values())
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(self._program.settings())
        self._stack.enter_context(Undo(module_of(self._kernel)))
        for snapshot in self._snapshots:
            self._stack.callback(snapshot.restore)
        self.reset()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def reset(self) -> None:
        """Put the state back, and make fresh copies of the input for the next call."""
        for snapshot in self._snapshots:
            snapshot.restore()
        self._inputs = map_operands(copy_of, self._program.inputs)
        self._cotangents = self._program.converted_cotangents()

    def call(self) -> None:
        """Call the kernel, and return once its GPU is idle."""
        results = self.launch()
        if devices.is_in_use():
            devices.wait_for(x for _, x in leaves((self._inputs, results), ""))

    def launch(self) -> object:
        """Call the kernel, and its backward pass if wanted. A GPU may still be at work after."""
        if not self._program.has_gradients:  # Nothing of ours is to add to a small kernel's time.
            return self._kernel(*self._inputs[0], **self._inputs[1])
        forward = self._program.forward(self._kernel, self._inputs, self._written)
        return self._program.backward(forward, self._weights, self._cotangents)
