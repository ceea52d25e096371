"""A kernel checked against its eager reference, on one input.

A `Program` holds the input, `Expectations` the truth of each of the reference's outputs, and
`Kernel` calls the kernel under guard. Outputs have names such as `result[0]`, `running_mean` and
`gradient of args[1]`. A check's `fault` fails the kernel, and its `problem` says why the kernel
could not be judged.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from lowp_kernels.checking.constant_weights import ConstantWeights
from lowp_kernels.checking.declared import is_within
from lowp_kernels.checking.expectations import Expectations
from lowp_kernels.checking.hints import hints
from lowp_kernels.checking.holdings import ARGUMENTS, RESULT, Function
from lowp_kernels.checking.kernel import (
    HUGE_JUNK,
    NAN_JUNK,
    Conditions,
    Kernel,
    with_padded_rows,
    with_strided_rows,
)
from lowp_kernels.checking.program import Program, median_seconds
from lowp_kernels.checking.reference import CannotJudgeError
from lowp_kernels.checking.state import are_equal
from lowp_kernels.checking.verdict import Check
from lowp_kernels.measure.measurement import Measurement
from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.check_format import GRADIENT
from lowp_kernels.support.names import some_of, users_traceback, with_place

_FIRST = Conditions(NAN_JUNK, bands_allocations=True)
_TIMED = Conditions(None, with_padded_rows, "a slice of a wider array, as `cat` gives")
_STRIDED = Conditions(HUGE_JUNK, with_strided_rows, "transposed or has gaps")


class Trial(NamedTuple):
    """A check, with what its callers need beside the verdict."""

    check: Check
    raised: Exception | None = None
    """What the kernel raised."""
    measurement: Measurement | None = None
    """The errors in ULPs, if they were asked for and the check passed."""


def mismatch_in(got: Collection[str], expected: Collection[str]) -> str | None:
    """Say why the kernel's results cannot be paired with the reference's, given their names."""
    sides = [[name for name in names if is_within(name, [RESULT])] for names in (got, expected)]
    if set(sides[0]) == set(sides[1]):
        return None
    kernels, references = (f"{len(x)} ({', '.join(x[:4]) or 'no array'})" for x in sides)
    return f"the kernel's results are {kernels}, and the reference's are {references}"


class Comparison:
    """A kernel beside its reference on one input. Making it may raise CannotJudgeError.

    A `slack` above 1 widens the rule's limits.
    """

    def __init__(
        self,
        kernel: Function,
        reference: Function,
        program: Program,
        slack: float = 1,
        *,
        in_ulps: bool = False,
    ) -> None:
        self.expected = Expectations(reference, program, in_ulps=in_ulps, is_hasty=slack > 1)
        if program.has_gradients and not any(x.startswith(GRADIENT) for x in self.expected.truths):
            raise CannotJudgeError(
                "grad=True needs torch tensors, and a result that depends on one"
            )
        self.kernel = Kernel(kernel, self.expected.reference)
        self._program, self._slack = program, slack
        self.outputs: dict[str, Array] = {}
        """Those of the kernel's first call."""
        self._calls, self._seconds, self._bits_vary = 0, 0.0, False

    def judged_names(self, outputs: Collection[str]) -> list[str]:
        """List those of the outputs that get a verdict, in the reference's order."""
        reference = self.expected.reference
        passed_over = [*self._program.declared.may_write, *reference.result_buffers]
        return [x for x in reference.eager if x in outputs and not is_within(x, passed_over)]

    def _lacking_state(self, outputs: Mapping[str, Array]) -> Iterator[str]:
        """Yield what the reference writes to and the kernel does not have, if that can matter."""
        reference = self.expected.reference
        for name in reference.state:
            if name in outputs or name in reference.result_buffers:
                continue
            is_new = name not in reference.holdings.numbers
            if (
                name in reference.holdings.arrays
                or is_within(name, ARGUMENTS)
                or (is_new and reference.remembers(name, self.kernel.holdings))
            ):
                yield name

    def _account_for_absent(self, check: Check, outputs: Mapping[str, Array]) -> None:
        """Give the check a fault or a problem for the reference's outputs that the kernel lacks."""
        gradients = [name for name in self.expected.truths if name.startswith(GRADIENT)]
        state = [
            x
            for x in self._lacking_state(outputs)
            if not is_within(x, self._program.declared.may_write)
        ]
        if gradients and not any(name.startswith(GRADIENT) for name in outputs):
            check.fault = (
                None if check.status == "failed" else "no result of the kernel has a gradient"
            )
        elif arguments := [name for name in state if is_within(name, ARGUMENTS)]:
            check.fault = f"the reference sets {some_of(arguments)}, and the kernel does not"
        elif state:
            check.problem = (
                f"the reference changes its {some_of(state)}, and the kernel has no such thing. "
                "Give it one of the same name, or pass that to both as an argument"
            )
        elif weights := [x.removeprefix(GRADIENT) for x in gradients if x not in outputs]:
            check.problem = (
                f"the kernel has no parameters for the reference's {some_of(weights)}. Give them "
                "the reference's names, or leave their gradients out with requires_grad_(False)"
            )
        elif not check.results:
            check.problem = "may_write leaves nothing to judge: list only what the kernel destroys"

    def _judge(self, outputs: Mapping[str, Array]) -> Check:
        judged = {name: outputs[name] for name in self.judged_names(outputs)}
        check = Check({x.name: x for x in self.expected.judge(judged, self._slack)})
        self._account_for_absent(check, outputs)
        if failures := [result for result in check.results.values() if result.failed]:
            check.notes += hints(self.expected, self.kernel, judged, failures)
        return check

    def call(self, conditions: Conditions = _FIRST) -> Trial | None:
        """Call the kernel and judge it. A call that repeats the first one's bits gives None."""
        self._calls += 1
        try:
            outputs, trespass, self._seconds = self.kernel.call(conditions)
        except Exception as error:
            fault = f"the kernel raised {with_place(error)}"
            return Trial(Check(fault=fault, traceback=users_traceback(error) or None), error)
        if breach := mismatch_in(outputs, self.expected.reference.result_names) or trespass:
            return Trial(Check(fault=breach))
        if self._calls == 1:
            self.outputs = {name: x.copy() for name, x in outputs.items()}
            del outputs  # The kernel's own may be large.
            return Trial(self._judge(self.outputs))
        names = self.judged_names(self.outputs)
        now, first = (self.expected.counted(x) for x in (outputs, self.outputs))
        differing = [x for x in names if x not in now or not are_equal(now[x], first[x])]
        self._bits_vary |= any(not (conditions.words and x.startswith(GRADIENT)) for x in differing)
        return Trial(self._judge(outputs)) if differing else None

    def _fails(self, conditions: Conditions) -> bool:
        return (trial := self.call(conditions)) is not None and not trial.check.passed

    def _is_layouts_fault(self, conditions: Conditions) -> bool:
        """Say whether a failure goes with plain cotangents, and comes back with these."""
        if not (conditions.words and self._program.cotangents):
            return False
        return not self._fails(Conditions(conditions.junk)) and self._fails(conditions)

    def _later_failure(self, conditions: Conditions) -> Trial | None:
        """Make one more call, and if that does not pass, say what was different about it."""
        if (trial := self.call(conditions)) is None or trial.check.passed:
            return None
        check, number = trial.check, self._calls
        if self._is_layouts_fault(conditions):
            cause = f"it is wrong when the gradient that backward gets is {conditions.words}"
        else:
            cause = (
                f"call {number} is wrong, though the first was right on the same input: look for "
                "state that a call leaves behind, memory that it never fills, or a race"
            )
        if check.status == "failed":
            check.fault, check.notes = "; ".join(filter(None, (cause, check.fault))), []
        return trial

    def _time_a_wrong_kernel(self) -> float | None:
        try:
            return self.kernel.call(Conditions()).seconds
        except Exception:  # It has not passed anyway.
            return None

    def _later_calls(self, check: Check) -> Trial | None:
        """Make the calls after one that passed. Give the first failure, or else time the `check`.

        The second is timed, and the third has other junk. They get cotangents in other layouts.
        """
        failures = [self._later_failure(_TIMED)]
        seconds = self._seconds
        failures.append(failures[0] or self._later_failure(_STRIDED))

        def time_a_call() -> float | None:
            failures.append(failures[-1] or self._later_failure(Conditions()))
            return None if failures[-1] else self._seconds

        check.seconds = median_seconds(seconds, time_a_call)
        if self._bits_vary:
            check.notes.append("its bits vary from call to call, but each call was right")
        return failures[-1]

    def run(self, *, is_timed: bool) -> Trial:
        """Judge a first call, and with `is_timed` some more, which give the kernel's time."""
        with self.kernel:
            trial = self.call()
            assert trial
            if not is_timed or not (check := trial.check).results:
                return trial
            if not check.passed:
                seconds = self._time_a_wrong_kernel() or self._seconds
                check.seconds = median_seconds(seconds, self._time_a_wrong_kernel)
            elif failure := self._later_calls(check):
                return failure
            check.reference_seconds = self.expected.reference.seconds()
        return trial


