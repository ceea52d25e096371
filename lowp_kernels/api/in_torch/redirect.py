"""The mode behind `lk.exact()`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode, resolve_name

from lowp_kernels.api.in_torch.signatures import OURS

_COMPOSITE = (
    functional.multi_head_attention_forward,
    functional.softmin,
    functional.sigmoid,
    functional.tanh,
)
"""Written in Python over functions that we have. A mode does not see into them by itself."""
_COPIES = ("__get__", "__getitem__", "clone", "contiguous", "reshape", "cat", "stack", "double")


def _name(func: Any) -> str:
    """torch's own name for it may be that of an alias, such as spmm for mm."""
    full = resolve_name(func)
    return f"{full.rpartition('.')[0]}.{func.__name__}" if full else str(func)


def _tensors(values: Any) -> Iterator[torch.Tensor]:
    for x in values:
        if isinstance(x, tuple | list):
            yield from _tensors(x)
        elif isinstance(x, torch.Tensor):
            yield x


def _computed(func: Any, result: Any, operands: list[torch.Tensor]) -> bool:
    """Whether the call made floating-point values from others, which a view or a copy does not."""
    floats = [x for x in _tensors([result]) if x.is_floating_point()]
    if not floats or not any(x.is_floating_point() for x in operands):
        return False
    name = getattr(func, "__name__", "")
    is_in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
    if name in _COPIES:
        return False
    shares = torch._C._is_alias_of  # type: ignore[attr-defined]
    return is_in_place or not any(shares(floats[0], x) for x in operands)


def _obstacle(operands: list[torch.Tensor]) -> str | None:
    if any(x.dtype == torch.float64 for x in operands):
        return "float64"
    if torch.is_autocast_enabled() if operands[0].is_cuda else torch.is_autocast_enabled("cpu"):
        return "under autocast"
    return None


class Redirect(TorchFunctionMode):
    def __init__(self, backend: Any, replaced: Counter[str], left_alone: Counter[str]) -> None:
        super().__init__()
        self._backend, self._replaced, self._left_alone = backend, replaced, left_alone

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, reason = kwargs or {}, None
        if func in _COMPOSITE and hasattr(torch.overrides, "redispatch_function"):
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        operands = list(_tensors([args, list(kwargs.values())]))
        if (
            func in OURS
            and operands
            and operands[0].is_floating_point()
            and not (reason := _obstacle(operands))
        ):
            try:
                result = OURS[func](self._backend, *args, **kwargs)
            except (TypeError, ValueError) as error:
                reason = str(error)  # If the call is wrong, torch is about to say so in its words.
            else:
                self._replaced[_name(func)] += 1
                return result
        result = func(*args, **kwargs)
        if _computed(func, result, operands):
            name = _name(func)
            self._left_alone[f"{name}: {reason}" if reason else name] += 1
        return result
