"""Whether a time changed: rank tests with a minimum effect."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from lowp_kernels.formats import Array
from lowp_kernels.measure.record import Record

FALSE_ALARMS = 0.01
"""The chance allowed for any false alarm in one comparison, shared out among its kernels."""
_CONFIDENCE = 0.02
MAX_RETESTS, _MIN_RETESTS = 24, 6
"""Six is the fewest processes whose ranks can reach `_CONFIDENCE`."""
GROSS = 1.5
"""A ratio of times taken in turns that is never left open."""
MOST_NOISE = math.log(2)
"""A shared core can be half as fast from one run to the next. Noise excuses no more than that."""
_MOST_DRIFT = math.log(1.25)
"""A time that moved by more has changed, and says nothing of the noise."""

Outcome = Literal["slower", "faster", "same", "inconclusive"]
_Test = Callable[[int, float], float]
"""The p-value for `sign` times the logarithm of the ratio being above a level."""


class Speed(NamedTuple):
    outcome: Outcome
    ratio: float
    """The new time over the old."""


def _rules_out(above: _Test, slowdown: float) -> bool:
    return above(-1, -math.log1p(slowdown)) < _CONFIDENCE


def _signed_rank(changes: Array) -> _Test:
    from scipy.stats import wilcoxon

    def above(sign: int, level: float) -> float:
        excess = sign * changes - level
        if not excess.any():
            return 1.0
        # Left to itself, it spends seconds on permutations if a few values are equal.
        method = "exact" if excess.size <= 50 else "auto"
        return float(wilcoxon(excess, alternative="greater", method=method).pvalue)

    return above


def _chance_of_luck(medians: Array) -> float:
    """A t-test against no change. The ranks of a few processes cannot give so small a chance."""
    from scipy.special import stdtr

    error = max(float(medians.std(ddof=1)), 1e-9) / math.sqrt(medians.size)
    return float(stdtr(medians.size - 1, -medians.mean() / error))


def _centre(changes: Array) -> float:
    """Hodges and Lehmann's estimate, which is the one that the signed-rank test agrees with."""
    first, second = np.triu_indices(changes.size)
    return float(np.median(changes[first] + changes[second])) / 2


def from_turns(passes: Sequence[Array], least: float, kernels: int) -> tuple[Speed, bool]:
    """The verdict so far, and whether it is settled.

    Each pass has log(new time / old time) per round, from a pair of processes of its own. The
    first one only picks the suspects. Rounds within a process share its luck with memory, so a
    change must also hold from process to process.
    """
    level, retests = math.log1p(least), passes[1:]
    changes = np.concatenate(retests or passes)
    centre, by_round = _centre(changes), _signed_rank(changes)
    sign, ratio = 1 if centre > 0 else -1, math.exp(centre)
    is_last = len(retests) >= MAX_RETESTS
    if len(retests) >= _MIN_RETESTS and abs(centre) > level:
        medians = np.array([np.median(one) for one in retests])
        by_process, looks = _signed_rank(medians), MAX_RETESTS - _MIN_RETESTS + 1
        is_clear = (
            by_round(sign, level) < FALSE_ALARMS / (kernels * looks)
            and by_process(sign, level) < _CONFIDENCE
            and _chance_of_luck(sign * medians) < FALSE_ALARMS / kernels
        )
        # An estimate just past the threshold counts in the end, if it surely is no mere noise.
        is_clear |= is_last and by_process(sign, level / 2) < FALSE_ALARMS / kernels
        if is_clear or (is_last and ratio > GROSS * (1 + least)):
            return Speed("slower" if sign > 0 else "faster", ratio), True
    if len(retests) < _MIN_RETESTS:
        changes = np.concatenate(passes)
        centre, by_round = _centre(changes), _signed_rank(changes)
    is_steady = (is_last or abs(centre) < level) and _rules_out(by_round, 2 * least)
    # One process can be lucky enough to hide a slowdown, so none may show one, of two at least.
    is_agreed = len(retests) >= _MIN_RETESTS or (retests and max(map(np.median, passes)) < level)
    is_settled = is_last or (is_steady and bool(is_agreed) and _rules_out(by_round, 1.5 * least))
    return Speed("same" if is_steady else "inconclusive", math.exp(centre)), is_settled


def deviation(values: Array) -> float:
    """The standard deviation, going by the middle half of the values."""
    return 1.4826 * float(np.median(np.abs(values - np.median(values))))


def noise_among(changes: Array) -> float:
    """The standard deviation of those logarithms of ratios that are no real change.

    The smallest quarter sets a scale, so that real changes of most records cannot pass for noise.
    """
    small = changes[np.abs(changes) < _MOST_DRIFT]
    if small.size < 5:
        return 0.0
    scale = np.quantile(np.abs(small), 0.25) / statistics.NormalDist().inv_cdf(0.625)
    return deviation(small[np.abs(small) <= 4 * scale])


def drift(changes: Sequence[float], kernels: int) -> float:
    """How far the logarithm of a time may move between two runs, going by the other cases.

    Samples from one run show nothing of this: they share a moment and a process.
    """
    sigmas = statistics.NormalDist().inv_cdf(1 - FALSE_ALARMS / max(kernels, 1))
    return noise_among(np.array(changes)) * sigmas


def _quartiles(record: Record) -> Array:
    return np.log(record.quartiles or np.quantile(record.samples, [0.25, 0.75]))


def from_stored(old: Record, new: Record, least: float, noise: float, kernels: int) -> Speed:
    """`noise` is added to the minimum effect, up to its bound."""
    from scipy.stats import mannwhitneyu

    before, after = np.log(old.samples), np.log(new.samples)

    def above(sign: int, level: float) -> float:
        test = mannwhitneyu(sign * after - level, sign * before, alternative="greater")
        return float(test.pvalue)

    ratio = statistics.median(new.samples) / statistics.median(old.samples)
    sign, level = 1 if ratio > 1 else -1, math.log1p(least) + min(noise, MOST_NOISE)
    (old_low, old_high), (new_low, new_high) = _quartiles(old), _quartiles(new)
    gap = new_low - old_high if sign > 0 else old_low - new_high
    # Too few samples for a rank test still show a change beyond all noise, and so do quartiles.
    has_spread = bool(old.quartiles or new.quartiles) and all(
        record.quartiles or len(record.samples) > 3 for record in (old, new)
    )
    is_apart = gap > (level if has_spread else math.log1p(least) + MOST_NOISE)
    is_gross = abs(math.log(ratio)) > math.log1p(least) + 2 * MOST_NOISE
    if is_apart or is_gross or above(sign, level) < FALSE_ALARMS / kernels:
        return Speed("slower" if sign > 0 else "faster", ratio)
    is_same = sorted(old.samples) == sorted(new.samples) or _rules_out(above, 2 * least)
    is_same |= has_spread and new_high - old_low < math.log1p(2 * least)
    return Speed("same" if is_same else "inconclusive", ratio)
