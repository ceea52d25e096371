"""The mode in which torch computes every float in float64. Importing this imports torch."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

_FLOAT32_EPS = 2.0**-23
_PRODUCTS = re.compile("^(add|badd)?b?mm$|^(add)?mv$|^v?dot$|^linear$|^matmul$")
_SELECTIONS = re.compile(
    "index|embedding$|gather|select|slice|topk|^a?(arg)?m(ax|in)$|^new_|_like$"
)


def _terms_added(name: str, arguments: Sequence[Any], result: Any) -> float:
    """How many terms, at most, the op adds up for one element."""
    given, made = (
        [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.numel()]
        for tree in (arguments, result)
    )
    if not (given and made and given[0].ndim) or _SELECTIONS.search(name):
        return 1
    if _PRODUCTS.search(name):
        return given[-2].shape[-1]
    if "attention" in name:
        return max(max(x.shape[-2:], default=1) for x in given)
    if name == "convolution":
        return given[1].numel() / min(given[1].shape[:2])
    if name == "convolution_backward":
        return max(given[0].numel() / given[0].shape[1], given[2].numel() / min(given[2].shape[:2]))
    if name.startswith("nll_loss"):
        return given[1].numel() / made[0].numel()
    if "softmax" in name or name.startswith(("cum", "logcum")):
        return given[0].shape[next(x for x in arguments if type(x) is int)]
    return given[0].numel() / min(x.numel() for x in made)


class _BeforeChecks(TorchFunctionMode):
    """Some functions, such as conv2d, refuse a mix of formats before any op is dispatched."""

    def __init__(self, wide: Callable[[Any], Any]) -> None:
        self._wide = wide

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = args, kwargs or {}
        if func in (torch.rms_norm, torch.nn.functional.rms_norm):
            # Its default is that of the format that it computes in, which would now be float64.
            eps = args[3] if len(args) > 3 else given[1].get("eps")
            given = args[:3], {**given[1], "eps": _FLOAT32_EPS if eps is None else eps}
        dtypes = {x.dtype for x in tree_leaves(given) if isinstance(x, torch.Tensor)}
        if torch.float64 in dtypes and len(dtypes) > 1:
            with _disable_current_modes():
                given = tree_map_only(torch.Tensor, self._wide, given)
        return func(*given[0], **given[1])


class WideMode(TorchDispatchMode):
    """A narrow tensor of the code's own, such as a weight, is widened at its first use."""

    def __init__(
        self,
        widen: Callable[[Any], Any],
        as_stored: Callable[[Any], Any],
        note_sum: Callable[[float], None],
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._widen, self._as_stored, self._note_sum = widen, as_stored, note_sum
        self._widened: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """By id. Each narrow one is kept, so that its id stays its own."""

    @contextmanager
    def entered(self) -> Iterator[None]:
        with self, _BeforeChecks(self._wide):
            yield

    def _wide(self, x: Any) -> Any:
        if isinstance(x, torch.dtype):
            return torch.float64 if x.is_floating_point else x
        if not isinstance(x, torch.Tensor) or not x.is_floating_point() or x.dtype == torch.float64:
            return x
        if id(x) not in self._widened:
            self._widened[id(x)] = x, self._widen(x)
        return self._widened[id(x)][1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(self._wide, (args, kwargs or {}))
        if func is torch.ops.aten.view.dtype and args[0].dtype != args[1]:
            raise TypeError("it reads a float's bits as another type")
        if "backward" in (name := func.overloadpacket.__name__):
            named = zip(func._schema.arguments, args, strict=False)
            args = [self._as_stored(x) if own.name in ("output", "out") else x for own, x in named]
        # A factory, or a true division of integers, would give the default float32.
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            result = func(*args, **kwargs)
        finally:
            torch.set_default_dtype(default)
        if not (func.is_view or torch.Tag.pointwise in func.tags):
            self._note_sum(_terms_added(name, args, result))
        return result
