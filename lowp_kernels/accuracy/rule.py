"""The check's rule: an output must be as good as rounding explains, or as the eager reference is.

Each element's error is counted in units of its rounding noise (accuracy/truth.py), and four figures
of those *scores* must be within limits. docs/checking.md gives the reasons for each. The limits
and their factors are not derived: they are choices, tested on the kernels in tools/zoo. *Eager* is
the reference's own result in the kernel's formats. `slack` is a factor that widens the limits.
The noise (`truth.variance`) comes from runs of the reference on inputs that are *moved* at random
within their rounding. A result *jumps* if such a move crosses a discontinuity.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from lowp_kernels.accuracy.bias import chance_limit
from lowp_kernels.accuracy.diagnosis import diagnose
from lowp_kernels.accuracy.distribution import ErrorDistribution
from lowp_kernels.accuracy.exact import chunks
from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.accuracy.noise import Noise
from lowp_kernels.accuracy.scores import LARGEST_SCORE, ScoreSummary
from lowp_kernels.accuracy.truth import SAMPLE, Truth, errors_in_units, finite_sample, typical_size
from lowp_kernels.numbers.formats import Array, Format
from lowp_kernels.numbers.rounding import round_floats
from lowp_kernels.support.fpenv import ieee_arithmetic

CheckStatus = Literal["passed", "failed", "unjudged"]

_RMS_LIMIT = 2.0
"""In units, as are the next five. It allows about four roundings where one would do."""
_SLICE_LIMIT = 4.0
"""On the RMS of one row or column, as a bad edge is lost in the RMS of the whole."""
_BIAS_LIMIT = 0.3
"""Roundings cancel in a mean, so it shows faults well under one ULP."""
_CLEAR_BIAS = 3.0
"""No better estimate of the noise would explain a bias above this."""
_CLEAR_RMS = 6.0
"""Nor would it explain an RMS above this, unless the results can jump."""
_FAR_OFF = 8.0
"""An eager reference whose own RMS is above this gets a note."""
_HUGE_SCORE = 1e18
"""Scores are clipped here, so that their squares fit in float32."""


@dataclass(frozen=True)
class ResultCheck:
    """The verdict on one result or gradient."""

    name: str
    fault: str | None = None
    """`bias`, `edge`, `tail`, `noise`, `special`, `mismatch` or `unjudged`. None if it passed."""
    message: str = ""
    error: ErrorFigures | None = None
    eager_error: ErrorFigures | None = None
    worst_index: tuple[int, ...] | None = None
    got: float | None = None
    """The kernel's value at `worst_index`."""
    exact: float | None = None
    """The exact value at `worst_index`."""
    detail: Mapping[str, object] | None = field(default=None, repr=False, compare=False)
    """How the error of a failure is distributed, for the report. Its layout is private."""

    @property
    def passed(self) -> bool:
        return self.fault is None


def status_of(checks: Iterable[ResultCheck]) -> CheckStatus:
    """Give the verdict on all the results of a call. With no result, nothing was judged."""
    faults = {check.fault for check in checks}
    if faults - {None, "unjudged"}:
        return "failed"
    return "passed" if faults == {None} else "unjudged"


def _at_place(check: ResultCheck, truth: Truth, got: Array, place: int) -> ResultCheck:
    """Add the worst element, which is at this flat index."""
    index = tuple(map(int, np.unravel_index(place, got.shape)))
    return replace(check, worst_index=index, got=float(got[index]), exact=float(truth.exact[index]))


def _judge_whole_numbers(truth: Truth, got: Array) -> ResultCheck:
    """Require equal indices or counts, where neither moved inputs nor eager changes them."""
    is_firm = (truth.variance == 0) & (truth.eager == truth.exact)
    if not is_firm.any():
        return ResultCheck(truth.name, "unjudged", "rounding can change every one of its elements")
    wrong = np.flatnonzero(is_firm & (got != truth.exact))
    if not wrong.size:
        return ResultCheck(truth.name)
    text = f"{wrong.size:,} of {got.size:,} elements differ where rounding cannot change them"
    return _at_place(ResultCheck(truth.name, "tail", text), truth, got, wrong[0])


