"""One kernel on one case, in this process: its calls, their timing and their outputs."""

import gc
import math
import statistics
import time
import zlib
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from lowp_kernels import arrays, devices
from lowp_kernels.formats import Array
from lowp_kernels.measure.audit import Audit
from lowp_kernels.measure.calling import (
    InvalidKernelError,
    as_arguments,
    as_output,
    flat_bits,
    limit_threads,
    on_host,
)
from lowp_kernels.measure.case import Case
from lowp_kernels.measure.gpu import Gpu, gpu_for
from lowp_kernels.measure.inputs import lay_out
from lowp_kernels.ops import OPS
from lowp_kernels.ops.exact import chunks
from lowp_kernels.plugin._backend import (
    ACCURACIES,
    Backend,
    UnsupportedError,
    choose_kernel,
)
from lowp_kernels.plugin._dispatch import bind_kernel

SAMPLE_SECONDS = 0.005
_WARM_UP_SECONDS = 0.003
_SLOW_SECONDS = 0.02
"""A call this long warms itself up, and is a sample on its own."""
_MOST_GPU_CALLS = 15

Output = tuple[int, Array]
"""Which input was given, and what came back."""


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


def _checksums(operands: Sequence[Array]) -> list[int]:
    return [zlib.crc32(flat_bits(x).data) for x in operands]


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
            first, second = map(flat_bits, pair)
            for part in chunks(first.size):
                first[part], second[part] = second[part], first[part].copy()
        if self._gpu:
            for target, host in zip(chain(*self._arguments), chain(*self._buffers), strict=True):
                devices.overwrite(target, host)
        self._variants.reverse()

    def audit(self) -> None:
        """Look for what the error figures cannot show."""
        Audit(self._backend, self._call, self._kernel, self._buffers[0], self._arguments[1]).run()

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
            return self._time_on_gpu(self._gpu, min(calls, _MOST_GPU_CALLS))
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

    def _time_on_gpu(self, gpu: Gpu, calls: int) -> tuple[float, Any]:
        """Each call alone, as the cache is flushed before it."""
        times, result = [], None
        for _ in range(calls):
            self._turn, result = self._turn ^ 1, None  # Its memory serves the next one.
            seconds, result = gpu.time(partial(self._kernel, *self._arguments[self._turn]))
            times.append(seconds)
        return statistics.median(times), result
