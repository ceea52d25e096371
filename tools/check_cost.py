"""Print the time of an `lk.check` of 2²² elements, over that of its reference in float64."""

import statistics
import timeit
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

import lowp_kernels as lk

SIDE = 2048
WORK: dict[str, tuple[Callable[..., Tensor], int]] = {
    "softmax": (lambda x: x.softmax(-1), 1),
    "layer norm": (lambda x: F.layer_norm(x, [SIDE]), 1),
    "RMS norm": (lambda x: F.rms_norm(x, [SIDE], eps=1e-6), 1),
    "gelu": (F.gelu, 1),
    "matmul": (torch.matmul, 2),
    "add": (torch.add, 2),
}
"""Each reference, with its number of operands."""


def _ratios(reference: Callable[..., Tensor], operands: Sequence[Tensor]) -> list[float]:
    """Time the checks of an honest kernel and of a wrong one, over the reference in float64."""

    def kernel(*given: Tensor) -> Tensor:
        return reference(*(x.float() for x in given)).bfloat16()

    calls: list[Callable[[], object]] = [
        lambda: reference(*(x.double() for x in operands)),
        lambda: lk.check(kernel, reference, operands),
        lambda: lk.check(lambda *x: kernel(*x) * 1.03, reference, operands, raise_exception=False),
    ]
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(3)]
    wide, *others = map(statistics.median, zip(*rounds, strict=True))
    return [seconds / wide for seconds in others]


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| bfloat16, 2048×2048 | a pass | a bias of 3% |\n|---|---|---|")
    for name, (reference, count) in WORK.items():
        ratios = _ratios(reference, list(torch.randn(count, SIDE, SIDE).bfloat16()))
        print(f"| {name} | {' | '.join(f'{ratio:.1f}×' for ratio in ratios)} |", flush=True)


if __name__ == "__main__":
    main()