def _wrong_specials(truth: Truth, fmt: Format, output: Array, places: Array) -> Array:
    """Pick the flat indices whose NaN or infinity neither rounding nor eager accounts for."""
    sides = output, truth.eager, truth.exact
    got, eager, exact = (x.reshape(-1)[places].astype(np.float64) for x in sides)
    rounded = round_floats(exact, fmt).astype(np.float64)
    is_rounded = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    # Within 4 ULPs of the largest value, an acceptable error may overflow.
    is_near_the_top = np.abs(exact) > fmt.max_value * (1 - 2.0 ** (2 - fmt.precision))
    is_overflow = is_near_the_top & np.isinf(got) & (np.sign(got) == np.sign(exact))
    is_like_eager = ~np.isfinite(got) & ~np.isfinite(eager) & (np.isnan(got) == np.isnan(eager))
    return places[~(is_rounded | is_overflow | is_like_eager)]


def _broken_limits(
    kernel: ScoreSummary, eager: ScoreSummary | None, count: int, slack: float
) -> tuple[dict[str, float], dict[str, float]]:
    """Give the four limits, and the kernel's figures that are above theirs.

    `count` is the number of independent elements. With no `eager`, rounding alone sets the limits.
    """
    allowed = eager.figures if eager else ErrorFigures(largest=0, rms=0, bias=0)
    error = kernel.figures
    chance = chance_limit(max(error.rms / math.sqrt(count), kernel.bias_standard_error))
    bias_limit = max(_BIAS_LIMIT, 2 * abs(allowed.bias), allowed.rms / 4) + chance
    limits = {
        "largest": slack * max(LARGEST_SCORE, 3 * allowed.largest),
        # The last factor allows for the scatter of an RMS over few elements.
        "rms": slack * max(_RMS_LIMIT, 2 * allowed.rms) * (1 + 3 / math.sqrt(count)),
        "slice": slack * max(_SLICE_LIMIT, 3 * eager.worst_slice if eager else 0, 4 * allowed.rms),
        "bias": bias_limit if slack == 1 else math.inf,  # Slack is for inputs whose errors line up.
    }
    figures = error.largest, error.rms, kernel.worst_slice, abs(error.bias)
    return limits, {name: x for name, x in zip(limits, figures, strict=True) if x > limits[name]}


def _distribution(scores: Array) -> Mapping[str, object]:
    distribution = ErrorDistribution(scores.shape)
    for part in chunks(scores.size):
        distribution.watch(part, np.abs(scores.reshape(-1)[part], dtype=np.float64))
    return distribution.as_json()


