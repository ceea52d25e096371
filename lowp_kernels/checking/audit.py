"""How much error each module of a model adds, and how much has built up by its end."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd
import torch

from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.checking.program import Inputs, operands, results_of
from lowp_kernels.checking.state import Undo
from lowp_kernels.numbers.trees import copy_of, float_format, map_leaves
from lowp_kernels.support.names import with_place

Watcher = Callable[[str, Any, Inputs], None]
"""Gets a module's name, the module, and its arguments before each call."""
_LOWEST_MASK = 1e150
"""A mask of `finfo(dtype).min` is another number in float64, and no error."""


@dataclass
class _RelativeError:
    """Over all the calls of a module. Each of its results counts on its own."""

    sums: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Of the squared errors, and of the squared exact values."""

    def add(self, got: Mapping[str, Any], exact: Mapping[str, Any]) -> None:
        for name, x in got.items():
            error = size = math.nan
            if name in exact and exact[name].shape == x.shape:
                is_number = exact[name].abs() < _LOWEST_MASK
                due = exact[name][is_number]
                squares = (x[is_number].double() - due).square()
                error = squares.nan_to_num(math.inf, math.inf).sum().item()
                size = due.square().sum().item()
            before = self.sums.get(name, (0, 0))
            self.sums[name] = before[0] + error, before[1] + size

    @property
    def worst(self) -> float:
        each = [
            math.sqrt(error / size) if size else error and math.inf
            for error, size in self.sums.values()
        ]
        return math.nan if any(map(math.isnan, each)) else max(each, default=math.nan)


@dataclass
class _Row:
    type: str
    is_leaf: bool = True
    calls: int = 0
    own: _RelativeError = field(default_factory=_RelativeError)
    total: _RelativeError = field(default_factory=_RelativeError)


def _floats_in(returned: Any) -> dict[str, Any]:
    found = results_of(returned).items()
    return {name: x.clone() for name, x in found if torch.is_tensor(x) and float_format(x)}


def _copied(inputs: Inputs, convert: Callable[[Any], Any]) -> Inputs:
    """Deeply, as a call may add to an argument such as a cache of keys."""
    return map_leaves(convert, copy.deepcopy(map_leaves(copy_of, inputs)))


@contextmanager
def _hooks(model: Any, before: Any, after: Any) -> Iterator[None]:
    """They enclose the user's own, so that those count as part of the module."""
    with ExitStack() as stack:
        for name, module in model.named_modules():
            first = partial(before, name)
            stack.push(module.register_forward_pre_hook(first, prepend=True, with_kwargs=True))
            stack.push(module.register_forward_hook(partial(after, name)))
        yield


@contextmanager
def _modes_restored(*models: Any) -> Iterator[None]:
    modes = {module: module.training for model in models for module in model.modules()}
    try:
        yield
    finally:
        for module, is_training in modes.items():
            module.training = is_training


class Audit:
    """`reference` has the model's names for its modules, and is what runs in float64."""

    def __init__(self, model: Any, reference: Any, inputs: Inputs, watch: Watcher) -> None:
        self._model, self._reference, self._inputs, self._watch = model, reference, inputs, watch
        self._twins = dict(reference.named_modules(remove_duplicate=False))
        self._rows: dict[str, _Row] = {}
        self._open: list[tuple[_Row, Mapping[str, Any]]] = []
        """The calls under way, each with its exact results."""
        self._exact: dict[tuple[str, int], dict[str, Any]] = {}
        self._is_wide = False
        self.notes: list[str] = []

    def _run_wide(self, module: Any, inputs: Inputs) -> Any:
        widening, self._is_wide = Widening(), True
        try:
            args, kwargs = _copied(inputs, widening.widen)
            with Undo(module), widening.running():
                return module(*args, **kwargs)
        finally:
            self._is_wide = False

    def _run(self) -> bool:
        """Whether it drew random numbers."""
        args, kwargs = _copied(self._inputs, copy_of)
        with Undo(self._model) as undo:
            self._model(*args, **kwargs)
        return undo.drew_random_numbers

    def _whole_model_in_float64(self) -> dict[tuple[str, int], dict[str, Any]]:
        """Each module's results, by its name and the number of the call."""
        found, calls = {}, Counter[str]()

        def keep(name: str, module: Any, args: Any, returned: Any) -> None:
            found[name, calls[name]] = _floats_in(returned)
            calls[name] += 1

        try:
            with _hooks(self._reference, lambda *_: None, keep):
                self._run_wide(self._reference, self._inputs)
        except Exception as error:
            advice = "If it has kernels of its own, pass its eager version as reference="
            raise ValueError(
                f"the model cannot run in float64: {with_place(error)}. {advice}"
            ) from error
        return found

    def _before(self, name: str, module: Any, args: Any, kwargs: Any) -> None:
        if self._is_wide:
            return
        self._watch(name, module, (args, kwargs))
        row, exact = self._rows.setdefault(name, _Row(type(module).__name__)), {}
        if self._open:
            self._open[-1][0].is_leaf = False
        try:
            if name in self._twins:
                exact = _floats_in(self._run_wide(self._twins[name], (args, kwargs)))
        except Exception as error:
            self.notes.append(f"{name} cannot run in float64 on its own: {with_place(error)}")
        self._open.append((row, exact))

    def _after(self, name: str, module: Any, args: Any, returned: Any) -> None:
        if self._is_wide:
            return
        (row, exact), got = self._open.pop(), _floats_in(returned)
        row.own.add(got, exact)
        row.total.add(got, self._exact.pop((name, row.calls), {}))
        row.calls += 1
        self._rows[name] = self._rows.pop(name)

    def _leave_training(self) -> None:
        self._model.eval()
        self._reference.eval()
        if self._run():
            raise ValueError(
                "the model draws random numbers even in eval mode, so it has no one exact value: "
                "pass the random numbers in as an argument"
            )
        self.notes.append("the model draws random numbers in training, so it ran in eval mode")

    def table(self) -> pd.DataFrame:
        """A row for each module that gives floats, in the order in which they finish."""
        given = (*self._model.parameters(), *operands(self._inputs).values())
        if {fmt.name for fmt in map(float_format, given) if fmt} == {"float64"}:
            raise ValueError("the model is in float64, and no wider format is at hand")
        with torch.no_grad(), _modes_restored(self._model, self._reference):
            if self._run():
                self._leave_training()
            self._exact = self._whole_model_in_float64()
            with _hooks(self._model, self._before, self._after):
                self._run()
        rows = [
            (name, row.own.worst, row.total.worst, row.type, row.is_leaf, row.calls)
            for name, row in self._rows.items()
            if row.own.sums
        ]
        columns = ["module", "own_error", "total_error", "type", "is_leaf", "calls"]
        table = pd.DataFrame(rows, columns=columns)
        if table["own_error"].isna().all():
            raise ValueError("no module gave a tensor of floats that could be judged")
        if unknown := int(table[columns[1:3]].isna().any(axis=1).sum()):
            self.notes.append(
                f"{unknown} of {len(table)} modules have an error of NaN, as the run in float64 "
                "has no result of their name and shape"
            )
        return table
