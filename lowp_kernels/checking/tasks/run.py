"""The work of `lowp check`: judges and times solutions against their tasks.

A *task* is a file with an eager torch `Model`, which is the reference, and a *solution* is a file
with a `ModelNew`, which is the kernel. Each runs in a worker process that servers.py defines.
A *variant*, 0 or 1, says which input a call gets, and None is the first with random weights.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from lowp_kernels.cases.label import Label
from lowp_kernels.checking.kernel import HUGE_JUNK, NAN_JUNK
from lowp_kernels.checking.reference import CannotJudgeError
from lowp_kernels.checking.tasks.isolation import isolated_interpreter
from lowp_kernels.checking.tasks.setup import WAYS, Loaded, Setup
from lowp_kernels.checking.tasks.submissions import Submission
from lowp_kernels.checking.tasks.task import Task
from lowp_kernels.checking.verdict import Check
from lowp_kernels.measure.backends import BackendInfo
from lowp_kernels.measure.measurement import Measurement
from lowp_kernels.measure.runner import KernelRunner, finish, start
from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.record import Figures, Record
from lowp_kernels.support.console import track
from lowp_kernels.support.names import some_of
from lowp_kernels.workers.worker import Worker, WorkerError

_ROUNDS = 6  # Samples of each model's time, a rough choice. Each also judges one more output.
_SERVERS = "lowp_kernels.checking.tasks.servers"
_WORDS_BEFORE = {"crash": "it crashed: ", "timeout": "it gave ", "invalid": "it is invalid: it "}
"""By a worker's status, the words that make a sentence of its reason."""
_FLAGS = {
    r"pass compute='(\w+)'": r"pass --compute \1",
    r"may_write=\[.*?\]": "--may-write",
    r"in fixed=": "with --fixed",
}
"""The advice of `lk.check` names its keywords, for which this command has flags."""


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


def _with_flags(text: str) -> str:
    for keyword, flag in _FLAGS.items():
        text = re.sub(keyword, flag, text)
    return text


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

    def ask(self, *request: object) -> Any:
        try:
            return self.worker.ask(*request)
        except WorkerError as error:
            raise _tasks_failure(error.status, str(error)) from None

    def measure(self, variant: int, outputs: Sequence[Array], judge: bool = True) -> Measurement:
        """Judge the outputs for input 0 or 1. Runners may pass `judge`, but this always judges."""
        return self.ask("measure", variant, outputs)


def _runner(worker: Worker, task: Task, file: str) -> KernelRunner:
    record = Record(Label(Path(task.path).name), Path(file).name, "unspecified")
    return KernelRunner(BackendInfo(file, record.backend, arrays="torch"), worker, record)


@dataclass
class _Stages:
    """The stages of one solution's check. Each may raise WorkerError or CannotJudgeError."""

    solution: KernelRunner
    eager: KernelRunner
    truth: _TaskTruth
    setup: Setup

    def _guarded_call(self, variant: int | None, junk: int) -> Check:
        try:
            outputs = self.solution.worker.ask("call", variant, junk)
        except WorkerError as error:
            if not self.solution.worker.process:
                raise
            return _solutions_failure(error.status, str(error))
        return self.truth.ask("judge", variant, outputs)

    def first_call(self, variant: int | None) -> tuple[Check, Loaded]:
        """Build the solution and judge one call. Of several ways to build it, one must pass."""
        worker = self.solution.worker
        loaded = worker.ask("build", WAYS[0])
        if (usual := self._guarded_call(variant, NAN_JUNK)).passed:
            return usual, loaded
        for way in WAYS[1:]:
            with suppress(WorkerError):
                other = worker.process and worker.ask("build", way)
                if other and (check := self._guarded_call(variant, NAN_JUNK)).passed:
                    return check, other
        return usual, loaded

    def timed_calls(self) -> Check:
        """Time both models in turns and judge the solution's outputs, until one does not pass."""
        solution, eager = self.solution, self.eager

        def is_passing() -> bool:
            if not eager.ok:
                raise _tasks_failure(eager.record.status, eager.record.reason)
            return solution.ok and all(check.passed for check in solution.tally.checks)

        # `start` makes the first, untimed calls. With None for the truth, no output is judged.
        start([eager], self.setup.inputs, None)
        start([solution], self.setup.inputs, self.truth)
        for _ in range(_ROUNDS):
            if is_passing():
                solution.sample(self.truth)
                eager.sample(None)
        if is_passing():
            finish([solution], is_guarded=True)
        record = solution.record
        check = Check() if solution.ok else _solutions_failure(record.status, record.reason)
        check.results = {result.name: result for result in solution.tally.checks}
        return check

    def at_random_weights(self, lacking: Sequence[str]) -> Check | None:
        """Judge a new model, with random values for the weights that are constant, if any are."""
        if not (values := self.truth.ask("random_values", lacking)):
            return None
        self.solution.worker.ask("take_random_values", values)
        (check, loaded), names = self.first_call(None), some_of(values.names)
        advice = "if they never change, list them with --fixed"
        absent = [name for name in values.names if name in loaded.lacking]
        if check.passed:
            check.notes = [f"it is also right at random values of {names}"]
        elif check.status == "unjudged":
            check.problem = f"at random values of {names}: {check.problem or 'see below'}"
        elif absent and loaded.has_others:
            return Check(
                problem=f"the task's {some_of(absent)} have one value throughout, and the solution "
                f"may hold them in another form or ignore them. Give it the same names, or {advice}"
            )
        else:
            cause = f"it is right only while {names} have one value throughout"
            check.fault = "; ".join(filter(None, (cause, check.fault)))
            check.notes = [advice]
        return check

    def further(self, passed: Check, grad: bool, search: bool) -> Check:
        """Check the gradients or search for a failing input, and record the gradients' errors."""
        check, _, measurement = self.solution.worker.ask("check_further", grad, search)
        if measurement:
            record = self.solution.record
            # A record of one result holds that result's figures itself, and has no `results`.
            forward = record.results or {self.setup.timed_outputs[0]: record}
            results = {name: Figures(error=error) for name, error in measurement.errors.items()}
            results |= {name: Figures(error=x.error, least=x.least) for name, x in forward.items()}
            self.solution.record = record.with_results(results)
        return replace(check, notes=[*passed.notes, *check.notes])

    def after(self, first: Check, loaded: Loaded) -> Check:
        """Go on from a first call that passed, until a stage does not pass."""
        if not (check := self.timed_calls()).passed:
            if check.status == "failed" and not check.fault:
                check.fault = "its first call was right, but a later one is wrong"
            return check
        if not (last := self._guarded_call(0, HUGE_JUNK)).passed:
            return last
        check.results = first.results | check.results
        if (at_random := self.at_random_weights(loaded.lacking)) is not None:
            if not at_random.passed:
                return at_random
            check.notes += at_random.notes
        return replace(check, problem=self.setup.problem)


