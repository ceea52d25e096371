"""Whether a kernel's error rose: by any amount, or by more than another order of sums explains.

These are the rules `any` and `significant`. A finding's `trade` is the key and the value with which
an `accept` entry in the settings would let it pass. A record's `error` holds its highest figures,
and `least` its lowest, or None if the kernel gives the same bits on every call. A `Cause` says
whether a rise is `chance`, a real `loss` of accuracy, or `unknown`.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from lowp_kernels.accuracy.figures import FIGURES, ULP_TOLERANCE, ErrorFigures
from lowp_kernels.records.record import Figures, Record
from lowp_kernels.regression import chance
from lowp_kernels.regression.chance import Cause, significant_rise
from lowp_kernels.regression.finding import Finding
from lowp_kernels.support.names import format_change

_NAMES = dict(
    zip(FIGURES, ("max ULP", "scaled ULP", "misrounded", "special mismatches"), strict=True)
)
_WORDS = {"chance": "this is chance", "loss": "this is a loss", "unknown": "this may be a loss"}


def spread_of(record: Figures, figure: str) -> tuple[float, float]:
    """Give the lowest and the highest value that a figure had, over a kernel's calls."""
    return getattr(record.least or record.error, figure), getattr(record.error, figure)


def _exceeds(figure: str, old: tuple[float, float], new: tuple[float, float], varies: bool) -> bool:
    """Say whether the new (lowest, highest) pair of a figure is above the old.

    `varies` is whether the old kernel's bits vary from call to call. The margin is then the width
    of its spread. The new lowest must pass the old highest by one margin, or the new highest by
    three, a rough allowance for one unlucky call.
    """
    margin = ULP_TOLERANCE * 0.99  # So that a rise of just the tolerance counts.
    if varies and figure != "special_mismatches":
        # A dozen calls can miss the ends of a spread, so its width counts as at least 1, and for a
        # count n at least 2√n, which is two standard deviations of a Poisson count.
        by_chance = 2 * math.sqrt(old[1]) if figure == "misrounded" else 0
        margin = max(old[1] - old[0], by_chance, 1) if old[1] < math.inf else 0
    elif varies:
        margin = old[1] - old[0]
    return new[0] > old[1] + margin or new[1] > old[1] + 3 * margin


def _figure_findings(old: Figures, new: Figures) -> Iterator[Finding]:
    """Compare the largest errors and the counts, where any rise is a finding."""
    varies = old.least is not None
    max_ulps = spread_of(old, "max_ulp"), spread_of(new, "max_ulp")
    for figure, name in _NAMES.items():
        before, after = spread_of(old, figure), spread_of(new, figure)
        if figure == "scaled_ulp" and (before, after) == max_ulps:
            continue  # It would only repeat max ULP.
        text = f"{name} {format_change(before[1], after[1])}"
        if _exceeds(figure, before, after, varies):
            yield Finding("error", "worse", text, (figure, after[1]))
        # A kernel that has begun to vary must not count as better for one lucky call.
        elif _exceeds(figure, after, before, varies or new.least is not None):
            yield Finding("error", "better", text)


def _effect(rise: float) -> Literal["worse", "better"]:
    return "worse" if rise > 0 else "better"


def _any_change(old: ErrorFigures, new: ErrorFigures, plain: Sequence[Finding]) -> list[Finding]:
    """Add the findings on the RMS and the bias to `plain`, which are from `_figure_findings`."""
    findings = []
    if rise := significant_rise("rms_ulp", old, new):
        text = f"RMS ULP {format_change(old.rms_ulp, new.rms_ulp)}"
        findings.append(Finding("error", _effect(rise), text, ("rms_ulp", new.rms_ulp)))
    if rise := significant_rise("bias_ulp", old, new):
        text = f"bias {format_change(old.bias_ulp, new.bias_ulp)} ULP"
        findings.append(Finding("error", _effect(rise), text, ("bias_ulp", abs(new.bias_ulp))))
    # Where a plain figure rose, these become notes, so that accepting that one figure is enough.
    if any(finding.effect == "worse" for finding in plain):
        findings = [replace(finding, effect="note", trade=None) for finding in findings]
    return [*plain, *findings]


