"""See each call of a comparing function, while that function stays the object that it was.

A wrapper under the function's name would miss earlier imports of it. It would also break the tables
in which torch.compile, TorchScript and array subclasses look up `torch.allclose` or `np.allclose`.
So a Python function gets new code, and an operator of torch gets a kernel in torch's dispatcher.
"""

import contextlib
import inspect
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any, Protocol

from lowp_kernels.integrations.tolerances.comparer import Comparer, Function

STAND_IN_FILE = "<lowp-tolerances>"
"""The file name of the code that a watched function is given."""


class Listener(Protocol):
    def enter(self, comparer: Comparer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Take note of a call that is about to start. Unless this gives None, `leave` follows."""

    def leave(self, call: Any, result: object, error: BaseException | None) -> None:
        """Take note of how the call that `enter` returned has ended."""


@cache
def _stand_in(cells: int) -> CodeType:
    """Compile code that hands its call to the global `HOOK`, for a closure of so many cells."""
    names = "".join(f"cell_{number}, " for number in range(cells))
    source = (
        f"def outer({names}):\n"
        "    def stand_in(*args, **kwargs):\n"
        "        __tracebackhide__ = True\n"
        f"        if False: ({names})\n"
        "        return HOOK(*args, **kwargs)\n"
        "    return stand_in"
    )
    scope: dict[str, Any] = {}
    exec(compile(source, STAND_IN_FILE, "exec"), scope)
    return scope["outer"](*[None] * cells).__code__


def _copy(function: FunctionType) -> FunctionType:
    code, defaults, closure = function.__code__, function.__defaults__, function.__closure__
    copy = FunctionType(code, function.__globals__, function.__name__, defaults, closure)
    copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
    vars(copy).update(vars(function))
    return copy


def _never() -> bool:
    return False


class Hooks:
    """The functions that are being watched. `close` puts them back as they were."""

    def __init__(self, listener: Listener) -> None:
        self._enter, self._leave, self._is_compiling = listener.enter, listener.leave, _never
        self._undo = contextlib.ExitStack()
        self._library: Any = None

    def close(self) -> None:
        self._undo.close()

    def _hook(self, comparer: Comparer, original: Function) -> Function:
        def hook(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if self._is_compiling() or (call := self._enter(comparer, args, kwargs)) is None:
                return original(*args, **kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                self._leave(call, None, error)
                raise
            self._leave(call, result, None)
            return result

        return hook

    def watch(self, function: object, describe: Callable[[Function], Comparer]) -> None:
        """Watch a Python function. `describe` gets a copy of it that is not watched."""
        if not isinstance(function, FunctionType):
            return
        code = function.__code__
        is_lazy = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
        if code.co_filename == STAND_IN_FILE or code.co_flags & is_lazy:
            return
        original, name = _copy(function), f"__lowp_hook_{id(function)}__"
        function.__globals__[name] = self._hook(describe(original), original)
        stand_in = _stand_in(len(code.co_freevars))
        function.__code__ = stand_in.replace(co_names=(name,), co_name=code.co_name)
        vars(function)["__wrapped__"] = original  # `inspect` then finds its signature and source.

        @self._undo.callback
        def restore() -> None:
            function.__code__ = code
            function.__globals__.pop(name, None)
            del vars(function)["__wrapped__"]
            vars(function).update(vars(original))

    def watch_torch(self, torch: Any) -> None:
        """Watch `allclose`, `equal` and `isclose`, both as functions and as methods of tensors."""
        keys, aten = torch._C.DispatchKey, torch.ops.aten
        library = self._library = torch.library.Library("aten", "IMPL")
        self._undo.callback(library._destroy)
        # Every call passes BackendSelect just before its device's kernel, and the slot is free.
        devices = torch._C._dispatch_keyset_full_after(keys.BackendSelect)

        def register(name: str, key: str, original: Function) -> None:
            comparer = Comparer(original, name, ("input", "other"), is_elementwise=True)
            library.impl(name, self._hook(comparer, original), key)

        def on_its_device(operator: Any) -> Function:
            def call(a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
                found = torch._C._dispatch_keys(a) | torch._C._dispatch_keys(b)
                return operator.redispatch(found & devices, a, b, *args, **kwargs)

            return call

        def composed(*args: Any, **kwargs: Any) -> Any:
            return aten.isclose.default._op_dk(keys.CompositeImplicitAutograd, *args, **kwargs)

        for name in ("allclose", "equal"):
            register(name, "BackendSelect", on_its_device(getattr(aten, name).default))
        for key in ("AutogradCPU", "AutogradCUDA"):  # Here torch splits it into other operators.
            register("isclose", key, composed)

    def hide_from_compiler(self, torch: Any) -> None:
        """Have torch.compile trace a watched function as it was, and none of our code."""
        self._is_compiling = torch.compiler.is_dynamo_compiling
        self._enter, self._leave = map(torch.compiler.disable, (self._enter, self._leave))


class _TellingLoader:
    """A loader that stands in for a module's own until the module is run, and then reports it."""

    def __init__(self, spec: ModuleSpec, tell: Callable[[], None]) -> None:
        self._spec, self._tell = spec, tell
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        __tracebackhide__ = True
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._tell()


class ImportNotice:
    """A finder for `sys.meta_path`, which calls `tell` once a `wanted` module has loaded."""

    def __init__(self, wanted: Callable[[str, str], bool], tell: Callable[[], None]) -> None:
        self._wanted, self._tell = wanted, tell

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := hasattr(finder, "find_spec") and finder.find_spec(name, path, target):
                if hasattr(spec.loader, "exec_module") and self._wanted(name, spec.origin or ""):
                    spec.loader = _TellingLoader(spec, self._tell)  # type: ignore[assignment]
                return spec
        return None
