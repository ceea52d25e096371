"""Chooses between a kernel, its autograd function and its registered operator."""

from collections.abc import Sequence
from typing import Any

import torch

from lowp_kernels.api.calls import apply
from lowp_kernels.api.in_torch.autograd import Differentiable
from lowp_kernels.api.in_torch.invocation import POOL
from lowp_kernels.api.in_torch.operators import REGISTERED, call_operator
from lowp_kernels.api.in_torch.quantized_operators import fits_operator, run_traced
from lowp_kernels.numbers.arrays import as_numpy, carries_derivative, numpy_to_tensor
from lowp_kernels.ops import BUILT_IN
from lowp_kernels.plugin._dispatch import run


def _as_tensors(operands: Sequence[Any]) -> list[Any]:
    """A Python number is rounded to the format of the tensor beside it."""
    lead = next(x for x in operands if isinstance(x, torch.Tensor))

    def convert(x: Any) -> Any:
        if x is None or isinstance(x, torch.Tensor):
            return x
        if type(x) not in (bool, int, float):
            return numpy_to_tensor(as_numpy(x, "an operand"))
        is_whole = type(x) is not float and abs(x) < 2**63
        number = (
            torch.full((), x, dtype=torch.int64)
            if is_whole
            else torch.ones((), dtype=torch.float64) * float(x)
        )
        return apply("cast", [number], None, None, lead.dtype, "nearest_even", False, None, None)

    return [convert(x) for x in operands]


def _through(
    function: Any, name: str, operands: Sequence[Any], arguments: Any, *choices: Any
) -> Any:
    if name != POOL:
        return function(name, *_as_tensors(operands), *arguments, *choices)
    kernel_size, output_size, samples, return_indices = arguments
    if not isinstance(samples, torch.Tensor):
        samples = torch.tensor(samples, dtype=torch.float64)
    both = function(name, *operands, kernel_size, output_size, samples, True, *choices)
    return both if return_indices else both[0]


def _run_plainly(
    name: str, operands: Sequence[Any], backend: Any, accuracy: Any, arguments: Any
) -> Any:
    return run(*BUILT_IN[name].given(operands), backend, accuracy, *arguments)


def _require_values(name: str, tensors: Sequence[torch.Tensor]) -> None:
    """Refuse the kinds of tensor whose memory is not an array of their values."""
    for x in tensors:
        if type(x).__name__ == "CausalBias":  # Importing its module would cost every caller.
            raise TypeError(
                f"{name} cannot read a CausalBias, which holds no values: "
                "pass is_causal=True, or a boolean mask"
            )
        if x.is_nested:
            raise TypeError(f"each operand of {name} must be a dense tensor, not a nested one")


def with_tensors(
    name: str, operands: Sequence[Any], backend: Any, accuracy: Any, arguments: Any
) -> Any:
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    _require_values(name, tensors)
    if any(type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for x in tensors):
        return _through(call_operator, name, operands, arguments, backend, accuracy)
    if torch._C._are_functorch_transforms_active() or any(map(carries_derivative, tensors)):
        return _through(Differentiable.apply, name, operands, arguments, backend, accuracy)
    return _run_plainly(name, operands, backend, accuracy, arguments)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(
    name: str, operands: Sequence[Any], backend: Any, accuracy: Any, arguments: Any
) -> Any:
    """torch.compile would rewrite a kernel's NumPy calls as its own, inexact ones."""
    return apply(name, operands, backend, accuracy, *arguments)


def while_compiling(
    name: str, operands: Sequence[Any], backend: Any, accuracy: Any, arguments: Any
) -> Any:
    """A graph holds tensors and plain values, so a backend in it goes by its name."""
    is_named = backend is None or type(backend) is str
    if REGISTERED and is_named and fits_operator(name, operands):
        return run_traced(name, operands, backend, accuracy, arguments)
    _require_values(name, [x for x in operands if isinstance(x, torch.Tensor)])
    others = [x for x in operands if not isinstance(x, torch.Tensor)]
    is_plain = name in REGISTERED and all(
        x is None or type(x) in (bool, int, float) for x in others
    )
    if is_plain and len(others) < len(operands) and is_named:
        return _through(call_operator, name, operands, arguments, backend, accuracy)
    return _outside_the_graph(name, operands, backend, accuracy, arguments)
