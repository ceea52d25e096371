"""Whether a kernel's error rose: by any amount, or by more than another order of sums explains."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from lowp_kernels.accuracy.error import FIGURES, ULP_TOLERANCE
from lowp_kernels.accuracy.statistics import ErrorStatistics
from lowp_kernels.records.record import Figures, Record
from lowp_kernels.regression.finding import Finding, show_change

_NAMES = dict(
    zip(FIGURES, ("max ULP", "scaled ULP", "misrounded", "special mismatches"), strict=True)
)
_SIGMAS = 4
_MORE_VARIANCE, _MORE_EXCESS = 0.2, 1.5
"""The error's variance may rise by this share of rounding's, or its part beyond rounding by this
factor in RMS."""
_MORE_BIAS, _MORE_PEAK, _MORE_PEAK_OF_FEW = 0.1, 3, 32


def spread_of(record: Figures, figure: str) -> tuple[float, float]:
    return getattr(record.least or record.error, figure), getattr(record.error, figure)


def _exceeds(figure: str, old: tuple[float, float], new: tuple[float, float], varies: bool) -> bool:
    """Whether the second spread is above the first. `varies` is of the first one's bits."""
    margin = ULP_TOLERANCE * 0.99
    if varies and figure != "special_mismatches":
        # A dozen calls can miss the ends of a spread, so it counts as at least a unit wide, and
        # for a count at least as wide as chance makes it.
        chance = 2 * math.sqrt(old[1]) if figure == "misrounded" else 0
        margin = max(old[1] - old[0], chance, 1) if old[1] < math.inf else 0
    elif varies:
        margin = old[1] - old[0]
    return new[0] > old[1] + margin or new[1] > old[1] + 3 * margin


def _figure_findings(old: Figures, new: Figures) -> Iterator[Finding]:
    varies, plain = old.least is not None, (spread_of(old, "max_ulp"), spread_of(new, "max_ulp"))
    for figure, name in _NAMES.items():
        before, after = spread_of(old, figure), spread_of(new, figure)
        if figure == "scaled_ulp" and (before, after) == plain:
            continue
        text = f"{name} {show_change(before[1], after[1])}"
        if _exceeds(figure, before, after, varies):
            yield Finding("error", "worse", text, (figure, after[1]))
        elif _exceeds(figure, after, before, varies or new.least is not None):
            yield Finding("error", "better", text)


def _rise(figure: str, old: ErrorStatistics, new: ErrorStatistics) -> float:
    """That of the figure's magnitude if it is beyond chance, and otherwise zero."""
    change = abs(getattr(new, figure)) - abs(getattr(old, figure))
    chance = _SIGMAS * math.hypot(*(getattr(x, f"{figure}_se") for x in (old, new)))
    is_known = not (old.are_few or new.are_few)
    return change if is_known and abs(change) > chance + ULP_TOLERANCE else 0


def _effect(rise: float) -> Literal["worse", "better"]:
    return "worse" if rise > 0 else "better"


def _bias_findings(old: ErrorStatistics, new: ErrorStatistics, least: float) -> Iterator[Finding]:
    if abs(rise := _rise("bias_ulp", old, new)) > least:
        text = f"bias {show_change(old.bias_ulp, new.bias_ulp, 2)} ULP"
        yield Finding("error", _effect(rise), text, ("bias_ulp", abs(new.bias_ulp)))


def _any_change(
    old: ErrorStatistics, new: ErrorStatistics, plain: Sequence[Finding]
) -> Iterator[Finding]:
    found = list(_bias_findings(old, new, 0))
    if rise := _rise("rms_ulp", old, new):
        text = f"RMS ULP {show_change(old.rms_ulp, new.rms_ulp, 3)}"
        found.insert(0, Finding("error", _effect(rise), text, ("rms_ulp", new.rms_ulp)))
    yield from plain
    # Where another figure rose, what accepts that one accepts the change.
    is_decided = any(finding.effect == "worse" for finding in plain)
    yield from (replace(x, effect="note", trade=None) if is_decided else x for x in found)


def _has_more_noise(old: ErrorStatistics, new: ErrorStatistics) -> bool:
    allowed = max(_MORE_VARIANCE, (_MORE_EXCESS**2 - 1) * (old.rms_ratio**2 - 1))
    return new.rms_ratio**2 > old.rms_ratio**2 + allowed


def _has_higher_peak(old: ErrorStatistics, new: ErrorStatistics) -> bool:
    return new.max_ratio > (_MORE_PEAK_OF_FEW if new.are_few else _MORE_PEAK) * max(
        old.max_ratio, 1
    )


def _significant_change(
    old: ErrorStatistics, new: ErrorStatistics, plain: Sequence[Finding], max_ulp: float
) -> Iterator[Finding]:
    found = [x for x in plain if x.text.startswith(_NAMES["special_mismatches"])]
    rise, is_noisier = _rise("rms_ratio", old, new), _has_more_noise(old, new)
    noise = f"RMS error {show_change(old.rms_ratio, new.rms_ratio, 3)} times rounding's"
    if rise and (is_noisier or _has_more_noise(new, old)):
        found.append(Finding("error", _effect(rise), noise, ("rms_ulp", new.rms_ulp)))
    if _has_higher_peak(old, new) or _has_higher_peak(new, old):
        text = f"largest error {show_change(old.max_ratio, new.max_ratio, 3)} times rounding's"
        effect = _effect(new.max_ratio - old.max_ratio)
        found.append(Finding("error", effect, text, ("max_ulp", max_ulp)))
    found += _bias_findings(old, new, _MORE_BIAS * max(1, old.rms_ratio, new.rms_ratio))
    yield from found
    if any(finding.effect == "worse" for finding in found):
        return
    if is_noisier:
        yield Finding("error", "inconclusive", f"{noise}, from too few elements to tell")
    elif rose := [finding.text for finding in plain if finding.effect == "worse"]:
        yield Finding("error", "note", f"no significant loss: {', '.join(rose)}")


def result_findings(old: Figures, new: Figures, rule: str) -> list[Finding]:
    """`rule` is `any` or `significant`."""
    plain = list(_figure_findings(old, new))
    if not (old.statistics and new.statistics):
        if rule == "significant" and any(finding.effect == "worse" for finding in plain):
            plain.append(Finding("error", "note", "with no RMS on both sides, any rise counts"))
        return plain
    if rule == "any":
        return list(_any_change(old.statistics, new.statistics, plain))
    max_ulp = spread_of(new, "max_ulp")[1]
    return list(_significant_change(old.statistics, new.statistics, plain, max_ulp))


def error_findings(old: Record, new: Record, rule: str, where: str = "") -> Iterator[Finding]:
    """Result by result, so that one with a large error cannot hide another that gets worse."""
    pairs: dict[str, tuple[Figures, Figures]] = {"": (old, new)}
    if old.results and new.results and old.results.keys() == new.results.keys():
        pairs = {name: (x, new.results[name]) for name, x in old.results.items()}
    is_stochastic = all(x.review and x.review.is_stochastic for x in (old, new))
    for name, pair in pairs.items():
        # Between an exact value's neighbours the figures are a matter of chance, but for the bias.
        if is_stochastic and not any(spread_of(x, "misrounded")[1] for x in pair):
            continue
        for x in result_findings(*pair, rule):
            yield replace(x, text=f"{x.text}{name and f' in {name}'}{where}", result=name)
