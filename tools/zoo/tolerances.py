"""Judge a kernel of the zoo by `lk.check`, and by the tests that authors use in its place."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import lowp_kernels as lk
from lowp_kernels.accuracy.widening import Widening
from tools.zoo.problems import Specimen, is_float

TESTS = "`lk.check`", "`assert_close`", "`allclose` at 10⁻²", "twice eager's error"


def _results(
    function: Callable[..., Any], inputs: Sequence[Any], dtype: torch.dtype, grad: bool
) -> list[Tensor]:
    given = [x.clone().requires_grad_(grad) if is_float(x) else x for x in inputs]
    returned = function(*given)
    results = list(returned) if isinstance(returned, tuple) else [returned]
    if grad:
        generator = torch.Generator().manual_seed(0)
        draws = (torch.randn(y.shape, generator=generator, dtype=torch.float32) for y in results)
        cotangents = [x.to(dtype).to(y.dtype) for x, y in zip(draws, results, strict=True)]
        results += torch.autograd.grad(results, list(filter(is_float, given)), cotangents)
    return [y.detach() for y in results]


def _is_close(got: Tensor, eager: Tensor) -> bool:
    try:
        torch.testing.assert_close(got, eager)
    except AssertionError:
        return False
    return True


def ours(specimen: Specimen, dtype: torch.dtype, seed: int, search: bool = False) -> bool | None:
    """Tell whether `lk.check` passes the kernel, or return None if it cannot judge."""
    given = specimen.kernel, specimen.problem.reference, specimen.problem.inputs(dtype, seed)
    keywords: dict[str, Any] = {"search": search, **specimen.keywords}
    check = lk.check(*given, grad=specimen.grad, raise_exception=False, **keywords)
    return {"passed": True, "failed": False}.get(check.status)


def verdicts(specimen: Specimen, dtype: torch.dtype, seed: int) -> dict[str, bool | None]:
    """Tell whether each of TESTS passes the kernel, with None for one that cannot judge."""
    kernel, reference, grad = specimen.kernel, specimen.problem.reference, specimen.grad
    inputs = specimen.problem.inputs(dtype, seed)
    got, eager = (_results(function, inputs, dtype, grad) for function in (kernel, reference))
    wide = [x.double() if is_float(x) else x for x in inputs]

    def in_float64(*operands: Tensor) -> object:
        with Widening().running():
            return reference(*operands)

    exact = _results(in_float64, wide, dtype, grad)
    passes = (
        ours(specimen, dtype, seed),
        all(map(_is_close, got, eager)),
        all(torch.allclose(x, y, 1e-2, 1e-2) for x, y in zip(got, eager, strict=True)),
        all(
            (x - z).abs().max() <= 2 * (y - z).abs().max()
            for x, y, z in zip(got, eager, exact, strict=True)
        ),
    )
    return dict(zip(TESTS, passes, strict=True))
