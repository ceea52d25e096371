"""The search for an input that breaks a kernel, which `lk.check` makes with `search=True`.

Each change of the input is a line of Python, so the lines that are printed are those that ran.
The first change that fails is *shrunk*: its sizes are halved for as long as it still fails.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from lowp_kernels.checking.check import Trial, check_and_time, check_once
from lowp_kernels.checking.declared import Declared
from lowp_kernels.checking.holdings import Function, Inputs
from lowp_kernels.checking.program import Program, operands
from lowp_kernels.checking.verdict import Check
from lowp_kernels.numbers.arrays import is_tensor
from lowp_kernels.numbers.trees import float_format, map_leaves

_SLACK = 3.0
"""Rounding errors line up on these inputs, so the check's limits are this many times as wide."""
_MOST_SIZES = 4  # Only the longest axes are resized. This cap and the next just bound the time.
_MOST_SHRINKS = 24
# Large and small values, a mean far from zero, positive values, an outlier at either end of a row,
# constant rows, and zeros. The numbers are rough choices. `* 1` makes a copy to write to.
_VALUES = (
    "{x} = {x} * 64",
    "{x} = {x} / 1024",
    "{x} = {x} + 1000",
    "{x} = {x} - 1000",
    "{x} = {x} / 8 + 1000",
    "{x} = abs({x}) + 1",
    "{x} = {x} * 1; {x}[..., 0] = 300",
    "{x} = {x} * 1; {x}[..., -1] = 300",
    "{x} = {x} * 0 + {x}[..., :1]",
    "{x} = {x} * 0",
)
_LAYOUTS = {
    "{x} = {x}.swapaxes(-1, -2).{dense}().swapaxes(-1, -2)": 2,
    "{x} = {x}.swapaxes(1, -1).{dense}().swapaxes(1, -1)": 3,
    "{x} = {x}.{repeat}(2, -1)[..., ::2]": 1,
}
"""Transposed, channels-last and with gaps, each with the fewest axes that it needs."""


class _Change(NamedTuple):
    lines: Sequence[str]
    sizes: Mapping[int, int]
    """The new length for each old one. Equal axes mostly must match, so they change together."""
    may_be_refused: bool
    """A kernel may refuse another shape or layout, as long as it does so with an exception."""


def _line(template: str, name: str, operand: object) -> str:
    """Fill in a template for one operand, with the method names of its kind of array."""
    if is_tensor(operand):
        return template.format(x=name, dense="contiguous", repeat="repeat_interleave")
    return template.format(x=name, dense="copy", repeat="repeat")


