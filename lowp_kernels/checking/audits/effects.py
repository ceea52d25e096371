"""Record what a module's call changes, to undo it, or to repeat it without calling the module.

A *holder* is an object or a container, and its *slots* are its attributes or items.
"""

import copy
from collections import deque
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module, Parameter

from lowp_kernels.checking.holdings import Holdings, is_plain_object
from lowp_kernels.checking.slots import ABSENT, assign, slots_of
from lowp_kernels.checking.state import are_equal, clone, overwrite
from lowp_kernels.numbers.arrays import is_array, wraps_tensors
from lowp_kernels.numbers.trees import copy_of, leaves


def _copy_array(x: Any) -> Any:
    is_composite = isinstance(x, Tensor) and (x.is_nested or x.is_sparse or wraps_tensors(x))
    return x.clone() if is_composite else copy_of(x)


def copied(x: Any, convert: Callable[[Any], Any] = _copy_array) -> Any:
    """Copy containers and objects, and convert the arrays in them. Modules and weights stay."""
    copies: dict[int, Any] = {}

    def visit(item: Any) -> Any:
        if id(item) in copies or isinstance(item, Module | Parameter):
            return copies.get(id(item), item)
        if is_array(item):
            copies[id(item)] = convert(item)
        elif isinstance(item, tuple):
            # A named tuple is built by its `_make`.
            copies[id(item)] = getattr(item, "_make", type(item))(list(map(visit, item)))
        elif isinstance(item, dict | list | deque) or (is_plain_object(item) and slots_of(item)):
            copies[id(item)] = twin = copy.copy(item)
            # What is its own copy, as a member of an enum is, must not be changed.
            for key, value in slots_of(item).items() if twin is not item else ():
                if (new := visit(value)) is not value:
                    assign(twin, key, new)
        return copies.get(id(item), item)

    return visit(x)


class _Assignment(NamedTuple):
    holder: object
    key: object
    old: object
    new: object
    copy_of_new: object
    """Later calls may change the new value itself."""


class _Write(NamedTuple):
    array: Any
    old: Any
    new: Any


class Effects:
    """What a call does to its module and arguments. Make it before the call, and `finish` after."""

    def __init__(self, module: Module, arguments: Mapping[str, object]) -> None:
        self._root = SimpleNamespace(module=module, arguments=arguments)
        holdings = Holdings(self._root)
        self._holders = holdings.holders
        self._slots = {id(holder): slots for holder, slots, _ in self._holders}
        arrays = (holdings.arrays[name] for name, at in holdings.places.items() if at.in_object)
        self._kept = [(x, clone(x)) for x in arrays if not isinstance(x, Parameter)]
        self._assignments: list[_Assignment] = []
        self._writes: list[_Write] = []

    def finish(self) -> None:
        for holder, before, is_owned in self._holders:
            after = slots_of(holder)
            for key in before | after:
                old, new = before.get(key, ABSENT), after.get(key, ABSENT)
                # A global variable without arrays, such as a library that is loaded once, stays.
                if old is not new and (is_owned or any(leaves((old, new), ""))):
                    self._assignments.append(_Assignment(holder, key, old, new, copied(new)))
        self._writes = [_Write(x, old, clone(x)) for x, old in self._kept if not are_equal(x, old)]
        self._kept = []

    def undo(self) -> None:
        for change in self._assignments:
            assign(change.holder, change.key, change.old)
        for write in self._writes:
            overwrite(write.array, write.old)

    def redo(self) -> None:
        for change in self._assignments:
            assign(change.holder, change.key, change.new)
        for write in self._writes:
            overwrite(write.array, write.new)

    def _match(self, own: object, other: object, matches: dict[int, Any]) -> None:
        """Find what stands in `other` where each holder and array stood in `own`."""
        if id(own) in matches or other is None:
            return
        matches[id(own)] = other
        slots = dict(enumerate(own)) if isinstance(own, tuple) else self._slots.get(id(own), {})
        others = slots_of(other) if slots else {}
        for key, item in slots.items():
            self._match(item, others.get(key), matches)

    def repeat_on(self, module: Module, arguments: Mapping[str, object]) -> None:
        """Make the same changes to another call's module and arguments."""
        if not (self._assignments or self._writes):
            return
        matches: dict[int, Any] = {}
        self._match(self._root, SimpleNamespace(module=module, arguments=arguments), matches)
        for change in self._assignments:
            if id(change.holder) in matches:
                assign(matches[id(change.holder)], change.key, change.copy_of_new)
        for write in self._writes:
            target = matches.get(id(write.array))
            if is_array(target) and target.shape == write.new.shape:  # type: ignore[union-attr]
                target[...] = write.new  # type: ignore[index]
