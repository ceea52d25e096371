"""Kernels in their workers, taking turns on a case. A failure becomes a record's status.

A worker is a process that hosts one backend. Here `truth` measures outputs against the exact
results, and a *variant* says which of the case's two inputs a call got.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lowp_kernels.cases.label import Label
from lowp_kernels.measure.backends import BackendInfo, BackendWorkers
from lowp_kernels.measure.bandwidth import copy_bandwidth
from lowp_kernels.measure.measurement import Inputs, Meter
from lowp_kernels.measure.peak_memory import Peak, record_peaks
from lowp_kernels.measure.tally import ErrorTally
from lowp_kernels.measure.timed_kernel import Output
from lowp_kernels.measure.timer import SAMPLE_SECONDS
from lowp_kernels.plugin._backend import InvalidKernelError
from lowp_kernels.records.record import GpuState, Record
from lowp_kernels.workers.process import renew_unequal_servers
from lowp_kernels.workers.worker import Worker, WorkerError


@dataclass(eq=False)
class KernelRunner:
    """Takes one kernel through a case, by `KernelServer`'s requests, and fills in its record."""

    backend: BackendInfo
    worker: Worker
    record: Record
    on_accesses: Callable[[BackendInfo, Mapping[str, Any]], None] = lambda *_: None
    """Is called at the end with the files that the kernel has used, if its worker watches files."""
    is_judged: bool = False
    """Whether its outputs also get the pass or fail verdict that `lk.check` would give."""

    def __post_init__(self) -> None:
        self.tally = ErrorTally(self.record)
        self.peaks: list[Peak] = []
        """The kernel's peak memory, once for each process that has measured it."""
        self._controls: list[float] = []
        self._gpu_states: list[GpuState] = []

    @property
    def ok(self) -> bool:
        return self.record.status == "ok"

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except (InvalidKernelError, WorkerError) as error:
            self.record.clear(getattr(error, "status", "invalid"), str(error))
            # The kernel may have damaged its process, so the next case gets a new one.
            if self.record.status != "unsupported":
                self.worker.stop()

    def _measure(self, outputs: Sequence[Output], truth: Meter) -> None:
        for variant, arrays in outputs:
            # One failure settles the verdict, and judging another can cost many references.
            has_failed = self.record.check is not None and self.record.check.status == "failed"
            judge = self.is_judged and not has_failed
            self.tally.add(variant, truth.measure(variant, arrays, judge))

    def again(self) -> "KernelRunner":
        """Give a runner of the same kernel, with nothing measured yet."""
        blank = replace(self.record)
        blank.clear("ok", None)
        return replace(self, record=blank)

    def load(self) -> None:
        with self._recording_failure():
            self.worker.wait_until_ready()

    def measure_copy(self) -> None:
        """Record the bandwidth of a plain copy of as many bytes as the kernel moves."""
        record = self.record
        with self._recording_failure():
            if record.gpu:
                record.copy_bandwidth = self.worker.ask("copy_bandwidth", record.traffic)
            else:
                record.copy_bandwidth = copy_bandwidth(record.traffic or 0, record.threads or 1)

    def launch(self, inputs: Inputs | Path) -> None:
        """Begin the first call on each input. Inputs from a file are timed with no guards."""
        kernel = self.record.case.id, self.record.accuracy
        with self._recording_failure():
            if isinstance(inputs, Path):
                self.worker.send("start_unguarded", *kernel, str(inputs))
            else:
                self.worker.send("start", *kernel, inputs)

    def first_outputs(self, truth: Meter | None = None) -> list[Output]:
        """Wait for the calls that `launch` began. With a truth, their errors are recorded."""
        outputs: list[Output] = []
        with self._recording_failure():
            outputs += (self.ok and self.worker.answer()) or []
            if truth:
                self._measure(outputs, truth)
        return outputs

    def sample(
        self, truth: Meter | None, core: int | None = None, length: float = SAMPLE_SECONDS
    ) -> None:
        """Add a time to the record. With a truth, the last call's error is recorded too.

        A kernel on one thread is held to `core`. The sample lasts about `length` seconds.
        """
        assert self.worker.process
        with self._recording_failure():
            with self.worker.process.on_core(core if self.record.threads == 1 else None):
                sample = self.worker.ask("sample", length, truth is not None)
            # Seven digits are plenty, and keep stored files small.
            self.record.samples.append(float(f"{sample['seconds']:.7g}"))
            # A fixed loop's time shows the machine's speed. The record keeps its quartiles.
            if sample["control"]:
                self._controls.append(float(f"{sample['control']:.4g}"))
                ordered, quarter = sorted(self._controls), len(self._controls) // 4
                self.record.control = ordered[quarter], ordered[-1 - quarter]
            if state := sample["gpu_state"]:
                self._gpu_states.append(GpuState(**state))
                self.record.gpu_state = GpuState.of_all(self._gpu_states)
            if truth:
                self._measure(sample["outputs"], truth)

    def launch_peak(self) -> None:
        """Begin to measure the kernel's memory. `record_peak` waits for it."""
        with self._recording_failure():
            self.worker.send("peak_memory")

    def record_peak(self) -> None:
        with self._recording_failure():
            if peak := self.worker.answer():
                self.peaks.append(Peak(*peak))
                record_peaks(self.record, self.peaks)

    def launch_guard(self) -> None:
        """Begin the search for shortcuts, such as a cached answer. `finish` waits for it."""
        with self._recording_failure():
            self.worker.send("guard_against_shortcuts")

    def finish(self, *, is_guarded: bool) -> None:
        """End the case, and note the backend beside the worst element in the record's `detail`."""
        with self._recording_failure():
            if is_guarded:
                self.worker.answer()
            if accesses := self.worker.ask("finish"):
                self.on_accesses(self.backend, accesses)
        if detail := self.record.detail:
            source, root = self.backend.source, self.worker.interpreter.root
            name = os.path.relpath(source, root) if Path(source).is_absolute() else source
            self.record.detail = {**detail, "backend": name, "arrays": self.backend.arrays}