@dataclass
class TaskRun:
    """One `lowp check`."""

    settings: Task
    """How every task is to run. Its path is not used."""
    grad: bool
    search: bool
    timeout: float

    @contextmanager
    def _worker(self, server: str, *requests: tuple[object, ...]) -> Iterator[Worker]:
        """Start a worker. At the end, all that it has started and built is gone."""
        with isolated_interpreter() as interpreter:
            setup = [("serve_as", f"{_SERVERS}:{server}"), *requests]
            worker = Worker(interpreter, self.timeout, setup=setup)
            try:
                worker.restart()
                yield worker
            finally:
                worker.stop()

    def _judge(self, task: Task, truth: _TaskTruth, submission: Submission) -> Judged:
        """Check one solution in a new worker. If the task fails, the solution is unjudged."""
        path, notes = str(submission.solution), []
        with self._worker("SolutionServer") as worker:  # Both workers import torch at once.
            solution, eager = _runner(worker, task, path), _runner(truth.worker, task, task.path)
            try:
                setup, solution.record.fingerprint = truth.setup_and_fingerprint()
                worker.ask("open", task, path, setup)
                stages = _Stages(solution, eager, truth, setup)
                check, loaded = stages.first_call(1)  # The timer starts with that input too.
                notes = [*setup.notes, *loaded.notes]
                if check.passed:
                    check = stages.after(check, loaded)
                if check.passed and (self.grad or self.search):
                    check = stages.further(check, self.grad, self.search)
            except CannotJudgeError as error:
                check = Check(problem=str(error))
            except WorkerError as error:
                check = _solutions_failure(error.status, str(error))
        check.notes = list(map(_with_flags, [*notes, *check.notes]))
        check.fault, check.problem = (x and _with_flags(x) for x in (check.fault, check.problem))
        if not check.passed:
            return Judged(submission, replace(check, seconds=None, reference_seconds=None))
        check.seconds, check.reference_seconds = solution.record.seconds, eager.record.seconds
        return Judged(submission, check, solution.record)

    def _judge_all(self, task: Task, submissions: Iterator[Submission]) -> Iterator[Judged]:
        """Check a task's solutions. They share its worker for as long as that lives."""
        submission = next(submissions, None)
        while submission:
            with self._worker("TaskServer", ("open", task), ("fingerprint",)) as worker:
                truth = _TaskTruth(worker)
                while submission and worker.process:
                    yield (judged := self._judge(task, truth, submission))
                    if truth.cannot_open:
                        yield from (Judged(other, judged.check) for other in submissions)
                    submission = next(submissions, None)

    def checks(self, submissions: Sequence[Submission]) -> Iterator[Judged]:
        """Check each solution in a worker of its own."""
        is_one_of_many = len({submission.task for submission in submissions}) > 1
        for path, group in groupby(track(submissions, "checking"), lambda x: x.task):
            if path:
                task = replace(self.settings, path=str(path), is_one_of_many=is_one_of_many)
                yield from self._judge_all(task, group)
            else:
                problem = "no single file in the folder of tasks has its name, or its numbers"
                yield from (Judged(submission, Check(problem=problem)) for submission in group)
