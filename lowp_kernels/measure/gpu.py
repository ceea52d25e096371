"""Time on a GPU, by its own events. It uses whichever of CuPy and torch the backend does."""

import contextlib
import ctypes
import math
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from lowp_kernels.measure.gpu_clock import Reading, clock_of
from lowp_kernels.plugin._backend import Backend

_LEAST_FLUSHED, _MOST_FLUSHES = 1 << 28, 64
_LATENCY, _RESOLUTION = 3e-5, 5e-7
"""What a launch and a wait may add to a call on an idle device, and the finest step of an event."""


class Timing(NamedTuple):
    seconds: float
    host_seconds: float
    result: Any


def _driver() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r" (\d+\.[\d.]+) ", Path("/proc/driver/nvidia/version").read_text()):
            return f"driver {found[1]}"
    with contextlib.suppress(OSError):
        number = ctypes.c_int()
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
        return f"driver for CUDA {number.value // 1000}.{number.value % 1000 // 10}"
    return "unknown driver"


@dataclass
class Gpu:
    name: str
    cache_bytes: int
    wait: Callable[[], None]
    """For all streams."""
    new_event: Callable[[], Any]
    milliseconds: Callable[[Any, Any], float]
    allocate: Callable[[int], Any]
    clear: Callable[[Any], None]
    copy: Callable[[Any, Any], None]
    """Takes the target first."""
    read_clock: Callable[[], Reading]

    @cached_property
    def description(self) -> str:
        return f"{self.name}, {_driver()}"

    @cached_property
    def _flusher(self) -> Any:
        """So large that clearing it takes longer than asking for that."""
        return self.allocate(max(2 * self.cache_bytes, _LEAST_FLUSHED))

    @cached_property
    def _flush_seconds(self) -> float:
        return min(self.time_from_idle(partial(self.clear, self._flusher))[0] for _ in range(3))

    def time_from_idle(self, call: Callable[[], Any]) -> tuple[float, float, Any]:
        """With a cold L2 cache: the seconds until the whole device is idle again, those until the
        call returns, and its result."""
        start, end = self.new_event(), self.new_event()
        self.clear(self._flusher)
        self.wait()
        start.record()
        begin = time.perf_counter()
        result = call()
        on_host = time.perf_counter() - begin
        self.wait()
        end.record()
        self.wait()
        return self.milliseconds(start, end) / 1e3, on_host, result

    def time(self, call: Callable[[], Any]) -> Timing:
        """The device's time alone. It calls twice, the second time while the device is still busy
        with flushing its cache, so that the events enclose none of the host's work."""
        whole, on_host = self.time_from_idle(call)[:2]
        flushes = min(math.ceil(3 * on_host / self._flush_seconds) + 1, _MOST_FLUSHES)
        start, end = self.new_event(), self.new_event()
        for _ in range(flushes):
            self.clear(self._flusher)
        start.record()
        result = call()
        end.record()
        self.wait()
        # Work on another stream escapes these events, but not the first call's.
        seconds = max(self.milliseconds(start, end) / 1e3, whole - on_host - _LATENCY, _RESOLUTION)
        return Timing(seconds, on_host, result)

    def copy_bandwidth(self, traffic: int) -> float | None:
        """Bytes read plus bytes written per second, by a copy that is timed as a kernel is."""
        if traffic < self.cache_bytes // 8:
            return None  # Starting it would cost as much as the copy.
        source, target = self.allocate(traffic // 2), self.allocate(traffic // 2)
        times = [self.time(lambda: self.copy(target, source)).seconds for _ in range(8)]
        return traffic / statistics.median(times[1:])


@cache
def _through_cupy() -> Gpu:
    import cupy

    device = cupy.cuda.Device()
    return Gpu(
        name=cupy.cuda.runtime.getDeviceProperties(device.id)["name"].decode(),
        cache_bytes=device.attributes["L2CacheSize"],
        wait=cupy.cuda.runtime.deviceSynchronize,
        new_event=cupy.cuda.Event,
        milliseconds=cupy.cuda.get_elapsed_time,
        allocate=lambda size: cupy.empty([size], "u1"),
        clear=lambda x: x.data.memset_async(0, x.size),
        copy=lambda target, x: target.data.copy_from_device_async(x.data, x.size),
        read_clock=clock_of(device.pci_bus_id),
    )


@cache
def _through_torch() -> Gpu:
    torch: Any = import_module("torch")
    facts = torch.cuda.get_device_properties(torch.cuda.current_device())
    return Gpu(
        name=facts.name,
        cache_bytes=facts.L2_cache_size,
        wait=torch.cuda.synchronize,
        new_event=partial(torch.cuda.Event, enable_timing=True),
        milliseconds=lambda start, end: start.elapsed_time(end),
        allocate=partial(torch.empty, dtype=torch.uint8, device="cuda"),
        clear=torch.Tensor.zero_,
        copy=torch.Tensor.copy_,
        read_clock=clock_of(
            "{:08x}:{:02x}:{:02x}.0".format(
                *(getattr(facts, f"pci_{x}_id", 0) for x in ("domain", "bus", "device"))
            )
        ),
    )


def gpu_for(backend: Backend) -> Gpu | None:
    through = _through_cupy if backend.arrays == "cupy" else _through_torch
    return through() if backend._takes_gpu_arrays else None
