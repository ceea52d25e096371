"""The most memory that a call holds at once, beyond what was allocated before it began.

On the CPU, memray logs every `malloc` and `mmap` of every loaded library and every thread. So the
figure is a count of bytes that were asked for, and does not depend on pages or on the state of the
heap, as the resident size does. Memory that a library kept from an earlier call is not in it.
"""

import gc
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from lowp_kernels.measure.gpu import Gpu
from lowp_kernels.records.record import PEAK_NOISE, Record

Call = Callable[[], object]
PEAKS_FOR_A_RANGE = 8
"""The peaks from this many processes show how low the threads' luck really takes a kernel's. Two
such sets from the same code lie apart in a given direction at most once in 12,870 times."""


class Peak(NamedTuple):
    """The memory of a call, in bytes."""

    most: int
    least: int
    """The largest part of `most` that one thread held. Whether the threads hold their scratch
    space at the same moment is luck, so the same call may peak as low as this on another run."""


class _Trace(NamedTuple):
    peak: Peak
    kept: int
    """The bytes that were allocated during the calls, and outlived them."""


@contextmanager
def _without_collector() -> Iterator[None]:
    """Stop Python's collector, which would free garbage at a different moment on each run."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def _make_calls(calls: Sequence[Call]) -> None:
    for call in calls:
        call()
        gc.collect(0)  # One call's garbage must not count towards the next one's peak.


def _trace(calls: Sequence[Call]) -> _Trace | None:
    """Make the calls under memray. Give None if it is in use already, as by `pytest --memray`."""
    import memray

    with tempfile.TemporaryDirectory(prefix="lowp-") as folder:
        log = Path(folder, "allocations")
        # Python's objects count one by one. Otherwise they come in arenas of 1 MiB, by chance.
        totals_only = memray.FileFormat.AGGREGATED_ALLOCATIONS
        with ExitStack() as tracking:
            try:
                tracker = memray.Tracker(log, trace_python_allocators=True, file_format=totals_only)
                tracking.enter_context(tracker)
            except RuntimeError:
                return None
            _make_calls(calls)
        with memray.FileReader(log) as reader:
            by_thread = Counter[int]()
            for blocks in reader.get_high_watermark_allocation_records(merge_threads=False):
                by_thread[blocks.tid] += blocks.size
            kept = sum(blocks.size for blocks in reader.get_leaked_allocation_records())
    return _Trace(Peak(by_thread.total(), max(by_thread.values(), default=0)), kept)


@cache
def _are_tensors_hidden() -> bool:
    """Say whether this build of torch has an allocator of its own, which memray cannot see into."""
    import torch

    allocate = partial(torch.empty, PEAK_NOISE, dtype=torch.float64, device="cpu")
    allocate()
    trace = _trace([allocate])
    return trace is not None and trace.peak.most < 8 * PEAK_NOISE


def _peak_on_cpu(calls: Sequence[Call], reset: Call) -> Peak | None:
    if sys.platform == "win32" or (sys.modules.get("torch") and _are_tensors_hidden()):
        return None
    trace = _trace(calls)
    if trace and trace.kept > PEAK_NOISE // 2:
        # A table or a pool has grown, which happens once in a while. A leak happens again.
        reset()
        trace = min(trace, _trace(calls) or trace)
    return trace.peak if trace else None


def measure_peak(*calls: Call, gpu: Gpu | None = None, reset: Call = lambda: None) -> Peak | None:
    """Make the calls one after another, and give the highest peak of memory, results included.

    The calls should have been made before, as a first one may compile or fill tables. With `gpu`,
    the memory is that device's. None means that memory cannot be measured in this process.
    A `reset` comes before the calls, and its memory does not count.
    """
    reset()
    with _without_collector():
        if gpu is None:
            return _peak_on_cpu(calls, reset)
        most = gpu.peak_bytes(partial(_make_calls, calls))
        return Peak(most, most)


def record_peaks(record: Record, peaks: Sequence[Peak]) -> None:
    """Give a record the range of its kernel's peaks, each measured in a process of its own."""
    record.peak_bytes = max(peak.most for peak in peaks)
    least = min(peak.most if len(peaks) >= PEAKS_FOR_A_RANGE else peak.least for peak in peaks)
    record.least_peak_bytes = least if least < record.peak_bytes else None
