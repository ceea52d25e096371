"""Advice for a failure that a keyword of `lk.check` would explain. It never changes a verdict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lowp_kernels.accuracy.compute import COMPUTES, Compute, input_width
from lowp_kernels.accuracy.rule import TOO_LARGE, ResultCheck, judge_result
from lowp_kernels.accuracy.scores import LARGEST_SCORE
from lowp_kernels.accuracy.truth import Truth, Units, sample_table
from lowp_kernels.checking.expectations import Expectations
from lowp_kernels.checking.kernel import Kernel
from lowp_kernels.checking.program import on_host, operands
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.trees import float_format
from lowp_kernels.support.fpenv import ieee_arithmetic

_FAINTEST_RMS = 0.1
"""In a format's units. A smaller error is too small to be that format's."""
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


def _narrower_format(expected: Expectations, samples: Sequence[tuple[Truth, Array]]) -> str | None:
    """Name the widest format whose rounding would explain every failure."""
    declared = expected.reference.program.declared.compute
    precision = min(expected.narrowest_input.precision, declared.precision - 1 if declared else 24)
    names = "tf32" if precision > 11 else "float16", "bfloat16", "float8_e4m3fn"
    for compute in (
        COMPUTES[name] for name in names if COMPUTES[name].precision <= max(precision, 4)
    ):
        if compute != declared and all(_is_error_of(compute, expected, *x) for x in samples):
            usual = ", as tl.dot does by default" if compute.name == "tf32" else ""
            return (
                f"by its size, this is {compute.title}'s error. If the kernel is meant to compute "
                f"in {compute.title}{usual}, pass compute={compute.name!r}"
            )
    return None


def _spoils_whole_rows(truth: Truth, got: Array) -> bool:
    """Say whether some rows are mostly far off, and all the others fine."""
    (scores,) = Units(truth).scores(got)
    is_bad = (np.abs(scores) > LARGEST_SCORE) | (np.isnan(got) != np.isnan(truth.exact))
    shares = is_bad.mean(-1)
    return bool(shares.any() and not shares.all() and (shares[shares > 0] > 0.5).all())


def _has_mask_or_lengths(expected: Expectations) -> bool:
    reference = expected.reference
    arrays = *operands(reference.program.inputs).values(), *reference.snapshot.kept.values()
    return any(
        not float_format(x) or (on_host(x).reshape(-1)[: 1 << 20] < _MASKING).any() for x in arrays
    )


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
    if has_bad_rows and _has_mask_or_lengths(expected):
        yield "only some rows differ. If those are padding, leave them out with where="
    elif narrower:
        yield narrower
