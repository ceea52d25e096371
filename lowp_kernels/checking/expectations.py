"""The truth of each output of a user's reference on one input, from its runs in float64.

A *wide* run is in float64. A *moved* run is a wide one whose inputs are shifted at random within
their own rounding. The spread of an output over several moved runs is its rounding *noise*.
"""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from lowp_kernels.accuracy.codes import CodeRange, is_code, selection_behind
from lowp_kernels.accuracy.compute import FLOAT32, input_width
from lowp_kernels.accuracy.exact import Exact, exact_from
from lowp_kernels.accuracy.noise import Noise
from lowp_kernels.accuracy.quantization import Quantization
from lowp_kernels.accuracy.rule import ResultCheck, judge
from lowp_kernels.accuracy.truth import Truth
from lowp_kernels.accuracy.widening import EagerSteps, Widening
from lowp_kernels.checking.holdings import Function
from lowp_kernels.checking.program import Program, operands
from lowp_kernels.checking.reference import CannotJudgeError, Reference
from lowp_kernels.measure.measurement import Measurement, measure_outputs
from lowp_kernels.numbers.arrays import is_tensor
from lowp_kernels.numbers.formats import Array, Format, format_of
from lowp_kernels.numbers.trees import float_format
from lowp_kernels.records.check_format import GRADIENT

_LARGE = 1 << 18
"""From about this many elements, runs are costly. A kernel that is clearly right then passes after
one moved run, and that is in float32."""


def _compact(exact: Array, eager: Array) -> Array:
    """Round the exact values of a 16-bit result to float32, which has 13 bits to spare."""
    with np.errstate(over="ignore"):  # What overflows there also does in the result's format.
        return exact.astype(np.float32) if float_format(eager) and eager.itemsize == 2 else exact


