"""One attempt: the kernel checked on one changed input, and what to make of a failure."""

import re
from contextlib import ExitStack
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from lowp_kernels.accuracy.rule import TOO_LARGE, ResultCheck
from lowp_kernels.checking.check import Comparison, Trial
from lowp_kernels.checking.declared import DeclarationError
from lowp_kernels.checking.holdings import Function
from lowp_kernels.checking.kernel import NAN_JUNK, Conditions
from lowp_kernels.checking.program import Program, operands
from lowp_kernels.checking.reference import CannotJudgeError
from lowp_kernels.checking.search.change import Change
from lowp_kernels.checking.search.domain import values_of
from lowp_kernels.checking.search.excuses import (
    SLACK,
    Excuses,
    distance,
    is_within_rounding_of_largest,
    rms,
)
from lowp_kernels.checking.search.plan import Plan
from lowp_kernels.checking.search.weights import Weights
from lowp_kernels.checking.verdict import Check
from lowp_kernels.numbers import devices

Status = Literal["passed", "passed over", "refused", "failed", "race", "device lost"]
_NEW_VALUES = "large values", "small values", "weights"
_DELIBERATE = AssertionError, NotImplementedError, ValueError
"""With these a kernel refuses a length or a NaN. Any other exception there is an accident."""
_STICKY = re.compile(
    "illegal (memory access|instruction)|misaligned address|device-side assert|launch failure"
)
"""CUDA's words for the errors after which every call in the process fails."""
_REPEATS = 2
_RACE_SHARE = 0.1
"""If two calls differ by this share of the error, it is a race's. Less is the order of a sum."""
_WEIGHT_GROWTH = 64.0
"""That of a weight which was scaled by 16, and whose largest element is 4 times its RMS."""


class Attempt(NamedTuple):
    status: Status
    change: Change
    program: Program | None = None
    check: Check | None = None
    raised: Exception | None = None

    @property
    def has_failed(self) -> bool:
        return self.check is not None

    @property
    def fault(self) -> tuple[str, str]:
        """Which result is wrong and in what way, or else what the kernel did as a whole."""
        assert self.check is not None
        if self.raised:
            return "raised", type(self.raised).__name__
        if self.check.fault:
            return "call", re.sub(r"\d+", "", self.check.fault)
        first = next(x for x in self.check.results.values() if x.failed)
        return first.name, "too large" if first.fault in TOO_LARGE else str(first.fault)


def _is_device_lost(error: BaseException | None, program: Program) -> bool:
    try:
        devices.wait_for(operands(program.inputs).values())
    except Exception:
        return True
    return bool(_STICKY.search(str(error)))


def _is_refusal(change: Change, error: Exception) -> bool:
    if change.kind in ("lengths", "unread places"):
        return isinstance(error, _DELIBERATE)
    return change.kind not in _NEW_VALUES


def _varies(comparison: Comparison, trial: Trial) -> bool:
    """Say whether more calls on the same input go wrong in another way, or not at all."""
    first, truths = comparison.expected.counted(comparison.outputs), comparison.expected.truths
    for _ in range(_REPEATS):
        try:
            call = comparison.kernel.call(Conditions(NAN_JUNK, bands_allocations=True))
        except Exception:
            return not trial.raised
        if trial.raised:
            return True
        again = comparison.expected.counted(call.outputs)
        for name in (x.name for x in trial.check.results.values() if x.failed):
            if (
                name not in again
                or not again[name].shape == first[name].shape == truths[name].exact.shape
            ):
                continue
            now, before = values_of(again[name]), values_of(first[name])
            if (np.isfinite(now) != np.isfinite(before)).any():
                return True
            is_special = trial.check.results[name].fault == "special"
            if not is_special and distance(now, before) > _RACE_SHARE * distance(
                before, truths[name].exact
            ):
                return True
    return False


