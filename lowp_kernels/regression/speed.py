"""Decides whether a kernel's time changed by more than a threshold, with tests by sign and rank.

A *change* is log(new time / old time). `least` is the threshold as a fraction, and `kernels` is how
many kernels are being compared. `from_turns` serves the gate, and `from_stored` two stored runs.

In the gate, a *round* times the old and the new kernel in turn, and gives one change. A *pass* is
the rounds of one fresh pair of processes, and a *retest* is any pass after the first. The limits
and the multiples of `least` are chosen, and `make trial` measures how often the gate errs.
"""

import bisect
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.record import Record

FALSE_ALARMS = 0.01
"""The chance allowed for any false alarm in one comparison, shared out among its kernels."""
_CONFIDENCE = 0.02
"""The p-value under which a slowdown is ruled out, or the processes agree on a change."""
MAX_RETESTS = 32
_MIN_RETESTS = 6
"""Six is the fewest processes whose signs can reach `_CONFIDENCE`: 2^-6 is 0.016."""
_MOST = 2 / 3
"""The share of processes that must agree that a time is unchanged."""
GROSS = 1.5
"""A slowdown by this ratio beyond the threshold always fails at the last retest."""
DOUBLED = 1.9
"""A time that seems to have doubled never passes for noise. The estimate is noisy too, so 1.9."""
MOST_NOISE = math.log(2)
"""A shared core can be half as fast from one run to the next. Noise excuses no more than that."""
_MOST_DRIFT = math.log(1.25)
"""A time that moved by more has changed, and says nothing of the noise."""

Outcome = Literal["slower", "faster", "same", "inconclusive"]
_Test = Callable[[int, float], float]
"""Takes a sign and a level, and gives the p-value for sign × change being above the level."""


class Speed(NamedTuple):
    outcome: Outcome
    ratio: float
    """The new time over the old."""
    ruled_out: float = math.inf
    """If it is inconclusive, the smallest slowdown that the times rule out, as a fraction."""


def _rules_out(above: _Test, slowdown: float) -> bool:
    return above(-1, -math.log1p(slowdown)) < _CONFIDENCE


def _least_ruled_out(*tests: _Test) -> float:
    """Find the smallest slowdown, to a percent, that every test rules out."""
    percents = range(1, 1000)
    place = bisect.bisect(percents, False, key=lambda x: all(_rules_out(t, x / 100) for t in tests))
    return percents[place] / 100 if place < len(percents) else math.inf


def _sign_test(changes: Array) -> _Test:
    """Make a test that only counts changes on each side of a level, so outliers cannot sway it."""
    from scipy.special import bdtr

    return lambda sign, level: float(bdtr(np.sum(sign * changes <= level), changes.size, 0.5))


def _chance_of_luck(medians: Array) -> float:
    """Give the p-value of a trimmed t-test that the mean of the passes' medians is above zero.

    Unlike a sign test on n passes, it can go under 2^-n. Up to a third is cut from each end,
    leaving at least four. The standard error is from all values, clipped to those kept.
    """
    from scipy.special import stdtr

    ordered, count = np.sort(medians), medians.size
    cut = max(count - 4, 0) // 3
    kept = ordered[cut : count - cut]
    spread = float(ordered.clip(kept[0], kept[-1]).std(ddof=1))
    error = max(spread, 1e-9) * math.sqrt(count) / kept.size
    return float(stdtr(kept.size - 1, -kept.mean() / error))


def _is_out_of_reach(medians: Array, level: float, kernels: int) -> bool:
    """Say whether the change is, by a standard error, too small for the last retest to show.

    A slowdown past the threshold is never given up on: the noise may be only for a while.
    """
    centre, spread = float(np.median(medians)), deviation(medians)
    sigmas = statistics.NormalDist().inv_cdf(1 - FALSE_ALARMS / kernels)
    smallest = max(level, sigmas * spread / math.sqrt(MAX_RETESTS))
    # The standard error of a median is √(π/2) times that of a mean.
    error = spread * math.sqrt(math.pi / 2 / medians.size)
    return centre < level and abs(centre) + error < smallest


