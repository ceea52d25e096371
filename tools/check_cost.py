"""Print the time and the memory of `lk.check` with gradients, over those of a plain test.

The plain test runs the kernel and the reference, forward and backward, and compares every result
and gradient with `torch.allclose`. Memory is the peak beyond what the process held before. Linux
alone lets that peak be reset.
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import lowp_kernels as lk

SIDE = 4096
Function = Callable[..., Tensor]


def _rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


MATRIX, VECTOR = (SIDE, SIDE), (SIDE,)
WORK: dict[str, tuple[Function, Sequence[tuple[int, ...]]]] = {
    "RMS norm": (_rms_norm, [MATRIX, VECTOR]),
    "layer norm": (lambda x, w, b: F.layer_norm(x, VECTOR, w, b), [MATRIX, VECTOR, VECTOR]),
    "softmax": (lambda x: x.softmax(-1), [MATRIX]),
    "SwiGLU": (lambda a, b: F.silu(a) * b, [MATRIX, MATRIX]),
    "matmul": (torch.matmul, [MATRIX, MATRIX]),
}
"""Each reference, with the shapes of its operands."""


class Cost(NamedTuple):
    seconds: float
    bytes: float


def _status(field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert match
    return 1024 * int(match[1])


def _cost(work: Callable[[], object]) -> Cost:
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before, began = _status("VmRSS"), time.process_time()
    work()
    return Cost(time.process_time() - began, _status("VmHWM") - before)


def _plain_test(kernel: Function, reference: Function, operands: Sequence[Tensor]) -> bool:
    gradient, sides = torch.randn(MATRIX, dtype=operands[0].dtype), []
    for function in (kernel, reference):
        variables = [x.clone().requires_grad_() for x in operands]
        result = function(*variables)
        sides.append([result.detach(), *torch.autograd.grad(result, variables, gradient)])
    verdicts = [torch.allclose(x, y, 1e-2, 1e-2) for x, y in zip(*sides, strict=True)]
    return all(verdicts)


def costs(reference: Function, operands: Sequence[Tensor], rounds: int) -> list[Cost]:
    """Give the median costs of the plain test, of a check that passes, and of one that fails."""

    def kernel(*given: Tensor) -> Tensor:
        return reference(*(x.float() for x in given)).bfloat16()

    def with_a_wrong_row(*given: Tensor) -> Tensor:
        result = kernel(*given)
        result[SIDE // 3] *= 1.5
        return result

    def fail() -> None:
        check = lk.check(with_a_wrong_row, reference, operands, grad=True, raise_exception=False)
        assert check.status == "failed"

    works: list[Callable[[], object]] = [
        lambda: _plain_test(kernel, reference, operands),
        lambda: lk.check(kernel, reference, operands, grad=True),
        fail,
    ]
    by_work = zip(*([_cost(work) for work in works] for _ in range(rounds)), strict=True)
    return [Cost(*map(statistics.median, zip(*each, strict=True))) for each in by_work]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=WORK, action="append")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    lk.check(torch.exp, torch.exp, torch.randn(8), grad=True)  # The first imports much.
    print("| | plain test | a pass: time | memory | one wrong row, over a pass |")
    print("|---|---|---|---|---|")
    for name in options.only or WORK:
        reference, shapes = WORK[name]
        operands = [torch.randn(shape).bfloat16() for shape in shapes]
        plain, passed, failed = costs(reference, operands, options.rounds)
        ratios = (
            passed.seconds / plain.seconds,
            passed.bytes / plain.bytes,
            failed.seconds / passed.seconds,
        )
        cells = f"{plain.seconds:.2f} s, {plain.bytes / 1e6:.0f} MB", *(f"{x:.1f}×" for x in ratios)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
