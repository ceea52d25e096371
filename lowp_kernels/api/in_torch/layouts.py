"""Finds the format and the strides that torch would give a call's result: here, its *layout*.

`lk.exact()` runs our ops in place of torch's functions, and their results must have that layout.

It depends on which kernel torch picks, and so on torch's version, the device and autocast.
No table of ours could follow that, and meta tensors do not. So torch runs the call itself, once for
each combination of shapes, strides and options.
"""

from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._python_dispatch import _disable_current_modes

from lowp_kernels.api.in_torch.torch_call import TorchCall
from lowp_kernels.api.tensors import is_traced

_MOST_LAYOUTS = 4096
"""Bounds the cache for a program whose shapes never repeat, as in decoding."""


class Layout(NamedTuple):
    dtype: torch.dtype
    strides: tuple[int, ...]


_layouts: dict[Hashable, Layout | None] = {}


def _described(value: object) -> Hashable:
    """Reduce an argument to what can affect the layout, as a key in the cache."""
    if isinstance(value, tuple | list):
        return tuple(map(_described, value))
    if not isinstance(value, Tensor):
        return repr(value)
    if value.is_floating_point() or value.dtype == torch.bool:
        return value.dtype, value.device, value.shape, value.stride(), value.requires_grad
    return repr(value.tolist())  # An integer tensor may hold sizes.


def _settings() -> tuple[bool, ...]:
    """Return the switches by which torch picks a kernel. Attention's also apply on the CPU."""
    return (
        torch.is_grad_enabled(),
        torch._C._get_flash_sdp_enabled(),
        torch._C._get_mem_efficient_sdp_enabled(),
        torch._C._get_cudnn_sdp_enabled(),
    )


def _layout_of(call: TorchCall) -> Layout | None:
    try:
        result = call.run_in_torch()
    except (RuntimeError, ValueError):  # We take some calls that torch does not: mixed formats.
        return None
    return Layout(result.dtype, result.stride())


def _unobserved_layout_of(call: TorchCall) -> Layout | None:
    """Hide the run from checkpointing, which expects to meet the same operations a second time."""
    with _disable_current_modes(), saved_tensors_hooks(lambda _: None, lambda x: x):
        return _layout_of(call.with_floats(lambda x: x.detach().requires_grad_(x.requires_grad)))


def torch_layout(call: TorchCall, autocast_dtype: torch.dtype | None) -> Layout | None:
    """Return the layout of torch's own result, or None if torch refuses the call.

    The call must change no operand and draw no random number.
    """
    if any(map(is_traced, call.tensors())):  # Sizes may be symbols, or hide a batch.
        return _layout_of(call.with_floats(Tensor.detach))
    arguments = _described([call.args, list(call.kwargs.items())])
    key = call.function, arguments, autocast_dtype, _settings()
    try:
        return _layouts[key]
    except KeyError:
        if len(_layouts) >= _MOST_LAYOUTS:
            _layouts.clear()
    layout = _layouts[key] = _unobserved_layout_of(call)
    return layout
