"""One kernel on one case, in this process: its calls, their timing and their outputs."""

import gc
import math
import statistics
import sys
import time
import traceback
import zlib
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from lowp_kernels import arrays, devices
from lowp_kernels.formats import Array
from lowp_kernels.measure import audit
from lowp_kernels.measure.case import Case
from lowp_kernels.measure.gpu import gpu_for
from lowp_kernels.measure.inputs import lay_out
from lowp_kernels.ops import OPS
from lowp_kernels.ops.definition import Call
from lowp_kernels.ops.exact import chunks
from lowp_kernels.plugin._backend import (
    ACCURACIES,
    Backend,
    UnavailableError,
    UnsupportedError,
    choose_kernel,
)
from lowp_kernels.plugin._dispatch import bind_kernel
from lowp_kernels.plugin._threads import set_num_threads
from lowp_kernels.support.names import one_line

SAMPLE_SECONDS = 0.005
_WARM_UP_SECONDS = 0.003
_SLOW_SECONDS = 0.02
"""A call this long warms itself up, and is a sample on its own."""
_MOST_GPU_CALLS = 15

Output = tuple[int, Array]
"""Which input was given, and what came back."""


class InvalidKernelError(Exception):
    """The kernel broke the rules, so its figures would mean nothing."""


def failure_of(error: BaseException, source: str) -> tuple[str, str]:
    """The status and the reason that a record gets for what its backend raised."""
    if isinstance(error, UnavailableError):
        return "unavailable", str(error).partition(" is unavailable: ")[2]
    if isinstance(error, UnsupportedError | NotImplementedError):
        return "unsupported", " ".join(str(error).split()) or "not implemented"
    if isinstance(error, InvalidKernelError):
        return "invalid", str(error)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == source]
    return "error", one_line(error) + (f" (line {lines[-1]})" if lines else "")


def limit_threads(count: int) -> None:
    """Set our limit, and that of the thread pools which other people's kernels use."""
    set_num_threads(count)
    threadpool_limits(count)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(count)


def offers(backend: Backend, case: Case, accuracies: Sequence[str]) -> list[dict[str, Any]]:
    """The kernel that each accuracy would run, or every kernel if none is asked for."""
    choose = partial(choose_kernel, backend.name, backend._kernels, case.op, case.dtype, case.call)
    best = choose(None)
    found, failure = {}, None
    for accuracy in accuracies or ACCURACIES:
        try:
            kernel = choose(accuracy)
        except UnsupportedError as error:
            failure = error
        else:
            found[kernel.accuracy] = {
                "accuracy": kernel.accuracy,
                "promise": kernel.promise,
                "is_default": kernel is best,
                "threads": case.thread_count,
                "traffic": case.input_bytes + case.output_bytes,
                "gpu": gpu.description if (gpu := gpu_for(backend)) else None,
                "reference": OPS[case.op].precision,
            }
    if failure and not found:
        raise failure
    return list(found.values())


def time_control() -> float:
    """Seconds for a fixed loop. A shared core can be half as fast from one second to the next."""
    begin, total = time.monotonic(), 0
    for number in range(4000):
        total += number * number
    return time.monotonic() - begin


def _memory(x: Array) -> Array:
    """The bits of a dense array, as a flat view."""
    return arrays.as_bits(x).ravel(order="K")


def _checksums(operands: Sequence[Array]) -> list[int]:
    return [zlib.crc32(_memory(x).data) for x in operands]


def as_arguments(backend: Backend, operands: Sequence[Array]) -> tuple[Any, ...]:
    """Of the kind that the backend takes: views, or copies on the GPU."""
    if backend._takes_gpu_arrays:
        return tuple(devices.to_gpu(x, backend.arrays) for x in operands)
    return tuple(map(arrays.numpy_to_tensor, operands) if backend.arrays == "torch" else operands)


def on_host(arguments: Sequence[Any]) -> list[Array]:
    return [arrays.as_numpy(x, "the input") for x in arguments]


def as_output(result: Any, call: Call) -> Array:
    if not (
        arrays.is_tensor(result)
        or arrays.is_cupy(result)
        or isinstance(result, np.ndarray | np.generic)
    ):
        raise InvalidKernelError(f"returned {type(result).__name__}, not an array")
    output = arrays.as_numpy(result, "the result")
    if (output.dtype, output.shape) != (call.format.dtype, call.kernel_shape):
        raise InvalidKernelError(
            f"returned {output.dtype} of shape {output.shape}, "
            f"where {call.format.name} of shape {call.kernel_shape} is due"
        )
    return output