def from_turns(passes: Sequence[Array], least: float, kernels: int) -> tuple[Speed, bool]:
    """Judge times that were taken in turns, and say whether no more retests are needed.

    Each pass has the change in each round. The first pass decides whether to retest, so it is
    biased, and is left out once there are enough retests. Rounds within a process share its luck
    with memory and cores, so a change must also hold from process to process.
    """
    level = math.log1p(least)
    retests = len(passes) - 1
    is_early, is_last = retests < _MIN_RETESTS, retests >= MAX_RETESTS
    counted = passes if is_early else passes[1:]
    changes, medians = np.concatenate(counted), np.array([np.median(one) for one in counted])
    by_round, by_process = _sign_test(changes), _sign_test(medians)
    centre = float(np.median(changes))
    sign, ratio = 1 if centre > 0 else -1, math.exp(centre)
    if not is_early and abs(centre) > level:
        # An estimate just past the threshold counts in the end, if it surely is no mere noise.
        floor = level / 2 if is_last else level
        looks = MAX_RETESTS - _MIN_RETESTS + 1  # Each is one more chance of a false alarm.
        is_clear = (
            by_round(sign, floor) < FALSE_ALARMS / (kernels * looks)
            and by_process(sign, floor) < _CONFIDENCE
            and _chance_of_luck(sign * medians) < FALSE_ALARMS / kernels / (1 if is_last else looks)
        )
        if is_clear or (is_last and ratio > GROSS * (1 + least)):
            return Speed("slower" if sign > 0 else "faster", ratio), True
    # "same" needs twice the threshold ruled out. To stop retesting early needs 1.5 times.
    is_steady = (is_last or abs(centre) < level) and _rules_out(by_round, 2 * least)
    # One process can be lucky enough to hide a slowdown, so two at least must agree, and most.
    agreeing = int(np.sum(np.abs(medians) < level))
    is_agreed = agreeing >= max(2, _MOST * medians.size) or _rules_out(by_process, least)
    is_settled = is_last or (is_steady and is_agreed and _rules_out(by_round, 1.5 * least))
    if not (is_early or is_settled) and _is_out_of_reach(medians, level, kernels):
        is_steady, is_settled = is_steady and _rules_out(by_process, 2 * least), True
    if is_steady:
        return Speed("same", ratio), is_settled
    tests = [by_round] if is_early else [by_round, by_process]
    return Speed("inconclusive", ratio, _least_ruled_out(*tests)), is_settled


def deviation(values: Array) -> float:
    """Estimate the standard deviation of normal data: 1.4826 median absolute deviations."""
    return 1.4826 * float(np.median(np.abs(values - np.median(values))))


def noise_among(changes: Array) -> float:
    """Estimate the standard deviation of those changes that are only noise.

    The smallest quarter sets a scale, so that real changes of most records cannot pass for noise.
    A quarter of normal values lie within inv_cdf(0.625) deviations of zero. The 5 and 4 are rough.
    """
    small = changes[np.abs(changes) < _MOST_DRIFT]
    if small.size < 5:
        return 0.0
    scale = np.quantile(np.abs(small), 0.25) / statistics.NormalDist().inv_cdf(0.625)
    return deviation(small[np.abs(small) <= 4 * scale])


def drift(changes: Sequence[float], kernels: int) -> float:
    """Estimate from the other cases how large a change noise may make between two runs.

    Samples from one run show nothing of this: they share a moment and a process.
    """
    sigmas = statistics.NormalDist().inv_cdf(1 - FALSE_ALARMS / max(kernels, 1))
    return noise_among(np.array(changes)) * sigmas


def _quartiles(record: Record) -> Array:
    return np.log(record.quartiles or np.quantile(record.samples, [0.25, 0.75]))


def from_stored(old: Record, new: Record, least: float, noise: float, kernels: int) -> Speed:
    """Judge the times of two stored runs. `noise` raises the threshold, by `MOST_NOISE` at most."""
    from scipy.stats import mannwhitneyu

    before, after = np.log(old.samples), np.log(new.samples)

    def above(sign: int, level: float) -> float:
        test = mannwhitneyu(sign * after - level, sign * before, alternative="greater")
        return float(test.pvalue)

    ratio = statistics.median(new.samples) / statistics.median(old.samples)
    sign, level = 1 if ratio > 1 else -1, math.log1p(least) + min(noise, MOST_NOISE)
    (old_low, old_high), (new_low, new_high) = _quartiles(old), _quartiles(new)
    gap = new_low - old_high if sign > 0 else old_low - new_high
    # With too few samples for a rank test, a gap between the quartiles can still show a change. The
    # gap must exceed all possible noise, unless a tool stored quartiles and both sides have real
    # ones, which takes four samples.
    has_spread = bool(old.quartiles or new.quartiles) and all(
        record.quartiles or len(record.samples) > 3 for record in (old, new)
    )
    is_apart = gap > (level if has_spread else math.log1p(least) + MOST_NOISE)
    # Medians that differ by the threshold and twice the most noise need no test.
    may_be_large = abs(math.log(ratio)) > math.log1p(least) + 2 * MOST_NOISE
    if is_apart or may_be_large or above(sign, level) < FALSE_ALARMS / kernels:
        return Speed("slower" if sign > 0 else "faster", ratio)
    is_same = sorted(old.samples) == sorted(new.samples) or _rules_out(above, 2 * least)
    is_same |= has_spread and new_high - old_low < math.log1p(2 * least)
    if is_same:
        return Speed("same", ratio)
    return Speed("inconclusive", ratio, (1 + _least_ruled_out(above)) * math.exp(noise) - 1)
