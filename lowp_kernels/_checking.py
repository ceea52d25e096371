"""The public functions that need no tolerance. They import what they need when called."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lowp_kernels.checking.verdict import Check

__all__ = ["check"]


def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    grad: bool = False,
    search: bool = False,
    raise_exception: bool = True,
) -> "Check":
    """Is the kernel as accurate as rounding allows, or as the eager `reference` is?

    Both are called as `function(*args, **kwargs)`, on copies. The exact value is the reference run
    in float64. `grad` also judges each gradient, and `search` looks for an input that breaks the
    kernel. Unless it passes, this raises AssertionError with an account of what is wrong.
    """
    from lowp_kernels.checking.check import check_once
    from lowp_kernels.checking.search import search_inputs

    __tracebackhide__ = True
    for name, function in (("kernel", kernel), ("reference", reference)):
        if not callable(function):
            raise TypeError(f"{name} must be a function or a module, not {type(function).__name__}")
    inputs = args if isinstance(args, tuple | list) else (args,), dict(kwargs or {})
    result, raised = check_once(kernel, reference, inputs, grad=grad, timed=True)
    if search and result.passed:
        result = search_inputs(kernel, reference, inputs, result, grad=grad)
    if raise_exception and not result.passed:
        raise AssertionError(str(result)) from raised
    return result
