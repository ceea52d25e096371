"""Kernels taking turns on a case."""

import os
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from lowp_kernels.formats import Array
from lowp_kernels.measure.bandwidth import copy_bandwidth
from lowp_kernels.measure.label import Label
from lowp_kernels.measure.record import Record, Tally
from lowp_kernels.measure.team import Member, Team
from lowp_kernels.measure.trial import Output
from lowp_kernels.measure.worker import KernelError, Worker
from lowp_kernels.plugin._threads import usable_cores

ROUNDS = 12


class Judge(Protocol):
    """An `Umpire`, in this process or in a commit's."""

    def prepare(self, case_id: str, inputs: Sequence[Array] | None = None) -> str: ...
    def inputs(self) -> Sequence[Array]: ...
    def judge(self, variant: int, result: Array) -> dict[str, Any]: ...


class Contestant:
    """One kernel's way through a case. Unless its record's status is `ok`, its steps do nothing."""

    def __init__(self, team: Team, member: Member, seat: int, record: Record) -> None:
        self.team, self.member, self.seat, self.record = team, member, seat, record
        self._tally = Tally(record)
        self._controls: list[float] = []
        self._worker: Worker | None = None

    @property
    def ok(self) -> bool:
        return self.record.status == "ok"

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except KernelError as error:
            record = self.record
            record.status, record.reason, record.samples = error.status, str(error), []
            record.error = record.least = record.detail = record.control = None
            # The kernel may have damaged its process, so the next case gets a new one.
            if self._worker and error.status != "unsupported":
                self._worker.stop()

    def _ask(self, request: str, *arguments: Any) -> Any:
        assert self._worker
        return self._worker.ask(self.team.timeout, request, *arguments)

    def _judge(self, outputs: Sequence[Output], judge: Judge | None) -> None:
        if judge:
            for variant, result in outputs:
                self._tally.add(variant, judge.judge(variant, result))
            if reason := self._tally.deceit():
                raise KernelError("invalid", reason)

    def again(self) -> "Contestant":
        """The same kernel, with nothing measured yet."""
        blank = replace(self.record, samples=[], error=None, least=None, detail=None)
        return Contestant(self.team, self.member, self.seat, blank)

    def load(self) -> None:
        with self._recording_failure():
            self._worker = self.team.worker(self.member, self.seat)

    def measure_copy(self) -> None:
        record = self.record
        if record.gpu is None:
            record.copy_bandwidth = copy_bandwidth(record.traffic or 0, record.threads or 1)
            return
        with self._recording_failure():
            self._worker = self.team.worker(self.member, self.seat)
            record.copy_bandwidth = self._ask("copy_bandwidth", record.traffic)

    def start(self, inputs: Sequence[Array], judge: Judge | None) -> None:
        with self._recording_failure():
            for x in inputs:
                self._ask("receive", x)
            self._judge(self._ask("start", self.record.case.id, self.record.accuracy), judge)

    def sample(self, judge: Judge | None, core: int | None) -> None:
        assert self._worker
        with self._recording_failure():
            with self._worker.on_core(core if self.record.threads == 1 else None):
                sample = self._ask("sample")
            # Seven digits are plenty, and keep stored files small.
            self.record.samples.append(float(f"{sample['seconds']:.7g}"))
            self._controls.append(float(f"{sample['control']:.4g}"))
            ordered, quarter = sorted(self._controls), len(self._controls) // 4
            self.record.control = ordered[quarter], ordered[-1 - quarter]
            self._judge(sample["outputs"], judge)

    def finish(self, judge: Judge | None) -> None:
        with self._recording_failure():
            if judge and self.member.audits:
                self._ask("audit")
            if accesses := self._ask("finish"):
                self.team.on_accesses(self.member, accesses)
        if self.record.detail:
            self.record.detail = {**self.record.detail, **self._how_to_call()}

    def _how_to_call(self) -> dict[str, str]:
        source = self.member.source
        if Path(source).is_absolute():
            source = os.path.relpath(source, self.team.site.root)
        return {"backend": source, "arrays": self.member.arrays}


def line_up(team: Team, member: Member, case: Label, accuracies: Sequence[str]) -> list[Contestant]:
    """One for each of the backend's kernels, or one whose record says why there is none."""
    status, reason = "unavailable", member.problem
    if member.problem is None:
        try:
            offers = team.worker(member, 0).ask(team.timeout, "kernels", case.id, accuracies)
        except KernelError as error:
            status, reason = error.status, str(error)
        else:
            fields = ("accuracy", "promise", "is_default", "threads", "traffic", "gpu", "reference")
            known = ({k: offer[k] for k in fields if k in offer} for offer in offers)
            records = (Record(case, member.name, **offer) for offer in known)
            return [Contestant(team, member, *seated) for seated in enumerate(records)]
    has_op = any(op == case.op for op, _ in member.kernels)
    if status == "unsupported" and not (team.named or (has_op and not accuracies)):
        return []
    threads = usable_cores() if case.threads == "all" else int(case.threads)
    record = Record(case, member.name, threads=threads, status=status, reason=reason)
    return [Contestant(team, member, 0, record)]


def renew(contestants: Sequence[Contestant]) -> None:
    """Give them new processes."""
    for contestant in {(c.team, c.member.source, c.seat): c for c in contestants}.values():
        contestant.team.renew(contestant.member, contestant.seat)
    # A process that is still starting would take a core from the one being timed.
    for contestant in contestants:
        contestant.load()


def _a_core() -> int | None:
    """One of ours, by chance, so that two runs at once do not always share theirs."""
    return random.choice(list(os.sched_getaffinity(0))) if sys.platform == "linux" else None


def take_turns(
    contestants: Sequence[Contestant],
    inputs: Sequence[Array],
    judge: Judge | None,
    rounds: int,
    *,
    in_pairs: bool = False,
) -> None:
    """Add `rounds` samples to each record. With no judge, the outputs go unchecked.

    With `in_pairs`, kernels on one thread take each round on one core, as two cores of a shared
    machine are seldom equally fast.
    """

    def running(order: int = 1) -> list[Contestant]:
        return [contestant for contestant in contestants[::order] if contestant.ok]

    for contestant in running():
        contestant.load()
    for contestant in running():
        contestant.start(inputs, judge)
    # Turns spread a noisy moment over all kernels, and reversing them evens out the order.
    for round_number in range(rounds):
        core = _a_core() if in_pairs else None
        for contestant in running(-1 if round_number % 2 else 1):
            contestant.sample(judge, core)
    for contestant in running():
        contestant.finish(judge)
