"""A backend, its kernels and their promises."""

import inspect
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

from lowp_kernels.numbers.formats import USER_FORMATS, dtype_name
from lowp_kernels.ops import BUILT_IN, find_op
from lowp_kernels.ops.arguments import validate_flag
from lowp_kernels.ops.op import Call, Op
from lowp_kernels.support.names import choose, listing, suggestion
from lowp_kernels.support.status import as_usage_errors

ACCURACIES = ("exact", "fast", "unspecified")
"""Best first. A kernel of one class also serves a request for any later one."""

PEERS = {"cpu": "torch", "cuda": "torch-cuda"}
"""The backend that speed is a ratio to, on each kind of device."""

_Function = TypeVar("_Function", bound=Callable[..., Any])
_TORCH_SPELLINGS = {"dim": "axis", "keepdim": "keepdims"}


class UnsupportedError(ValueError):
    """The backend has no kernel for this op, format, option or accuracy."""


class UnavailableError(RuntimeError):
    """The backend cannot be loaded here."""


class DeclinedError(UnavailableError):
    """The backend is sound, but is not for this machine, as when it needs a GPU.

    A backend says so with a plain `raise ImportError`. Any other failure to load is a fault.
    """


class InvalidKernelError(Exception):
    """The kernel broke the rules, so its figures would mean nothing."""


IS_LOADING = ContextVar("is_loading", default=False)
"""Whether a backend's file or entry point is being run."""


@dataclass(frozen=True)
class Kernel:
    op: str
    accuracy: str
    promise: Mapping[str, float | bool] | None
    options: tuple[str, ...]
    function: Callable[..., Any]
    defined_in: str | None
    """That of its op. It does not serve another op of the same name."""
    dtypes: tuple[str, ...] = ()


def accuracies_of(names: Iterable[str] | None) -> list[str]:
    with as_usage_errors():
        return [choose("accuracy", name, ACCURACIES) for name in names or ()]


@cache
def _eager_kernel(op: Op, eager: Callable[..., Any]) -> Kernel:
    return Kernel(op.name, "unspecified", None, _read_options(op, eager), eager, op.defined_in)


def choose_kernel(backend: "Backend", definition: Op, call: Call, accuracy: str | None) -> Kernel:
    """The kernel of that class or the next better one. With no class, the most accurate."""
    name, op, dtype = backend.name, definition.name, call.dtype
    named = (kernel for key, kernel in backend._kernels.items() if key[:2] == (op, dtype))
    offered = [kernel for kernel in named if kernel.defined_in == definition.defined_in]
    if not offered and name in PEERS.values() and definition.eager:
        offered = [_eager_kernel(definition, definition.eager)]
    if not offered:
        raise UnsupportedError(f"backend {name!r} has no {op} kernel for {dtype}")
    if call.is_backward and backend.arrays != "torch":
        raise UnsupportedError(f"backend {name!r} takes no tensors, so {op} has no gradient there")
    order = ACCURACIES if accuracy is None else ACCURACIES[ACCURACIES.index(accuracy) :: -1]
    accurate = [kernel for kind in order for kernel in offered if kernel.accuracy == kind]
    if not accurate:
        raise UnsupportedError(
            f"backend {name!r} does not promise accuracy={accuracy!r} for {op} in {dtype}"
        )
    able = [kernel for kernel in accurate if call.required <= set(kernel.options)]
    for kernel in able:
        known = {*kernel.options, *kernel.dtypes, *backend._unlisted_formats}
        if kernel.promise is None or call.opt_ins <= known:
            return kernel
    if able:
        lacking = sorted(call.opt_ins - known)
        steps = (
            f"take {x!r}" if x in definition.options else f"list {x} in dtypes" for x in lacking
        )
        raise UnsupportedError(
            f"the {op} kernel of backend {name!r} must {listing(steps)} for its promise to cover "
            "this call"
        )
    missing = ", ".join(map(repr, sorted(call.required - set(accurate[0].options))))
    raise UnsupportedError(f"the {op} kernel of backend {name!r} does not take {missing}")


