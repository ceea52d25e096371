"""A function or module called on copies of its arguments, with its gradients if they are wanted."""

import statistics
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.checking.rule import GRADIENT
from lowp_kernels.checking.state import Undo, module_of
from lowp_kernels.measure.validity import same_bits
from lowp_kernels.numbers.arrays import as_numpy, is_tensor
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.gradients import cotangent, gradients, has_gradient
from lowp_kernels.numbers.trees import copy_of, float_format, leaves, map_leaves

Inputs = tuple[Sequence[Any], Mapping[str, Any]]
"""Positional and keyword arguments."""
_TIMED_CALLS, _TIMED_SECONDS = 9, 0.02


def as_inputs(args: Any, kwargs: Mapping[str, Any] | None) -> Inputs:
    """One argument needs no tuple."""
    return args if isinstance(args, tuple | list) else (args,), dict(kwargs or {})


def operands(inputs: Inputs) -> dict[str, Any]:
    return dict(chain(leaves(inputs[0], "args"), leaves(inputs[1], "kwargs")))


def results_of(returned: Any) -> dict[str, Any]:
    return dict(leaves(np.float64(returned) if type(returned) is float else returned, "result"))


def _on_host(x: Any) -> Array:
    return np.asarray(as_numpy(x, "a result"), order="C")


@dataclass
class Outcome:
    values: dict[str, Array]
    """The results, the gradients, and the arguments that the call wrote to, by name."""
    written: list[str]
    is_random: bool


class Program:
    """The reference's first run settles what later runs, and the kernel's, are asked for."""

    def __init__(self, inputs: Inputs, *, grad: bool) -> None:
        self.inputs, self._grad = inputs, grad
        floats = {n: x for n, x in operands(inputs).items() if is_tensor(x) and float_format(x)}
        marked = [name for name, x in floats.items() if x.requires_grad]
        self._variables = (marked or list(floats)) if grad else []
        self._cotangents: dict[str, Any] = {}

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

    def _call(
        self, function: Any, inputs: Inputs, widening: Widening | None = None
    ) -> dict[str, Any]:
        torch, module, given = sys.modules.get("torch"), module_of(function), operands(inputs)
        variables = {name: given[name].requires_grad_() for name in self._variables}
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
        inputs = map_leaves(copy_of, self.inputs)
        with Undo(function, every_module=is_reference) as undo:
            values = {name: _on_host(x).copy() for name, x in self._call(function, inputs).items()}
        before, after = operands(self.inputs), operands(inputs)
        written = [
            n for n in before if not same_bits([as_numpy(before[n], n)], [as_numpy(after[n], n)])
        ]
        values |= {name: _on_host(after[name]) for name in (written if is_reference else keep)}
        return Outcome(values, written, undo.drew_random_numbers)

    def run_wide(
        self, function: Any, widening: Widening, keep: Collection[str]
    ) -> dict[str, Array]:
        inputs = map_leaves(widening.widen, self.inputs)
        with Undo(function, every_module=True):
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
        inputs, torch = map_leaves(copy_of, self.inputs), sys.modules.get("torch")
        wait = torch.cuda.synchronize if torch and torch.cuda.is_initialized() else lambda: None

        def call() -> None:
            self._call(function, inputs)
            wait()

        wait()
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
