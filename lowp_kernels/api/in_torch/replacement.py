"""Runs one of our ops in place of torch's, so that nothing but the values differs.

The result has torch's format and strides, also under autocast, and memory that torch can resize.
"""

import torch
from torch import Tensor

from lowp_kernels.api.in_torch.layouts import torch_layout
from lowp_kernels.api.in_torch.signatures import OURS, with_torch_keywords
from lowp_kernels.api.in_torch.torch_call import TorchCall
from lowp_kernels.plugin._dispatch import BackendChoice

_ATTENTION = "scaled_dot_product_attention"

_NARROWED_BY_AUTOCAST = {"matmul", "__matmul__", "mm", "bmm", "addmm", "linear", _ATTENTION}
"""On every device. Which of the other functions autocast widens depends on the device."""

_CHOOSING_THEIR_LAYOUT = {"interpolate", _ATTENTION}
"""From contiguous operands, every other function gives a contiguous result."""

_DIFFERENTIATED_FROM_THE_RESULT = {
    *("exp", "expm1", "sqrt", "tan", "tanh", "sigmoid", "special_expit", "special_expm1"),
    *("softmax", "log_softmax", "special_softmax", "special_log_softmax"),
}
"""torch lets a program overwrite their operand, as `x.mul_(x.sigmoid())` does. We need it later."""


def _autocast_dtype(x: Tensor) -> torch.dtype | None:
    """Return the format that autocast narrows to on this tensor's device, or None if it is off."""
    if not torch._C._is_any_autocast_enabled():
        return None
    device = "cuda" if x.is_cuda else "cpu"
    if hasattr(torch, "get_autocast_dtype"):  # From torch 2.4.
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    if x.is_cuda:
        return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
    return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None


def _autocast(call: TorchCall, narrow: torch.dtype) -> TorchCall:
    """Convert the operands as autocast would before torch's kernel."""
    if call.name in _NARROWED_BY_AUTOCAST:
        return call.with_floats(lambda x: x.to(narrow))
    if all(x.dtype == torch.float32 for x in call.floats()):
        return call
    layout = torch_layout(call, narrow)
    return call.with_floats(Tensor.float) if layout and layout.dtype == torch.float32 else call


def _is_surely_contiguous(call: TorchCall) -> bool:
    """Whether torch's result is contiguous and in our format, which saves asking torch."""
    floats = call.floats()
    return call.name not in _CHOOSING_THEIR_LAYOUT and all(
        x.is_contiguous() and x.dtype == floats[0].dtype for x in floats
    )


def _as_torch_gives_it(result: Tensor, call: TorchCall, narrow: torch.dtype | None) -> Tensor:
    """Copy the result, since torch cannot resize the memory that a kernel of ours allocated."""
    layout = None if _is_surely_contiguous(call) else torch_layout(call, narrow)
    if layout is None:
        return result.clone(memory_format=torch.contiguous_format)
    if layout.dtype != result.dtype:
        raise TypeError(f"its result is {layout.dtype}, and ours would be {result.dtype}")
    return result.new_empty_strided(result.shape, layout.strides).copy_(result)


def run_exactly(call: TorchCall, backend: BackendChoice) -> Tensor:
    """Compute a call of a function in `OURS` with our op.

    It raises TypeError or ValueError, with the reason, for a call that our op cannot take.
    """
    floats = call.floats()
    if any(x.dtype == torch.float64 for x in floats):
        raise TypeError("float64")
    if call.kwargs.get("out") is not None:
        raise TypeError("it has out=")
    if call.kwargs.get("inplace"):  # The gradient needs the values from before.
        not_in_place = TorchCall(call.function, (floats[0].clone(),), {})
        return floats[0].copy_(run_exactly(not_in_place, backend))
    if narrow := _autocast_dtype(floats[0]):
        call = _autocast(call, narrow)
    ours = call
    if call.name in _DIFFERENTIATED_FROM_THE_RESULT and torch.is_grad_enabled():
        ours = call.with_floats(lambda x: x.clone() if x.requires_grad else x)
    result = OURS[call.function](backend, *ours.args, **with_torch_keywords(ours.kwargs))
    return _as_torch_gives_it(result, call, narrow)