def _would_pass_zeros(truth: Truth, rms_limit: float) -> bool:
    """Say whether an output of zeros would be within the RMS limit, so that a pass says little."""
    step = max(truth.exact.size // SAMPLE, 1) | 1  # An even step might meet only a few columns.
    exact, variance = (x.reshape(-1)[::step] for x in (truth.exact, truth.variance))
    (scores,) = errors_in_units(
        replace(truth, exact=exact, variance=variance), np.zeros(len(exact))
    )
    scores = finite_sample(scores).astype(np.float64)
    return bool(scores.size) and math.sqrt(np.mean(scores**2)) <= rms_limit


@ieee_arithmetic()
def _judge_floats(
    truth: Truth, fmt: Format, got: Array, slack: float, is_early: bool
) -> ResultCheck:
    """Judge NaNs and infinities, then the four figures, and then whether a pass means anything."""
    scores, eager_scores = errors_in_units(truth, got, truth.eager)
    notes, count = [], got.size
    if not np.isfinite(scores.sum() + eager_scores.sum()):
        special = np.flatnonzero(~(np.isfinite(got.astype(np.float64)) & np.isfinite(truth.exact)))
        if (wrong := _wrong_specials(truth, fmt, got, special)).size:
            text = f"{wrong.size:,} of {got.size:,} elements are NaN or infinite on one side only"
            return _at_place(ResultCheck(truth.name, "special", text), truth, got, wrong[0])
        if not (count := got.size - special.size):
            text = "every element is NaN or infinite, in the reference too"
            return ResultCheck(truth.name, "unjudged", text)
        if special.size:
            notes.append(f"{special.size:,} elements are NaN or infinite, in the reference too")
        eager_scores[~np.isfinite(truth.eager.astype(np.float64))] = 0
        for side in (scores, eager_scores):
            side.flat[special] = 0
            np.clip(np.nan_to_num(side, copy=False), -_HUGE_SCORE, _HUGE_SCORE, out=side)

    # Clipping keeps outliers from hiding a bias. It must spare the scores that are usual for eager.
    clip = slack * max(LARGEST_SCORE, 8 * float(np.median(np.abs(finite_sample(eager_scores)))))
    kernel, eager = ScoreSummary(scores, clip), ScoreSummary(eager_scores, clip)
    sample = finite_sample(truth.exact)
    if (distinct := np.unique(sample).size) * 2 <= sample.size:
        count = max(distinct, 1)  # Equal values have equal errors, which do not average out.
    limits, broken = _broken_limits(kernel, None if is_early else eager, count, slack)
    check = ResultCheck(truth.name, error=kernel.figures, eager_error=eager.figures)
    check = _at_place(check, truth, got, kernel.worst_place)
    if broken:
        fault, text = diagnose(got, truth.exact, scores, kernel, limits, broken)
        over = ", ".join(f"{name} {x:.3g} > {limits[name]:.3g}" for name, x in broken.items())
        message = f"{text} ({over} units)"
        return replace(check, fault=fault, message=message, detail=_distribution(scores))

    if _would_pass_zeros(truth, limits["rms"]):
        notes.append("its exact value is lost in rounding noise, so zeros would pass too")
        if truth.operand_size is None:
            return replace(check, fault="unjudged", message=notes[-1])
        # A result that is tiny beside the operands may pass, unless it passes only because eager
        # is off by more than 4 to 8 ULPs of `operand_size`, the largest operand's typical size.
        needs_eager = bool(_broken_limits(kernel, None, count, slack)[1])
        eager_miss = typical_size(truth.eager.astype(np.float64) - truth.exact)
        if needs_eager and eager_miss > truth.operand_size * 2.0 ** (3 - fmt.precision):
            text = "the reference is itself so far from its float64 run that any result would pass"
            return replace(check, fault="unjudged", message=text)
    if eager.figures.rms > _FAR_OFF:
        distance = f"{eager.figures.rms:.3g} units from its float64 run in RMS"
        notes.append(f"the reference is itself {distance}, which widened the limits")
    return replace(check, message="; ".join(notes))


def _judge_result(truth: Truth, got: Array, slack: float, is_early: bool) -> ResultCheck:
    """Judge one output. `is_early` says that some runs of the noise estimate are still missing.

    The units are then too small, which inflates eager's figures, so those raise no limit.
    """
    if (got.dtype, got.shape) != (truth.eager.dtype, truth.eager.shape):
        expected = f"the reference's is {truth.eager.dtype} of shape {truth.eager.shape}"
        text = f"it is {got.dtype} of shape {got.shape}, and {expected}"
        return ResultCheck(truth.name, "mismatch", text)
    if not got.size:
        return ResultCheck(truth.name, message="it is empty")
    if truth.format is None:
        return _judge_whole_numbers(truth, got)
    return _judge_floats(truth, truth.format, got, slack, is_early)


def judge(
    truths: Iterable[Truth],
    noise: Noise,
    outputs: Mapping[str, Array],
    slack: float = 1,
    *,
    can_jump: bool = True,
) -> list[ResultCheck]:
    """Judge each output by the truth of its name, and measure more noise while that could matter.

    `noise.complete` makes the planned runs that are missing, and `noise.refine` adds runs with
    wider moves. Both update the truths' variances. `can_jump` says that those moves might still
    show a jump, such as a ReLU's. A `slack` above 1 is for inputs whose rounding errors line up.
    """
    judged = [truth for truth in truths if truth.name in outputs]
    while True:
        checks = [_judge_result(x, outputs[x.name], slack, noise.is_partial) for x in judged]
        is_off = any(x.fault in ("bias", "edge", "tail", "noise") for x in checks)
        errors = [x.error for x in checks if x.fault and x.error]
        is_clear = any(abs(x.bias) > _CLEAR_BIAS for x in errors)
        is_clear |= not can_jump and any(x.rms > _CLEAR_RMS for x in errors)
        if noise.is_partial and (is_off or any(x.error is None for x in checks)):
            noise.complete()
        elif is_off and not is_clear and not noise.is_refined:
            noise.refine()
        else:
            return checks
