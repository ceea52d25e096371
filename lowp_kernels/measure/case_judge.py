"""The rule of `lk.check`, applied to a case of an op, for a kernel that has promised nothing.

The rule compares errors with the *noise*: how far results move when inputs move within their own
rounding. `lk.check` moves float64 copies of the inputs. An op's reference takes inputs in their own
formats, so here each moves a whole step, to a neighbouring value, and the effect is scaled down.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from lowp_kernels.accuracy.codes import CodeRange
from lowp_kernels.accuracy.compute import FLOAT32, MEAN_SPACING, input_width
from lowp_kernels.accuracy.exact import Exact
from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.accuracy.noise import Noise
from lowp_kernels.accuracy.rule import ResultCheck, judge
from lowp_kernels.accuracy.truth import Truth
from lowp_kernels.accuracy.widening import is_mask
from lowp_kernels.cases.case import Case
from lowp_kernels.cases.inputs import laid_out, quantized
from lowp_kernels.numbers.arrays import as_bits
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.trees import float_format
from lowp_kernels.ops.op import CaseError
from lowp_kernels.plugin._backend import PEERS
from lowp_kernels.plugin._discovery import load
from lowp_kernels.plugin._kernel import BoundKernel
from lowp_kernels.support.fpenv import ieee_arithmetic


@ieee_arithmetic()
def _values(exact: Exact) -> Array:
    """Give the exact values in float64, or as they are if they are indices."""
    if not exact.format._is_rounded:
        return exact.rounded.reshape(exact.shape)
    # An exact value is its rounding plus `offset` ULPs, and a ULP is 2**spacing.
    offset = np.where(exact.overflowed, 0, exact.offset).astype(np.float64)
    return (exact.rounded.astype(np.float64) + np.ldexp(offset, exact.spacing)).reshape(exact.shape)


@ieee_arithmetic()
def _stepped(operand: Array, random: np.random.Generator) -> Array:
    """Move each finite, nonzero float to a random neighbour, unless that is not finite."""
    # A mask holds only 0, ±1 and ±∞, which code may test for, so it stays as it is.
    if not float_format(operand) or is_mask(flat := operand.reshape(-1)):
        return operand
    bits = as_bits(flat)
    moved = np.where(random.integers(2, size=flat.size, dtype=bool), bits + 1, bits - 1)
    may_move = np.isfinite(flat) & (flat != 0) & np.isfinite(moved.view(flat.dtype))
    return np.where(may_move, moved, bits).view(flat.dtype).reshape(operand.shape)


class CaseJudge:
    """Judges the outputs for one input. It measures noise only if an output needs that to pass."""

    def __init__(self, case: Case, operands: Sequence[Array], exacts: Sequence[Exact]) -> None:
        self._case, self._operands, self.exacts = case, operands, exacts

    @cached_property
    def _exact_values(self) -> dict[str, Array]:
        return {exact.name: _values(exact) for exact in self.exacts}

    def _run_moved(self, seed: int, ulps: float) -> Mapping[str, Array]:
        """Estimate each result as if the inputs had moved at random within `ulps` ULPs."""
        case, formats = self._case, list(filter(None, map(float_format, self._operands)))
        # A quantizer's results are codes, which jump, and integers are exact as they are.
        if case.definition.quantized == "gives" or not formats:
            return self._exact_values
        random = np.random.default_rng(seed)
        pairs = zip(self._operands, case.operands, strict=True)
        # An operand with a `scheme` is still to be quantized, and is not moved.
        operands = [x if about.scheme else _stepped(x, random) for x, about in pairs]
        fmt = min(formats, key=lambda one: one.precision)  # Its steps outweigh the others'.
        # Both are relative sizes: a typical step, and the standard deviation of the wanted move,
        # which for a uniform distribution is its width over sqrt(12).
        step = MEAN_SPACING * 2.0 ** (1 - fmt.precision)
        share_of_step = ulps * input_width(fmt) / math.sqrt(12) / step
        moved = dict(self._exact_values)
        # A run adds no noise if a user's reference refuses its inputs, or gives another shape.
        with suppress(CaseError), np.errstate(invalid="ignore"):
            for exact in case.definition.evaluate(case.call, *quantized(case, operands)):
                here = self._exact_values[exact.name].astype(np.float64)
                if exact.shape == here.shape:
                    moved[exact.name] = here + share_of_step * (_values(exact) - here)
        return moved

    @cached_property
    def _noise(self) -> Noise:
        # Indices and power-of-two scales must be equal, and not merely near.
        codes = {
            exact.name: CodeRange(self._exact_values[exact.name], eager)
            for exact, eager in zip(self.exacts, self._eager_outputs, strict=True)
            if not exact.format._is_rounded or exact.format.precision == 1
        }
        return Noise(self._exact_values, self._run_moved, codes)

    @cached_property
    def _eager_outputs(self) -> Sequence[Array]:
        """Run the op's eager code if it has any. Correct rounding stands in for it otherwise."""
        case, rounded = self._case, [x.rounded.reshape(x.shape) for x in self.exacts]
        if not case.definition.eager:
            return rounded
        try:
            kernel = BoundKernel(load(PEERS["cpu"]), case.definition, case.call, None)
            arguments = map(kernel.argument, laid_out(case, self._operands))
            return kernel.outputs(kernel.function(*arguments))
        except Exception:  # torch's own record shows why the code does not run in this format.
            return rounded

    @cached_property
    def _truths(self) -> list[Truth]:
        formats = list(filter(None, map(float_format, self._operands)))
        # Inputs only ever move by one step here, so no wider move could reveal a jump in the
        # function, and `can_jump` stays false.
        return [
            Truth(
                name=exact.name,
                format=None if self._noise.spreads[exact.name].codes else exact.format,
                exact=self._exact_values[exact.name],
                spread=self._noise.spreads[exact.name],
                eager=eager,
                is_float32=min(x.precision for x in (exact.format, *formats)) >= FLOAT32.precision,
                is_gradient=self._case.call.is_backward,
            )
            for exact, eager in zip(self.exacts, self._eager_outputs, strict=True)
        ]

    def checks(
        self, outputs: Sequence[Array], errors: Mapping[str, ErrorFigures]
    ) -> list[ResultCheck]:
        """Give a verdict for each output, whose errors in ULPs have been measured."""
        checks, open_outputs = [], {}
        for exact, output in zip(self.exacts, outputs, strict=True):
            if not errors[exact.name].misrounded:
                checks.append(ResultCheck(exact.name))
            elif exact.format.name == "float64":
                text = "the rule computes in float64, so it cannot judge a result in float64"
                checks.append(ResultCheck(exact.name, "unjudged", text))
            else:
                open_outputs[exact.name] = output
        if open_outputs:
            checks += judge(self._truths, self._noise, open_outputs)
        return checks
