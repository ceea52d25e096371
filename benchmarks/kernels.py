"""The asv suite: time, max ULP and the misrounded count of our kernels."""

from importlib import import_module
from types import ModuleType
from typing import ClassVar

from . import CASES, GPU_KERNELS

# asv hangs on an infinite value when it publishes, and takes NaN for a skip.
_INFINITE_ULP = 1e30


def _import_suite() -> ModuleType | None:
    """Done once, before asv forks. It loads no backend, whose threads might not survive that."""
    try:
        return import_module("lowp_kernels.measure.suite")
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("lowp_kernels.measure"):
            raise
        return None


_SUITE = _import_suite()


class Kernels:
    params: ClassVar = [CASES, ["numpy", "cpp", "cpp:fast", *GPU_KERNELS]]
    param_names: ClassVar = ["case", "kernel"]
    # Left to itself asv hashes this source, and drops the history whenever it is edited.
    version = "1"
    timeout = 120
    rounds, repeat, sample_time, warmup_time = 2, (5, 10, 0.1), 0.005, 0.02

    def setup(self, case: str, kernel: str) -> None:
        # asv repeats the setup before each sample, in a process that serves one case.
        if hasattr(self, "benchmark"):
            return
        if _SUITE is None:
            raise NotImplementedError("this commit has no benchmark interface")
        self.benchmark = _SUITE.Benchmark(case, kernel)

    def time_call(self, case: str, kernel: str) -> None:
        self.benchmark.call()

    def track_max_ulp(self, case: str, kernel: str) -> float:
        return min(float(self.benchmark.figures()["max_ulp"]), _INFINITE_ULP)

    def track_misrounded(self, case: str, kernel: str) -> int:
        return int(self.benchmark.figures()["misrounded"])

    track_max_ulp.unit = "ULP"  # type: ignore[attr-defined]
    track_misrounded.unit = "results"  # type: ignore[attr-defined]
