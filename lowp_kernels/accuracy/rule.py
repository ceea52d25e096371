"""The check's rule: an output must be as good as rounding explains, or as the eager reference is.

Each element's error is counted in units of its rounding noise (accuracy/truth.py), and four figures
of those *scores* must be within limits (accuracy/limits.py). A pass must also be earned: some fault
must have been able to fail. *Eager* is the reference's own result in the kernel's formats. The
noise comes from runs of the reference on inputs that are *moved* at random within their rounding.
A result *jumps* if such a move crosses a discontinuity.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from lowp_kernels.accuracy.diagnosis import diagnose, relative_error
from lowp_kernels.accuracy.distribution import ErrorDistribution
from lowp_kernels.accuracy.exact import chunks
from lowp_kernels.accuracy.figures import BLOCKS, ErrorFigures
from lowp_kernels.accuracy.limits import Limits
from lowp_kernels.accuracy.noise import FEW_RUNS, Noise
from lowp_kernels.accuracy.scores import LARGEST_SCORE, ScoreSummary
from lowp_kernels.accuracy.sensitivity import sensitivity_of
from lowp_kernels.accuracy.truth import Truth, Units, finite_sample, sample_places, typical_size
from lowp_kernels.numbers.arrays import as_bits
from lowp_kernels.numbers.formats import Array, Format
from lowp_kernels.numbers.rounding import round_floats
from lowp_kernels.support.fpenv import ieee_arithmetic
from lowp_kernels.support.names import format_apart, format_number, format_percent

CheckStatus = Literal["passed", "failed", "unjudged"]

TOO_LARGE = "bias", "edge", "tail", "noise"
"""The faults of an output whose error is too large."""
_CLEAR_BIAS = 3.0
"""In units, as are the next three. No better estimate of the noise would explain a larger bias."""
_CLEAR_RMS = 6.0
"""Nor would it explain a larger RMS, of the whole or of a slice, unless the result can jump."""
_CLEAR_SCORE = 4 * LARGEST_SCORE
"""A bad slice counts as clear only with a score above this, since its elements may move as one."""
_FAR_OFF = 8.0
"""If a kernel needs the limits that a reference with a larger RMS gives, a note says so."""
_POOR_REFERENCE = 0.05
"""If eager's errors beyond rounding are a larger share of the result, its limits are of no use."""
_SLACK_FOR_ZERO = 16.0
"""Of a result that is zero in theory, only rounding errors are left, and a kernel's may line up
where eager's do not. A term that failed to cancel would be hundreds of times as large."""
_HUGE_SCORE = 1e18
"""Scores are clipped here, so that their squares fit in float32."""
_NOT_PURSUED = "it may be off too, but that takes long to tell, and the kernel has already failed"
_BLIND = (
    "zeros would pass too, as its exact value is zero or is lost in rounding noise. Give inputs on "
    "which it is not, or check a wider format"
)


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
    sensitivity: float | None = None
    """The smallest gain that would not have passed, as 0.003 for 0.3%. It is inf if zeros would
    pass, and None after a failure."""
    clipped_at: float | None = None
    """If set, some scores were larger, and counted as only this much in RMS and bias."""
    detail: Mapping[str, object] | None = field(default=None, repr=False, compare=False)
    """How the error of a failure is distributed, for the report. Its layout is private."""

    @property
    def passed(self) -> bool:
        return self.fault is None

    @property
    def failed(self) -> bool:
        return self.fault not in (None, "unjudged")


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


def _judge_codes(truth: Truth, got: Array, slack: float) -> ResultCheck:
    """Require indices, counts and quantized values to be within the range that rounding allows."""
    assert truth.spread.codes
    wrong = np.flatnonzero(truth.spread.codes.is_wrong(got))
    if not wrong.size and slack == 1:  # On the search's inputs, many codes may flip as one.
        wrong = truth.spread.codes.surplus_flips(got)
    if not wrong.size:
        return ResultCheck(truth.name, sensitivity=truth.spread.codes.sensitivity())
    text = f"{wrong.size:,} of {got.size:,} elements differ by more than rounding can change them"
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


def _distribution(scores: Array) -> Mapping[str, object]:
    distribution = ErrorDistribution(scores.shape)
    for part in chunks(scores.size):
        distribution.watch(part, np.abs(scores.reshape(-1)[part], dtype=np.float64))
    return distribution.as_json()


