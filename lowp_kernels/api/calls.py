"""The way from a public function to its kernel: straight, or through torch's machinery.

An operand is *plain* if it needs no conversion: a NumPy array in native byte order, or a CPU tensor
that torch does not track. `run` converts any operands, and `run_checked` skips that step.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowp_kernels.api.tensors import are_plain_tensors, is_plain_tensor, is_traced
from lowp_kernels.numbers.arrays import is_tensor
from lowp_kernels.numbers.quantized import parts_of
from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops.arguments import has_quantized
from lowp_kernels.ops.op import Op
from lowp_kernels.plugin._dispatch import BackendChoice, cached_plan, run, run_checked


def _concerns_torch(op: Op, operands: Sequence[object]) -> bool:
    """Tell whether torch may have to record the call, to trace or to differentiate it.

    A call that takes or gives a `Quantized` has no gradient, so there only tracing counts.
    """
    if op.quantized or has_quantized(op, operands):
        return any(is_traced(part) for x in operands for part in parts_of(x))
    return any(map(is_tensor, operands))


def apply(
    name: str,
    operands: Sequence[object],
    backend: BackendChoice,
    accuracy: str | None,
    *values: object,
) -> Any:
    """Run one of our ops. An absent operand is None, and `values` are its options, in order."""
    torch = sys.modules.get("torch")
    if not (torch and torch.compiler.is_dynamo_compiling()):
        op = BUILT_IN[name]
        is_plain = op.quantized != "takes"  # Such an op needs a `Quantized`, which is not plain.
        for x in operands:  # These loops are written out, as a small call takes a microsecond.
            if x is not None and (type(x) is not np.ndarray or not x.dtype.isnative):
                is_plain = is_plain and torch is not None and are_plain_tensors(operands)
                break
        if is_plain or not _concerns_torch(op, operands):
            if op.optional:
                op, operands = op.given(operands)  # This drops the optional operands that are None.
            for x in operands:
                if x is None or not is_plain:
                    return run(op, operands, backend, accuracy, *values)
            # None says that the operands are on no GPU.
            return run_checked(op, operands, None, backend, accuracy, values)
    from lowp_kernels.api.in_torch.routing import route

    return route(name, operands, backend, accuracy, *values)


def apply_to_one(
    name: str, x: Any, backend: BackendChoice, accuracy: str | None, *values: object
) -> Any:
    """Run an op whose one operand is an array. It is `apply`, with a short way for a plain one."""
    torch = sys.modules.get("torch")
    if not (torch and torch.compiler.is_dynamo_compiling()) and (
        x.dtype.isnative if type(x) is np.ndarray else torch and is_plain_tensor(x, torch)
    ):
        described = ((x.dtype, x.shape),)
        try:
            plan = cached_plan(BUILT_IN[name], described, None, backend, accuracy, *values)  # type: ignore[arg-type]
        except TypeError:
            pass  # An argument cannot be hashed, or is wrong and raises again below.
        else:
            return plan(x)
    return apply(name, [x], backend, accuracy, *values)
