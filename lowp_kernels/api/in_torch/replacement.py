"""Runs one of our ops in place of torch's for `lk.exact()`, so that only the values differ.

The result has torch's format and strides, also under autocast, and memory that torch can resize.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from lowp_kernels.api.in_torch.layouts import torch_layout
from lowp_kernels.api.in_torch.routing import FLAT_OPS, run_by_name
from lowp_kernels.api.in_torch.torch_call import TorchCall
from lowp_kernels.ops.torch_rules import Rules
from lowp_kernels.plugin._dispatch import BackendChoice

REPLACEMENTS = {
    getattr(namespace, name): (op.rules, replacement)
    for op in FLAT_OPS.values()
    for name, replacement in op.rules.replaces.items()
    for namespace in (torch, Tensor, functional, torch.special, torch.linalg)
    if hasattr(namespace, name)
}
"""For each function of torch that we replace: how our op behaves in torch, and an adapter that
takes our op and then torch's arguments."""

COMPOSITES = [getattr(functional, name) for op in FLAT_OPS.values() for name in op.rules.composites]
"""Python functions of torch that call `REPLACEMENTS`. A function mode does not see inside them."""

_TORCH_KEYWORDS = {
    "axis": "dim",
    "keepdims": "keepdim",
    **dict.fromkeys(["a", "x", "x1"], "input"),
    "x2": "other",
}
"""NumPy's keywords, which torch's built-in functions accept in place of their own."""


def _autocast_dtype(x: Tensor) -> torch.dtype | None:
    """Return the format that autocast narrows to on this tensor's device, or None if it is off."""
    if not torch._C._is_any_autocast_enabled():  # This is the quicker question.
        return None
    device = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def _autocast(rules: Rules, call: TorchCall, narrow: torch.dtype) -> TorchCall:
    """Convert the operands as autocast would.

    Which ops it widens to float32 depends on the device, so the format of torch's result decides.
    """
    if rules.autocast_narrows:
        return call.with_floats(lambda x: x.to(narrow))
    if all(x.dtype == torch.float32 for x in call.floats()):
        return call
    layout = torch_layout(call, narrow)
    return call.with_floats(Tensor.float) if layout and layout.dtype == torch.float32 else call


def _is_surely_contiguous(rules: Rules, call: TorchCall) -> bool:
    """Tell whether torch's result is contiguous and in our format, which saves asking torch."""
    floats = call.floats()
    return not rules.torch_picks_strides and all(
        x.is_contiguous() and x.dtype == floats[0].dtype for x in floats
    )


def run_exactly(call: TorchCall, backend: BackendChoice) -> Tensor:
    """Compute a call of a function in `REPLACEMENTS` with our op.

    It raises TypeError or ValueError, with the reason, for a call that our op cannot take.
    """
    rules, replacement = REPLACEMENTS[call.function]
    floats = call.floats()
    if any(x.dtype == torch.float64 for x in floats):
        raise TypeError("float64")
    if call.kwargs.get("out") is not None:
        raise TypeError("it has out=")
    # Only silu has `inplace`, and no other option. It gets a copy, as its gradient needs the old x.
    if call.kwargs.get("inplace"):
        not_in_place = TorchCall(call.function, (floats[0].clone(),), {})
        return floats[0].copy_(run_exactly(not_in_place, backend))
    if narrow := _autocast_dtype(floats[0]):
        call = _autocast(rules, call, narrow)
    our_call = call
    if rules.torch_saves_result and torch.is_grad_enabled():
        # torch's gradient of this function reads only the result, so the program may overwrite x,
        # as `x.mul_(x.sigmoid())` does. Our gradient needs x, and so gets a copy.
        our_call = call.with_floats(lambda x: x.clone() if x.requires_grad else x)
    keywords = {_TORCH_KEYWORDS.get(k, k): x for k, x in our_call.kwargs.items() if k != "out"}
    our_op = partial(run_by_name, rules.op.name, backend=backend)
    result = replacement(our_op, *our_call.args, **keywords)

    # The result is always copied, since torch cannot resize memory that our kernel allocated.
    # `torch_layout` gives the format and strides of torch's own result, or None if torch refuses.
    layout = None if _is_surely_contiguous(rules, call) else torch_layout(call, narrow)
    if layout is None:
        return result.clone(memory_format=torch.contiguous_format)
    if layout.dtype != result.dtype:
        raise TypeError(f"its result is {layout.dtype}, and ours would be {result.dtype}")
    return result.new_empty_strided(result.shape, layout.strides).copy_(result)
