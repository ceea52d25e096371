"""Run an audit, and make its table.

A module's *total* error is against its result when the whole reference runs in float64. Its *own*
error is what its own code adds. To find that, each real call is *replayed*: the code runs again in
float64, on the input that it really got, and each module that it calls (a *child*) gives back what
it really gave. The own error is the worst among the results and what is handed to the children.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch
from torch.nn import Module

from lowp_kernels.checking.audits.arguments import (
    NotComparableError,
    for_reference,
    is_data,
    kind_of,
)
from lowp_kernels.checking.audits.calls import Interceptor, call, named_arguments
from lowp_kernels.checking.audits.effects import Effects, copied
from lowp_kernels.checking.audits.errors import RelativeError, Tensors
from lowp_kernels.checking.audits.float64 import Float64Run, RawPointers, outside_modes
from lowp_kernels.checking.holdings import Inputs
from lowp_kernels.checking.program import operands, results_of
from lowp_kernels.checking.state import SameRandomNumbers
from lowp_kernels.numbers.trees import float_format, leaves
from lowp_kernels.support.names import some_of, with_place

Watcher = Callable[[str, Module, Inputs], None]
"""A function that gets a module's name, the module, and its arguments before each call."""


@dataclass
class _Row:
    type: str
    is_leaf: bool = True
    gives_floats: bool = False
    calls: int = 0
    own_error: RelativeError = field(default_factory=RelativeError)
    total_error: RelativeError = field(default_factory=RelativeError)


@dataclass
class _ExactCall:
    """A call in the reference's own run."""

    inputs: Inputs | None = None
    results: Tensors = field(default_factory=dict)


@dataclass
class _RealCall:
    """A call in the model's run, with all that it takes to stand in for it."""

    name: str
    handed: Tensors
    """The tensors and numbers among its arguments, as they were before it."""
    effects: Effects
    returned: object = None
    raised: Exception | None = None
    children: dict[int, deque["_RealCall"]] = field(default_factory=lambda: defaultdict(deque))
    """The calls that it made, by the id of the reference's module of the same name."""


def _floats_in(returned: object) -> Tensors:
    with outside_modes():
        named = results_of(returned).items()
        floats = {name: x for name, x in named if torch.is_tensor(x) and float_format(x)}
    # In a run in float64, this reads a narrow tensor's wide copy, which may have been written to.
    return {name: x.clone() for name, x in floats.items()}


def _tensors_in(arguments: dict[str, Any]) -> Tensors:
    named = leaves(arguments, "", numbers=True)
    tensors = {
        name: x if torch.is_tensor(x) else torch.tensor(x)
        for name, x in named
        if torch.is_tensor(x) or x.dtype.kind in "if"
    }
    return {name: x for name, x in tensors.items() if not x.is_complex()}


def _widened(x: Any) -> Any:
    is_float = torch.is_tensor(x) and float_format(x)
    return x.detach().to(torch.float64, copy=True) if is_float else copied(x)


