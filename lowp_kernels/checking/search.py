"""The search for an input that breaks a kernel.

Each change of the input is a line of Python. So the lines that are printed are those that ran.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np

from lowp_kernels.checking.check import Watcher, check_once
from lowp_kernels.checking.program import Inputs, operands
from lowp_kernels.checking.verdict import Check
from lowp_kernels.numbers.arrays import is_tensor
from lowp_kernels.numbers.trees import float_format, map_leaves

_SLACK, _MOST_SIZES, _MOST_SHRINKS = 3.0, 4, 24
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
"""The fewest axes that each needs."""


class _Change(NamedTuple):
    lines: Sequence[str]
    sizes: Mapping[int, int]
    """Every axis of one length changes alike, as such axes mostly belong together."""
    keeps_form: bool
    """Whether shapes and layouts stay. A kernel may refuse others, as long as it does so aloud."""


def _line(template: str, name: str, x: Any) -> str:
    words = ("contiguous", "repeat_interleave") if is_tensor(x) else ("copy", "repeat")
    return template.format(x=name, dense=words[0], repeat=words[1])


class _Search:
    def __init__(self, kernel: Any, reference: Any, inputs: Inputs, grad: bool) -> None:
        self._check = partial(check_once, kernel, reference, grad=grad, slack=_SLACK)
        self._inputs = inputs
        # Only an argument itself can be assigned to.
        self._operands = {
            n: x
            for n, x in operands(inputs).items()
            if n.count("[") == 1 and n[-1] == "]" and x.ndim
        }
        self._sizes = sorted(
            {n for x in self._operands.values() for n in x.shape if n > 1}, reverse=True
        )

    def changes(self) -> Iterator[_Change]:
        floats = {name: x for name, x in self._operands.items() if float_format(x)}
        for template, (name, x) in product(_VALUES, floats.items()):
            yield _Change([_line(template, name, x)], {}, True)
        for size in self._sizes[:_MOST_SIZES]:
            past_a_block = (1 << (size - 1).bit_length()) + 1
            for new in dict.fromkeys((size + 1, size - 1, past_a_block, 1)):
                yield _Change([], {size: new}, False)
        for (template, rank), (name, x) in product(_LAYOUTS.items(), floats.items()):
            if x.ndim >= rank:
                yield _Change([_line(template, name, x)], {}, False)

    def lines(self, change: _Change) -> list[str]:
        lines = []
        for name, x in self._operands.items():
            text = "{x}"
            for axis, size in enumerate(x.shape):
                if (new := change.sizes.get(size, size)) != size:
                    places = f":{new}" if new < size else f"[i % {size} for i in range({new})]"
                    text += f"[{':, ' * axis}{places}]"
            lines += [_line(f"{{x}} = {text}.{{dense}}()", name, x)] * (text != "{x}")
        return ["args = list(args)", *lines, *change.lines]

    def attempt(self, change: _Change) -> tuple[Check, Exception | None]:
        def detached(x: Any) -> Any:
            return x.detach() if is_tensor(x) else x

        names = dict(zip(("args", "kwargs"), map_leaves(detached, self._inputs), strict=True))
        with np.errstate(all="ignore"):
            exec("\n".join(self.lines(change)), names)
        inputs = names["args"], names["kwargs"]
        for name, x in operands(inputs).items():
            given = operands(self._inputs)[name]
            if x.dtype != given.dtype:
                return Check(problem="the change does not keep the format"), None
            if is_tensor(x) and given.requires_grad:
                x.requires_grad_()
        check, raised = self._check(inputs)
        return replace(check, counterexample=inputs), raised

    def shrunk(self, change: _Change, check: Check) -> tuple[_Change, Check]:
        """Halve one size after another, for as long as it fails alike."""
        tries = count()
        for size in self._sizes:
            while (now := change.sizes.get(size, size)) > 1 and next(tries) < _MOST_SHRINKS:
                half = (now + 1) // 2
                smaller = change._replace(sizes={**change.sizes, size: half})
                found, raised = self.attempt(smaller)
                if found.status != "failed" or raised:
                    break
                change, check = smaller, found
        return change, check


def _search_inputs(
    kernel: Any, reference: Any, inputs: Inputs, passed: Check, *, grad: bool
) -> Check:
    """The first failure, shrunk, or else the check that had `passed`, with a note."""
    search, counts = _Search(kernel, reference, inputs, grad), Counter[str]()
    for change in search.changes():
        check, raised = search.attempt(change)
        if raised and not change.keeps_form:
            counts["refused"] += 1
        elif check.status == "failed":
            change, check = search.shrunk(change, check)
            rest = ", kwargs" * bool(inputs[1]) + ", grad=True" * grad
            call = f"lk.check(kernel, reference, args{rest})"
            return replace(check, reproduction="\n".join([*search.lines(change), call]))
        else:
            counts[check.status] += 1
    note = f"the search judged {counts['passed']} more inputs"
    note += f", and the reference gave nothing to judge by on {counts['unjudged']}" * bool(
        counts["unjudged"]
    )
    note += f"; the kernel refused {counts['refused']} shapes or layouts" * bool(counts["refused"])
    problem = None if counts["passed"] else "the search found no other input that it could judge"
    return replace(passed, notes=[*passed.notes, note], problem=problem)


def check_fully(
    kernel: Any,
    reference: Any,
    inputs: Inputs,
    grad: bool,
    search: bool,
    watch: Watcher | None = None,
) -> tuple[Check, Exception | None]:
    """The timed check of the caller's input, and then the search. Also what the kernel raised."""
    for name, function in (("kernel", kernel), ("reference", reference)):
        if not callable(function):
            raise TypeError(f"{name} must be a function or a module, not {type(function).__name__}")
    torch = sys.modules.get("torch")
    with torch.inference_mode(False) if torch and grad else nullcontext():
        check, raised = check_once(kernel, reference, inputs, grad=grad, timed=True, watch=watch)
        if search and check.passed:
            check = _search_inputs(kernel, reference, inputs, check, grad=grad)
    return check, raised
