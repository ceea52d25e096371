"""What a user's eager reference gives on one input: in its own formats, and in float64.

A *wide* run is in float64. A *moved* run is a wide one whose inputs are shifted at random within
their own rounding. The variance of a result over several moved runs is its rounding *noise*.
A `Program` holds the input, and calls a function on copies of it, with gradients if wanted.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from lowp_kernels.accuracy.exact import Exact, exact_from
from lowp_kernels.accuracy.noise import Noise
from lowp_kernels.accuracy.rule import ResultCheck, judge
from lowp_kernels.accuracy.truth import Truth, input_width, typical_size
from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.checking.program import Function, Outcome, Program, operands
from lowp_kernels.measure.measurement import Measurement, measure_outputs
from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.numbers.formats import Array, format_of
from lowp_kernels.numbers.trees import float_format
from lowp_kernels.records.check_format import GRADIENT
from lowp_kernels.support.names import with_place

_LARGE = 1 << 18
"""A rough size above which runs are costly, so a kernel that is clearly right passes after one."""


class CannotJudgeError(Exception):
    """The reference gives nothing to hold a kernel to. The message says why."""


class RandomReferenceError(CannotJudgeError):
    """The reference draws random numbers."""


def _run_eagerly(reference: Function, program: Program) -> Outcome:
    try:
        eager = program.run(reference, is_reference=True)
    except Exception as error:
        raise CannotJudgeError(f"the reference fails: {with_place(error)}") from error
    if eager.is_random:
        raise RandomReferenceError(
            "the reference draws random numbers, as dropout does, so it has no one exact "
            "value: call .eval(), or pass the random numbers in as an argument"
        )
    if not any(x.size for x in eager.values.values()):
        raise CannotJudgeError("the reference returns no array, or only empty ones")
    return eager


class Expectations:
    """The truth of each result of a reference, by name. Making it may raise CannotJudgeError."""

    def __init__(self, reference: Function, program: Program) -> None:
        eager = _run_eagerly(reference, program)
        floats = [x for x in operands(program.inputs).values() if float_format(x)]
        if all(x.itemsize == 8 and float_format(x) for x in (*floats, *eager.values.values())):
            raise CannotJudgeError("the results are float64, and no wider format is at hand")
        self._reference, self._program = reference, program
        self.written, self.changed_buffers = eager.written, eager.changed_buffers
        """The names of the arguments, and of a module's buffers, that the reference writes to."""

        unmoved = Widening()  # It also counts the terms of the longest sum that it sees.
        wide = self._run_wide(unmoved)
        for name, x in eager.values.items():
            if name not in wide or wide[name].shape != x.shape:
                raise CannotJudgeError(f"in float64 the reference gives {name} another shape")
            if float_format(x) and wide[name].dtype != np.float64:
                raise CannotJudgeError(
                    f"the reference cannot run in float64: {name} comes out as {wide[name].dtype}"
                )
        self._exact, self._terms = {name: wide[name] for name in eager.values}, unmoved.longest_sum

        self._noise = Noise(self._exact, self._run_moved)
        operand_size = max((typical_size(as_numpy(x, "an operand")) for x in floats), default=0)
        self.truths = {
            name: Truth(
                name=name,
                format=float_format(x),
                exact=wide[name],
                variance=self._noise.variance[name],
                eager=x,
                terms=self._terms,
                operand_size=operand_size,
                is_gradient=name.startswith(GRADIENT),
            )
            for name, x in eager.values.items()
        }
        if sum(x.size for x in eager.values.values()) > _LARGE:
            self._noise.run_up_to(1)
        else:
            self._noise.complete()

    def _run_wide(self, widening: Widening) -> dict[str, Array]:
        try:
            return self._program.run_wide(self._reference, widening, self.written)
        except Exception as error:
            raise CannotJudgeError(
                f"the reference cannot run in float64: {with_place(error)}"
            ) from error

    def _run_moved(self, seed: int, ulps: float) -> dict[str, Array]:
        """Run wide on inputs moved within `ulps` ULPs, widened for the roundings of a long sum."""
        moved = self._run_wide(Widening(seed, partial(input_width, terms=self._terms, ulps=ulps)))
        for name, exact in self._exact.items():
            if np.may_share_memory(moved[name], exact):
                raise CannotJudgeError(f"the reference writes each {name} over the last one")
        return moved

    def judge(self, outputs: Mapping[str, Array], slack: float = 1) -> list[ResultCheck]:
        """Judge each output that the reference has too. A `slack` above 1 widens the limits."""
        return judge(self.truths.values(), self._noise, outputs, slack)

    def as_exact(self, name: str) -> Exact:
        """Give a result's truth in the form from which errors in ULPs are measured."""
        self._noise.complete()
        truth = self.truths[name]
        exact = exact_from(truth.exact, fmt := format_of(truth.eager.dtype))
        # Scaled ULPs are taken at the magnitude where one rounding has the variance of the noise:
        # rounding has ULP² / 12, and a magnitude is about 2^(precision - 1) of its ULPs.
        exact.scale_by(np.sqrt(12 * truth.variance) * 2.0 ** (fmt.precision - 1))
        return exact

    def measure(self, outputs: Mapping[str, Array], checks: list[ResultCheck]) -> Measurement:
        """Add to the verdicts on some outputs their errors in ULPs, as a record needs them."""
        if any(check.fault == "mismatch" for check in checks):
            return Measurement({}, checks=checks)
        names = [check.name for check in checks]
        exacts = list(map(self.as_exact, names))
        return measure_outputs(names, [outputs[name] for name in names], exacts).with_checks(checks)