class Audit:
    """One audit. `reference` is the model that runs in float64, with the same names of modules."""

    def __init__(self, model: Module, reference: Module, inputs: Inputs, watch: Watcher) -> None:
        self._model, self._reference, self._inputs, self._watch = model, reference, inputs, watch
        self._names = {id(module): name for name, module in model.named_modules()}
        self._counterparts = dict(reference.named_modules(remove_duplicate=False))
        self._interceptor = Interceptor()
        self._rows: dict[str, _Row] = {}
        self._under_way: list[_RealCall] = []
        self._exact_calls: dict[int, deque[_ExactCall]] = defaultdict(deque)
        """By the id of the reference's module."""
        self._unknown: dict[str, list[str]] = defaultdict(list)
        """Each reason for an unknown own error, with the modules that it holds for."""
        self._is_reference_whole = True
        self.notes: list[str] = []

    def _run_model(self) -> bool:
        """Run the model, undo its side effects, and say whether it drew random numbers."""
        (args, kwargs), effects = copied(self._inputs), Effects(self._model, {})
        with SameRandomNumbers() as random_numbers, ExitStack() as stack:
            stack.callback(effects.undo)
            stack.callback(effects.finish)
            self._model(*args, **kwargs)
        return random_numbers.were_drawn

    def _run_in_float64(
        self,
        module: Module,
        inputs: Inputs,
        start: Callable[[Float64Run, Module, Inputs], object],
        handle: Callable[[Float64Run, Module, Inputs], object],
    ) -> Tensors:
        """Make a call with `start`, and the calls within it with `handle`. Undo their effects."""
        run, inputs, effects = Float64Run(), copied(inputs, _widened), Effects(module, {})
        with ExitStack() as stack:
            stack.callback(effects.undo)
            stack.callback(effects.finish)
            stack.enter_context(SameRandomNumbers())
            stack.enter_context(self._interceptor.handled_by(lambda *made: handle(run, *made)))
            stack.enter_context(run.watched())
            return _floats_in(start(run, module, inputs))

    def _keep_exact_call(self, run: Float64Run, module: Module, inputs: Inputs) -> object:
        self._exact_calls[id(module)].append(exact := _ExactCall())
        if self._reference is not self._model:
            with outside_modes():
                exact.inputs = copied(inputs, lambda x: x)
        with run.passing_weights():
            returned = call(module, inputs)
            run.raise_any_refusal()
            exact.results = _floats_in(returned)
        return returned

    def _run_reference(self) -> None:
        keep = self._keep_exact_call
        try:
            self._run_in_float64(self._reference, self._inputs, keep, keep)
        except RawPointers as refusal:
            self._is_reference_whole = False
            self.notes.append(
                f"total_error is NaN from the first module that cannot run in float64 ({refusal}): "
                "pass the model's eager version as reference="
            )
        except Exception as error:
            raise ValueError(
                f"the model cannot run in float64: {with_place(error)}. "
                "If it has kernels of its own, pass its eager version as reference="
            ) from error

    def _judge_handed(
        self, error: RelativeError, run: Float64Run, child: _RealCall, arguments: dict[str, Any]
    ) -> None:
        """Compare what a child was really handed with what the replay hands it."""
        exact = _tensors_in(arguments)
        for name, x in child.handed.items():
            if name in exact and kind_of(x) == kind_of(exact[name]):
                if (value := run.value_of(exact[name])) is not None:  # Else it is for a result.
                    error.add(child.name + name, x, value)
            elif x.ndim and is_data(x):
                raise NotComparableError(f"the reference hands {child.name} other arguments")

    def _replay(self, real: _RealCall, module: Module, inputs: Inputs) -> Tensors:
        """Run a module's own code in float64, and judge what it hands to its children."""

        def stand_in(run: Float64Run, child: Module, given: Inputs) -> object:
            if not real.children[id(child)]:  # The model does this child's work in its own code.
                with run.passing_weights():
                    return call(child, given)
            made = real.children[id(child)].popleft()
            with outside_modes():
                arguments = named_arguments(child, given)
                self._judge_handed(self._rows[real.name].own_error, run, made, arguments)
                returned = copied(made.returned, _widened)
            made.effects.repeat_on(child, arguments)
            if made.raised:
                raise made.raised
            return returned

        return self._run_in_float64(module, inputs, lambda _, *made: call(*made), stand_in)

    def _own_exact(self, real: _RealCall, inputs: Inputs, usual: Inputs | None) -> Tensors:
        """Give the exact results of a call's own code, or none, and then note why."""
        real.effects.undo()
        try:
            if (module := self._counterparts.get(real.name)) is None:
                raise NotComparableError("the reference has no module of that name")
            if self._reference is not self._model:
                inputs = for_reference(module, inputs, usual)
            return self._replay(real, module, inputs)
        except RawPointers as refusal:
            reason = (
                f"it works on raw pointers, and so cannot run in float64 ({refusal}). "
                "Pass the model's eager version as reference="
            )
        except NotComparableError as error:
            reason = str(error)
        except Exception as error:
            reason = f"it cannot run in float64 on its own: {with_place(error)}"
        finally:
            real.effects.redo()
            real.children.clear()
        self._unknown[reason].append(real.name)
        return {}

    def _judge_call(self, module: Module, inputs: Inputs) -> object:
        """Make one of the model's real calls, and add its errors to its module's row."""
        if (name := self._names.get(id(module))) is None:
            return call(module, inputs)
        self._watch(name, module, inputs)
        counterpart = self._counterparts.get(name, module)
        arguments = named_arguments(counterpart, inputs)
        real = _RealCall(name, copied(_tensors_in(arguments)), Effects(module, arguments))
        row = self._rows.setdefault(name, _Row(type(module).__name__))
        exact_calls = self._exact_calls[id(counterpart)]
        exact = exact_calls.popleft() if exact_calls else _ExactCall()
        if self._under_way:
            self._under_way[-1].children[id(counterpart)].append(real)
            self._rows[self._under_way[-1].name].is_leaf = False
        self._under_way.append(real)
        try:
            returned = call(module, inputs)
        except Exception as error:
            real.raised = error  # The caller may catch it, and go on with another module.
            raise
        finally:
            self._under_way.pop()
            real.effects.finish()
        real.returned, results = copied(returned), _floats_in(returned)
        row.calls += 1
        if results:
            row.gives_floats = True
            row.own_error.add_all(results, self._own_exact(real, inputs, exact.inputs))
            row.total_error.add_all(results, exact.results)
        self._rows[name] = self._rows.pop(name)  # Rows are in the order in which modules finish.
        return returned

    def _switch_to_eval(self) -> None:
        self._model.eval()
        self._reference.eval()
        if self._run_model():
            raise ValueError(
                "the model draws random numbers even in eval mode, so it has no one exact value: "
                "pass the random numbers in as an argument"
            )
        self.notes.append("the model draws random numbers in training, so it ran in eval mode")

    def _listed(self, names: list[str]) -> str:
        distinct = dict.fromkeys(names)
        return some_of([f"{x or 'the whole model'} ({self._rows[x].type})" for x in distinct])

    def _explain_unknown_errors(self, table: pd.DataFrame) -> None:
        explained = set()
        for reason, names in self._unknown.items():
            self.notes.append(f"own_error is NaN for {self._listed(names)}: {reason}")
            explained.update(names)
        is_unknown = (
            table["own_error"].isna() | table["total_error"].isna() & self._is_reference_whole
        )
        if others := [name for name in table["module"][is_unknown] if name not in explained]:
            self.notes.append(
                f"an error is NaN for {self._listed(others)}: "
                "the run in float64 has no result of that name and shape"
            )

    def table(self) -> pd.DataFrame:
        """Run the audit, and return a row for each module that gives floats."""
        arrays = (*self._model.parameters(), *operands(self._inputs).values())
        if {fmt.name for fmt in map(float_format, arrays) if fmt} == {"float64"}:
            raise ValueError("the model is in float64, and no wider format is at hand")
        modules = *self._model.modules(), *self._reference.modules()
        with torch.no_grad(), ExitStack() as stack:
            for module in modules:
                stack.callback(setattr, module, "training", module.training)
            if self._run_model():
                self._switch_to_eval()
            stack.enter_context(self._interceptor.installed(modules))
            self._run_reference()
            with self._interceptor.handled_by(self._judge_call):
                self._run_model()
        rows = [
            (name, row.own_error.worst, row.total_error.worst, row.type, row.is_leaf, row.calls)
            for name, row in self._rows.items()
            if row.gives_floats
        ]
        columns = ["module", "own_error", "total_error", "type", "is_leaf", "calls"]
        table = pd.DataFrame(rows, columns=columns)
        self._explain_unknown_errors(table)
        if table["own_error"].isna().all():
            problem = "no module gave a tensor of floats that could be judged"
            raise ValueError("; ".join([problem, *self.notes]))
        return table