class Expectations:
    """The truth of each output of a reference, by name. Making it may raise CannotJudgeError.

    Without `in_ulps`, it can judge but not `measure`, and so keeps large results in fewer bits.
    With `is_hasty`, a kernel that is clearly right passes after one moved run, whatever its size.
    """

    def __init__(
        self, function: Function, program: Program, *, in_ulps: bool = True, is_hasty: bool = False
    ) -> None:
        self.reference = reference = Reference(function, program)
        self._compute, eager = program.declared.compute, reference.eager
        given = [*operands(program.inputs).values(), *reference.snapshot.kept.values()]
        formats = list(filter(None, map(float_format, (*given, *eager.values()))))
        if {fmt.name for fmt in formats} == {"float64"}:
            raise CannotJudgeError("the results are float64, and no wider format is at hand")
        shapes = {name: eager[name].shape for name in reference.result_names}
        self._masks = program.declared.masks(program.inputs, shapes)

        unmoved = self._run_unmoved(formats)
        self.narrowest_input = unmoved.narrowest
        if self._quantization.steps and not any(map(is_tensor, given)):
            reference.run_wide(in_numpy := EagerSteps())
            reference.quantized = in_numpy.taken
        self._quantization.measure_shifts(reference.quantized)

        sizes = [math.prod(x.shape) for x in (*given, *(eager[name] for name in shapes))]
        is_large = max(sizes, default=0) > _LARGE
        # In float32, `x.float()` is x itself, which code that works in place does not expect.
        is_quick = is_large and any(map(is_tensor, given)) and not unmoved.forward_works_in_place
        self._moved_dtype = "float32" if is_quick else "float64"
        codes = {
            name: CodeRange(x, eager[name], selection_behind(x, unmoved.selections or ()))
            for name, x in self._exact.items()
            if is_code(float_format(x))
        }
        is_compact = is_large and not in_ulps
        if is_compact:
            for name in self._exact:
                self._exact[name] = _compact(self._exact[name], eager[name])
        dtype = format_of("bfloat16" if is_compact else "float64").dtype
        self._noise = Noise(self._exact, self._run_moved, codes, dtype=dtype)
        self.truths = {name: self._truth(name, unmoved) for name in eager}
        self._is_hasty = is_hasty and not is_large
        if is_large or is_hasty:
            self._noise.run_up_to(1)
        else:
            self._noise.complete()

    def _run_unmoved(self, formats: list[Format]) -> Widening:
        """Find the exact values. Code that refuses float64 is told that it has another format."""
        width, errors = input_width(FLOAT32, self._compute), []
        claims = dict.fromkeys(("float32", *(x.name for x in formats if x.dtype.itemsize == 2)))
        for claim in (None, *claims):
            self.reported_dtype = claim
            self._quantization = Quantization(width, (self._compute or FLOAT32).precision)
            unmoved = Widening(quantization=self._quantization, reported_dtype=claim)
            if any(x.dtype.kind in "iu" and x.size for x in self.reference.eager.values()):
                unmoved.selections = []
            try:
                self._exact = self._exact_values(unmoved)
            except CannotJudgeError as error:
                errors.append(error)
            else:
                return unmoved
        raise errors[0]

    def _exact_values(self, unmoved: Widening) -> dict[str, Array]:
        wide = self.reference.run_wide(unmoved)
        for name, x in self.reference.eager.items():
            if name not in wide or wide[name].shape != x.shape:
                raise CannotJudgeError(f"in float64 the reference gives {name} another shape")
            if wide[name].dtype != (x.dtype if is_code(float_format(x)) else np.float64):
                raise CannotJudgeError(
                    f"the reference cannot run in float64: {name} comes out as {wide[name].dtype}"
                )
        return {name: wide[name] for name in self.reference.eager}

    def _truth(self, name: str, unmoved: Widening) -> Truth:
        exact, eager = self._exact[name], self.reference.eager[name]
        fmt, is_gradient = float_format(eager), name.startswith(GRADIENT)
        truth = Truth(
            name=name,
            format=None if is_code(fmt) else fmt,
            exact=exact,
            spread=self._noise.spreads[name],
            eager=eager,
            is_gradient=is_gradient,
            can_jump=unmoved.can_jump if is_gradient else unmoved.forward_can_jump,
            compute=self._compute,
            is_float32=min(x.precision for x in (fmt, self._compute, unmoved.narrowest) if x)
            >= FLOAT32.precision,
        )
        if name in self._masks:
            is_counted = self._masks[name]
            truth.left_out = is_counted.size - int(np.count_nonzero(is_counted))
            if truth.format:
                truth.exact = np.where(is_counted, exact, np.nan)
                truth.eager = np.where(is_counted, eager, np.full((), np.nan, eager.dtype))
        return truth

    def _run_moved(self, seed: int, ulps: float) -> dict[str, Array]:
        """Run wide on inputs that are moved within `ulps` ULPs."""
        width, steps = partial(input_width, compute=self._compute), self._quantization
        run = partial(
            Widening, seed, ulps=ulps, quantization=steps, reported_dtype=self.reported_dtype
        )
        rehearsal = run(lambda _: steps.width)
        if steps.steps:
            self.reference.run_wide(rehearsal)
        widening = run(width, dtype=self._moved_dtype, rehearsal=rehearsal)
        moved = self.reference.run_wide(widening)
        for name in self.reference.result_names:
            if self.truths[name].format and np.may_share_memory(moved[name], self._exact[name]):
                raise CannotJudgeError(f"the reference writes each {name} over the last one")
        return moved

    def counted(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        """Give the outputs with the elements that `where` leaves out made equal to the truth's."""
        counted = dict(outputs)
        for name in self._masks.keys() & outputs.keys():
            got, eager = outputs[name], self.truths[name].eager
            if (got.shape, got.dtype) == (eager.shape, eager.dtype):
                counted[name] = np.where(self._masks[name], got, eager)
        return counted

    def judge(self, outputs: Mapping[str, Array], slack: float = 1) -> list[ResultCheck]:
        """Judge each output that the reference has too. A `slack` above 1 widens the limits."""
        truths = [x for x in self.truths.values() if not 0 < x.exact.size == x.left_out]
        if not truths:
            raise CannotJudgeError("where leaves out every element")
        checks = judge(truths, self._noise, self.counted(outputs), slack)
        if self._is_hasty and not all(check.passed for check in checks):
            self._noise.complete()
            return judge(truths, self._noise, self.counted(outputs), slack)
        return checks

    def as_exact(self, name: str) -> Exact:
        """Give a result's truth in the form from which errors in ULPs are measured."""
        self._noise.complete()
        truth = self.truths[name]
        exact = exact_from(truth.exact, fmt := format_of(truth.eager.dtype))
        # Scaled ULPs are taken at the magnitude where one rounding has the variance of the noise:
        # rounding has ULP² / 12, and a magnitude is about 2^(precision - 1) of its ULPs.
        exact.scale_by(truth.spread.deviation * np.float64(12**0.5 * 2.0 ** (fmt.precision - 1)))
        return exact

    def measure(self, outputs: Mapping[str, Array], checks: list[ResultCheck]) -> Measurement:
        """Add to the verdicts on some outputs their errors in ULPs, as a record needs them."""
        if any(check.fault == "mismatch" for check in checks):
            return Measurement({}, checks=checks)
        names, outputs = [check.name for check in checks], self.counted(outputs)
        exacts = list(map(self.as_exact, names))
        return measure_outputs(names, [outputs[name] for name in names], exacts).with_checks(checks)
