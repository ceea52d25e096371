"""A function or module called on copies of its arguments, with its gradients if they are wanted."""

import statistics
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.checking.constants import FormatConstants
from lowp_kernels.checking.rule import GRADIENT
from lowp_kernels.checking.state import Undo, module_of
from lowp_kernels.measure.validity import same_bits
from lowp_kernels.numbers import devices
from lowp_kernels.numbers.arrays import as_numpy, is_tensor
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.gradients import cotangent, gradients, has_gradient
from lowp_kernels.numbers.trees import copy_of, float_format, leaves, map_leaves

Inputs = tuple[Sequence[Any], Mapping[str, Any]]
"""Positional and keyword arguments."""
_TIMED_CALLS, _TIMED_SECONDS = 9, 0.02


def as_inputs(args: Any, kwargs: Mapping[str, Any] | None) -> Inputs:
    """One argument needs no tuple."""
    if not isinstance(kwargs, Mapping | None):
        advice = "put all the positional arguments in one tuple, as (x, weight)"
        raise TypeError(f"kwargs must be a dict, not {type(kwargs).__name__}: {advice}")
    return args if isinstance(args, tuple | list) else (args,), dict(kwargs or {})


def operands(inputs: Inputs) -> dict[str, Any]:
    return dict(chain(leaves(inputs[0], "args"), leaves(inputs[1], "kwargs")))


def _as_real(x: Any) -> Any:
    """A complex array gains a last axis, for its two parts."""
    if is_tensor(x):
        return sys.modules["torch"].view_as_real(x.resolve_conj()) if x.is_complex() else x
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def results_of(returned: Any) -> dict[str, Any]:
    return {name: _as_real(x) for name, x in leaves(returned, "result", numbers=True)}


def _on_host(x: Any) -> Array:
    return np.asarray(as_numpy(x, "a result"), order="C")


@dataclass
class Outcome:
    values: dict[str, Array]
    """The results, the gradients, and the arguments that the call wrote to, by name."""
    written: list[str]
    is_random: bool
    changed_buffers: list[str]


class Program:
    """The reference's first run settles what later runs, and the kernel's, are asked for."""

    def __init__(self, inputs: Inputs, *, grad: bool) -> None:
        self.inputs, self._grad = inputs, grad
        floats = {n: x for n, x in operands(inputs).items() if is_tensor(x) and float_format(x)}
        marked = [name for name, x in floats.items() if x.requires_grad]
        self._variables = (marked or list(floats)) if grad else []
        self._cotangents: dict[str, Any] = {}
        self._constants = FormatConstants()
        self._written: Collection[str] = ()

    def _cotangent(self, name: str, result: Any) -> Any:
        if name not in self._cotangents:
            self._cotangents[name] = cotangent(len(self._cotangents), result)
        return self._cotangents[name]

    def _gradients(
        self,
        results: Mapping[str, Any],
        variables: Mapping[str, Any],
        convert: Callable[[Any], Any],
    ) -> dict[str, Any]:
        pairs = [
            (x, convert(self._cotangent(name, x)))
            for name, x in results.items()
            if has_gradient(x) and self._cotangent(name, x).shape == x.shape
        ]
        found = gradients(pairs, variables.values()) if pairs and variables else ()
        return {GRADIENT + name: x for name, x in zip(variables, found, strict=False)}

    def _variable(self, name: str, x: Any) -> Any:
        if name not in self._written:
            return x.requires_grad_()
        # Autograd lets nothing write to a leaf.
        with sys.modules["torch"].enable_grad():
            x.detach_().copy_(leaf := copy_of(x).requires_grad_())
        return leaf

    def _call(
        self, function: Any, inputs: Inputs, widening: Widening | None = None
    ) -> dict[str, Any]:
        torch, module, given = sys.modules.get("torch"), module_of(function), operands(inputs)
        variables = {name: self._variable(name, given[name]) for name in self._variables}
        if self._grad and module is not None:
            named = {n: x for n, x in module.named_parameters() if x.requires_grad}
            if widening and torch:
                named = {name: widening.widen(x).requires_grad_() for name, x in named.items()}
                function = lambda *a, **k: torch.func.functional_call(module, named, a, k)  # noqa: E731
            variables |= {name.replace("_orig_mod.", ""): x for name, x in named.items()}
        running = widening.running() if widening else nullcontext()
        with (
            torch.set_grad_enabled(self._grad) if torch else nullcontext(),
            np.errstate(all="ignore"),
            running,
        ):
            results = results_of(function(*inputs[0], **inputs[1]))
            # In the mode, the first op that meets a cotangent widens it.
            convert = (lambda x: x.detach()) if widening else copy_of
            return results | (self._gradients(results, variables, convert) if self._grad else {})

    def run(
        self, function: Any, *, keep: Collection[str] = (), is_reference: bool = False
    ) -> Outcome:
        """`keep` names arguments to return as the call left them, written to or not."""
        if is_reference and self._grad:
            forward = Program(self.inputs, grad=False)
            with suppress(Exception):  # It may need autograd. If it fails below, that is reported.
                self._written = forward.run(function, is_reference=True).written
        inputs = map_leaves(copy_of, self.inputs)
        constants = self._constants.as_in_the_first_run() if is_reference else nullcontext()
        with Undo(function, every_module=is_reference) as undo, constants:
            values = {name: _on_host(x).copy() for name, x in self._call(function, inputs).items()}
        before, after = operands(self.inputs), operands(inputs)
        written = [
            n for n in before if not same_bits([as_numpy(before[n], n)], [as_numpy(after[n], n)])
        ]
        values |= {name: _on_host(after[name]) for name in (written if is_reference else keep)}
        return Outcome(values, written, undo.drew_random_numbers, undo.changed)

    def run_wide(
        self, function: Any, widening: Widening, keep: Collection[str]
    ) -> dict[str, Array]:
        inputs = map_leaves(widening.widen, self.inputs)
        with Undo(function, every_module=True), self._constants.as_in_the_first_run():
            found = self._call(function, inputs, widening)
        return {
            name: _on_host(x)
            for name, x in (found | {n: operands(inputs)[n] for n in keep}).items()
        }

    @contextmanager
    def repeatable(
        self, function: Any, *, is_reference: bool = False
    ) -> Iterator[Callable[[], None]]:
        """Yields the call that is timed, which returns once its GPU is idle."""
        inputs, may_use_gpu = map_leaves(copy_of, self.inputs), devices.is_in_use()
        given = list(operands(inputs).values())

        def call() -> None:
            results = self._call(function, inputs)
            if may_use_gpu:
                devices.wait_for([*given, *results.values()])

        devices.wait_for(given)
        with Undo(function, every_module=is_reference):
            yield call

    def seconds(self, function: Any, *, is_reference: bool = False) -> float:
        """The median of a few calls."""
        times: list[float] = []
        with self.repeatable(function, is_reference=is_reference) as call:
            while len(times) < _TIMED_CALLS and sum(times) < _TIMED_SECONDS:
                begin = time.perf_counter()
                call()
                times.append(time.perf_counter() - begin)
        return statistics.median(times)
