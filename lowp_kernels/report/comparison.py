"""A comparison in words, for the terminal, Markdown and JUnit alike."""

import json
import math
from collections import Counter
from typing import Any

from lowp_kernels.records.record import Record
from lowp_kernels.regression.settings import SLOWDOWN
from lowp_kernels.regression.verdict import OUTCOMES, Comparison, Verdict, trades
from lowp_kernels.report.rows import format_ulp, kernel_name
from lowp_kernels.support.names import format_seconds, plain

HEADINGS = ("case", "backend", "what changed", "time", "max ULP")
_MOST_ENTRIES = 5


def headline(comparison: Comparison) -> str:
    if not comparison.is_whole:
        return "Not complete"
    return "Failed" if comparison.having("regressed") else "Passed"


def counts(comparison: Comparison) -> str:
    found = Counter(verdict.outcome for verdict in comparison.verdicts)
    listed = [f"{found[name]} {name}" for name in OUTCOMES if found[name] and name != "skipped"]
    text = ", ".join(listed) or "nothing was measured"
    times = [verdict.speed.outcome for verdict in comparison.verdicts if verdict.speed]
    if count := times.count("inconclusive"):
        text += f". Times left open: {count} of {len(times)}"
    return text


def sections(comparison: Comparison) -> dict[str, list[Verdict]]:
    """The verdicts that have something to say, the gravest first."""
    found = {
        name.capitalize(): comparison.having(name)
        for name in OUTCOMES[: OUTCOMES.index("unchanged")]
    }
    found["Unchanged, within their spread"] = [
        v for v in comparison.having("unchanged") if v.findings
    ]
    return {title: verdicts for title, verdicts in found.items() if verdicts}


def _time(record: Record | None) -> str:
    return format_seconds(record.seconds) if record and record.seconds else "–"


def _ulp(record: Record | None) -> str:
    if not (record and record.is_measured):
        return "–"
    return format_ulp(record.error.max_ulp if record.error else math.nan)


def findings(verdict: Verdict) -> list[str]:
    return [plain(str(finding)) for finding in verdict.findings]


def cells(verdict: Verdict) -> list[str]:
    """Under `HEADINGS`. Two times stand side by side only where they were compared."""
    old, new, record = verdict.old, verdict.new, verdict.record
    time = _time(new)
    if verdict.speed and old and old.seconds:
        # The ratio is taken round by round, so it is steadier than one of two medians.
        time = f"{_time(old)} → {format_seconds(old.seconds * verdict.speed.ratio)}"
    ulp = _ulp(new) if _ulp(old) == _ulp(new) else f"{_ulp(old)} → {_ulp(new)}"
    return [plain(record.case.id), kernel_name(record), "\n".join(findings(verdict)), time, ulp]


def _toml(key: str, value: Any) -> str:
    if key == SLOWDOWN:
        value = math.ceil((100 + value) * 1.05) - 100  # The next run will not measure the same.
    elif isinstance(value, float):
        return f"{key} = {value:.6f}".rstrip("0").removesuffix(".")
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"


def acceptance(comparison: Comparison) -> str:
    """Settings that would accept the first few regressions, and every new fingerprint."""
    entries: list[dict[str, Any]] = []
    fingerprints: dict[str, None] = {}
    for verdict in comparison.having("regressed", "not compared"):
        is_hopeless = any((x.fails or x.is_owed) and not x.trade for x in verdict.findings)
        names = {"case": plain(verdict.record.case.id), "backend": plain(verdict.record.kernel)}
        for result, needed in trades(verdict).items():
            if fingerprint := needed.pop("fingerprint", None):
                fingerprints[plain(fingerprint)] = None
            if needed and not is_hopeless and len(entries) < _MOST_ENTRIES:
                entries.append(names | ({"result": plain(result)} if result else {}) | needed)
    if fingerprints:
        entries.insert(0, {"case": "*", "fingerprint": list(fingerprints)})
    tables = (
        ["[[tool.lowp.accept]]", *(_toml(*item) for item in entry.items()), 'reason = ""']
        for entry in entries
    )
    return "\n\n".join(map("\n".join, tables))


ACCEPT_HINT = "If a change is deliberate, accept it in pyproject.toml, and fill in the reason:"