def _at_random_weights(
    kernel: Function, reference: Function, program: Program, weights: ConstantWeights
) -> Trial:
    """Check once more, with random values in place of the constant weights."""
    with weights.at_random_values() as inputs:
        trial = check_once(kernel, reference, program.with_inputs(inputs))
    check, names = trial.check, some_of(weights.names)
    if check.status == "failed" and weights.unpaired:
        problem = (
            f"the reference's {some_of(weights.unpaired)} have one value throughout, and the "
            "kernel has nothing like them, so it may ignore them. Let it hold them too, or give "
            "them random values before you build it. If they never change, list them in fixed="
        )
        return Trial(Check(problem=problem))
    if check.status == "failed":
        cause = (
            f"it is right only while {names} have one value throughout, and wrong at random values"
        )
        check.fault = "; ".join(filter(None, (cause, check.fault)))
        check.notes = ["if they never change, list them in fixed="]
    elif not check.passed:
        check.problem = f"at random values of {names}: {check.problem or 'see below'}"
    return trial


def _unjudged(error: CannotJudgeError) -> Trial:
    frames = users_traceback(error.__cause__) if error.__cause__ else None
    return Trial(Check(problem=str(error), traceback=frames or None))


def check_once(kernel: Function, reference: Function, program: Program, slack: float = 1) -> Trial:
    """Judge one call of a kernel on the program's input. A `slack` above 1 widens the limits."""
    try:
        return Comparison(kernel, reference, program, slack).run(is_timed=False)
    except CannotJudgeError as error:
        return _unjudged(error)


def check_and_time(
    kernel: Function, reference: Function, program: Program, in_ulps: bool = False
) -> Trial:
    """Judge several calls of a kernel and time them, and try constant weights at random values.

    `in_ulps` also measures the errors in ULPs, which costs several times as much as the verdict.
    """
    try:
        comparison = Comparison(kernel, reference, program, in_ulps=in_ulps)
        trial = comparison.run(is_timed=True)
        if not (check := trial.check).passed:
            return trial
        if in_ulps:
            measurement = comparison.expected.measure(comparison.outputs, [*check.results.values()])
            check = replace(check, results={x.name: x for x in measurement.checks})
            trial = Trial(check, None, measurement)
    except CannotJudgeError as error:
        return _unjudged(error)
    weights = ConstantWeights(comparison.expected.reference, comparison.kernel)
    del comparison  # Memory must not hold the truths of two inputs.
    if weights.names:
        if not (again := _at_random_weights(kernel, reference, program, weights)).check.passed:
            return again
        check.notes.append(f"it is also right at random values of {some_of(weights.names)}")
    return trial
