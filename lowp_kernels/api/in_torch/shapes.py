"""Each op's result while a graph is traced. Sizes may be symbols, so they are never read.

Arguments are checked when the graph runs.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from lowp_kernels.api.in_torch.invocation import POOL, Invocation
from lowp_kernels.numbers.arrays import torch_dtype
from lowp_kernels.numbers.formats import format_of
from lowp_kernels.ops import BUILT_IN

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_ON_IMAGES = ("interpolate", "interpolate_backward", POOL, "group_norm")


def memory_format(call: Invocation) -> torch.memory_format:
    x, *others = call.operands
    last = _CHANNELS_LAST.get(x.ndim)
    keeps = call.name in _ON_IMAGES or BUILT_IN[call.name].elementwise
    if keeps and last and all(one is None or one.ndim <= x.ndim for one in others):
        is_last = x.is_contiguous(memory_format=last) and not x.is_contiguous()
        return last if is_last else torch.contiguous_format
    return torch.contiguous_format


def _each(value: Any, count: int) -> Sequence[Any]:
    return value if isinstance(value, tuple) else (value,) * count


def _shape(call: Invocation) -> Sequence[Any]:
    name, options, (x, *others) = call.name, call.options, call.operands
    if BUILT_IN[name].elementwise:
        return torch.broadcast_shapes(*(one.shape for one in call.operands))  # type: ignore[no-untyped-call]
    if "keepdims" in options:
        axes, keeps = call.axes(), options["keepdims"]
        return [1 if a in axes else n for a, n in enumerate(x.shape) if keeps or a not in axes]
    if name in ("matmul", "attention"):
        batch = torch.broadcast_shapes(*(one.shape[:-2] for one in call.operands[:3]))  # type: ignore[no-untyped-call]
        last = others[name == "attention"]
        return *batch, *x.shape[-2:-1], *last.shape[1:][-1:]
    if name == "linear":
        return *x.shape[:-1], others[0].shape[0]
    if name == "interpolate_backward":
        return options["input_size"]
    if name == "interpolate" and options["size"] is None:
        pairs = zip(x.shape[2:], _each(options["scale_factor"], x.ndim - 2), strict=True)
        return *x.shape[:2], *(n * int(s) if s % 1 == 0 else math.floor(n * s) for n, s in pairs)
    if name in ("interpolate", POOL):
        return *x.shape[:2], *_each(options["output_size" if name == POOL else "size"], x.ndim - 2)
    return x.shape


def result_like(call: Invocation) -> Any:
    lead = next((x for x in call.operands if x is not None and x.ndim), call.operands[0])
    name = call.options.get("dtype")
    dtype = torch_dtype(format_of(name).dtype.name) if name else lead.dtype
    result = torch.empty(
        _shape(call), dtype=dtype, device=lead.device, memory_format=memory_format(call)
    )
    return (result, torch.empty_like(result, dtype=torch.int64)) if call.name == POOL else result
