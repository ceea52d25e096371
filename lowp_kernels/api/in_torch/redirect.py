"""The mode behind `lk.exact()`, which runs our ops in place of torch's and counts the calls.

`REPLACEMENTS` has the functions of torch for which we have an op. `COMPOSITES` are written in
Python over those, and run with the mode entered again, so that it meets their inner calls.
"""

import inspect
import warnings
from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.overrides import resolve_name

from lowp_kernels.api.in_torch.recomputation import RememberedMode
from lowp_kernels.api.in_torch.replacement import COMPOSITES, REPLACEMENTS, run_exactly
from lowp_kernels.api.in_torch.torch_call import TorchCall, tensors_in
from lowp_kernels.plugin._dispatch import BackendChoice

_COPIES = ("__get__", "__getitem__", "clone", "contiguous", "reshape", "cat", "stack", "double")
"""Functions of torch that may make a new tensor of floats, and yet round nothing."""

_PLAIN_TYPES = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)
"""The last two stand for plain tensors while a graph is traced. Any other subclass may give a
function its own meaning, or have memory that does not hold its values."""


def _full_name(call: TorchCall) -> str:
    """Name the function with its module. torch's name for it may be an alias: spmm for mm."""
    full = resolve_name(call.function)
    return f"{full.rpartition('.')[0]}.{call.name}" if full else str(call.function)


def _foreign_operand(call: TorchCall, types: tuple[type, ...]) -> str | None:
    """Describe an operand that is not a plain tensor, if the call has one."""
    tensors = call.tensors()
    if any(x.is_nested for x in tensors if type(x) in _PLAIN_TYPES):
        return "a nested tensor"
    for kind in (*types, *map(type, tensors)):
        if kind not in _PLAIN_TYPES:
            return f"an operand of type {kind.__name__}"
    return None


def _computed_floats(call: TorchCall, result: object) -> bool:
    """Tell whether the call made floating-point values from others, unlike a view or a copy."""
    if call.name in _COPIES:
        return False
    with torch._C.DisableTorchFunction():  # A subclass need not answer these questions.
        results = [x for x in tensors_in([result]) if x.is_floating_point()]
        if not results or not call.floats():
            return False
        name = call.name
        is_in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        if is_in_place or call.kwargs.get("out") is not None or call.kwargs.get("inplace"):
            return True
        shares = torch._C._is_alias_of  # type: ignore[attr-defined]
        return not any(shares(results[0], x) for x in call.tensors())


def _callers_stack_level() -> int:
    """Count the frames up to the first that is neither torch's nor ours, for `warnings.warn`."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith(("torch.", "lowp_kernels.")):
        frame, level = frame.f_back, level + 1
    return level


class Redirect(RememberedMode):
    """The function mode that sends torch's calls to our ops, and counts them in two counters.

    Its base class brings the mode back when activation checkpointing runs a function again.
    """

    def __init__(
        self, backend: BackendChoice, replaced: Counter[str], left_alone: Counter[str]
    ) -> None:
        super().__init__()
        self._backend = backend
        self._replaced = replaced
        self._left_alone = left_alone
        self._warned_of: set[str] = set()

    # In a graph an op may refuse its arguments only when it runs, too late to leave it to torch.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> object:
        call = TorchCall(func, args, kwargs or {})
        reason = None  # Why a function that we have is left to torch.
        if func in REPLACEMENTS or func in COMPOSITES:
            reason = _foreign_operand(call, types)
        if not reason and func in COMPOSITES:
            if hasattr(torch.overrides, "redispatch_function"):
                with self:
                    return torch.overrides.redispatch_function(func, types, args, call.kwargs)  # type: ignore[no-untyped-call]
            reason = "this torch has no redispatch_function"
        if not reason and func in REPLACEMENTS and call.floats():
            try:
                result = run_exactly(call, self._backend)
            except (TypeError, ValueError) as error:
                reason = str(error)  # If the call is wrong, torch is about to say so in its words.
            else:
                self._replaced[_full_name(call)] += 1
                return result
        result = call.run_in_torch()
        if _computed_floats(call, result):
            self._note_left_alone(_full_name(call), reason)
        return result

    def _note_left_alone(self, name: str, reason: str | None) -> None:
        """Count the call. A `reason` means that we have the op, and gets one warning per name."""
        self._left_alone[f"{name}: {reason}" if reason else name] += 1
        if reason and name not in self._warned_of:
            self._warned_of.add(name)
            warnings.warn(
                f"lk.exact() left {name} to torch ({reason}), so its result may not be exact. "
                "The block's `left_alone` counts every such call.",
                stacklevel=_callers_stack_level(),
            )
