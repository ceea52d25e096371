"""The work of `lowp check`: judges and times solutions against their tasks.

A *task* is a file with an eager torch `Model`, which is the reference, and a *solution* is a file
with a `ModelNew`, which is the kernel. Each runs in a worker process that servers.py defines.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from lowp_kernels.cases.label import Label
from lowp_kernels.checking.reference import CannotJudgeError
from lowp_kernels.checking.tasks.setup import Setup
from lowp_kernels.checking.tasks.task import Task
from lowp_kernels.checking.verdict import Check
from lowp_kernels.measure.backends import BackendInfo
from lowp_kernels.measure.measurement import Measurement
from lowp_kernels.measure.runner import KernelRunner, finish, start
from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.record import Figures, Record
from lowp_kernels.support.console import track
from lowp_kernels.support.status import UsageError
from lowp_kernels.workers.process import Interpreter
from lowp_kernels.workers.worker import Worker, WorkerError

_ROUNDS = 6  # Samples of each model's time, a rough choice. Each also judges one more output.
_SERVERS = "lowp_kernels.checking.tasks.servers"
_WORDS_BEFORE = {"crash": "it crashed: ", "timeout": "it gave ", "invalid": "it is invalid: it "}
"""By a worker's status, the words that make a sentence of its reason."""


@dataclass(frozen=True)
class Submission:
    """A solution's file, with its task's."""

    task: Path | None
    """None if the folder of tasks has none of the solution's name."""
    solution: Path


def _files(path: Path, what: str) -> list[Path]:
    if not path.exists():
        raise UsageError(f"the {what} {path} does not exist")
    if not path.is_dir():
        return [path]
    if not (files := sorted(x for x in path.glob("*.py") if not x.name.startswith(("_", ".")))):
        raise UsageError(f"the folder {path} has no .py file")
    return files


def find_submissions(task: Path, solutions: Sequence[Path]) -> list[Submission]:
    """List the solutions by task. In a folder of tasks, each has the one of its file name."""
    tasks = {x.name: x for x in _files(task, "task")}
    files = dict.fromkeys(
        x
        for path in solutions
        for x in _files(path, "solution")
        if not (path.is_dir() and x.samefile(task))
    )
    if not files:
        raise UsageError(f"there is no solution beside {task}")
    submissions = [Submission(tasks.get(x.name) if task.is_dir() else task, x) for x in files]
    return sorted(submissions, key=lambda submission: str(submission.task))


class Judged(NamedTuple):
    submission: Submission
    check: Check
    record: Record | None = None
    """The times and errors of a solution that passed."""


def _tasks_failure(status: str, reason: str | None) -> CannotJudgeError:
    return CannotJudgeError(reason if status == "unjudged" else f"the task: {status}: {reason}")


def _solutions_failure(status: str, reason: str | None) -> Check:
    text = f"{_WORDS_BEFORE.get(status, '')}{reason}"
    return Check(problem=text) if status == "unjudged" else Check(fault=text)


@dataclass
class _TaskTruth:
    """A task's exact results, in its worker. If that fails, the solution is not to blame."""

    worker: Worker
    cannot_open: bool = False
    """Whether the task fails as it loads, and so would for every solution."""

    def setup_and_fingerprint(self) -> tuple[Setup, str]:
        try:
            _, setup, fingerprint = self.worker.wait_until_ready()
        except WorkerError as error:
            self.cannot_open = True
            raise _tasks_failure(error.status, str(error)) from None
        return setup, fingerprint

    def measure(self, variant: int, outputs: Sequence[Array], judge: bool = True) -> Measurement:
        """Judge the outputs for input 0 or 1. Runners may pass `judge`, but this always judges."""
        try:
            return self.worker.ask("measure", variant, outputs)
        except WorkerError as error:
            raise _tasks_failure(error.status, str(error)) from None


def _runner(worker: Worker, task: Task, file: str) -> KernelRunner:
    record = Record(Label(Path(task.path).name), Path(file).name, "unspecified")
    return KernelRunner(BackendInfo(file, record.backend, arrays="torch"), worker, record)