def runners_for(
    workers: BackendWorkers, backend: BackendInfo, case: Label, accuracies: Sequence[str]
) -> list[KernelRunner]:
    """Make a runner for each of a backend's kernels, or one whose record says why it has none.

    Kernels take turns on the case, so each gets a worker of its own, which `slot` numbers.
    """
    records = [Record(case, backend.name, threads=case.thread_count)]
    try:
        if backend.problem is not None:
            raise WorkerError("unavailable", backend.problem)
        offers = workers.worker(backend.source).ask("kernels", case.id, accuracies)
        records = [Record(case, backend.name, **offer) for offer in offers]
    except WorkerError as error:
        has_op = any(kernel.op == case.op for kernel in backend.kernels)
        # An unsupported case gets a record only if the user named the backend, or if the backend
        # has the op and no accuracy class was asked for.
        if error.status == "unsupported" and not (workers.named or (has_op and not accuracies)):
            return []
        records[0].clear(error.status, str(error))
    return [
        KernelRunner(backend, workers.worker(backend.source, slot), record, workers.on_accesses)
        for slot, record in enumerate(records)
    ]


def restart(runners: Sequence[KernelRunner]) -> None:
    """Give the runners new processes."""
    # Workers are forked from servers, whose memory addresses can favour one kernel by chance.
    renew_unequal_servers(runner.worker.interpreter for runner in runners)
    for worker in dict.fromkeys(runner.worker for runner in runners):
        worker.restart()
    # A process that is still starting would take a core from the one being timed.
    for runner in runners:
        runner.load()


def running(runners: Sequence[KernelRunner]) -> list[KernelRunner]:
    return [runner for runner in runners if runner.ok]


def start(runners: Sequence[KernelRunner], inputs: Inputs | Path, truth: Meter | None) -> None:
    """Have the runners make their first calls, which are not timed, all at once."""
    for runner in running(runners):
        runner.launch(inputs)
    for runner in running(runners):
        runner.first_outputs(truth)


def measure_memory(runners: Sequence[KernelRunner]) -> None:
    """Record the runners' peak memory, all at once. It slows the calls, so it follows the times."""
    for runner in running(runners):
        runner.launch_peak()
    for runner in running(runners):
        runner.record_peak()


def finish(runners: Sequence[KernelRunner], *, is_guarded: bool) -> None:
    """End the case in the runners' workers, all at once. A guarded run also measures memory."""
    if is_guarded:
        measure_memory(runners)
        for runner in running(runners):
            runner.launch_guard()
    for runner in running(runners):
        runner.finish(is_guarded=is_guarded)


def take_turns(
    runners: Sequence[KernelRunner], inputs: Inputs, truth: Meter | None, rounds: int
) -> None:
    """Add `rounds` samples to each record. With no truth, no error is measured."""
    for runner in running(runners):
        runner.load()
    # Kernels start and finish one at a time, since each may use every core, and the guards at
    # the end time calls.
    for runner in runners:
        start([runner], inputs, truth)
    # Turns spread a noisy moment over all kernels, and reversing them evens out the order.
    for round_number in range(rounds):
        for runner in running(runners[:: -1 if round_number % 2 else 1]):
            runner.sample(truth)
    for runner in runners:
        finish([runner], is_guarded=truth is not None)
