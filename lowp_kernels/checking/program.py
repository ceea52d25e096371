"""A user's function or module, called on copies of its arguments, with its gradients if wanted.

Arguments and results may be nested, so each array goes by the expression that reaches it, such as
`args[0]` or `result['y']`. A *cotangent* is the random gradient that is fed back into a result.
*Wide* means in float64: a `Widening` runs code that was written for narrow formats that way.
`Undo` restores random generators and modules after a call, so that every call starts alike.
"""

import statistics
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.checking.constants import FormatConstants
from lowp_kernels.checking.state import Undo, module_of
from lowp_kernels.measure.guards import written_to
from lowp_kernels.measure.timer import Timer
from lowp_kernels.numbers import devices
from lowp_kernels.numbers.arrays import as_numpy, is_tensor
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.gradients import cotangent, gradients, has_gradient
from lowp_kernels.numbers.trees import copy_of, float_format, leaves, map_leaves
from lowp_kernels.records.check_format import GRADIENT

if TYPE_CHECKING:
    from torch import Tensor

Function = Callable[..., object]
Inputs = tuple[Sequence[object], Mapping[str, object]]
"""Positional and keyword arguments."""
Named = dict[str, Any]
"""Arrays or tensors, by the expressions that reach them."""
_MOST_SAMPLES = 9
_SAMPLE_SECONDS = 0.0002
"""The length of one sample of time. It is short, as a project may have thousands of checks."""
_TIMING_SECONDS = 0.02
"""After this long, a check takes no further sample of time."""


def as_inputs(args: object, kwargs: Mapping[str, object] | None) -> Inputs:
    """Validate a user's arguments. A single one needs no tuple around it."""
    if not isinstance(kwargs, Mapping | None):
        advice = "put all the positional arguments in one tuple, as (x, weight)"
        raise TypeError(f"kwargs must be a dict, not {type(kwargs).__name__}: {advice}")
    return args if isinstance(args, tuple | list) else (args,), dict(kwargs or {})


def operands(inputs: Inputs) -> Named:
    """List the arrays among the arguments."""
    return dict(chain(leaves(inputs[0], "args"), leaves(inputs[1], "kwargs")))


def results_of(returned: object) -> Named:
    """List the arrays and numbers in a result. A complex one gains a last axis, for its parts."""
    results = dict(leaves(returned, "result", numbers=True))
    for name, x in results.items():
        if is_tensor(x) and x.is_complex():
            results[name] = sys.modules["torch"].view_as_real(x.resolve_conj())
        elif not is_tensor(x) and x.dtype.kind == "c":
            results[name] = np.stack([x.real, x.imag], -1)
    return results


def _on_host(x: object) -> Array:
    return np.asarray(as_numpy(x, "a result"), order="C")


@dataclass
class Outcome:
    """What one call gave, and what else it did."""

    values: dict[str, Array]
    """The results, the gradients, and the arguments that the call wrote to."""
    written: list[str]
    is_random: bool
    changed_buffers: list[str]