class _Search:
    def __init__(self, kernel: Function, reference: Function, inputs: Inputs, grad: bool) -> None:
        self._kernel, self._reference, self._inputs, self._grad = kernel, reference, inputs, grad
        # Names are expressions, such as `args[0]` or `args[1][0]`. A line can assign only to an
        # argument itself, which has one subscript, and not to an array inside one.
        self._operands = {
            name: x
            for name, x in operands(inputs).items()
            if name.count("[") == 1 and name.endswith("]") and x.ndim
        }
        sizes = {size for x in self._operands.values() for size in x.shape if size > 1}
        self._sizes = sorted(sizes, reverse=True)

    def _changes(self) -> Iterator[_Change]:
        floats = {name: x for name, x in self._operands.items() if float_format(x)}
        for template, (name, x) in product(_VALUES, floats.items()):
            yield _Change([_line(template, name, x)], {}, may_be_refused=False)
        for size in self._sizes[:_MOST_SIZES]:
            # One more than a power of two leaves a kernel's last block with a single element.
            past_a_block = (1 << (size - 1).bit_length()) + 1
            for new in dict.fromkeys((size + 1, size - 1, past_a_block, 1)):
                yield _Change([], {size: new}, may_be_refused=True)
        for (template, rank), (name, x) in product(_LAYOUTS.items(), floats.items()):
            if x.ndim >= rank:
                yield _Change([_line(template, name, x)], {}, may_be_refused=True)

    def _lines(self, change: _Change) -> list[str]:
        """Write the program of a change: it cuts or repeats each operand, and then edits one."""
        lines = ["args = list(args)"]
        for name, x in self._operands.items():
            indexing = ""
            for axis, size in enumerate(x.shape):
                if (new := change.sizes.get(size, size)) != size:
                    places = f":{new}" if new < size else f"[i % {size} for i in range({new})]"
                    indexing += f"[{':, ' * axis}{places}]"
            if indexing:
                lines.append(_line(f"{{x}} = {{x}}{indexing}.{{dense}}()", name, x))
        return [*lines, *change.lines]

    def _attempt(self, change: _Change) -> Trial:
        """Run a change's lines on the caller's input, and check the kernel on what they make."""
        args, kwargs = map_leaves(lambda x: x.detach() if is_tensor(x) else x, self._inputs)
        variables = {"args": args, "kwargs": kwargs}
        with np.errstate(all="ignore"):
            exec("\n".join(self._lines(change)), variables)
        inputs, originals = (variables["args"], variables["kwargs"]), operands(self._inputs)
        for name, x in operands(inputs).items():
            if x.dtype != originals[name].dtype:
                return Trial(Check(problem="the change does not keep the format"))
            if is_tensor(x) and originals[name].requires_grad:
                x.requires_grad_()
        trial = check_once(self._kernel, self._reference, Program(inputs, grad=self._grad), _SLACK)
        trial.check.counterexample = inputs
        return trial

    def _shrunk(self, change: _Change, failure: Check) -> Check:
        """Halve one size after another while the check still fails, and give the last failure."""
        attempts = 0
        for size in self._sizes:
            while (length := change.sizes.get(size, size)) > 1 and attempts < _MOST_SHRINKS:
                attempts += 1
                smaller = change._replace(sizes={**change.sizes, size: (length + 1) // 2})
                trial = self._attempt(smaller)
                if trial.check.status != "failed" or trial.raised:
                    break
                change, failure = smaller, trial.check
        call = "lk.check(kernel, reference, args"
        call += ", kwargs" if self._inputs[1] else ""
        call += ", grad=True)" if self._grad else ")"
        return replace(failure, reproduction="\n".join([*self._lines(change), call]))

    def run(self, passed: Check) -> Check:
        """Give the first failure, shrunk, or else the check that had `passed`, with a note."""
        counts = Counter[str]()
        for change in self._changes():
            trial = self._attempt(change)
            if trial.raised and change.may_be_refused:
                counts["refused"] += 1
            elif trial.check.status == "failed":
                return self._shrunk(change, trial.check)
            else:
                counts[trial.check.status] += 1
        note = f"the search judged {counts['passed']} more inputs"
        if counts["unjudged"]:
            note += f", and the reference gave nothing to judge by on {counts['unjudged']}"
        if counts["refused"]:
            note += f"; the kernel refused {counts['refused']} shapes or layouts"
        problem = "the search found no other input that it could judge"
        notes = [*passed.notes, note]
        return replace(passed, notes=notes, problem=None if counts["passed"] else problem)


def check_fully(
    kernel: Function,
    reference: Function,
    inputs: Inputs,
    grad: bool,
    search: bool,
    *,
    declared: Declared | None = None,
    in_ulps: bool = False,
) -> Trial:
    """Check and time a kernel on the caller's input. If it passes, search for another."""
    for name, function in (("kernel", kernel), ("reference", reference)):
        if not callable(function):
            raise TypeError(f"{name} must be a function or a module, not {type(function).__name__}")
    torch = sys.modules.get("torch")
    with torch.inference_mode(False) if torch and grad else nullcontext():
        program = Program(inputs, grad=grad, declared=declared)
        trial = check_and_time(kernel, reference, program, in_ulps)
        if search and trial.check.passed:
            return trial._replace(check=_Search(kernel, reference, inputs, grad).run(trial.check))
    return trial
