"""Reads and sets the *slots* of a *holder*, which is anything that a call could assign to.

The slots of an object or a module are its attributes, those of a dict or a list its items, those of
a function the variables that it refers to, and that of a parameter its `grad`.
"""

import dataclasses
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from types import CodeType, FunctionType, MemberDescriptorType
from typing import Any

from lowp_kernels.numbers.arrays import is_tensor, wraps_tensors
from lowp_kernels.support.names import is_library_file

ABSENT = object()
"""The value of a slot that does not exist."""


def is_module(x: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.nn.Module)


@cache
def _bookkeeping() -> frozenset[str]:
    """Name the attributes that every torch module has."""
    return frozenset(vars(sys.modules["torch"].nn.Module()))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _cells(function: FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def slots_of(holder: Any) -> dict[Any, Any]:
    """Read a holder's slots."""
    if isinstance(holder, Mapping):
        return dict(holder)
    if isinstance(holder, list | tuple | deque):
        return dict(enumerate(holder))
    if isinstance(holder, FunctionType):
        code, known = holder.__code__, holder.__globals__
        names = () if is_library_file(code.co_filename) else _names_in(code)
        slots = {name: known[name] for name in names if name in known}
        for name, cell in _cells(holder).items():
            with suppress(ValueError):  # The variable has no value yet.
                slots[name] = cell.cell_contents
        return slots
    if is_tensor(holder) and not wraps_tensors(holder):
        return {"grad": holder.grad}
    attributes = dict(getattr(holder, "__dict__", {}))
    if is_module(holder):
        parts = holder._parameters, holder._buffers, holder._modules
        own = {key: x for key, x in attributes.items() if key not in _bookkeeping()}
        return {key: x for part in parts for key, x in part.items()} | own
    for kind in type(holder).__mro__:
        for key, member in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(member, MemberDescriptorType) and hasattr(holder, key):
                attributes[key] = getattr(holder, key)
    return attributes


def assign(holder: Any, key: Any, value: object) -> None:
    """Set one slot of a holder, or remove it if the value is `ABSENT`."""
    if isinstance(holder, list | deque):
        while value is ABSENT and len(holder) > key:
            holder.pop()
        if value is not ABSENT:
            holder.extend([None] * (key + 1 - len(holder)))
            holder[key] = value
        return
    if isinstance(holder, FunctionType):
        if key in _cells(holder):
            _cells(holder)[key].cell_contents = None if value is ABSENT else value
            return
        holder = holder.__globals__
    elif is_module(holder):
        parts = holder._parameters, holder._buffers, holder._modules
        holder = next((part for part in parts if key in part), vars(holder))
    elif not isinstance(holder, Mapping):
        # `object`'s own methods also serve a frozen dataclass.
        if value is ABSENT:
            object.__delattr__(holder, key)
        else:
            object.__setattr__(holder, key, value)
        return
    if value is ABSENT:
        holder.pop(key, None)
    else:
        holder[key] = value


def branches_of(x: Any, name: str) -> dict[str, Any] | None:
    """Give what is in a tuple, list, dict or dataclass, by expression. For all else give None."""
    if isinstance(x, Mapping | list | tuple):
        return {f"{name}[{key!r}]": item for key, item in slots_of(x).items()}
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return {f"{name}.{field.name}": getattr(x, field.name) for field in dataclasses.fields(x)}
    return None
