"""A user's eager torch function, run in float64 on NumPy arrays."""

from collections.abc import Callable, Sequence

from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.numbers.arrays import as_numpy, as_tuple, numpy_to_tensor, torch_dtype
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.gradients import as_variables, cotangent, gradients, has_gradient
from lowp_kernels.numbers.trees import map_leaves


def _on_host(returned: object) -> object:
    arrays = tuple(map_leaves(lambda x: as_numpy(x, "a result"), x) for x in as_tuple(returned))
    return arrays[0] if len(arrays) == 1 else arrays


def results(function: Callable[..., object], operands: Sequence[Array]) -> object:
    """Call the function on tensors, and give its results as arrays."""
    import torch

    tensors = list(map(numpy_to_tensor, operands))
    with torch.no_grad(), Widening().running():
        returned = function(*tensors)
    return _on_host(returned)


def operand_gradients(
    function: Callable[..., object], operands: Sequence[Array], formats: Sequence[str]
) -> object:
    """Give each operand's gradient. A cotangent has its result's format, as it has for a kernel."""
    import torch

    variables = as_variables(map(numpy_to_tensor, operands))
    with torch.enable_grad(), Widening().running():
        returned = as_tuple(function(*variables))
    if len(returned) != len(formats):
        raise TypeError(f"it returns {len(returned)}, and `results` names {len(formats)}")
    pairs = [
        (x, cotangent(number, x, torch_dtype(formats[number])).double())
        for number, x in enumerate(returned)
        if has_gradient(x)
    ]
    if not pairs:
        raise ValueError("none of its results has a gradient")
    with Widening().running():
        by_operand = gradients(pairs, variables)
    return _on_host(by_operand)
