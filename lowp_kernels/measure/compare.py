"""Backends measured side by side."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from lowp_kernels.measure.bandwidth import copy_bandwidth
from lowp_kernels.measure.case import Case
from lowp_kernels.measure.inputs import make_inputs
from lowp_kernels.measure.machine import describe_machine
from lowp_kernels.measure.record import Record, Run
from lowp_kernels.measure.team import Member, Team
from lowp_kernels.measure.trial import Output
from lowp_kernels.measure.worker import KernelError, Worker
from lowp_kernels.measure.yardstick import Yardstick, worst_of
from lowp_kernels.plugin._backend import ACCURACIES, Kernel, UnsupportedError, choose_kernel
from lowp_kernels.support.memory import require_memory

ROUNDS = 12


def check_memory(cases: Sequence[Case], backends: int) -> None:
    """Refuse, before anything is allocated, a case that would not fit."""
    for case in cases:
        # The harness holds two inputs, their references and one array in transit. Each worker
        # holds two inputs and three outputs, and its kernel may need as much again.
        harness = 5 * case.input_bytes + 6 * case.output_bytes + 18 * math.prod(case.call.shape)
        worker = 4 * case.input_bytes + 6 * case.output_bytes
        require_memory(harness + backends * worker, f"case {case.id}")
        if max(case.shape, default=0) >= 2**48:
            raise ValueError(f"case {case.id} has an axis that is too long")


def start_run(team: Team) -> Run:
    loaded = {m.name: m.offer.description for m in team.members if m.problem is None}
    return Run(describe_machine(), loaded, datetime.now(UTC).isoformat(timespec="seconds"))


class _Contestant:
    """One kernel's way through a case. After a failure, its other steps do nothing."""

    def __init__(self, team: Team, member: Member, seat: int, record: Record) -> None:
        self._team, self._member, self._seat, self.record = team, member, seat, record
        self._worker: Worker | None = None

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except KernelError as error:
            self.record.status, self.record.reason = error.status, str(error)
            self.record.samples, self.record.error = [], None
            # The kernel may have damaged its process, so the next case gets a new one.
            if self._worker and error.status != "unsupported":
                self._worker.stop()
            self._worker = None

    def _judge(self, outputs: Sequence[Output], yardstick: Yardstick) -> None:
        for output in outputs:
            error = yardstick.judge(*output)
            self.record.error = worst_of([self.record.error or error, error])

    def start(self, yardstick: Yardstick) -> None:
        record, timeout = self.record, self._team.timeout
        with self._recording_failure():
            self._worker = worker = self._team.worker(self._member, self._seat)
            for x in yardstick.inputs:
                worker.ask(timeout, "receive", x)
            self._judge(worker.ask(timeout, "start", record.case, record.accuracy), yardstick)

    def sample(self, yardstick: Yardstick) -> None:
        with self._recording_failure():
            if self._worker:
                seconds, outputs = self._worker.ask(self._team.timeout, "sample")
                self.record.samples.append(seconds)
                self._judge(outputs, yardstick)

    def finish(self) -> None:
        with self._recording_failure():
            if self._worker:
                self._worker.ask(self._team.timeout, "finish")


def _kernels(member: Member, case: Case, accuracies: Sequence[str]) -> list[Kernel]:
    """What each accuracy asked for would run, or each kernel if none was asked for."""
    found: dict[str, Kernel] = {}
    failure = None
    for accuracy in accuracies or ACCURACIES:
        try:
            kernel = choose_kernel(
                member.name, member.offer.kernels, case.op, case.dtype, case.call, accuracy
            )
            found[kernel.accuracy] = kernel
        except UnsupportedError as error:
            failure = error
    if failure and not found:
        raise failure
    return list(found.values())


def _line_up(team: Team, case: Case, accuracies: Sequence[str]) -> Iterator[Record | _Contestant]:
    for member in team.members:
        if member.problem is not None:
            yield Record(case, member.name, status="unavailable", reason=member.problem)
            continue
        try:
            for seat, kernel in enumerate(_kernels(member, case, accuracies)):
                record = Record(case, member.name, kernel.accuracy, kernel.promise)
                yield _Contestant(team, member, seat, record)
        except UnsupportedError as error:
            has_op = any(kernel.op == case.op for kernel in member.offer.kernels)
            if team.named or (has_op and not accuracies):
                yield Record(case, member.name, status="unsupported", reason=str(error))


def compare(team: Team, cases: Sequence[Case], accuracies: Sequence[str]) -> Iterator[list[Record]]:
    """The records of each case in turn."""
    yardstick = None
    for case in cases:
        rows = list(_line_up(team, case, accuracies))
        contestants = [row for row in rows if isinstance(row, _Contestant)]
        if contestants:
            if yardstick is None or not yardstick.serves(case):
                yardstick = None  # Frees the old one first.
                yardstick = Yardstick(case, make_inputs(case))
            bandwidth = copy_bandwidth(case.input_bytes + case.output_bytes, case.thread_count)
            for contestant in contestants:
                contestant.record.fingerprint = yardstick.fingerprint
                contestant.record.copy_bandwidth = bandwidth
                contestant.start(yardstick)
            # Turns spread a noisy moment over all backends, and reversing them evens out the order.
            for round_number in range(ROUNDS):
                for contestant in contestants[:: -1 if round_number % 2 else 1]:
                    contestant.sample(yardstick)
            for contestant in contestants:
                contestant.finish()
        yield [row.record if isinstance(row, _Contestant) else row for row in rows]
