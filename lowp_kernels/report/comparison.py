"""The words for a comparison of two commits, which the terminal, Markdown and JUnit share."""

import json
import math
from collections import Counter
from collections.abc import Mapping

from lowp_kernels.accuracy.figures import ULP_TOLERANCE
from lowp_kernels.records.record import PEAK_NOISE, Record
from lowp_kernels.regression.finding import TradeValue, worded
from lowp_kernels.regression.settings import PEAK, SLOWDOWN
from lowp_kernels.regression.verdict import OUTCOMES, Comparison, Verdict
from lowp_kernels.report.rows import kernel_name
from lowp_kernels.support.names import format_change, format_number, format_seconds, plain

HEADINGS = ("case", "backend", "what changed", "time", "max ULP")
ACCEPT_HINT = "If a change is deliberate, accept it in pyproject.toml, and fill in the reason:"
_MOST_ENTRIES = 5
"""More `accept` entries than this would bury the verdicts."""


def headline(comparison: Comparison) -> str:
    if not comparison.is_whole:  # There was a problem, or a comparison is missing with no excuse.
        return "Not complete"
    return "Failed" if comparison.having("regressed") else "Passed"


def counts(comparison: Comparison) -> str:
    """Count the verdicts by outcome, as in `1 regressed, 12 unchanged`."""
    tally = Counter(verdict.outcome for verdict in comparison.verdicts)
    listed = [f"{tally[name]} {name}" for name in OUTCOMES if tally[name] and name != "skipped"]
    text = ", ".join(listed) or "nothing was measured"
    times = [verdict.speed.outcome for verdict in comparison.verdicts if verdict.speed]
    if count := times.count("inconclusive"):
        text += f". Times left open: {count} of {len(times)}"
    return text


def sections(comparison: Comparison) -> dict[str, list[Verdict]]:
    """Group the verdicts that have something to say under titles, the gravest first."""
    changes = OUTCOMES[: OUTCOMES.index("unchanged")]
    groups = {outcome.capitalize(): comparison.having(outcome) for outcome in changes}
    unchanged = comparison.having("unchanged")
    groups["Unchanged, within their spread"] = [x for x in unchanged if x.findings]
    return {title: verdicts for title, verdicts in groups.items() if verdicts}


def _time(record: Record | None) -> str:
    return format_seconds(record.seconds) if record and record.seconds else "–"


def _ulp(record: Record | None) -> str:
    if not (record and record.is_measured):
        return "–"
    return format_number(record.error.max_ulp if record.error else math.nan)


def _ulp_change(old: Record | None, new: Record | None) -> str:
    """Write both sides' max ULP, with the digits that a finding about it has, or one if alike."""
    if old and old.error and new and new.error:
        before, after = old.error.max_ulp, new.error.max_ulp
        if abs(after - before) > ULP_TOLERANCE:
            return format_change(before, after)
    return _ulp(new) if _ulp(old) == _ulp(new) else f"{_ulp(old)} → {_ulp(new)}"


def findings(verdict: Verdict) -> list[str]:
    return list(map(plain, worded(verdict.findings)))


def cells(verdict: Verdict) -> list[str]:
    """Give a verdict's row under `HEADINGS`. The old time is shown only if it was compared."""
    old, new, record = verdict.old, verdict.new, verdict.record
    time = _time(new)
    if verdict.speed and old and old.seconds:
        # The ratio is from calls that were timed in turns, so it is steadier than a ratio of the
        # two medians. The new time that is shown is made from it.
        time = f"{_time(old)} → {format_seconds(old.seconds * verdict.speed.ratio)}"
    ulp = _ulp_change(old, new)
    return [plain(record.case.id), kernel_name(record), "\n".join(findings(verdict)), time, ulp]


def _toml_line(key: str, value: object) -> str:
    """Write one line of an `accept` entry. The value of `SLOWDOWN` is in percent."""
    if isinstance(value, float) and key == SLOWDOWN:
        value = math.ceil((100 + value) * 1.05) - 100  # 5% of room, as the next run will differ.
    elif isinstance(value, int) and key == PEAK:
        value += max(value // 20, PEAK_NOISE)
    elif isinstance(value, float):
        return f"{key} = {value:.6f}".rstrip("0").removesuffix(".")
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"


def acceptance(comparison: Comparison) -> str:
    """Write the TOML that would accept the first few regressions, and every new fingerprint.

    A finding's `trade` is the key and value that would let it pass. A kernel with a blocking
    finding that has none, such as a crash, gets no entry, since it would fail anyway.
    """
    entries: list[Mapping[str, object]] = []
    fingerprints: dict[str, None] = {}
    for verdict in comparison.having("regressed", "not compared"):
        blocking = [finding for finding in verdict.findings if finding.blocks]
        can_be_accepted = all(finding.trade for finding in blocking)
        needed_by_result: dict[str, dict[str, TradeValue]] = {}
        for finding in blocking:
            if finding.trade:
                needed_by_result.setdefault(finding.result, {}).update([finding.trade])
        names = {"case": plain(verdict.record.case.id), "backend": plain(verdict.record.kernel)}
        for result, needed in needed_by_result.items():
            if fingerprint := needed.pop("fingerprint", None):
                fingerprints[plain(str(fingerprint))] = None
            if needed and can_be_accepted and len(entries) < _MOST_ENTRIES:
                entries.append({**names, **({"result": plain(result)} if result else {}), **needed})
    if fingerprints:
        entries.insert(0, {"case": "*", "fingerprint": list(fingerprints)})
    bodies = ("\n".join(_toml_line(*item) for item in entry.items()) for entry in entries)
    return "\n\n".join(f'[[tool.lowp.accept]]\n{body}\nreason = ""' for body in bodies)
