"""Kernels in their workers, taking turns on a case. A failure becomes a record's status."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from lowp_kernels.cases.label import Label
from lowp_kernels.measure.backends import BackendInfo, BackendWorkers
from lowp_kernels.measure.bandwidth import copy_bandwidth
from lowp_kernels.measure.reference import CaseTruth
from lowp_kernels.measure.tally import ErrorTally
from lowp_kernels.measure.timing import SAMPLE_SECONDS, Output
from lowp_kernels.numbers.formats import Array
from lowp_kernels.plugin._backend import InvalidKernelError
from lowp_kernels.records.record import GpuState, Record
from lowp_kernels.workers.process import renew_unequal_servers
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
        self._is_checked = True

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

    def _tally_errors(self, outputs: Sequence[Output], reference: CaseTruth | None) -> None:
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

    def _send(self, *request: Any) -> None:
        with self._recording_failure():
            self.worker.send(*request)

    def _answer(self) -> Any:
        """Wait for the answer to what was sent. Gives None if the kernel has failed."""
        with self._recording_failure():
            return self.worker.answer() if self.ok else None
        return None

    def launch(self, inputs: Sequence[Array] | Path) -> None:
        """Begin the first call on each input. With a file of inputs, nothing will be checked."""
        kernel = self.record.case.id, self.record.accuracy
        self._is_checked = not isinstance(inputs, Path)
        if isinstance(inputs, Path):
            self._send("start_unchecked", *kernel, str(inputs))
            return
        with self._recording_failure():
            for x in inputs:
                self.worker.ask("receive", x)
            self.worker.send("start", *kernel)

    def first_outputs(self, reference: CaseTruth | None = None) -> list[Output]:
        """Wait for the calls that `launch` began. With a reference, their errors are recorded."""
        outputs: list[Output] = self._answer() or []
        with self._recording_failure():
            self._tally_errors(outputs, reference)
        return outputs

    def sample(self, reference: CaseTruth | None, core: int | None, length: float) -> None:
        """Add a time to the record. With a reference, the output is checked too."""
        assert self.worker.process
        with self._recording_failure():
            with self.worker.process.on_core(core if self.record.threads == 1 else None):
                sample = self.worker.ask("sample", length, reference is not None)
            # Seven digits are plenty, and keep stored files small.
            self.record.samples.append(float(f"{sample['seconds']:.7g}"))
            if sample["control"]:
                self._controls.append(float(f"{sample['control']:.4g}"))
                ordered, quarter = sorted(self._controls), len(self._controls) // 4
                self.record.control = ordered[quarter], ordered[-1 - quarter]
            if state := sample["gpu_state"]:
                self._states.append(GpuState(**state))
                self.record.gpu_state = GpuState.of_all(self._states)
            self._tally_errors(sample["outputs"], reference)

    def launch_audit(self) -> None:
        """Begin the search for shortcuts, such as a cached answer. `finish` waits for it."""
        self._send("audit")

    def finish(self, *, is_audited: bool) -> None:
        if is_audited:
            self._answer()
        with self._recording_failure():
            if self.ok and (accesses := self.worker.ask("finish", self._is_checked)):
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
    renew_unequal_servers(runner.worker.interpreter for runner in runners)
    for worker in dict.fromkeys(runner.worker for runner in runners):
        worker.restart()
    # A process that is still starting would take a core from the one being timed.
    for runner in runners:
        runner.load()


def running(runners: Sequence[KernelRunner]) -> list[KernelRunner]:
    return [runner for runner in runners if runner.ok]


def start(
    runners: Sequence[KernelRunner], inputs: Sequence[Array] | Path, reference: CaseTruth | None
) -> None:
    """Have them make their first calls, which are not timed, all at once."""
    for runner in running(runners):
        runner.launch(inputs)
    for runner in running(runners):
        runner.first_outputs(reference)


def finish(runners: Sequence[KernelRunner], *, is_audited: bool) -> None:
    """End the case in their workers, all at once."""
    for runner in running(runners) if is_audited else ():
        runner.launch_audit()
    for runner in running(runners):
        runner.finish(is_audited=is_audited)


def take_turns(
    runners: Sequence[KernelRunner],
    inputs: Sequence[Array],
    reference: CaseTruth | None,
    rounds: int,
) -> None:
    """Add `rounds` samples to each record. With no reference, the outputs go unchecked."""
    for runner in running(runners):
        runner.load()
    for runner in runners:
        start([runner], inputs, reference)
    # Turns spread a noisy moment over all kernels, and reversing them evens out the order.
    for round_number in range(rounds):
        for runner in running(runners[:: -1 if round_number % 2 else 1]):
            runner.sample(reference, None, SAMPLE_SECONDS)
    for runner in runners:
        finish([runner], is_audited=reference is not None)
