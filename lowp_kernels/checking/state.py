"""What a call may change beside its results: random generators, and the buffers of modules."""

import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from lowp_kernels.numbers.arrays import is_tensor


def module_of(function: Any) -> Any:
    """The torch module that this is, or is the `forward` of. Otherwise None."""
    owner = (
        function.__self__
        if getattr(function, "__name__", "") == "forward" and hasattr(function, "__self__")
        else function
    )
    torch = sys.modules.get("torch")
    return owner if torch and isinstance(owner, torch.nn.Module) else None


def _generators() -> Iterator[tuple[Callable[[], Any], Callable[[Any], None]]]:
    """The getter and the setter of each one's state."""
    yield random.getstate, random.setstate
    yield np.random.get_state, np.random.set_state
    if torch := sys.modules.get("torch"):
        yield torch.get_rng_state, torch.set_rng_state
        if torch.cuda.is_initialized():
            yield torch.cuda.get_rng_state, torch.cuda.set_rng_state


def _digest(state: Any) -> bytes:
    return state.numpy().tobytes() if is_tensor(state) else pickle.dumps(state)


class _ModuleState:
    """The buffers of one module, and the tensors that it keeps as plain attributes."""

    def __init__(self, module: Any) -> None:
        self._module, self._buffers = module, dict(module._buffers.items())
        self._attributes = dict(vars(module))
        tensors = filter(is_tensor, (*self._buffers.values(), *self._attributes.values()))
        self._values = [
            (x, x.detach().clone()) for x in tensors if str(x.layout) == "torch.strided"
        ]

    def restore(self) -> list[str]:
        """Returns the names of the buffers that had changed."""
        buffers, written = self._module._buffers, set()
        replaced = [name for name, x in buffers.items() if x is not self._buffers.get(name)]
        for name in replaced:
            if name in self._buffers:
                buffers[name] = self._buffers[name]
            else:
                del buffers[name]
        now = vars(self._module)
        for name in [name for name, x in now.items() if is_tensor(x)]:
            del now[name]
        now |= {name: x for name, x in self._attributes.items() if name not in now}
        for x, before in self._values:
            if x.shape != before.shape:
                x.data = before
            elif not x.equal(before):
                x.data.copy_(before)
                written.add(id(x))
        return [name for name, x in self._buffers.items() if name in replaced or id(x) in written]


class Undo:
    """Use it in a `with` block, which puts back the generators and the function's module.

    With `every_module`, that holds for any module that is called. It takes a global hook, which
    would make torch.compile start again.
    """

    def __init__(self, function: Any, *, every_module: bool = False) -> None:
        self._module, self._every_module = module_of(function), every_module
        self._modules: dict[Any, _ModuleState] = {}
        self.drew_random_numbers = False
        self.changed: list[str] = []
        """The buffers that had to be put back."""

    def _keep(self, module: Any, *_: Any) -> None:
        from torch.utils._python_dispatch import _disable_current_modes

        with _disable_current_modes():
            for part in (part for part in module.modules() if part not in self._modules):
                self._modules[part] = _ModuleState(part)

    def __enter__(self) -> Self:
        self._states = [(get, put, get()) for get, put in _generators()]
        self._hook, torch = None, sys.modules.get("torch")
        if self._module is not None:
            self._keep(self._module)
        if torch and self._every_module:
            self._hook = torch.nn.modules.module.register_module_forward_pre_hook(self._keep)
        return self

    def __exit__(self, *_: object) -> None:
        if self._hook:
            self._hook.remove()
        for get, put, state in self._states:
            self.drew_random_numbers |= _digest(get()) != _digest(state)
            put(state)
        for module in self._modules.values():
            self.changed += module.restore()
