"""A whole check: the caller's input first, and then the search's, with one verdict on them all."""

import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace

from lowp_kernels.checking.announcements import LISTENERS, CheckCall
from lowp_kernels.checking.check import Trial, check_and_time
from lowp_kernels.checking.declared import Declared
from lowp_kernels.checking.holdings import Function, Inputs
from lowp_kernels.checking.program import Program
from lowp_kernels.checking.reference import CannotJudgeError
from lowp_kernels.checking.search.attempts import Attempt, Attempts
from lowp_kernels.checking.search.change import Change
from lowp_kernels.checking.search.reproduction import call_of
from lowp_kernels.checking.search.shrinking import shrunk
from lowp_kernels.checking.verdict import Check, Failure
from lowp_kernels.support.console import progress
from lowp_kernels.support.names import counted

_QUIET_SECONDS = 2.0
"""A search that is over sooner shows no progress."""
_MOST_FAILURES = 5  # This cap and the next two only bound the time.
_SHRINKS_OF_THE_FIRST = 24
_SHRINKS_OF_OTHERS = 8
_RACE = (
    "its result varies from call to call on one input, and is sometimes wrong: look for a race, or "
    "for memory that it never fills"
)
_STATE = (
    "it is now wrong on the given input, on which it was right before: look for state that a call "
    "leaves behind, or a race"
)
_LOST = "no later call in this process can use the GPU, so the search ended here"


def _with_progress(changes: Sequence[Change]) -> Iterator[Change]:
    began, show = time.monotonic(), None
    with ExitStack() as stack:
        for done, change in enumerate(changes):
            if not show and time.monotonic() > began + _QUIET_SECONDS:
                show = stack.enter_context(progress("searching", len(changes), done))
            if show:
                show(done, "")
            yield change


class _Search:
    def __init__(self, attempts: Attempts) -> None:
        self._attempts, self._counts = attempts, Counter[str]()
        self._found: dict[object, Check] = {}
        """A check for each distinct failure: another kind of change, result or fault."""

    def _described(self, attempt: Attempt) -> Check:
        assert attempt.check is not None
        assert attempt.program
        check, plan = attempt.check, self._attempts.plan
        lines = plan.lines(attempt.change)
        if attempt.status == "race":
            seen = [f"it showed after: {'; '.join(lines)}"] if lines else []
            return replace(check, fault=_RACE, notes=seen)
        if attempt.status == "device lost":
            check = replace(check, notes=[_LOST])
            # The masks may be on the device, and have no bearing on this fault.
            attempt.program.declared = replace(attempt.program.declared, where=None)
        script = "\n".join(plan.arguments.script([*lines, *call_of(attempt.program)]))
        return replace(check, counterexample=attempt.program.inputs, reproduction=script)

    def _record(self, failure: Attempt) -> bool:
        """Note a failure if it is new, and say whether the search can go on."""
        change, attempts = failure.change, self._attempts
        key = change.kind, failure.fault
        if failure.status == "failed":
            if key in self._found:
                return True
            if (given := attempts.make(Change("small values"))).check is not None:
                self._found["state"] = replace(given.check, fault=_STATE)
                return False
            if change.control and attempts.make(change._replace(lines=change.control)).has_failed:
                self._counts["passed over"] += 1
                return True
            steps = _SHRINKS_OF_OTHERS if self._found else _SHRINKS_OF_THE_FIRST
            failure = shrunk(attempts, failure, steps)
        self._found[key if failure.status == "failed" else failure.status] = self._described(
            failure
        )
        return failure.status == "failed" and len(self._found) < _MOST_FAILURES

    def _note(self) -> str:
        counts = self._counts
        note = f"the search judged {counted(counts['passed'], 'more input')}"
        if counts["passed over"]:
            note += f", and passed over {counts['passed over']} that gave nothing to judge by"
        if counts["refused"]:
            note += f"; the kernel refused {counts['refused']} with an exception"
        return note

    def run(self, passed: Check) -> Check:
        """Give the first failure with a list of all, or else the check that had `passed`."""
        for change in _with_progress(self._attempts.changes):
            attempt = self._attempts.make(change)
            self._counts[attempt.status] += 1
            if attempt.has_failed and not self._record(attempt):
                break
        if checks := list(self._found.values()):
            failures = [Failure(fault=x.summary, reproduction=x.reproduction) for x in checks]
            lost = [_LOST] if "device lost" in self._found else []
            return replace(checks[0], failures=failures, notes=checks[0].notes or lost)
        problem = (
            None
            if self._counts["passed"]
            else "the search found no other input that it could judge"
        )
        return replace(passed, notes=[*passed.notes, self._note()], problem=problem)


def check_announced(call: CheckCall, search: bool, *, in_ulps: bool = False) -> Trial:
    """Run `check_fully` for a user's call, which the gate may measure first if it is in a test."""
    ending = LISTENERS.announce(call)
    given = call.kernel, call.reference, call.inputs, call.grad, search
    trial = check_fully(*given, declared=call.declared, in_ulps=in_ulps)
    ending.has_result = any(result.error for result in trial.check.results.values())
    ending.has_passed = trial.check.passed
    return trial


def check_fully(
    kernel: Function,
    reference: Function,
    inputs: Inputs,
    grad: bool,
    search: bool,
    *,
    declared: Declared | None = None,
    in_ulps: bool = False,
) -> Trial:
    """Check and time a kernel on the caller's input. If it passes, search for another."""
    for name, function in (("kernel", kernel), ("reference", reference)):
        if not callable(function):
            raise TypeError(f"{name} must be a function or a module, not {type(function).__name__}")
    torch = sys.modules.get("torch")
    with torch.inference_mode(False) if torch and grad else nullcontext():
        program = Program(inputs, grad=grad, declared=declared)
        trial = check_and_time(kernel, reference, program, in_ulps)
        if not (search and trial.check.passed):
            return trial
        try:
            # A warning on an input that the user never gave, such as one row, would only puzzle.
            with warnings.catch_warnings(action="ignore"):
                check = _Search(Attempts(kernel, reference, program)).run(trial.check)
        except CannotJudgeError as error:
            check = replace(trial.check, problem=str(error))
        return trial._replace(check=check)
