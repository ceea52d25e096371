"""The figures and words that the terminal and the page both show."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lowp_kernels.measure.case import Case, format_value
from lowp_kernels.measure.record import Record

PEER = "torch"


def plain(text: str) -> str:
    """Other people's text, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def format_seconds(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:#.3g}".rstrip(".") + f" {unit}"
    return f"{seconds:.2f} s"


def format_ulp(ulp: float) -> str:
    if ulp >= 1e5:
        return f"{ulp:.1e}"
    return f"{ulp:.3f}" if ulp < 10 else f"{ulp:.1f}"


def format_ratio(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.{3 if ratio < 0.1 else 2 if ratio < 10 else 1}f}×"


def describe_case(case: Case) -> tuple[str, str, str]:
    """What is computed, on which shape, and under which conditions."""
    options = dict(case.options)
    result = f"→{options.pop('dtype')}" if "dtype" in options else ""
    pairs = [f"{name}={format_value(value)}" for name, value in options.items()]
    conditions = [case.input, "1 thread" if case.threads == "1" else f"{case.threads} threads"]
    if case.layout != "contiguous":
        conditions.append("channels-last")
    shape = "×".join(map(str, case.shape)) or "0-d"
    return f"{case.op} {case.dtype}{result}", " ".join([shape, *pairs]), ", ".join(conditions)


@dataclass(frozen=True)
class Row:
    record: Record
    speedup: float | None
    """The peer's time over this one's, in the same rounds."""

    @property
    def kernel(self) -> str:
        """The backend, and the class where that is not its usual one."""
        record = self.record
        return plain(record.backend) + (" fast" if record.accuracy == "fast" else "")

    @property
    def cells(self) -> list[str]:
        """Time, interval, speed-up, share of copy, max ULP, misrounded."""
        record, error = self.record, self.record.error
        if record.seconds is None or record.interval is None or error is None:
            return [record.status, "", "", "", "", ""]
        low, high = record.interval
        share = record.bandwidth_share
        return [
            format_seconds(record.seconds),
            f"±{max(record.seconds - low, high - record.seconds) / record.seconds:.0%}",
            format_ratio(self.speedup),
            "" if share is None else f"{share:.0%}",
            format_ulp(error.max_ulp),
            f"{error.misrounded:,}",
        ]

    @property
    def problem(self) -> str | None:
        """What makes this row fail the run."""
        record, error = self.record, self.record.error
        if not record.failed:
            return None
        if error is None or record.promise is None:
            return plain(f"{record.status}: {record.reason}")
        if "exact" in record.promise:
            return f"broken promise: exact, but {error.misrounded:,} misrounded"
        bounds = (
            f"{k} ≤ {v:g}, measured {getattr(error, k):.7g}" for k, v in record.promise.items()
        )
        return f"broken promise: {'; '.join(bounds)}"


def rows_by_case(records: Iterable[Record]) -> dict[Case, list[Row]]:
    """Unavailable backends are left out: one note serves for all their rows."""
    grouped: dict[Case, list[Record]] = {}
    for record in records:
        if record.status != "unavailable":
            grouped.setdefault(record.case, []).append(record)
    rows = {}
    for case, group in grouped.items():
        peer = next((record.seconds for record in group if record.backend == PEER), None)
        rows[case] = [Row(r, peer / r.seconds if peer and r.seconds else None) for r in group]
    return rows


def unavailable(records: Iterable[Record]) -> dict[str, str]:
    return {plain(r.backend): plain(r.reason or "") for r in records if r.status == "unavailable"}


SUMMARY_HEADINGS = ("op", "backend", "cases", f"vs {PEER}", "slowest", "max ULP", "inexact cases")


def summarise(rows: Iterable[Row]) -> list[Sequence[str]]:
    """One line per op and kernel. Speed-ups are over normal data, which the large cases use."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        if row.record.error:
            groups.setdefault((row.record.case.op, row.kernel), []).append(row)
    lines: list[Sequence[str]] = []
    for (op, kernel), group in sorted(groups.items()):
        errors = [row.record.error for row in group if row.record.error]
        ratios = [row.speedup for row in group if row.speedup and row.record.case.input == "normal"]
        lines.append(
            (
                op,
                kernel,
                str(len(group)),
                format_ratio(statistics.geometric_mean(ratios) if ratios else None),
                format_ratio(min(ratios, default=None)),
                format_ulp(max(error.max_ulp for error in errors)),
                str(sum(error.misrounded > 0 for error in errors)),
            )
        )
    return lines