def _is_special(finding: Finding) -> bool:
    """Say whether a finding is a wrong NaN or infinity, which is never put down to chance."""
    return finding.text.startswith(_NAMES["special_mismatches"])


def _reversed(change: str) -> str:
    """Turn "a → b" into "b → a"."""
    return re.sub(r"(\S+) → (\S+)", r"\2 → \1", change)


def _significant_change(
    old: ErrorFigures, new: ErrorFigures, rises: Sequence[Finding], cause: Cause
) -> Iterator[Finding]:
    """Judge under `error = "significant"`, where only a rise that is shown to be chance passes."""
    risen = ", ".join(finding.text for finding in rises)
    explained = f"{_WORDS[cause.kind]}: {cause.evidence}"
    # A shown loss fails even where no figure in ULPs rose, as results near zero can dominate those.
    if cause.kind == "loss" or (rises and cause.kind == "unknown"):
        value = abs(getattr(new, cause.figure))
        yield from (replace(finding, effect="note", trade=None) for finding in rises)
        is_shown = cause.kind == "loss"  # An unproved rise fails too, but is no step in a history.
        yield Finding("error", "worse", explained, (cause.figure, value), is_shown=is_shown)
    # A gain is a loss when the old and the new are swapped.
    elif (gain := chance.from_stored(new, old)).kind == "loss":
        yield Finding("error", "better", _reversed(gain.evidence))
    elif rises:
        yield Finding("error", "note", f"no significant loss: {risen}")
        yield Finding("error", "note", explained)


def result_findings(
    old: Figures, new: Figures, rule: str, cause: Cause | None = None
) -> list[Finding]:
    """Compare one result's figures under the rule `any` or `significant`.

    `cause` is what more inputs showed of a rise. Without it, the stored figures are all there is.
    """
    plain = list(_figure_findings(old, new))
    if not (old.error and new.error and old.error.has_statistics and new.error.has_statistics):
        if rule == "significant" and any(finding.effect == "worse" for finding in plain):
            plain.append(Finding("error", "note", "with no RMS on both sides, any rise counts"))
        return plain
    changes = _any_change(old.error, new.error, plain)
    rises = [x for x in changes if x.effect == "worse" and not _is_special(x)]
    cause = cause or chance.from_stored(old.error, new.error)
    if rule == "significant":
        judged = _significant_change(old.error, new.error, rises, cause)
        return [*filter(_is_special, plain), *judged]
    if rises:
        text = f"{_WORDS[cause.kind]}: {cause.evidence}"
        if cause.kind == "chance" and not any(x.fails for x in plain if _is_special(x)):
            text += ', so `error = "significant"` under [tool.lowp] would pass it'
        changes.append(Finding("error", "note", text))
    return changes


def paired_results(old: Record, new: Record) -> dict[str, tuple[Figures, Figures]]:
    """Pair the figures by result. The name is empty for a lone result, or if names differ."""
    if old.results and new.results and old.results.keys() == new.results.keys():
        return {name: (x, new.results[name]) for name, x in old.results.items()}
    return {"": (old, new)}


def error_findings(
    old: Record, new: Record, rule: str, causes: Mapping[str, Cause] | None = None, where: str = ""
) -> Iterator[Finding]:
    """Compare result by result, so that none hides another's rise. `where` ends each text."""
    is_stochastic = all(x.review and x.review.is_stochastic for x in (old, new))
    for name, pair in paired_results(old, new).items():
        # Stochastic rounding may give either neighbour of the exact value. If nothing else came
        # out, the figures differ only by chance, and the record's `review` judges the bias.
        if is_stochastic and not any(spread_of(x, "misrounded")[1] for x in pair):
            continue
        for x in result_findings(*pair, rule, (causes or {}).get(name)):
            yield replace(x, text=f"{x.text}{name and f' in {name}'}{where}", result=name)