def _read_options(op: Op, function: Callable[..., Any]) -> tuple[str, ...]:
    parameters = list(inspect.signature(function).parameters.values())
    count = len(op.operands)
    positional = [p for p in parameters[:count] if p.kind <= p.VAR_POSITIONAL]
    names = [p.name for p in positional if p.name in op.operands or p.name not in op.defaults]
    if len(names) < count and all(p.kind != p.VAR_POSITIONAL for p in positional):
        if count > 1:
            lacking = listing(op.operands[len(names) :])
            raise TypeError(
                f"must take {listing(op.operands)} as positional arguments: it lacks {lacking}"
            )
        if not positional:
            raise TypeError("must take the input array as its first, positional argument")
    rest = parameters[len(positional) :]
    named = [p for p in rest if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    for parameter in named:
        if parameter.name not in op.options:
            hint = suggestion(_TORCH_SPELLINGS.get(parameter.name, parameter.name), op.options)
            if count > 1 and parameter.kind != parameter.KEYWORD_ONLY:
                hint = f"Its operands are {listing(op.operands)}."
            raise TypeError(f"takes {parameter.name!r}, which {op.name} does not have. {hint}")
        if parameter.kind == parameter.POSITIONAL_ONLY:
            raise TypeError(f"must accept {parameter.name!r} as a keyword")
    return tuple(parameter.name for parameter in named)


def _refuse(reason: str, /, *operands: Any, **options: Any) -> None:
    raise InvalidKernelError(reason)


def read_promise(exact: bool, **bounds: float | None) -> tuple[str, dict[str, float] | None]:
    given: dict[str, float] = {}
    for name, bound in bounds.items():
        if bound is None:
            continue
        is_number = isinstance(bound, int | float | np.number)
        if isinstance(bound, bool) or not is_number or not 0 <= bound < math.inf:
            raise ValueError(f"{name} must be a finite number, zero or more, not {bound!r}")
        given[name] = float(bound)
    if not validate_flag("exact", exact):
        return ("fast", given) if given else ("unspecified", None)
    if given:
        raise ValueError("promise exact=True or a bound, not both")
    return "exact", {"exact": True}


class Backend:
    """A named set of kernels.

    `arrays` is the kind of array that its kernels take and return, and `device` where they run.
    `description` is shown by `lowp backends` and stored with results. With `only_by_name`,
    a command that names no backend leaves it out.
    """

    def __init__(
        self,
        name: str,
        *,
        arrays: str = "numpy",
        device: str = "cpu",
        description: str = "",
        only_by_name: bool = False,
    ) -> None:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ValueError(f"a backend's name must be one line of text, not {name!r}")
        self.name = name
        self.arrays = choose("arrays", arrays, ("numpy", "torch", "cupy"))
        self.device = choose("device", device, ("cpu", "cuda"))
        if self.arrays == "cupy":
            self.device = "cuda"
        self._takes_gpu_arrays = self.device == "cuda" and self.arrays != "numpy"
        self.description = str(description)
        self.only_by_name = validate_flag("only_by_name", only_by_name)
        caller = sys._getframe(1)
        self._defined_at = f"{caller.f_code.co_filename}, line {caller.f_lineno}"
        self._kernels: dict[tuple[str, str, str], Kernel] = {}
        """By op, format and accuracy class."""
        self._on_tensors: Callable[..., Callable[..., Any]] | None = None
        """A backend's own, quicker way to call a function of arrays on tensors."""
        self._unlisted_formats: Iterable[str] = ()
        """Formats of results that its kernels serve without listing them."""
        self._find_op: Callable[[str], Op] = find_op

    def _serve_built_in_ops(self) -> None:
        """Its kernels are for our ops, even where a user's op has taken the name."""
        self._find_op = BUILT_IN.__getitem__

    def _serve_user_formats(self) -> None:
        self._unlisted_formats = USER_FORMATS

    def kernel(
        self,
        op: str,
        *,
        dtypes: Iterable[Any],
        exact: bool = False,
        max_ulp: float | None = None,
        scaled_ulp: float | None = None,
    ) -> Callable[[_Function], _Function]:
        """Register the decorated function as `op` for inputs in `dtypes`.

        `exact`, `max_ulp` and `scaled_ulp` are promises, checked at every measurement.
        """
        where = f"backend {self.name!r}: kernel {op!r}"
        try:
            definition = self._find_op(op)
            several = isinstance(dtypes, Iterable) and not isinstance(dtypes, str)
            listed = dtypes if several else [dtypes]
            allowed = *definition.dtypes, *USER_FORMATS
            names = tuple(dict.fromkeys(dtype_name(d, allowed, "dtypes") for d in listed))
            accuracy, promise = read_promise(exact, max_ulp=max_ulp, scaled_ulp=scaled_ulp)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{where}: {error}") from None

        def register(function: _Function) -> _Function:
            runs: Callable[..., Any] = function
            try:
                options = _read_options(definition, function)
            except TypeError as error:
                if len(definition.operands) == 1 or not IS_LOADING.get():
                    raise TypeError(f"{where} {error}") from None
                # It fails on its own cases, and the backend's other kernels still run.
                options, runs = definition.options, partial(_refuse, f"{where} {error}")
            kernel = Kernel(
                definition.name, accuracy, promise, options, runs, definition.defined_in, names
            )
            for name in names:
                if (key := (kernel.op, name, accuracy)) in self._kernels:
                    raise ValueError(f"{where} is the second of class {accuracy!r} for {name}")
                self._kernels[key] = kernel
            return function

        return register

    def __repr__(self) -> str:
        return f"Backend({self.name!r})"
