"""A GPU's clock speed and what throttles it, from NVIDIA's management library (NVML)."""

from collections.abc import Callable
from contextlib import suppress

Reading = tuple[int | None, list[str]]
"""The multiprocessors' megahertz if they are known, and the causes of throttling."""

_CAUSES = {
    0x04: "its power limit",
    0x08: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "its power supply",
}
"""By the bit that NVML sets. Its other bits, as for an idle GPU or a fixed clock, are no fault."""


def clock_of(bus: str) -> Callable[[], Reading]:
    """Make a function that reads the GPU at this PCI address, as far as NVML can tell."""

    def read() -> Reading:
        bits = pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
        causes = {cause for bit, cause in _CAUSES.items() if bits & bit}
        return int(pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)), sorted(causes)

    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            handle = pynvml.nvmlDeviceGetHandleByPciBusId(bus)
            read()  # Some devices refuse these queries.
            return read
    return lambda: (None, [])