class Program:
    """Calls the reference and the kernel alike: on the same inputs, with the same cotangents."""

    def __init__(self, inputs: Inputs, *, grad: bool) -> None:
        self.inputs, self.has_gradients = inputs, grad
        floats = {n: x for n, x in operands(inputs).items() if is_tensor(x) and float_format(x)}
        marked = [name for name, x in floats.items() if x.requires_grad]
        self._variables = (marked or list(floats)) if grad else []
        """The arguments whose gradients are taken."""
        self._cotangents: dict[str, Tensor] = {}
        self._constants = FormatConstants()
        """Keeps the answers of `torch.finfo` narrow when the reference runs again in float64."""
        self._written: Collection[str] = ()
        """The arguments that the reference writes to."""

    def _cotangent(self, name: str, result: "Tensor") -> "Tensor":
        """Give the gradient that reaches a result. The first call draws it, for all later ones."""
        if name not in self._cotangents:
            self._cotangents[name] = cotangent(len(self._cotangents), result)
        return self._cotangents[name]

    def _gradients(self, results: Named, variables: Named, is_wide: bool) -> Named:
        pairs = []
        for name, result in results.items():
            given = self._cotangent(name, result) if has_gradient(result) else None
            if given is not None and given.shape == result.shape:
                # In the float64 run, the first op that meets a cotangent makes a wide copy of it.
                pairs.append((result, given.detach() if is_wide else copy_of(given)))
        if not (pairs and variables):
            return {}
        names = (GRADIENT + name for name in variables)
        return dict(zip(names, gradients(pairs, variables.values()), strict=False))

    def _variable(self, name: str, argument: "Tensor") -> "Tensor":
        """Give the leaf of autograd that stands for an argument."""
        if name not in self._written:
            return argument.requires_grad_()
        # Autograd lets nothing write to a leaf, so the argument becomes a copy of one.
        with sys.modules["torch"].enable_grad():
            leaf = copy_of(argument).requires_grad_()
            argument.detach_().copy_(leaf)
        return leaf

    def _call(self, function: Function, inputs: Inputs, widening: Widening | None = None) -> Named:
        """Call the function once, and give its results and any gradients. It may alter `inputs`."""
        torch, module, given = sys.modules.get("torch"), module_of(function), operands(inputs)
        variables = {name: self._variable(name, given[name]) for name in self._variables}
        wide_weights = None
        if self.has_gradients and module is not None:
            weights = {name: x for name, x in module.named_parameters() if x.requires_grad}
            if widening:
                weights = {n: widening.widen(x).requires_grad_() for n, x in weights.items()}
                wide_weights = weights
            # torch.compile puts this prefix before the names of a module's parameters.
            variables |= {name.replace("_orig_mod.", ""): x for name, x in weights.items()}
        with (
            torch.set_grad_enabled(self.has_gradients) if torch else nullcontext(),
            np.errstate(all="ignore"),
            widening.running() if widening else nullcontext(),
        ):
            args, kwargs = inputs
            if torch and wide_weights is not None:
                returned = torch.func.functional_call(module, wide_weights, tuple(args), kwargs)
            else:
                returned = function(*args, **kwargs)
            results = results_of(returned)
            if self.has_gradients:
                results |= self._gradients(results, variables, widening is not None)
        return results

    def run(
        self, function: Function, *, keep: Collection[str] = (), is_reference: bool = False
    ) -> Outcome:
        """Call the function in its own formats. `keep` names arguments to count among its results.

        For the reference, `keep` is ignored, and the arguments that it writes to are counted.
        """
        if is_reference and self.has_gradients:
            # `_variable` must know beforehand which arguments are written to, so try a plain call.
            forward = Program(self.inputs, grad=False)
            with suppress(Exception):  # It may need autograd. If it fails below, that is reported.
                self._written = forward.run(function, is_reference=True).written
        inputs = map_leaves(copy_of, self.inputs)
        constants = self._constants.as_in_the_first_run() if is_reference else nullcontext()
        with Undo(function, every_module=is_reference) as undo, constants:
            values = {name: _on_host(x).copy() for name, x in self._call(function, inputs).items()}
        arguments = operands(inputs)
        written = written_to(operands(self.inputs), arguments)
        values |= {name: _on_host(arguments[name]) for name in (written if is_reference else keep)}
        return Outcome(values, written, undo.drew_random_numbers, list(dict.fromkeys(undo.changed)))

    def run_wide(
        self, function: Function, widening: Widening, keep: Collection[str]
    ) -> dict[str, Array]:
        """Call the reference in float64. `keep` names arguments to count among its results."""
        inputs = map_leaves(widening.widen, self.inputs)
        with Undo(function, every_module=True), self._constants.as_in_the_first_run():
            results = self._call(function, inputs, widening)
        results |= {name: operands(inputs)[name] for name in keep}
        return {name: _on_host(x) for name, x in results.items()}

    @contextmanager
    def repeatable(
        self, function: Function, *, is_reference: bool = False
    ) -> Iterator[Callable[[], None]]:
        """Yield a call to time, which returns once its GPU is idle."""
        inputs, may_use_gpu = map_leaves(copy_of, self.inputs), devices.is_in_use()
        given = list(operands(inputs).values())

        def call() -> None:
            results = self._call(function, inputs)
            if may_use_gpu:
                devices.wait_for([*given, *results.values()])

        devices.wait_for(given)
        with Undo(function, every_module=is_reference):
            yield call

    def seconds(self, function: Function, *, is_reference: bool = False) -> float:
        """Give the median time of a call over a few samples, or that of one call if it is slow."""
        samples: list[float] = []
        deadline = time.perf_counter() + _TIMING_SECONDS
        with self.repeatable(function, is_reference=is_reference) as call:
            (timer := Timer(call)).first_call()
            while len(samples) < _MOST_SAMPLES and time.perf_counter() < deadline:
                timer.sample(_SAMPLE_SECONDS)
                samples.append(timer.seconds)
        return statistics.median(samples or [timer.seconds])
