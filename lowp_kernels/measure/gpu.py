"""Time on a GPU, by its own events. It uses whichever of CuPy and torch the backend does."""

import contextlib
import ctypes
import re
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, cached_property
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


class Gpu(ABC):
    name: str
    cache_bytes: int

    @abstractmethod
    def wait(self) -> None:
        """For all streams."""

    @abstractmethod
    def _stamp(self) -> Any:
        """An event, recorded now."""

    @abstractmethod
    def _milliseconds(self, start: Any, end: Any) -> float: ...

    @abstractmethod
    def _bytes(self, size: int) -> Any: ...

    @abstractmethod
    def _clear(self, buffer: Any) -> None: ...

    @abstractmethod
    def _copy(self, target: Any, source: Any) -> None: ...

    @cached_property
    def description(self) -> str:
        return f"{self.name}, {_driver()}"

    @cached_property
    def _flusher(self) -> Any:
        return self._bytes(2 * self.cache_bytes)

    def time(self, call: Callable[[], Any]) -> tuple[float, Any]:
        """One call from an idle device with a cold L2 cache, until the whole device is idle."""
        self._clear(self._flusher)
        self.wait()
        start = self._stamp()
        result = call()
        self.wait()
        end = self._stamp()
        self.wait()
        return self._milliseconds(start, end) / 1e3, result

    def copy_bandwidth(self, traffic: int) -> float | None:
        """Bytes read plus bytes written per second, by a copy that is timed as a kernel is."""
        if traffic < self.cache_bytes // 8:
            return None  # The launch would cost as much as the copy.
        source, target = self._bytes(traffic // 2), self._bytes(traffic // 2)
        times = [self.time(lambda: self._copy(target, source))[0] for _ in range(8)]
        return traffic / statistics.median(times[1:])


class _ThroughCupy(Gpu):
    def __init__(self) -> None:
        import cupy

        self._cupy, device = cupy, cupy.cuda.Device()
        self.name = cupy.cuda.runtime.getDeviceProperties(device.id)["name"].decode()
        self.cache_bytes = device.attributes["L2CacheSize"]

    def wait(self) -> None:
        self._cupy.cuda.runtime.deviceSynchronize()

    def _stamp(self) -> Any:
        event = self._cupy.cuda.Event()
        event.record()
        return event

    def _milliseconds(self, start: Any, end: Any) -> float:
        return self._cupy.cuda.get_elapsed_time(start, end)

    def _bytes(self, size: int) -> Any:
        return self._cupy.empty([size], "u1")

    def _clear(self, buffer: Any) -> None:
        buffer.data.memset_async(0, buffer.size)

    def _copy(self, target: Any, source: Any) -> None:
        target.data.copy_from_device_async(source.data, source.size)


class _ThroughTorch(Gpu):
    def __init__(self) -> None:
        import torch

        self._torch: Any = torch
        facts = self._torch.cuda.get_device_properties(torch.cuda.current_device())
        self.name, self.cache_bytes = facts.name, facts.L2_cache_size

    def wait(self) -> None:
        self._torch.cuda.synchronize()

    def _stamp(self) -> Any:
        event = self._torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _milliseconds(self, start: Any, end: Any) -> float:
        return start.elapsed_time(end)

    def _bytes(self, size: int) -> Any:
        return self._torch.empty(size, dtype=self._torch.uint8, device="cuda")

    def _clear(self, buffer: Any) -> None:
        buffer.zero_()

    def _copy(self, target: Any, source: Any) -> None:
        target.copy_(source)


@cache
def _through(arrays: str) -> Gpu:
    return _ThroughCupy() if arrays == "cupy" else _ThroughTorch()


def gpu_for(backend: Backend) -> Gpu | None:
    return _through(backend.arrays) if backend._takes_gpu_arrays else None
