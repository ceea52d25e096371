"""The work of `lk.audit`: find which modules of a torch model lose its accuracy.

A module's *own* error is against that module in float64, on the input that it really got. Its
*total* error is against its result when the whole model runs in float64.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

import pandas as pd
import torch
from torch.nn import Module

from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.checking.holdings import Inputs
from lowp_kernels.checking.program import operands, results_of
from lowp_kernels.checking.state import Undo
from lowp_kernels.numbers.trees import copy_of, float_format, map_leaves
from lowp_kernels.support.names import with_place

Watcher = Callable[[str, Module, Inputs], None]
"""A function that gets a module's name, the module, and its arguments before each call."""
_Results = dict[str, torch.Tensor]
_MASK_SIZE = 1e150
"""Larger values are left out, as an attention mask of `finfo(dtype).min` differs in float64 and is
no error. The bound is far above any narrow format's range, and its square fits in float64."""


class _RelativeError:
    """The relative RMS error of each of a module's results, over all its calls."""

    def __init__(self) -> None:
        self.squared_errors: dict[str, float] = defaultdict(float)
        self._squared_values: dict[str, float] = defaultdict(float)

    def add(self, results: _Results, exact: _Results) -> None:
        for name, x in results.items():
            if name not in exact or exact[name].shape != x.shape:
                self.squared_errors[name] = self._squared_values[name] = math.nan
                continue
            is_counted = exact[name].abs() < _MASK_SIZE
            expected = exact[name][is_counted]
            squares = (x[is_counted].double() - expected).square()
            self.squared_errors[name] += squares.nan_to_num(math.inf, math.inf).sum().item()
            self._squared_values[name] += expected.square().sum().item()

    @property
    def worst(self) -> float:
        """The error of the worst result, or NaN if that of any is unknown."""
        sums = zip(self.squared_errors.values(), self._squared_values.values(), strict=True)
        # Where the exact result is all zeros, any error at all is infinite.
        ratios = (error / size if size else math.inf if error else 0.0 for error, size in sums)
        errors = list(map(math.sqrt, ratios))
        return math.nan if any(map(math.isnan, errors)) else max(errors)


@dataclass
class _Row:
    type: str
    is_leaf: bool = True
    calls: int = 0
    own_error: _RelativeError = field(default_factory=_RelativeError)
    total_error: _RelativeError = field(default_factory=_RelativeError)


def _floats_in(returned: object) -> _Results:
    results = results_of(returned).items()
    return {name: x.clone() for name, x in results if torch.is_tensor(x) and float_format(x)}


def _copied(inputs: Inputs, convert: Callable[[object], object]) -> Inputs:
    """Convert a deep copy, as a call may add to an argument such as a cache of keys."""
    return map_leaves(convert, copy.deepcopy(map_leaves(copy_of, inputs)))


@contextmanager
def _hooks(
    model: Module, before: Callable[..., None], after: Callable[..., None]
) -> Iterator[None]:
    """Add hooks to every module, outside the user's hooks, so that those count as part of it."""
    with ExitStack() as stack:
        for name, module in model.named_modules():
            first = partial(before, name)
            stack.push(module.register_forward_pre_hook(first, prepend=True, with_kwargs=True))
            # Also after an exception, as the caller may catch it and go on with another module.
            stack.push(module.register_forward_hook(partial(after, name), always_call=True))
        yield


