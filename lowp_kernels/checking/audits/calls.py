"""Intercept the calls of torch modules, and give their arguments names."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn import Module, TransformerEncoderLayer

from lowp_kernels.checking.holdings import Inputs

Handler = Callable[[Module, Inputs], Any]
"""A function that is called in place of a module, with that module and its arguments."""
_CALL = "_compiled_call_impl"
"""If a module has this attribute, torch calls it in place of the hooks and `forward`."""


class _Detour:
    """Stands for a module's call. Unlike a closure, it is not searched for the module's state."""

    def __init__(self, module: Module, handlers: list[Handler]) -> None:
        self._module, self._handlers = module, handlers
        self.direct = module._compiled_call_impl or module._call_impl

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        # What `torch.compile` fuses is judged as one piece, so it must compile as it always does.
        if torch.compiler.is_compiling():
            return self.direct(*args, **kwargs)
        return self._handle((args, kwargs))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _handle(self, inputs: Inputs) -> object:
        return self._handlers[-1](self._module, inputs)


def call(module: Module, inputs: Inputs) -> Any:
    """Call a module with its hooks, which count as part of it, and do not intercept this call."""
    args, kwargs = inputs
    return vars(module)[_CALL].direct(*args, **kwargs)


class Interceptor:
    """Sends the calls of some modules to a handler. Unlike a hook, that may skip the call."""

    def __init__(self) -> None:
        self._handlers: list[Handler] = [call]

    @contextmanager
    def installed(self, modules: Iterable[Module]) -> Iterator[None]:
        with ExitStack() as stack:
            for module in {id(module): module for module in modules}.values():
                if _CALL in vars(module):
                    stack.callback(vars(module).update, {_CALL: vars(module)[_CALL]})
                else:
                    stack.callback(vars(module).pop, _CALL)
                vars(module)[_CALL] = _Detour(module, self._handlers)
                if isinstance(module, TransformerEncoderLayer):
                    # Only if it has a hook does it call its parts, which then get rows.
                    stack.push(module.register_forward_hook(lambda *_: None))
            yield

    @contextmanager
    def handled_by(self, handler: Handler) -> Iterator[None]:
        self._handlers.append(handler)
        try:
            yield
        finally:
            self._handlers.pop()


def named_arguments(module: Module, inputs: Inputs) -> dict[str, Any]:
    """Name each argument as the module's `forward` does, the positional ones first."""
    args, kwargs = inputs
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except ValueError:  # A function that is written in C may have no signature.
        parameters = []
    names = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    names += [f"args[{position}]" for position in range(len(names), len(args))]
    return dict(zip(names, args, strict=False)) | dict(kwargs)