class Trial:
    def __init__(
        self, backend: Backend, case: Case, accuracy: str | None, inputs: Sequence[Array]
    ) -> None:
        self._backend = backend
        self._call, self._gpu = case.call, gpu_for(backend)
        self._kernel = bind_kernel(backend, OPS[case.op], case.dtype, self._call, accuracy)
        self._buffers = [[lay_out(x, case.layout) for x in case.operands(one)] for one in inputs]
        self._arguments = [as_arguments(backend, operands) for operands in self._buffers]
        self._checksums = list(map(_checksums, self._buffers))
        self._variants = [0, 1]
        """Which input each buffer holds."""
        self._turn = 0
        self._first_outputs: dict[int, Array] = {}
        self._seconds = math.inf
        limit_threads(case.thread_count)

    def call(self) -> Any:
        """Run the kernel on the input that it did not get last time."""
        self._turn ^= 1
        result = self._kernel(*self._arguments[self._turn])
        if self._gpu:
            self._gpu.wait()
        return result

    def check(self, result: Any) -> list[Output]:
        """The last call's result, unless it has the same bits as the first one for that input."""
        output = as_output(result, self._call)
        variant = self._variants[self._turn]
        first = self._first_outputs.get(variant)
        if first is not None and np.array_equal(arrays.as_bits(first), arrays.as_bits(output)):
            return []
        output = output.copy(order="K")
        self._first_outputs.setdefault(variant, output)
        return [(variant, output)]

    def start(self) -> list[Output]:
        """Make the first call on each input, untimed."""
        outputs = []
        for _ in self._buffers:
            begin = time.perf_counter()
            result = self.call()
            self._seconds = time.perf_counter() - begin
            outputs += self.check(result)
        self.check_inputs()
        return outputs

    def check_inputs(self) -> None:
        for operands, variant in zip(self._arguments, self._variants, strict=True):
            if _checksums(on_host(operands)) != self._checksums[variant]:
                raise InvalidKernelError("wrote to its input")

    def swap_inputs(self) -> None:
        """Exchange the buffers' contents, so that an answer remembered by address is wrong."""
        if self._gpu:
            self.check_inputs()  # The copy below would hide a write.
        for pair in zip(*self._buffers, strict=True):
            first, second = map(_memory, pair)
            for part in chunks(first.size):
                first[part], second[part] = second[part], first[part].copy()
        if self._gpu:
            for target, host in zip(chain(*self._arguments), chain(*self._buffers), strict=True):
                devices.overwrite(target, host)
        self._variants.reverse()

    def _on_new_input(self, number: int) -> tuple[list[float], list[Array]]:
        """Two calls on an input that the kernel has not seen, each with other junk in memory."""
        flat = _memory(self._buffers[0][0])
        changed = flat[number :: max(flat.size // 16, 1)]
        changed ^= 1
        try:
            arguments = as_arguments(self._backend, self._buffers[0])
            seconds, outputs = [], []
            for junk in audit.JUNK:
                with audit.junk_in_free_memory(junk, self._blank):
                    taken, result = self._time_one(arguments)
                seconds.append(taken)
                outputs.append(as_output(result, self._call).copy())
                del result
        finally:
            changed ^= 1
        return seconds, outputs

    def _blank(self, junk: int) -> Any:
        blank = np.empty(self._call.kernel_shape, self._call.format.dtype)
        blank.reshape(-1).view(np.uint8)[:] = junk
        return as_arguments(self._backend, [blank]) if self._gpu else blank

    def _time_one(self, arguments: Sequence[Any]) -> tuple[float, Any]:
        if self._gpu:
            return self._gpu.time(partial(self._kernel, *arguments))
        begin = time.perf_counter()
        result = self._kernel(*arguments)
        return time.perf_counter() - begin, result

    def audit(self) -> None:
        """Look for what the error figures cannot show."""
        if reason := audit.findings(self._on_new_input):
            raise InvalidKernelError(reason)

    def sample(self) -> tuple[float, list[Output]]:
        """Seconds per call, and the last timed output if it is new."""
        self.swap_inputs()
        calls = 1
        if self._seconds < _SLOW_SECONDS:
            # Other backends ran since the last sample, so caches are cold and threads asleep.
            begin, warm_calls = time.perf_counter(), 0
            while warm_calls < 2 or time.perf_counter() < begin + _WARM_UP_SECONDS:
                self.call()
                warm_calls += 1
            calls = math.ceil(SAMPLE_SECONDS * warm_calls / (time.perf_counter() - begin))
        self._seconds, result = self._time(calls)
        return self._seconds, self.check(result)

    def _time(self, calls: int) -> tuple[float, Any]:
        if self._gpu:
            return self._time_on_gpu(min(calls, _MOST_GPU_CALLS))
        kernel = self._kernel
        *earlier, last = (self._arguments[(self._turn + 1 + i) % 2] for i in range(calls))
        self._turn = (self._turn + calls) % 2
        gc.disable()
        try:
            begin = time.perf_counter()
            for arguments in earlier:
                kernel(*arguments)
            result = kernel(*last)
            return (time.perf_counter() - begin) / calls, result
        finally:
            gc.enable()

    def _time_on_gpu(self, calls: int) -> tuple[float, Any]:
        """Each call alone, as the cache is flushed before it."""
        times, result = [], None
        for _ in range(calls):
            self._turn, result = self._turn ^ 1, None  # Its memory serves the next one.
            seconds, result = self._time_one(self._arguments[self._turn])
            times.append(seconds)
        return statistics.median(times), result
