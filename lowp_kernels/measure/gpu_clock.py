"""A GPU's clock and what holds it down, from NVIDIA's management library."""

from collections.abc import Callable
from functools import partial
from typing import Any

Reading = tuple[int | None, list[str]]
"""The multiprocessors' megahertz if they are known, and the causes of throttling."""

_CAUSES = {
    0x04: "its power limit",
    0x08: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "its power supply",
}
"""By NVML's bit. The others, as for an idle GPU and for a set clock, are no fault."""


def _read(nvml: Any, handle: Any) -> Reading:
    bits = nvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    causes = {cause for bit, cause in _CAUSES.items() if bits & bit}
    return int(nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM)), sorted(causes)


def clock_of(bus: str) -> Callable[[], Reading]:
    """For the GPU at this PCI address. Without NVML, or where it is not told, nothing is known."""
    try:
        import pynvml
    except ImportError:
        return lambda: (None, [])
    try:
        pynvml.nvmlInit()
        (read := partial(_read, pynvml, pynvml.nvmlDeviceGetHandleByPciBusId(bus)))()
    except pynvml.NVMLError:
        return lambda: (None, [])
    return read
