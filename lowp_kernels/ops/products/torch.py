"""The torch rules of matmul and linear: gradients, vmap, and stand-ins for torch's functions.

A gradient rule gives `Terms`: for each operand, a function that computes its gradient, which the
caller sums to that operand's shape. `call.run` runs one of our ops by name, and `call.again` runs
the same op on other operands. Under vmap, a batched operand has the batch axis in front.
"""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops import torch_rules as shared
from lowp_kernels.ops.torch_rules import Invocation, OurOp, Rules, Run, Terms


def _product_like(run: Run, left: Tensor, right: Tensor, like: Tensor) -> Tensor:
    """Sum left @ right over the batch axes that `like` lacks, and round once to its format."""
    if left.dtype != right.dtype:  # matmul needs one format, and float32 holds all that it takes.
        left, right = left.float(), right.float()
    batch = shared.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    kept_sizes = (1,) * (len(batch) + 2 - like.ndim) + like.shape[:-2]
    summed = [axis for axis, size in enumerate(kept_sizes) if size == 1]
    places = [*range(-len(summed) - 1, -1)]  # Just before the last axis.

    def folded(x: Tensor) -> Tensor:
        """Join the summed axes to the last, so that one exact product sums over them all."""
        return x.expand(*batch, *x.shape[-2:]).movedim(summed, places).flatten(-len(summed) - 1)

    return run("matmul", folded(left), folded(right.mT).mT, dtype=like.dtype).reshape(like.shape)


def _matmul_gradient(call: Invocation, grad: Tensor) -> Terms:
    a, b = call.operands
    left, right = a, b
    if b.ndim == 1:
        right, grad = b[:, None], grad.unsqueeze(-1)
    if a.ndim == 1:
        left, grad = a[None], grad.unsqueeze(-2)
    return (
        lambda: _product_like(call.run, grad, right.mT, left).reshape(a.shape),
        lambda: _product_like(call.run, left.mT, grad, right).reshape(b.shape),
    )


def _linear_gradient(call: Invocation, grad: Tensor) -> Terms:
    x, weight, _ = call.operands
    rows, grad_rows = (x[None], grad[None]) if x.ndim == 1 else (x, grad)
    return (
        lambda: _product_like(call.run, grad_rows, weight, rows).reshape(x.shape),
        lambda: _product_like(call.run, grad_rows.mT, rows, weight),
        lambda: grad,
    )


def _reads_operand(index: int, wanted: Sequence[bool]) -> bool:
    """Tell whether this operand is a factor, not the bias, and the other one needs a gradient."""
    return index < 2 and wanted[1 - index]


def _matmul_result(call: Invocation) -> list[Tensor]:
    a, b = (x.shape for x in call.operands)
    columns = b[-1:] if len(b) > 1 else ()
    shape = *shared.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *columns
    return [call.empty(shape, call.options["dtype"])]


def _linear_result(call: Invocation) -> list[Tensor]:
    x, weight, _ = call.operands
    return [call.empty((*x.shape[:-1], weight.shape[0]))]


def _batch_matmul(call: Invocation, are_batched: Sequence[bool]) -> Tensor:
    """Make a matrix of each vector, so that the batch axis is not taken for a matrix's."""
    a, b = call.operands
    is_row = a.ndim - are_batched[0] == 1
    is_column = b.ndim - are_batched[1] == 1
    matrices = a.unsqueeze(-2) if is_row else a, b.unsqueeze(-1) if is_column else b
    result = call.again(*shared.aligned(matrices, are_batched))
    result = result.squeeze(-2) if is_row else result
    return result.squeeze(-1) if is_column else result


def _batch_quantized_matmul(call: Invocation, are_batched: Sequence[bool]) -> Tensor | None:
    """Treat a batch as more rows of the first operand, or give None for one call on each sample."""
    return shared.batch_rows(call, are_batched) if len(call.operands[1].shape) <= 2 else None


def _matmul_as_torch(
    rank: int | None, ours: OurOp, input: Tensor, other: object = None, *, mat2: object = None
) -> Tensor:
    """Run `torch.matmul`, or with a rank `mm` or `bmm`, which do not broadcast."""
    other = mat2 if other is None else other
    if not isinstance(other, Tensor) or (
        rank and (input.ndim, other.ndim, input.shape[:-2]) != (rank, rank, other.shape[:-2])
    ):
        raise ValueError("the operands do not fit")
    return ours(input, other)


def _addmm_as_torch(
    ours: OurOp, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """Run `torch.addmm` as our linear, or raise ValueError if it is not a plain linear layer."""
    if (beta, alpha, mat1.ndim) != (1, 1, 2):
        raise ValueError("it has a factor")
    if input.shape != mat2.shape[1:]:
        raise ValueError("what it adds is not a bias")
    return ours(mat1, mat2.mT, input)


_matmul = partial(Rules, BUILT_IN["matmul"], {"dtype": shared.FORMAT}, empty_results=_matmul_result)

# `replaces` names the functions of torch that `lk.exact()` redirects to the op. `autocast_narrows`
# says that autocast narrows their operands. Calls with a quantized operand have rules of their own.
RULES = [
    _matmul(
        gradient=_matmul_gradient,
        reads_operand=_reads_operand,
        batch=_batch_matmul,
        replaces={
            name: partial(_matmul_as_torch, rank)
            for name, rank in {"matmul": None, "__matmul__": None, "mm": 2, "bmm": 3}.items()
        },
        autocast_narrows=True,
    ),
    _matmul(takes_quantized=True, batch=_batch_quantized_matmul),
    Rules(
        BUILT_IN["linear"],
        empty_results=_linear_result,
        gradient=_linear_gradient,
        reads_operand=_reads_operand,
        batch=shared.batch_rows,
        replaces={"linear": shared.with_same_arguments, "addmm": _addmm_as_torch},
        autocast_narrows=True,
    ),
]