class Audit:
    """One audit. `reference` is the model that runs in float64, with the same names of modules."""

    def __init__(self, model: Module, reference: Module, inputs: Inputs, watch: Watcher) -> None:
        self._model, self._reference, self._inputs, self._watch = model, reference, inputs, watch
        self._reference_modules = dict(reference.named_modules(remove_duplicate=False))
        self._rows: dict[str, _Row] = {}
        self._stack: list[tuple[_Row, _Results]] = []
        """The calls under way, each with its module's results in float64 on the same input."""
        self._exact: dict[str, list[_Results]] = defaultdict(list)
        """Each module's results in each of its calls, when the whole model runs in float64."""
        self._is_in_float64 = False  # Then the hooks do nothing: the reference may be the model.
        self.notes: list[str] = []

    def _run_in_float64(self, module: Module, inputs: Inputs) -> object:
        widening = Widening()  # It makes torch compute in float64, whatever the code asks for.
        self._is_in_float64 = True
        try:
            args, kwargs = _copied(inputs, widening.widen)
            with Undo(module), widening.running():  # `Undo` restores the module and random state.
                return module(*args, **kwargs)
        finally:
            self._is_in_float64 = False

    def _run_model(self) -> bool:
        """Run the model, undo its side effects, and say whether it drew random numbers."""
        args, kwargs = _copied(self._inputs, copy_of)
        with Undo(self._model) as undo:
            self._model(*args, **kwargs)
        return undo.were_drawn

    def _run_reference(self) -> None:
        def keep(name: str, module: Module, args: object, returned: object) -> None:
            self._exact[name].append(_floats_in(returned))

        try:
            with _hooks(self._reference, lambda *_: None, keep):
                self._run_in_float64(self._reference, self._inputs)
        except Exception as error:
            raise ValueError(
                f"the model cannot run in float64: {with_place(error)}. "
                "If it has kernels of its own, pass its eager version as reference="
            ) from error

    def _before_call(self, name: str, module: Module, *inputs: *Inputs) -> None:
        if self._is_in_float64:
            return
        if self._stack:
            caller, _ = self._stack[-1]
            caller.is_leaf = False
        exact = {}
        try:
            if name in self._reference_modules:
                exact = _floats_in(self._run_in_float64(self._reference_modules[name], inputs))
        except Exception as error:
            self.notes.append(f"{name} cannot run in float64 on its own: {with_place(error)}")
        self._stack.append((self._rows.setdefault(name, _Row(type(module).__name__)), exact))
        self._watch(name, module, inputs)

    def _after_call(self, name: str, module: Module, args: object, returned: object) -> None:
        if self._is_in_float64:
            return
        row, exact = self._stack.pop()
        results = _floats_in(returned)
        row.own_error.add(results, exact)
        row.total_error.add(results, self._exact[name].pop(0) if self._exact[name] else {})
        row.calls += 1
        self._rows[name] = self._rows.pop(name)  # Rows are in the order in which modules finish.

    def _switch_to_eval(self) -> None:
        self._model.eval()
        self._reference.eval()
        if self._run_model():
            raise ValueError(
                "the model draws random numbers even in eval mode, so it has no one exact value: "
                "pass the random numbers in as an argument"
            )
        self.notes.append("the model draws random numbers in training, so it ran in eval mode")

    def table(self) -> pd.DataFrame:
        """Run the audit, and return a row for each module that gives floats."""
        arrays = (*self._model.parameters(), *operands(self._inputs).values())
        if {fmt.name for fmt in map(float_format, arrays) if fmt} == {"float64"}:
            raise ValueError("the model is in float64, and no wider format is at hand")
        with torch.no_grad(), ExitStack() as restore:
            for module in (*self._model.modules(), *self._reference.modules()):
                restore.callback(setattr, module, "training", module.training)
            if self._run_model():
                self._switch_to_eval()
            self._run_reference()
            with _hooks(self._model, self._before_call, self._after_call):
                self._run_model()
        rows = [
            (name, row.own_error.worst, row.total_error.worst, row.type, row.is_leaf, row.calls)
            for name, row in self._rows.items()
            if row.own_error.squared_errors
        ]
        columns = ["module", "own_error", "total_error", "type", "is_leaf", "calls"]
        table = pd.DataFrame(rows, columns=columns)
        if table["own_error"].isna().all():
            raise ValueError("no module gave a tensor of floats that could be judged")
        if unknown := table[["own_error", "total_error"]].isna().any(axis=1).sum():
            self.notes.append(
                f"{unknown} of {len(table)} modules have an error of NaN, as the run in float64 "
                "has no result of their name and shape"
            )
        return table
