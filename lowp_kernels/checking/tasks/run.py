"""Solutions checked against their tasks, each model in a worker."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from lowp_kernels.checking.tasks.hosts import Setup, SolutionHost, TaskHost
from lowp_kernels.checking.tasks.task import Task
from lowp_kernels.checking.verdict import Check
from lowp_kernels.measure.timing import Output
from lowp_kernels.measure.validity import same_bits
from lowp_kernels.numbers.arrays import as_tuple
from lowp_kernels.support.console import track
from lowp_kernels.support.status import UsageError
from lowp_kernels.workers.process import Interpreter
from lowp_kernels.workers.worker import Worker, WorkerError

_ROUNDS = 6
_FAULTS = {"crash": "it crashed: ", "timeout": "it gave ", "invalid": "it is invalid: it "}


@dataclass(frozen=True)
class Submission:
    task: Path | None
    """None if the folder of tasks has none of the solution's name."""
    solution: Path


def _files(path: Path, what: str) -> list[Path]:
    if not path.exists():
        raise UsageError(f"the {what} {path} does not exist")
    if not path.is_dir():
        return [path]
    if not (found := sorted(x for x in path.glob("*.py") if not x.name.startswith(("_", ".")))):
        raise UsageError(f"the folder {path} has no .py file")
    return found


def find_submissions(task: Path, solutions: Sequence[Path]) -> list[Submission]:
    """With a folder of tasks, each solution goes with the one of the same file name."""
    tasks = {x.name: x for x in _files(task, "task")}
    files = dict.fromkeys(
        x
        for path in solutions
        for x in _files(path, "solution")
        if not (path.is_dir() and x.samefile(task))
    )
    if not files:
        raise UsageError(f"there is no solution beside {task}")
    found = [Submission(tasks.get(x.name) if task.is_dir() else task, x) for x in files]
    return sorted(found, key=lambda submission: str(submission.task))


class _Judgement:
    """Judges each output that a solution gives, and keeps the first failure."""

    def __init__(self, judge: Worker) -> None:
        self._judge, self.check = judge, Check()
        self._passed: dict[int, Any] = {}

    def add(self, outputs: Sequence[Output]) -> bool:
        """Whether all have passed so far."""
        for variant, output in outputs:
            try:
                found = self._judge.ask("guest", "judge", variant, output)
            except WorkerError as error:
                found = Check(problem=_task_problem(error))
            if not (found.passed and self._passed):
                self.check = found
            if found.status == "failed":
                other = self._passed.get(1 - variant)
                if other is not None and same_bits(as_tuple(other), as_tuple(output)):
                    found.fault = "it remembers an answer: one input got the result of the other"
                elif variant in self._passed:
                    found.fault = "it is right only on some calls with the same input"
            if not found.passed:
                return False
            self._passed.setdefault(variant, output)
        return True


def _task_problem(error: WorkerError) -> str:
    return str(error) if error.status == "unjudged" else f"the task: {error.status}: {error}"


@dataclass
class TaskRun:
    assignments: Mapping[str, Any]
    dtype: str
    device: str | None
    grad: bool
    search: bool
    timeout: float

    def _measure(self, judge: Worker, worker: Worker, setup: Setup) -> Check:
        judgement = _Judgement(judge)
        times: tuple[list[float], list[float]] = [], []
        if not judgement.add(worker.ask("guest", "start", setup)):
            return judgement.check
        for _ in range(_ROUNDS):
            seconds, outputs = worker.ask("guest", "sample")
            times[0].append(seconds)
            if not judgement.add(outputs):
                return judgement.check
            try:
                times[1].append(judge.ask("guest", "sample")[0])
            except WorkerError as error:
                return Check(problem=_task_problem(error))
        worker.ask("guest", "audit")
        check = judgement.check
        if self.grad or self.search:
            check = worker.ask("guest", "check_further", setup, self.grad, self.search)
        check.seconds, check.reference_seconds = map(statistics.median, times)
        return check

    def _check(self, task: Task, judge: Worker, solution: Path) -> Check:
        worker, notes = Worker(Interpreter(), self.timeout), []
        try:
            worker.send("host", SolutionHost, task, str(solution))  # Both import torch at once.
            try:
                setup = judge.wait_until_ready()[1]
                judge.ask("guest", "start", setup)
            except WorkerError as error:
                judge.setup.clear()
                return Check(problem=_task_problem(error))
            worker.answer()
            notes = [*setup.notes, *worker.ask("guest", "build", setup)]
            check = self._measure(judge, worker, setup)
        except WorkerError as error:
            text = f"{_FAULTS.get(error.status, '')}{error}"
            check = Check(problem=text) if error.status == "unjudged" else Check(fault=text)
        finally:
            worker.stop()
        return replace(check, notes=[*notes, *check.notes])

    def checks(self, submissions: Sequence[Submission]) -> Iterator[tuple[Submission, Check]]:
        is_many = len({submission.task for submission in submissions}) > 1
        for path, group in groupby(track(submissions, "checking"), lambda x: x.task):
            task = Task(str(path), self.assignments, self.dtype, self.device, is_many)
            requests = [("host", TaskHost, task), ("guest", "setup")]
            judge = Worker(Interpreter(), self.timeout, setup=[*requests] if path else [])
            check = Check(problem="the folder of tasks has no file of this name")
            try:
                for submission in group:
                    if judge.setup:  # Otherwise the task has failed, and would do so again.
                        check = self._check(task, judge, submission.solution)
                    yield submission, check
            finally:
                judge.stop()
