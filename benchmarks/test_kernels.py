"""The pytest-benchmark suite. Each saved benchmark has the error figures in its `extra_info`."""

from typing import Any

import pytest

from benchmarks import CASES, GPU_CASES, GPU_KERNELS

ON_GPU = [*GPU_KERNELS, "torch-cuda"] if GPU_KERNELS else []


@pytest.mark.parametrize("kernel", ["numpy", "cpp", "cpp:fast", "torch", *ON_GPU])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.benchmark(max_time=0.1, min_rounds=10)
def test_kernel(lowp: Any, case: str, kernel: str) -> None:
    lowp.case(case, kernel)


if GPU_KERNELS:

    @pytest.mark.parametrize("kernel", ON_GPU)
    @pytest.mark.parametrize("case", GPU_CASES)
    def test_on_gpu(lowp: Any, case: str, kernel: str) -> None:
        lowp.case(case, kernel)
