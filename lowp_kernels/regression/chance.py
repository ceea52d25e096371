"""Whether a rise in error is chance or a loss.

Another order of the same sums gives other errors of much the same size, so its largest error is as
likely to rise as to fall. A loss adds to the error's variance, or to its bias, or to its peak.
`rms_ratio` and `max_ratio` are the RMS and the largest error, over that of correct rounding, and
sizes here are in those units. A figure's `_se` is its standard error, which says little if the
elements `are_few`. The limits are chosen and not derived, and docs/gate.md states them.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from lowp_kernels.accuracy.bias import chance_limit
from lowp_kernels.accuracy.figures import ULP_TOLERANCE, ErrorFigures
from lowp_kernels.numbers.formats import Array
from lowp_kernels.support.names import format_change, format_number

FEWEST_INPUTS = 8
MOST_INPUTS = 512
"""The gate calls `from_pairs` after FEWEST_INPUTS inputs, and each time that the count doubles."""
_REORDERING = 1.3
"""Another order may make the RMS error beyond rounding this many times as large. That admits twice
the block size in a float32 product (1.23), but not 64 serial bfloat16 additions in an RMS norm
(1.5)."""
_SMALLEST_LOSS = 0.002
"""The added variance that counts as a loss. Less lets a kernel that was exact miss a few ties."""
_LARGEST_CHANCE = 0.01
"""The most added variance that counts as chance. Between the two either answer may be given: with
one limit, a rise of just that size would never be decided."""
_SMALLEST_STORED_LOSS = 0.2
"""The added variance that counts as a loss in stored figures, which are of two inputs only."""
_MORE_BIAS = 0.1
"""The growth of the bias that counts as a loss: in ULPs, times the RMS ratio."""
_MORE_PEAK = 3
"""The factor by which the largest error must rise to count as a loss."""
_MORE_PEAK_OF_FEW = 32
"""The same for a result of few elements, whose largest error varies more by chance."""
_LEVEL = 0.001
"""The chance of a wrong answer from one t-test, which is made at most seven times: 8 to 512."""
_SIGMAS_FOR_CHANCE = 2
"""Stored figures rule a loss out if they are this many standard errors short of one."""


class Cause(NamedTuple):
    """Why an error rose, with the figures that show it."""

    kind: Literal["chance", "loss", "unknown"]
    evidence: str
    figure: str = "rms_ulp"
    """The figure that an `accept` entry of the gate's settings must allow, for the rise to pass."""


class PairedErrors(NamedTuple):
    """One input's errors."""

    old: ErrorFigures
    new: ErrorFigures
    rounded: ErrorFigures
    """The errors of the correctly rounded result."""


def significant_rise(figure: str, old: ErrorFigures, new: ErrorFigures) -> float:
    """Give the change in a figure's magnitude if it is beyond chance, and otherwise zero."""
    change = abs(getattr(new, figure)) - abs(getattr(old, figure))
    standard_error = math.hypot(*(getattr(x, f"{figure}_se") for x in (old, new)))
    is_known = not (old.are_few or new.are_few)
    return change if is_known and abs(change) > chance_limit(standard_error) + ULP_TOLERANCE else 0


def _in_roundings(figure: str, old: float, new: float) -> str:
    return f"{figure} error {format_number(old)} → {format_number(new)} times rounding's"


def _higher_peak(old: float, new: float, *, are_few: bool) -> Cause | None:
    if new <= (_MORE_PEAK_OF_FEW if are_few else _MORE_PEAK) * max(old, 1):
        return None
    return Cause("loss", _in_roundings("largest", old, new), "max_ulp")


def _more_bias(old: float, new: float) -> Cause:
    return Cause("loss", f"bias {format_change(old, new)} ULP", "bias_ulp")


def from_stored(old: ErrorFigures, new: ErrorFigures) -> Cause:
    """Judge by the standard errors that two records hold."""
    evidence = _in_roundings("RMS", old.rms_ratio, new.rms_ratio)
    before, after = old.rms_ratio**2, new.rms_ratio**2
    # Rounding's own variance is 1, so reordering can only scale `before - 1`.
    beyond = after - before - max(_SMALLEST_STORED_LOSS, (_REORDERING**2 - 1) * (before - 1))
    if beyond > 0 and significant_rise("rms_ratio", old, new):
        return Cause("loss", evidence)
    if peak := _higher_peak(old.max_ratio, new.max_ratio, are_few=new.are_few):
        return peak
    if significant_rise("bias_ulp", old, new) > _MORE_BIAS * max(1, old.rms_ratio, new.rms_ratio):
        return _more_bias(old.bias_ulp, new.bias_ulp)
    # The kernels can differ only in the elements that one of them misrounds, so only that share
    # adds chance. The standard error of a square r² is 2r times that of r.
    share = min((old.misrounded + new.misrounded) / max(new.elements, 1), 1)
    error = math.hypot(*(2 * x.rms_ratio * x.rms_ratio_se for x in (old, new))) * math.sqrt(share)
    is_ruled_out = not new.are_few and beyond + _SIGMAS_FOR_CHANCE * error < 0
    return Cause("chance" if is_ruled_out else "unknown", evidence)


def _sign_of_mean(values: Array) -> int:
    """Give 1 or -1 if a t-test shows the mean to be above or below zero, and otherwise 0."""
    from scipy.special import stdtrit

    margin = stdtrit(values.size - 1, 1 - _LEVEL) * values.std(ddof=1) / math.sqrt(values.size)
    return int(np.sign(values.mean())) if abs(values.mean()) > margin else 0


def from_pairs(inputs: Sequence[PairedErrors]) -> Cause:
    """Judge by both kernels' errors on several shared inputs. "unknown" asks for more inputs."""

    def figures(name: str) -> Array:
        return np.array([[getattr(x, name) for x in errors] for errors in inputs]).T

    where = f" on {len(inputs)} inputs"
    (before, after, rounded), bias = np.square(figures("rms_ratio")), figures("bias_ulp")
    old_rms, new_rms = math.sqrt(before.mean()), math.sqrt(after.mean())
    evidence = _in_roundings("RMS", old_rms, new_rms) + where
    # For each input, the variance beyond rounding that another order of sums does not explain.
    added = after - rounded - _REORDERING**2 * (before - rounded)
    if _sign_of_mean(added - _SMALLEST_LOSS) > 0:
        return Cause("loss", evidence)
    old_peak, new_peak, _ = figures("max_ratio").max(1)
    are_few = ErrorFigures(elements=sum(x.new.elements for x in inputs)).are_few
    loss = _higher_peak(old_peak, new_peak, are_few=are_few)
    old_bias, new_bias = bias.mean(1)[:2]
    is_larger = abs(new_bias) - abs(old_bias) > _MORE_BIAS * max(1, old_rms, new_rms)
    if not loss and is_larger and _sign_of_mean(bias[1] - bias[0]):
        loss = _more_bias(old_bias, new_bias)
    if loss:
        return loss._replace(evidence=loss.evidence + where)
    return Cause("chance" if _sign_of_mean(added - _LARGEST_CHANCE) < 0 else "unknown", evidence)