def _take_turns(
    solution: KernelRunner, eager: KernelRunner, truth: _TaskTruth, setup: Setup
) -> Check:
    """Time both models in turns and judge the solution's outputs, until one does not pass."""

    def is_passing() -> bool:
        if not eager.ok:
            raise _tasks_failure(eager.record.status, eager.record.reason)
        return solution.ok and all(check.passed for check in solution.tally.checks)

    # `start` makes the first, untimed calls. With None for the truth, no output is judged.
    start([eager], setup.inputs, None)
    start([solution], setup.inputs, truth)
    for _ in range(_ROUNDS):
        if is_passing():
            solution.sample(truth)
            eager.sample(None)
    if is_passing():
        finish([solution], is_guarded=True)
    record = solution.record
    check = Check() if solution.ok else _solutions_failure(record.status, record.reason)
    check.results = {result.name: result for result in solution.tally.checks}
    if check.passed:
        check.seconds, check.reference_seconds = record.seconds, eager.record.seconds
    return check


@dataclass
class TaskRun:
    """The flags of one `lowp check`."""

    assignments: Mapping[str, object]
    """From `--set`: new values for names that a task's file assigns at its top level."""
    dtype: str
    device: str | None
    grad: bool
    search: bool
    timeout: float

    def _check_further(self, solution: KernelRunner, passed: Check) -> Check:
        """Check the gradients or search for a failing input, and record the gradients' errors."""
        check, _, measurement = solution.worker.ask("check_further", self.grad, self.search)
        if measurement:
            record = solution.record
            # A record of one result holds that result's figures itself, and has no `results`.
            forward = record.results or {next(iter(passed.results)): record}
            results = {name: Figures(error=error) for name, error in measurement.errors.items()}
            results |= {name: Figures(error=x.error, least=x.least) for name, x in forward.items()}
            solution.record = record.with_results(results)
        return replace(check, seconds=passed.seconds, reference_seconds=passed.reference_seconds)

    def _judge(self, task: Task, truth: _TaskTruth, submission: Submission) -> Judged:
        """Check one solution in a new worker. If the task fails, the solution is unjudged."""
        path, notes = str(submission.solution), []
        request = "serve_as", f"{_SERVERS}:SolutionServer"
        worker = Worker(Interpreter(), self.timeout, setup=[request])
        solution = _runner(worker, task, path)
        try:
            worker.restart()  # Both workers import torch at once.
            setup, solution.record.fingerprint = truth.setup_and_fingerprint()
            worker.ask("open", task, path)
            notes = [*setup.notes, *worker.ask("build", setup)]
            check = _take_turns(solution, _runner(truth.worker, task, task.path), truth, setup)
            if check.passed and (self.grad or self.search):
                check = self._check_further(solution, check)
        except CannotJudgeError as error:
            check = Check(problem=str(error))
        except WorkerError as error:
            check = _solutions_failure(error.status, str(error))
        finally:
            worker.stop()
        check.notes[:0] = notes
        return Judged(submission, check, solution.record if check.passed else None)

    def _judge_all(self, task: Task, submissions: Iterator[Submission]) -> Iterator[Judged]:
        requests = [("serve_as", f"{_SERVERS}:TaskServer"), ("open", task), ("fingerprint",)]
        truth = _TaskTruth(Worker(Interpreter(), self.timeout, setup=[*requests]))
        truth.worker.restart()
        try:
            for submission in submissions:
                yield (judged := self._judge(task, truth, submission))
                if truth.cannot_open:
                    yield from (Judged(other, judged.check) for other in submissions)
        finally:
            truth.worker.stop()

    def checks(self, submissions: Sequence[Submission]) -> Iterator[Judged]:
        """Check each solution in a worker of its own. A task's solutions share its one worker."""
        is_one_of_many = len({submission.task for submission in submissions}) > 1
        for path, group in groupby(track(submissions, "checking"), lambda x: x.task):
            if path:
                task = Task(str(path), self.assignments, self.dtype, self.device, is_one_of_many)
                yield from self._judge_all(task, group)
            else:
                problem = "the folder of tasks has no file of this name"
                yield from (Judged(submission, Check(problem=problem)) for submission in group)
