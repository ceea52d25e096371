"""Advice for a failure that a keyword of `lk.check` would explain. It never changes a verdict."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lowp_kernels.accuracy.codes import is_code
from lowp_kernels.accuracy.compute import COMPUTES, Compute, input_width
from lowp_kernels.accuracy.rule import TOO_LARGE, ResultCheck, judge_result
from lowp_kernels.accuracy.scores import LARGEST_SCORE
from lowp_kernels.accuracy.truth import Truth, Units, sample_table
from lowp_kernels.accuracy.widening import is_mask
from lowp_kernels.checking.declared import is_within
from lowp_kernels.checking.expectations import Expectations
from lowp_kernels.checking.kernel import Conditions, Kernel
from lowp_kernels.checking.program import Program, map_operands, on_host, operands
from lowp_kernels.checking.reference import Reference
from lowp_kernels.numbers.arrays import is_tensor
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.trees import float_format
from lowp_kernels.support.fpenv import ieee_arithmetic

_FAINTEST_RMS = 0.1
"""In a format's units. A smaller error is too small to be that format's."""
_SAME_ERROR = 0.7
"""A correlation. The rounding of weights, which are not nudged, makes half of a product's error."""
_FEWEST_ELEMENTS = 16
"""Fewer may be that well correlated by chance."""
_MASKING = -9000
"""An operand with values below this is an additive mask."""


def _sample(truth: Truth, got: Array, result: ResultCheck) -> tuple[Truth, Array]:
    """Give the truth and the output at some rows and columns, the worst element's among them."""
    worst = np.ravel_multi_index(result.worst_index, got.shape) if result.worst_index else 0
    table = sample_table(got.shape, int(worst))
    return truth.at(table), got.reshape(-1)[table]


def _is_error_of(compute: Compute, expected: Expectations, truth: Truth, got: Array) -> bool:
    """Say whether an error has the size and the scatter that a format gives."""
    fmt = expected.narrowest_input
    scale = input_width(fmt, compute) / input_width(fmt, truth.compute)
    spread = replace(truth.spread, deviation=truth.spread.deviation * scale)
    check = judge_result(replace(truth, compute=compute, spread=spread, is_float32=False), got)
    error = check.error
    return bool(error and not check.failed and error.rms > max(_FAINTEST_RMS, 2 * abs(error.bias)))


def _narrower_format(
    expected: Expectations, samples: Sequence[tuple[Truth, Array]]
) -> Compute | None:
    """Give the widest format whose rounding would explain every failure."""
    declared = expected.reference.program.declared.compute
    precision = min(expected.narrowest_input.precision, declared.precision - 1 if declared else 24)
    names = "tf32" if precision > 11 else "float16", "bfloat16", "float8_e4m3fn"
    for compute in (
        COMPUTES[name] for name in names if COMPUTES[name].precision <= max(precision, 4)
    ):
        if compute != declared and all(_is_error_of(compute, expected, *x) for x in samples):
            return compute
    return None


def _nudged(program: Program, compute: Compute) -> Program:
    """Move the floats among the inputs by about a ULP of a format, so that they round anew."""
    random = np.random.default_rng(0)
    fixed = {
        id(x)
        for name, x in operands(program.inputs).items()
        if is_within(name, program.declared.fixed)
    }

    def nudge(x: Any) -> Any:
        if id(x) in fixed or is_code(float_format(x)) or is_mask(on_host(x).reshape(-1)):
            return x
        factors = 1 - random.random(tuple(x.shape), np.float32) * 2.0 ** (2 - compute.precision)
        if is_tensor(x):
            return (x.detach() * x.new_tensor(factors)).requires_grad_(x.requires_grad)
        return (x * factors).astype(x.dtype) if isinstance(x, np.ndarray) else x

    nudged = program.with_inputs(map_operands(nudge, program.inputs))
    nudged.cotangents = program.converted_cotangents(nudge)
    return nudged


def _scatter(got: Array, eager: Array, table: Array, unit: Array) -> Array:
    """Give the distances from eager's at some places, in units, less any common gain."""
    ours, theirs = (
        x.reshape(-1)[table].reshape(-1).astype(np.float64) / unit for x in (got, eager)
    )
    is_finite = np.isfinite(ours) & np.isfinite(theirs)
    ours, theirs = np.where(is_finite, ours, 0), np.where(is_finite, theirs, 0)
    return np.asarray(ours - theirs * (ours @ theirs) / (theirs @ theirs or 1))


