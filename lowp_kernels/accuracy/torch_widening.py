"""Runs a user's torch code in float64, whatever floats it asks for. This imports torch."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

_FLOAT32_EPS = 2.0**-23
_PRODUCTS = re.compile("^(add|badd)?b?mm$|^(add)?mv$|^v?dot$|^linear$|^matmul$")
_SELECTIONS = re.compile(
    "index|embedding$|gather|select|slice|topk|^a?(arg)?m(ax|in)$|^new_|_like$"
)
"""The names of torch's ops that may give fewer elements than they take, and yet add none up."""


def _tensors_in(tree: object) -> list[Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor) and x.numel()]


def _terms_added(name: str, arguments: Sequence[object], result: object) -> float:
    """Estimate the most terms that a call of torch's op adds up for one element of its result.

    A check allows more error for a longer sum. `given` has the tensors in the order of aten's call.
    """
    given, made = _tensors_in(arguments), _tensors_in(result)
    if not (given and made and given[0].ndim) or _SELECTIONS.search(name):
        return 1
    if _PRODUCTS.search(name):
        return given[-2].shape[-1]  # The left factor comes last but one, after any addend.
    if "attention" in name:
        return max(max(x.shape[-2:], default=1) for x in given)
    if name == "convolution":  # The weight is second. Either of its first axes may be the output's.
        return given[1].numel() / min(given[1].shape[:2])
    if name == "convolution_backward":  # It takes the result's gradient, the input and the weight.
        return max(given[0].numel() / given[0].shape[1], given[2].numel() / min(given[2].shape[:2]))
    if name.startswith("nll_loss"):  # There is one term for each target.
        return given[1].numel() / made[0].numel()
    if "softmax" in name or name.startswith(("cum", "logcum")):
        return given[0].shape[next(x for x in arguments if type(x) is int)]  # The int is the axis.
    return given[0].numel() / min(x.numel() for x in made)


class _WidenMixedCalls(TorchFunctionMode):
    """Widens arguments early, as conv2d and others refuse mixed formats before any dispatch."""

    def __init__(self, wide: Callable[[object], object]) -> None:
        self._wide = wide

    def __torch_function__(
        self, func: Callable[..., object], types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        kwargs = kwargs or {}
        if func in (torch.rms_norm, torch.nn.functional.rms_norm):
            # By default eps is that of the format that it computes in, which would now be float64.
            eps = args[3] if len(args) > 3 else kwargs.get("eps")
            args, kwargs = args[:3], {**kwargs, "eps": _FLOAT32_EPS if eps is None else eps}
        dtypes = {x.dtype for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)}
        if torch.float64 in dtypes and len(dtypes) > 1:
            with _disable_current_modes():
                args, kwargs = tree_map_only(Tensor, self._wide, (args, kwargs))
        return func(*args, **kwargs)


class WideMode(TorchDispatchMode):
    """Within `entered()`, every op of torch takes and gives float64 in place of other floats.

    `widen` converts each narrow tensor, such as a weight, at its first use. `as_stored` may perturb
    a forward result that a backward op reads, as a real run would have rounded it. `note_sum` gets
    the length of each sum.
    """

    def __init__(
        self,
        widen: Callable[[Tensor], Tensor],
        as_stored: Callable[[Tensor], Tensor],
        note_sum: Callable[[float], None],
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._widen, self._as_stored, self._note_sum = widen, as_stored, note_sum
        self._widened: dict[int, tuple[Tensor, Tensor]] = {}
        """Each narrow tensor and its wide copy, by id. Holding the tensor keeps its id unique."""

    @contextmanager
    def entered(self) -> Iterator[None]:
        with self, _WidenMixedCalls(self._wide):
            yield

    def _wide(self, x: object) -> object:
        if isinstance(x, torch.dtype):
            return torch.float64 if x.is_floating_point else x
        if not isinstance(x, Tensor) or not x.is_floating_point() or x.dtype == torch.float64:
            return x
        if id(x) not in self._widened:
            self._widened[id(x)] = x, self._widen(x)
        return self._widened[id(x)][1]

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Any = (), kwargs: object = None
    ) -> object:
        args, options = tree_map(self._wide, (args, kwargs or {}))
        if func is torch.ops.aten.view.dtype and args[0].dtype != args[1]:
            raise TypeError("it reads a float's bits as another type")
        name = func.overloadpacket.__name__
        if "backward" in name:
            names = (parameter.name for parameter in func._schema.arguments)
            named = zip(names, args, strict=False)
            args = [self._as_stored(x) if key in ("output", "out") else x for key, x in named]
        # A factory, or a true division of integers, would give the default float32.
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            result = func(*args, **options)
        finally:
            torch.set_default_dtype(default)
        if not (func.is_view or torch.Tag.pointwise in func.tags):
            self._note_sum(_terms_added(name, args, result))
        return result
