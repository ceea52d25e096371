"""Whether a time changed: rank tests with a minimum effect."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from lowp_kernels.formats import Array

FALSE_ALARMS = 0.01
"""The chance allowed for any false alarm in one comparison, shared out among its kernels."""
_CONFIDENCE = 0.02
MAX_RETESTS, _MIN_RETESTS = 16, 6
"""Six is the fewest processes whose ranks can reach `_CONFIDENCE`."""

Outcome = Literal["slower", "faster", "same", "inconclusive"]
_Test = Callable[[int, float], float]
"""The p-value for `sign` times the logarithm of the ratio being above a level."""


class Speed(NamedTuple):
    outcome: Outcome
    ratio: float
    """The new time over the old."""


def _is_steady(above: _Test, least: float) -> bool:
    """Whether a slowdown of twice the threshold is ruled out."""
    return above(-1, -math.log1p(2 * least)) < _CONFIDENCE


def _signed_rank(changes: Array) -> _Test:
    from scipy.stats import wilcoxon

    def above(sign: int, level: float) -> float:
        excess = sign * changes - level
        return float(wilcoxon(excess, alternative="greater").pvalue) if excess.any() else 1.0

    return above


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
    if len(retests) >= _MIN_RETESTS and abs(centre) > level:
        by_process = _signed_rank(np.array([np.median(one) for one in retests]))
        looks = MAX_RETESTS - _MIN_RETESTS + 1
        is_clear = by_round(sign, level) < FALSE_ALARMS / (kernels * looks)
        if is_clear and by_process(sign, level) < _CONFIDENCE:
            return Speed("slower" if sign > 0 else "faster", ratio), True
    is_last = len(retests) >= MAX_RETESTS
    is_small = abs(centre) < level if retests else -level < centre < level / 2
    if (is_small or is_last) and len(retests) != 1 and _is_steady(by_round, least):
        return Speed("same", ratio), True
    return Speed("inconclusive", ratio), is_last


def deviation(values: Array) -> float:
    """The standard deviation, going by the middle half of the values."""
    return 1.4826 * float(np.median(np.abs(values - np.median(values))))


def drift(changes: Sequence[float], kernels: int) -> float:
    """How far the logarithm of a time may move between two runs, going by the other cases.

    Samples from one run show nothing of this: they share a moment and a process.
    """
    if len(changes) < 5:
        return 0.0
    return deviation(np.array(changes)) * statistics.NormalDist().inv_cdf(
        1 - FALSE_ALARMS / kernels
    )


def from_stored(
    old: Sequence[float], new: Sequence[float], least: float, noise: float, kernels: int
) -> Speed:
    """`noise` is added to the minimum effect."""
    from scipy.stats import mannwhitneyu

    before, after = np.log(old), np.log(new)

    def above(sign: int, level: float) -> float:
        test = mannwhitneyu(sign * after - level, sign * before, alternative="greater")
        return float(test.pvalue)

    ratio = statistics.median(new) / statistics.median(old)
    sign = 1 if ratio > 1 else -1
    if above(sign, math.log1p(least) + noise) < FALSE_ALARMS / kernels:
        return Speed("slower" if sign > 0 else "faster", ratio)
    is_same = sorted(old) == sorted(new) or _is_steady(above, least)
    return Speed("same" if is_same else "inconclusive", ratio)
