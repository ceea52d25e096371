"""The asv suite: time, max ULP and the misrounded count of our kernels."""

from lowp_kernels import asv_suite

from . import CASES, GPU_CASES, GPU_KERNELS


class Kernels(asv_suite(CASES, ["numpy", "cpp", "cpp:fast", *GPU_KERNELS])):  # type: ignore[misc]
    pass


if GPU_KERNELS:

    class OnGpu(asv_suite(GPU_CASES, GPU_KERNELS)):  # type: ignore[misc]
        pass
