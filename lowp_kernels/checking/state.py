"""Undoes a call's side effects on random generators and torch modules, so that calls repeat."""

import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lowp_kernels.numbers.arrays import is_tensor

if TYPE_CHECKING:
    from torch.nn import Module


def module_of(function: object) -> Any:
    """Give the torch module that `function` is, or is the `forward` of, if any."""
    if getattr(function, "__name__", "") == "forward":
        function = getattr(function, "__self__", function)
    torch = sys.modules.get("torch")
    return function if torch and isinstance(function, torch.nn.Module) else None


def _generators() -> Iterator[tuple[Callable[[], object], Callable[[Any], None]]]:
    """Yield the functions that get and set the state of each global random generator."""
    yield random.getstate, random.setstate
    yield np.random.get_state, np.random.set_state
    if torch := sys.modules.get("torch"):
        yield torch.get_rng_state, torch.set_rng_state
        if torch.cuda.is_initialized():
            yield torch.cuda.get_rng_state, torch.cuda.set_rng_state


def _as_bytes(state: Any) -> bytes:
    return state.numpy().tobytes() if is_tensor(state) else pickle.dumps(state)


class _ModuleState:
    """A snapshot of one module's buffers, and of the tensors that it keeps as plain attributes."""

    def __init__(self, module: "Module") -> None:
        self._module = module
        self._buffers = dict(module._buffers.items())
        self._attributes = dict(vars(module))
        members: list[Any] = [*self._buffers.values(), *self._attributes.values()]
        dense = (x for x in members if is_tensor(x) and str(x.layout) == "torch.strided")
        self._values = [(x, x.detach().clone()) for x in dense]

    def restore(self) -> list[str]:
        """Put the module back as it was, and return the names of the buffers that had changed."""
        buffers = self._module._buffers
        replaced = [name for name, x in buffers.items() if x is not self._buffers.get(name)]
        for name in replaced:
            if name in self._buffers:
                buffers[name] = self._buffers[name]
            else:
                del buffers[name]
        attributes = vars(self._module)
        # Drop every tensor attribute and bring back the old ones, which undoes any assignment.
        for name in [name for name, x in attributes.items() if is_tensor(x)]:
            del attributes[name]
        attributes |= {name: x for name, x in self._attributes.items() if name not in attributes}
        written = set()
        for x, before in self._values:
            if x.shape != before.shape:
                # Going through `.data` hides these writes from autograd.
                x.data = before
            elif not x.equal(before):
                x.data.copy_(before)
                written.add(id(x))
        return [name for name, x in self._buffers.items() if name in replaced or id(x) in written]


class Undo:
    """A `with` block that puts back the random generators, and the module that `function` is.

    With `every_module`, it puts back any module that is called in the block. That is not the
    default, as it needs a global hook, which makes torch.compile compile again.
    """

    def __init__(self, function: object, *, every_module: bool = False) -> None:
        self._module, self._every_module = module_of(function), every_module
        self._modules: dict[Module, _ModuleState] = {}
        self.drew_random_numbers = False
        self.changed: list[str] = []
        """The buffers that had to be put back."""

    def _take_snapshots(self, module: "Module", *_: object) -> None:
        from torch.utils._python_dispatch import _disable_current_modes

        # A float64 run intercepts torch's ops with a dispatch mode, which would widen the copies.
        with _disable_current_modes():
            for part in (part for part in module.modules() if part not in self._modules):
                self._modules[part] = _ModuleState(part)

    def __enter__(self) -> Self:
        self._states = [(get, put, get()) for get, put in _generators()]
        self._hook = None
        if self._module is not None:
            self._take_snapshots(self._module)
        if self._every_module and (torch := sys.modules.get("torch")):
            hooks = torch.nn.modules.module
            self._hook = hooks.register_module_forward_pre_hook(self._take_snapshots)
        return self

    def __exit__(self, *_: object) -> None:
        if self._hook:
            self._hook.remove()
        for get, put, state in self._states:
            self.drew_random_numbers |= _as_bytes(get()) != _as_bytes(state)
            put(state)
        for snapshot in self._modules.values():
            self.changed += snapshot.restore()