def _independent_elements(exact: Array, count: int) -> int:
    """Reduce a count of elements if most are equal, as equal errors do not average out."""
    sample = finite_sample(exact)
    distinct = np.unique(sample).size
    return max(distinct, 1) if distinct * 2 <= sample.size else count


def _is_zero_in_theory(truth: Truth) -> bool:
    """Say whether all of a result cancels, as the gradient of a bias before a norm does.

    float64 then leaves far less of it than any narrow format does.
    """
    bound = 1e-6 * typical_size(truth.eager)
    return typical_size(truth.exact) < bound and not (np.abs(truth.exact) > bound).any()


def _excess_of_eager(truth: Truth, eager_scores: Array) -> float:
    """Give the relative RMS error that eager has beyond rounding, from a sample."""
    places = sample_places(eager_scores.size)
    eager, exact = (x.reshape(-1)[places].astype(np.float64) for x in (truth.eager, truth.exact))
    return relative_error(eager, exact, np.abs(eager_scores.reshape(-1)[places]) > LARGEST_SCORE)


def _has_too_few_runs(truth: Truth) -> bool:
    """Say whether the noise is still too little known for any error to be called too large."""
    spread = truth.spread
    return spread.share_of_runs < 1 and (spread.runs < FEW_RUNS or truth.exact.size < BLOCKS)


def _judge_floats(truth: Truth, fmt: Format, got: Array, slack: float) -> ResultCheck:
    """Judge NaNs and infinities, then the four figures, and then what a pass is worth."""
    units, notes, count = Units(truth), [], got.size
    if is_zero := _is_zero_in_theory(truth):
        slack *= _SLACK_FOR_ZERO
    is_like_eager = np.array_equal(as_bits(got), as_bits(truth.eager))
    sides = units.scores(got) if is_like_eager else units.scores(got, truth.eager)
    scores, eager_scores = sides[0], sides[-1]
    if not np.isfinite(sum(side.sum() for side in sides)):
        special = np.flatnonzero(~(np.isfinite(got.astype(np.float64)) & np.isfinite(truth.exact)))
        if (wrong := _wrong_specials(truth, fmt, got, special)).size:
            text = f"{wrong.size:,} of {got.size:,} elements are NaN or infinite on one side only"
            return _at_place(ResultCheck(truth.name, "special", text), truth, got, wrong[0])
        if not (count := got.size - special.size):
            text = "every element is NaN or infinite, in the reference too"
            return ResultCheck(truth.name, "unjudged", text)
        if both := special.size - truth.left_out:
            notes.append(f"{both:,} elements are NaN or infinite, in the reference too")
        eager_scores[~np.isfinite(truth.eager.astype(np.float64))] = 0
        for side in sides:
            side.flat[special] = 0
            np.clip(np.nan_to_num(side, copy=False), -_HUGE_SCORE, _HUGE_SCORE, out=side)

    # Clipping keeps outliers from hiding a bias. It must spare the scores that are usual for eager.
    clip = slack * max(LARGEST_SCORE, 8 * float(np.median(np.abs(finite_sample(eager_scores)))))
    summaries = [ScoreSummary(side, clip, count / got.size) for side in sides]
    kernel, eager = summaries[0], summaries[-1]
    check = ResultCheck(truth.name, error=kernel.figures, eager_error=eager.figures)
    check = _at_place(check, truth, got, kernel.worst_place)
    if kernel.figures.largest > clip:
        check = replace(check, clipped_at=clip)

    of_rounding = Limits(_independent_elements(truth.exact, count), slack, truth.is_float32)
    # While runs are missing, some element's unit is too small by chance, and inflates the largest.
    allowed = replace(eager.figures, largest=0) if truth.spread.share_of_runs < 1 else eager.figures
    limits = replace(of_rounding, eager=allowed, eager_slice=eager.worst_slice)
    if broken := limits.broken_by(kernel):
        if _has_too_few_runs(truth):  # More will follow, so a diagnosis would be wasted.
            return replace(check, fault="noise")
        each_limit = limits.given(kernel.figures.rms, kernel.bias_standard_error)
        fault, text = diagnose(got, truth.exact, scores, kernel, each_limit, broken)
        over = ", ".join(f"{name} {' > '.join(format_apart(*x))}" for name, x in broken.items())
        detail = {"worst_slice": kernel.worst_slice, **_distribution(scores)}
        return replace(check, fault=fault, message=f"{text} ({over} units)", detail=detail)

    needs_eager = bool(of_rounding.broken_by(kernel))
    if not is_zero and (excess := _excess_of_eager(truth, eager_scores)) > _POOR_REFERENCE:
        limits = of_rounding
        if needs_eager:
            distance = f"{format_percent(excess)} off" if excess < 10 else "far from"
            text = (
                f"it is off by more than rounding, but so is the reference, which is {distance} "
                "its float64 run. Make the reference compute in float32, as with x.float()"
            )
            return replace(check, fault="unjudged", message=text)
    elif needs_eager and not is_zero and eager.figures.rms > _FAR_OFF:
        distance = f"{format_number(eager.figures.rms)} units from its float64 run in RMS"
        notes.append(f"the reference is itself {distance}, which widened the limits")
    sensitivity = sensitivity_of(truth, units, got, kernel, limits)
    return replace(check, message="; ".join(notes), sensitivity=sensitivity)


