"""One kernel on one case, in this process: its calls, their timing and their outputs."""

import gc
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.inputs import laid_out
from lowp_kernels.measure.gpu import Gpu, gpu_for
from lowp_kernels.measure.validity import Arguments, ShortcutCheck, same_bits
from lowp_kernels.numbers.formats import Array
from lowp_kernels.plugin._backend import ACCURACIES, Backend, UnsupportedError, choose_kernel
from lowp_kernels.plugin._kernel import BoundKernel
from lowp_kernels.plugin._threads import set_num_threads
from lowp_kernels.records.record import GpuState

SAMPLE_SECONDS = 0.002
_WARM_UP_SHARE = 0.5
"""How long the warm-up before a sample lasts, as a share of the sample's length."""
_SLOW_SAMPLES = 2.5
"""A call that lasts this many samples warms itself up, and is a sample on its own."""
_MOST_GPU_CALLS = 9

Output = tuple[int, Any]
"""Which input was given, and what came back: an array, or a tuple of several."""


def offers(backend: Backend, case: Case, accuracies: Sequence[str]) -> list[dict[str, Any]]:
    """The first fields of a record, for the kernel of each accuracy, or else for all."""
    choose = partial(choose_kernel, backend, case.definition, case.call)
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
                "traffic": sum(case.sizes[:2]),
                "gpu": gpu.description if (gpu := gpu_for(backend)) else None,
                "reference": case.definition.precision,
            }
    if failure and not found:
        raise failure
    return list(found.values())


def limit_threads(count: int) -> None:
    """Set our limit, and that of the thread pools which other people's kernels use."""
    set_num_threads(count)
    threadpool_limits(count)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(count)


def time_control() -> float:
    """Seconds for a fixed loop. A shared core can be half as fast from one second to the next."""
    begin, total = time.monotonic(), 0
    for number in range(4000):
        total += number * number
    return time.monotonic() - begin


class TimedKernel:
    """Alternates between a case's two inputs, each in buffers of its own."""

    def __init__(
        self,
        kernel: BoundKernel,
        inputs: Sequence[Sequence[Array]],
        arrange: Callable[[Sequence[Array]], Sequence[Array]],
        threads: int,
        *,
        is_checked: bool = True,
    ) -> None:
        """`arrange` copies an input, into the layouts that the kernel is to meet.

        Unless `is_checked`, no second copy is kept to find writes by, and only `time_calls` serves.
        """
        self._kernel, self._gpu = kernel, gpu_for(kernel.backend)
        self._arguments = [
            Arguments(kernel, arrange(one) if is_checked else (), arrange(one)) for one in inputs
        ]
        self._variants = [0, 1]
        """Which input each set of buffers holds."""
        self._turn = 0
        self._first_outputs: dict[int, Sequence[Array]] = {}
        self._seconds = math.inf
        self.gpu_state: GpuState | None = None
        """That of the last sample."""
        limit_threads(threads)

    @classmethod
    def on_case(
        cls,
        backend: Backend,
        case: Case,
        accuracy: str | None,
        inputs: Sequence[Sequence[Array]],
        *,
        is_checked: bool = True,
    ) -> "TimedKernel":
        kernel = BoundKernel(backend, case.definition, case.call, accuracy)
        return cls(
            kernel, inputs, partial(laid_out, case), case.thread_count, is_checked=is_checked
        )

    def _launch(self) -> Any:
        self._turn ^= 1
        return self._kernel.function(*self._arguments[self._turn].values)

    def call(self) -> Any:
        """Run the kernel on the input that it did not get last time."""
        result = self._launch()
        if self._gpu:
            self._gpu.wait()
        return result

    def _new_outputs(self, returned: Any) -> list[Output]:
        """The last call's results, unless they have the same bits as the first for that input."""
        outputs, variant = self._kernel.outputs(returned), self._variants[self._turn]
        if variant in self._first_outputs and same_bits(self._first_outputs[variant], outputs):
            return []
        outputs = tuple(x.copy(order="K") for x in outputs)
        self._first_outputs.setdefault(variant, outputs)
        return [(variant, outputs if len(outputs) > 1 else outputs[0])]

    def start(self) -> list[Output]:
        """Make the first call on each input, untimed."""
        outputs = []
        for _ in self._arguments:
            begin = time.perf_counter()
            result = self.call()
            self._seconds = time.perf_counter() - begin
            outputs += self._new_outputs(result)
        self.check_inputs()
        return outputs

    def check_inputs(self) -> None:
        for arguments in self._arguments:
            arguments.check_unchanged()

    def swap_inputs(self) -> None:
        """Exchange the buffers' contents, so that an answer remembered by address is wrong."""
        self.check_inputs()  # The copies below would hide a write.
        self._variants.reverse()
        (first, second), kept = self._arguments, self._arguments[0].operands
        first.refill(second.operands)
        second.refill(kept)

    def check_for_shortcuts(self) -> None:
        """Look for what the error figures cannot show."""
        self.check_inputs()
        ShortcutCheck(self._kernel, self._arguments, self._first_outputs[0]).run()

    def sample(self, seconds: float = SAMPLE_SECONDS) -> tuple[float, list[Output]]:
        """Time calls for about this long. Give the time of one, and its output if that is new."""
        self.swap_inputs()
        result = self.time_calls(seconds)[1]
        return self._seconds, self._new_outputs(result)

    def time_calls(self, seconds: float) -> tuple[float, Any]:
        """Time calls for about this long, unchecked. Give the time of one, and the last result."""
        calls = 1
        if self._seconds < _SLOW_SAMPLES * seconds:
            # Other backends ran since the last sample, so caches are cold and threads asleep.
            begin, warm_calls = time.perf_counter(), 0
            while not warm_calls or time.perf_counter() < begin + _WARM_UP_SHARE * seconds:
                self.call()
                warm_calls += 1
            calls = math.ceil(seconds * warm_calls / (time.perf_counter() - begin))
        self._seconds, result = self._time(calls)
        return self._seconds, result

    def _time(self, calls: int) -> tuple[float, Any]:
        if self._gpu:
            return self._time_on_gpu(self._gpu, min(calls, _MOST_GPU_CALLS))
        kernel = self._kernel.function
        *earlier, last = (self._arguments[(self._turn + 1 + i) % 2].values for i in range(calls))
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
            result = None  # Its memory serves the next one.
            seconds, on_host, result = gpu.time(self._launch)
            times.append((seconds, on_host))
        seconds, on_host = map(statistics.median, zip(*times, strict=True))
        self.gpu_state = GpuState(on_host, *gpu.read_clock())
        return seconds, result
