"""Kernels in their workers, taking turns on a case. A failure becomes a record's status."""

import os
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from lowp_kernels.cases.label import Label
from lowp_kernels.measure.backends import BackendInfo, BackendWorkers
from lowp_kernels.measure.bandwidth import copy_bandwidth
from lowp_kernels.measure.reference import CaseReference
from lowp_kernels.measure.tally import ErrorTally
from lowp_kernels.measure.timing import Output
from lowp_kernels.numbers.formats import Array
from lowp_kernels.plugin._backend import InvalidKernelError
from lowp_kernels.records.record import GpuState, Record
from lowp_kernels.workers.worker import Worker, WorkerError


class KernelRunner:
    """Takes one kernel through a case, and fills in its record."""

    def __init__(
        self, workers: BackendWorkers, backend: BackendInfo, worker: Worker, record: Record
    ) -> None:
        self._workers, self.backend, self.worker, self.record = workers, backend, worker, record
        self._tally = ErrorTally(record)
        self._controls: list[float] = []
        self._states: list[GpuState] = []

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

    def _tally_errors(self, outputs: Sequence[Output], reference: CaseReference | None) -> None:
        if reference:
            for variant, output in outputs:
                self._tally.add(variant, reference.measure(variant, output))

    def again(self) -> "KernelRunner":
        """The same kernel, with nothing measured yet."""
        blank = replace(self.record)
        blank.clear("ok", None)
        return KernelRunner(self._workers, self.backend, self.worker, blank)

    def load(self) -> None:
        with self._recording_failure():
            self.worker.wait_until_ready()

    def measure_copy(self) -> None:
        record = self.record
        with self._recording_failure():
            if record.gpu:
                record.copy_bandwidth = self.worker.ask("copy_bandwidth", record.traffic)
            else:
                record.copy_bandwidth = copy_bandwidth(record.traffic or 0, record.threads or 1)

    def _first_calls(self, inputs: Sequence[Array]) -> list[Output]:
        for x in inputs:
            self.worker.ask("receive", x)
        return self.worker.ask("start", self.record.case.id, self.record.accuracy)

    def start(self, inputs: Sequence[Array], reference: CaseReference | None) -> None:
        with self._recording_failure():
            self._tally_errors(self._first_calls(inputs), reference)

    def outputs_on(self, inputs: Sequence[Array]) -> list[Output]:
        """Call the kernel once on each input, and record nothing but a failure."""
        with self._recording_failure():
            return self._first_calls(inputs)
        return []

    def sample(self, reference: CaseReference | None, core: int | None) -> None:
        assert self.worker.process
        with self._recording_failure():
            with self.worker.process.on_core(core if self.record.threads == 1 else None):
                sample = self.worker.ask("sample")
            # Seven digits are plenty, and keep stored files small.
            self.record.samples.append(float(f"{sample['seconds']:.7g}"))
            self._controls.append(float(f"{sample['control']:.4g}"))
            ordered, quarter = sorted(self._controls), len(self._controls) // 4
            self.record.control = ordered[quarter], ordered[-1 - quarter]
            if state := sample.get("gpu_state"):
                self._states.append(GpuState(**state))
                self.record.gpu_state = GpuState.of_all(self._states)
            self._tally_errors(sample["outputs"], reference)

    def finish(self, reference: CaseReference | None) -> None:
        with self._recording_failure():
            if reference:
                self.worker.ask("audit")
            if accesses := self.worker.ask("finish"):
                self._workers.on_accesses(self.backend, accesses)
        if detail := self.record.detail:
            source, root = self.backend.source, self.worker.interpreter.root
            name = os.path.relpath(source, root) if Path(source).is_absolute() else source
            self.record.detail = {**detail, "backend": name, "arrays": self.backend.arrays}


def runners_for(
    workers: BackendWorkers, backend: BackendInfo, case: Label, accuracies: Sequence[str]
) -> list[KernelRunner]:
    """One for each of the backend's kernels, or one whose record says why there is none."""

    def runner(slot: int, **fields: Any) -> KernelRunner:
        record = Record(case, backend.name, **fields)
        return KernelRunner(workers, backend, workers.worker(backend.source, slot), record)

    status, reason = "unavailable", backend.problem
    if backend.problem is None:
        try:
            offers = workers.worker(backend.source).ask("kernels", case.id, accuracies)
            return [runner(slot, **offer) for slot, offer in enumerate(offers)]
        except WorkerError as error:
            status, reason = error.status, str(error)
    has_op = any(kernel.op == case.op for kernel in backend.kernels)
    if status == "unsupported" and not (workers.named or (has_op and not accuracies)):
        return []
    return [runner(0, threads=case.thread_count, status=status, reason=reason)]


def restart(runners: Sequence[KernelRunner]) -> None:
    """Give them new processes."""
    for worker in dict.fromkeys(runner.worker for runner in runners):
        worker.restart()
    # A process that is still starting would take a core from the one being timed.
    for runner in runners:
        runner.load()


def _a_core() -> int | None:
    """One of ours, by chance, so that two runs at once do not always share theirs."""
    return random.choice(list(os.sched_getaffinity(0))) if sys.platform == "linux" else None


def take_turns(
    runners: Sequence[KernelRunner],
    inputs: Sequence[Array],
    reference: CaseReference | None,
    rounds: int,
    *,
    in_pairs: bool = False,
) -> None:
    """Add `rounds` samples to each record. With no reference, the outputs go unchecked.

    With `in_pairs`, kernels on one thread take each round on one core, as two cores of a shared
    machine are seldom equally fast.
    """

    def running(order: int = 1) -> list[KernelRunner]:
        return [runner for runner in runners[::order] if runner.ok]

    for runner in running():
        runner.load()
    for runner in running():
        runner.start(inputs, reference)
    # Turns spread a noisy moment over all kernels, and reversing them evens out the order.
    for round_number in range(rounds):
        core = _a_core() if in_pairs else None
        for runner in running(-1 if round_number % 2 else 1):
            runner.sample(reference, core)
    for runner in running():
        runner.finish(reference)