def _error_comes_back(
    expected: Expectations, kernel: Kernel, outputs: Mapping[str, Array], compute: Compute
) -> bool:
    """Say whether the error is much the same on a nudged input, which no rounding error is.

    By its size alone, a sum that drops one of 256 terms could be one in float8.
    """
    try:
        program = _nudged(expected.reference.program, compute)
        reference = Reference(expected.reference.function, program)
        with Kernel(kernel.function, reference) as again:
            nudged = again.call(Conditions()).outputs
        for name, got in outputs.items():
            truth, table = expected.truths[name], sample_table(got.shape)
            unit = Units(truth).at(table.reshape(-1))
            first = _scatter(got, truth.eager, table, unit)
            second = _scatter(nudged[name], reference.eager[name], table, unit)
            if first @ second > _SAME_ERROR * np.linalg.norm(first) * np.linalg.norm(second):
                return first.size >= _FEWEST_ELEMENTS
    except Exception:  # The nudged input may be one that neither function takes.
        return False
    return False


def _spoils_whole_rows(truth: Truth, got: Array) -> bool:
    """Say whether some rows are mostly far off, and all the others fine."""
    (scores,) = Units(truth).scores(got)
    is_bad = (np.abs(scores) > LARGEST_SCORE) | (np.isnan(got) != np.isnan(truth.exact))
    shares = is_bad.mean(-1)
    return bool(shares.any() and not shares.all() and (shares[shares > 0] > 0.5).all())


def _can_mark_padding(x: Array, rows: int) -> bool:
    """Say whether an operand may be a mask, or the lengths of sequences with this many rows."""
    sample = x.reshape(-1)[: 1 << 20]
    if float_format(x):
        return bool((sample < _MASKING).any())
    return bool(np.isin(sample, (0, 1)).all()) or 2 * x.size <= rows


def _has_mask_or_lengths(expected: Expectations, rows: int) -> bool:
    reference = expected.reference
    arrays = *operands(reference.program.inputs).values(), *reference.snapshot.kept.values()
    return any(_can_mark_padding(on_host(x), rows) for x in arrays)


def _unequal_weight(expected: Expectations, kernel: Kernel) -> str | None:
    holdings = expected.reference.holdings
    for name, other in kernel.own_pairs.items():
        weights = map(on_host, (holdings.arrays[name], kernel.holdings.arrays[other]))
        ours, theirs = weights
        if holdings.is_learned(name) and not np.array_equal(theirs.astype(ours.dtype), ours):
            return f"its {other} is not the reference's: copy the weights with load_state_dict"
    return None


def hints(
    expected: Expectations,
    kernel: Kernel,
    outputs: Mapping[str, Array],
    failures: Sequence[ResultCheck],
) -> Iterator[str]:
    """Yield what may be behind these failures, other than a fault in the kernel."""
    if unequal := _unequal_weight(expected, kernel):
        yield unequal
        return
    outputs, truths = expected.counted(outputs), expected.truths
    floats = [x for x in failures if truths[x.name].format and x.fault != "mismatch"]
    samples = [_sample(truths[x.name], outputs[x.name], x) for x in floats]
    with ieee_arithmetic():
        is_rounding = len(floats) == len(failures) and all(x.fault in TOO_LARGE for x in floats)
        narrower = _narrower_format(expected, samples) if is_rounding else None
        has_bad_rows = any(_spoils_whole_rows(*x) for x in samples if not x[0].is_gradient)
    failed = {x.name: outputs[x.name] for x in floats}
    rows = max((math.prod(x.shape[:-1]) for x in failed.values()), default=0)
    if has_bad_rows and _has_mask_or_lengths(expected, rows):
        yield "only some rows differ. If those are padding, leave them out with where="
    elif narrower and not _error_comes_back(expected, kernel, failed, narrower):
        usual = ", as tl.dot does by default" if narrower.name == "tf32" else ""
        # float8 is so near bfloat16 that a few careless steps in 16 bits err as much.
        other = ", or that of several steps in 16 bits" if narrower.precision < 8 else ""
        yield (
            f"by its size, this is {narrower.title}'s error{other}. If the kernel is meant to "
            f"compute in {narrower.title}{usual}, pass compute={narrower.name!r}"
        )
