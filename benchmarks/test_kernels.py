"""The pytest-benchmark suite. Each saved benchmark has the error figures in its `extra_info`."""

from typing import Any

import pytest

from benchmarks import CASES, GPU_KERNELS

ON_GPU = [*GPU_KERNELS, "torch-cuda"] if GPU_KERNELS else []


@pytest.mark.parametrize("kernel", ["numpy", "cpp", "cpp:fast", "torch", *ON_GPU])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.benchmark(max_time=0.1, min_rounds=10)
def test_kernel(benchmark: Any, case: str, kernel: str) -> None:
    # asv imports every file here, also for a commit that lacks this module.
    from lowp_kernels.measure.suite import Benchmark

    try:
        subject = Benchmark(case, kernel)
    except NotImplementedError as error:
        pytest.skip(str(error))
    benchmark.group = case
    benchmark(subject.call)
    figures = subject.figures()
    benchmark.extra_info.update(figures)
    assert figures["promise_kept"] is not False, figures
