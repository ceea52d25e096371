"""The way from a public function to its kernel: straight, or through torch's machinery."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowp_kernels.numbers.quantized import parts_of
from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops.arguments import has_quantized
from lowp_kernels.plugin._dispatch import run, run_checked


def _are_plain_tensors(torch: Any, operands: Sequence[Any]) -> bool:
    """Whether they are no more than memory on the CPU, and nothing records what is done to them."""
    for x in operands:
        if x is None:
            continue
        if type(x) is not torch.Tensor or not x.is_cpu or x.requires_grad or x.is_neg():
            return False
        if x.layout is not torch.strided or x.is_nested:
            return False
    return not (
        torch.autograd.forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch.jit.is_tracing()
    )


def is_traced(x: Any) -> bool:
    """Whether x is a tensor whose memory a kernel cannot read, as in a graph or under vmap."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(x, torch.Tensor)):
        return False
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    )


def apply(name: str, operands: Sequence[Any], backend: Any, accuracy: Any, *arguments: Any) -> Any:
    """Run one of our ops. An absent operand is None, and `arguments` are its options, in order."""
    torch, is_plain = sys.modules.get("torch"), True
    if torch and torch.compiler.is_dynamo_compiling():
        from lowp_kernels.api.in_torch.routing import while_compiling

        return while_compiling(name, operands, backend, accuracy, arguments)
    for x in operands:
        if x is not None and (type(x) is not np.ndarray or not x.dtype.isnative):
            is_plain = bool(torch) and _are_plain_tensors(torch, operands)
            break
    op = BUILT_IN[name]
    if op.quantized == "takes" or (not is_plain and (op.quantized or has_quantized(op, operands))):
        if any(is_traced(part) for x in operands for part in parts_of(x)):
            from lowp_kernels.api.in_torch.quantized_operators import fits_operator, run_traced

            if fits_operator(name, operands):
                return run_traced(name, operands, backend, accuracy, arguments)
        return run(*op.given(operands), backend, accuracy, *arguments)
    if not is_plain and torch and any(isinstance(x, torch.Tensor) for x in operands):
        from lowp_kernels.api.in_torch.routing import with_tensors

        return with_tensors(name, operands, backend, accuracy, arguments)
    if op.optional:
        op, operands = op.given(operands)
    for x in operands:
        if x is None or not is_plain:
            return run(op, operands, backend, accuracy, *arguments)
    return run_checked(op, operands, None, backend, accuracy, arguments)
