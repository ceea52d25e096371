"""Time on a GPU, by its own events. It uses whichever of CuPy and torch the backend does."""

import contextlib
import ctypes
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from lowp_kernels.plugin._backend import Backend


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

    @cached_property
    def description(self) -> str:
        return f"{self.name}, {_driver()}"

    @cached_property
    def _flusher(self) -> Any:
        return self.allocate(2 * self.cache_bytes)

    def time(self, call: Callable[[], Any]) -> tuple[float, Any]:
        """One call from an idle device with a cold L2 cache, until the whole device is idle."""
        start, end = self.new_event(), self.new_event()
        self.clear(self._flusher)
        self.wait()
        start.record()
        result = call()
        self.wait()
        end.record()
        self.wait()
        return self.milliseconds(start, end) / 1e3, result

    def copy_bandwidth(self, traffic: int) -> float | None:
        """Bytes read plus bytes written per second, by a copy that is timed as a kernel is."""
        if traffic < self.cache_bytes // 8:
            return None  # The launch would cost as much as the copy.
        source, target = self.allocate(traffic // 2), self.allocate(traffic // 2)
        times = [self.time(lambda: self.copy(target, source))[0] for _ in range(8)]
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
    )


def gpu_for(backend: Backend) -> Gpu | None:
    through = _through_cupy if backend.arrays == "cupy" else _through_torch
    return through() if backend._takes_gpu_arrays else None