@ieee_arithmetic()
def judge_result(truth: Truth, got: Array, slack: float = 1) -> ResultCheck:
    """Judge one output by the noise that has been measured so far."""
    if (got.dtype, got.shape) != (truth.eager.dtype, truth.eager.shape):
        expected = f"the reference's is {truth.eager.dtype} of shape {truth.eager.shape}"
        text = f"it is {got.dtype} of shape {got.shape}, and {expected}"
        if got.shape == truth.eager.shape:
            text += ". If that is meant, make the reference return this format too"
        return ResultCheck(truth.name, "mismatch", text)
    if not got.size:
        return ResultCheck(truth.name, message="it is empty", sensitivity=math.inf)
    if truth.format is None:
        return _judge_codes(truth, got, slack)
    return _judge_floats(truth, truth.format, got, slack)


def _is_final(truth: Truth, check: ResultCheck) -> bool:
    """Say whether a verdict would stand, however much better the noise were known."""
    if check.fault not in (*TOO_LARGE, "unjudged"):
        return True
    is_complete = truth.spread.share_of_runs >= 1
    if not (error := check.error):
        return check.fault == "unjudged"
    if _has_too_few_runs(truth):
        return False
    # Eager's largest error raises the limit only once the noise is known, and may yet excuse this.
    if not is_complete and (eager := check.eager_error):
        limits = Limits(truth.exact.size, eager=eager).given(error.rms, 0)
        if error.largest <= limits["largest"] and error.rms <= limits["rms"]:
            return False
    if abs(error.bias) > _CLEAR_BIAS:
        return True
    worst_slice = (check.detail or {}).get("worst_slice", 0)
    assert isinstance(worst_slice, int | float)
    has_gross_part = error.largest > _CLEAR_SCORE and (is_complete or worst_slice > _CLEAR_RMS)
    return not truth.can_jump and (error.rms > _CLEAR_RMS or has_gross_part)


def judge(
    truths: Iterable[Truth], noise: Noise, outputs: Mapping[str, Array], slack: float = 1
) -> list[ResultCheck]:
    """Judge each output by the truth of its name, and measure more noise while that could matter.

    A verdict that is final stays, so that none depends on which other results there are. If zeros
    would pass for every output, they are all unjudged. A `slack` above 1 widens the limits.
    """
    checks: dict[str, ResultCheck] = {}
    undecided = [truth for truth in truths if truth.name in outputs]
    while undecided:
        checks |= {x.name: judge_result(x, outputs[x.name], slack) for x in undecided}
        undecided = [x for x in undecided if not _is_final(x, checks[x.name])]
        open_names = [x.name for x in undecided]
        has_failed = any(x.failed for x in checks.values() if x.name not in open_names)
        if has_failed and all(x.is_gradient and x.spread.share_of_runs < 1 for x in undecided):
            checks |= {name: ResultCheck(name, "unjudged", _NOT_PURSUED) for name in open_names}
            break
        if undecided and not noise.improve():
            break
    if all(check.sensitivity == math.inf for check in checks.values()):
        return [replace(check, fault="unjudged", message=_BLIND) for check in checks.values()]
    return list(checks.values())