class Attempts:
    """Checks a kernel on changes of an input that it has passed on."""

    def __init__(self, kernel: Function, reference: Function, program: Program) -> None:
        self._functions = kernel, reference
        given = Comparison(kernel, reference, program, SLACK)
        self._excuses = Excuses(given.expected)
        self._weights = Weights(self._functions, given.kernel, given.expected.reference)
        del given  # Memory must not hold the truths of two inputs.
        self.plan = Plan(kernel, reference, program)
        self.changes = self.plan.changes(self._weights)

    def _unexcused(self, change: Change, comparison: Comparison, check: Check) -> Check:
        """Drop the results whose failure is not the kernel's fault."""
        made = operands(comparison.expected.reference.program.inputs)
        changed = [x for x in self.plan.arguments.changed_by(self.plan.lines(change)) if x.format]
        arrays, growth = [made[x.name] for x in changed], None
        if change.kind == "weights":
            reference = comparison.expected.reference
            arrays += (reference.holdings.arrays[name] for name in reference.snapshot.kept)
            growth = _WEIGHT_GROWTH
        elif change.kind in _NEW_VALUES:
            sizes = ((np.abs(values_of(made[x.name])).max(), rms(x.values())) for x in changed)
            growth = max((float(new) / old for new, old in sizes if old), default=1)
        expected, outputs = comparison.expected, comparison.outputs
        # Along an axis of length 1, errors do not average out, and unit vectors are all parallel.
        is_degenerate = 1 in change.lengths.values()

        def is_excused(result: ResultCheck) -> bool:
            # Another formula for a gradient cancels in other places, and more so at some sizes.
            is_local = expected.truths[result.name].is_gradient and result.fault in ("edge", "tail")
            may_line_up = is_degenerate or (is_local and change.kind == "sizes")
            if may_line_up and is_within_rounding_of_largest(result, expected, outputs):
                return True
            return self._excuses.apply_to(result, expected, outputs, arrays, growth)

        results = {name: x for name, x in check.results.items() if not (x.failed and is_excused(x))}
        # The notes suggest keywords, from sizes of error that hold only on ordinary inputs.
        return replace(check, results=results, notes=[])

    def _judge(self, change: Change, program: Program) -> Attempt:
        comparison = Comparison(*self._functions, program, SLACK)
        poisoned = self.plan.arguments.changed_by(
            change.lines if change.kind == "unread places" else ()
        )
        if self._excuses.reference_breaks(comparison.expected, [x.name for x in poisoned]):
            return Attempt("passed over", change)
        with ExitStack() as stack:
            stack.enter_context(comparison.kernel)
            trial = comparison.call()
            assert trial
            if trial.raised and _is_device_lost(trial.raised, program):
                stack.pop_all()  # Tidying up would need the device.
                return Attempt("device lost", change, program, trial.check, trial.raised)
        check, error = trial.check, trial.raised
        if error and _is_refusal(change, error):
            return Attempt("refused", change)
        if check.status != "failed":
            return Attempt("passed" if check.passed else "passed over", change)
        if (check := self._unexcused(change, comparison, check)).status != "failed":
            return Attempt("passed over", change)
        with comparison.kernel:
            varies = _varies(comparison, trial._replace(check=check))
        return Attempt("race" if varies else "failed", change, program, check, error)

    def make(self, change: Change) -> Attempt:
        """Check the kernel on one change. Afterwards all weights are as they were."""
        attempt = program = None
        try:
            with self._weights.restored(change):
                program = self.plan.program(change)
                attempt = (
                    self._judge(change, program) if program else Attempt("passed over", change)
                )
        except (CannotJudgeError, DeclarationError) as error:
            if program and _is_device_lost(error.__cause__, program):
                raise CannotJudgeError(f"the search lost the GPU, as {error}") from error
            return Attempt("passed over", change)
        except Exception:
            if not attempt or attempt.status != "device lost":  # No weight can be put back then.
                raise
        assert attempt
        return attempt
