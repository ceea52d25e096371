"""What a comparison comes to: for each op, which kernel is the fastest and which are exact."""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from lowp_kernels.cases.kinds import KINDS
from lowp_kernels.cases.label import Label
from lowp_kernels.report.ranking import Quote, Ranking
from lowp_kernels.report.rows import (
    SPEEDUP,
    Row,
    baselines_of,
    speedup_text,
    usual_baseline,
    versus,
)
from lowp_kernels.support.names import (
    format_bytes,
    format_number,
    format_ratio,
    listing,
    plain,
    some_of,
)


def _timed(rows: Iterable[Row]) -> list[Row]:
    """Pick the rows to rank by: on normally distributed inputs if any, as the rest are small."""
    timed = [row for row in rows if row.record.seconds and not row.record.failed]
    return [row for row in timed if row.record.case.input == "normal"] or timed


def _is_hard(case: Label) -> bool:
    """Say whether a case is a sweep, or has a kind of input that is made to draw out errors."""
    kinds = case.input, *(x for name, x in case.options.items() if name.endswith(".input"))
    return case.is_sweep or any(kind in KINDS and kind != "normal" for kind in kinds)


class KernelSummary:
    """One kernel on all the cases of one op."""

    def __init__(self, rows: Sequence[Row]) -> None:
        errors = [row.record.error for row in rows if row.record.error]
        self.baseline = usual_baseline(timed := _timed(rows))
        """The kernel that its speed-ups are over. Those over any other are left out of the mean."""
        ratios = [row.speedup for row in timed if row.speedup and row.baseline == self.baseline]
        peaks = (row.record.peak_bytes for row in rows)
        self.peak_bytes = max((peak for peak in peaks if peak is not None), default=None)
        self.cases = len(rows)
        self.speedup = statistics.geometric_mean(ratios) if ratios else None
        """The mean speed-up. `slowest` is the least speed-up on any case."""
        self.slowest = min(ratios, default=None)
        self.max_ulp = max((error.max_ulp for error in errors), default=math.nan)
        self.inexact = sum(error.misrounded > 0 for error in errors)
        """How many cases have a misrounded result."""
        self.is_exact = all(row.is_exact for row in rows)
        self.has_failed = any(row.record.failed for row in rows)
        self.verdicts = Counter(row.verdict for row in rows if row.verdict)
        """How often the check gave each verdict. Only a kernel that promised nothing is checked."""
        self.failed_checks = self.verdicts["failed"]

    @property
    def error(self) -> str:
        """Its error in a word, or its max ULP with a mark if it fails a check."""
        if self.has_failed or self.is_exact:
            return "FAILED" if self.has_failed else "exact"
        return (
            f"{format_number(self.max_ulp)}!" if self.failed_checks else format_number(self.max_ulp)
        )

    @property
    def figures(self) -> dict[str, str]:
        """The texts of its line in a summary, by column."""
        counts = sorted(self.verdicts.items())
        others = [f"{count} {status}" for status, count in counts if status != "passed"]
        return {
            "cases": str(self.cases),
            SPEEDUP: format_ratio(self.speedup),
            "slowest": format_ratio(self.slowest),
            "max memory": "" if self.peak_bytes is None else format_bytes(self.peak_bytes),
            "max ULP": format_number(self.max_ulp),
            "inexact cases": str(self.inexact),
            "check": ", ".join(others) or "".join(self.verdicts),
        }


class OpConclusion:
    """The kernels of one op: a summary of each, and their rankings by speed."""

    def __init__(self, rows: Sequence[Row]) -> None:
        by_kernel: dict[str, list[Row]] = {}
        for row in rows:
            by_kernel.setdefault(row.record.kernel, []).append(row)
        self.kernels = {name: KernelSummary(of_kernel) for name, of_kernel in by_kernel.items()}
        self.exact = [name for name, summary in self.kernels.items() if summary.is_exact]
        groups: dict[tuple[str, str], list[Row]] = {}
        for row in (timed := _timed(rows)):
            groups.setdefault((row.record.case.threads, row.record.case.layout), []).append(row)
        self.rankings = {key: Ranking(group) for key, group in groups.items()}
        """By threads and layout."""
        self.overall = Ranking(timed) if timed else None
        self.baselines = baselines_of(timed)
        self.is_timed_on_normal_data = all(row.record.case.input == "normal" for row in timed)
        self.has_hard_inputs = any(row.record.error and _is_hard(row.record.case) for row in rows)

    def fastest_exact(self, ranking: Ranking) -> str | None:
        return next((name for name in ranking.order if name in self.exact), None)

    def remarks(self, ranking: Ranking) -> Iterator[str]:
        """Yield what a reader should know beside the name of the fastest."""
        if ranking.level:
            yield f"level with {listing(map(plain, ranking.level))}"
        if (exact := self.fastest_exact(ranking)) and exact != ranking.fastest:
            yield f"exact: {plain(exact)} {ranking.speed_of(exact)}"
        for name, count in ranking.upsets().most_common(1):
            yield f"{plain(name)} wins {count} of {len(ranking.cases)}"


class Conclusion:
    """The conclusions on all ops.

    The rows may be of several runs, but the timed rows of any one case must be of the same run.
    """

    def __init__(self, rows: Iterable[Row], quote: Quote = plain) -> None:
        self._quote = quote
        groups: dict[str, list[Row]] = {}
        for row in rows:
            if row.record.case.op and (row.record.is_measured or row.record.failed):
                groups.setdefault(row.record.case.op, []).append(row)
        ordered = sorted(groups, key=lambda op: -len({row.record.case for row in groups[op]}))
        self.ops = {op: OpConclusion(groups[op]) for op in ordered}
        """Those with the most cases first."""
        self.kernels = Counter(name for op in self.ops.values() for name in op.kernels)
        """How many ops each kernel has."""
        counts = Counter(name for op in self.ops.values() for name in op.baselines)
        self.baselines = [name for name, _ in counts.most_common()]
        """The kernels that speed-ups are over, the commonest first. There may be none."""
        self.has_hard_inputs = bool(self.ops) and all(x.has_hard_inputs for x in self.ops.values())

    def _figures(self, summary: KernelSummary) -> dict[str, str]:
        if speedup := speedup_text(summary.speedup, summary.baseline, self.baselines):
            return summary.figures | {SPEEDUP: speedup}
        return summary.figures | {SPEEDUP: "", "slowest": ""}

    @cached_property
    def headings(self) -> dict[str, str]:
        """The heading of each column of the summary that has something to show."""
        figures = [self._figures(x) for op in self.ops.values() for x in op.kernels.values()]
        return {
            column: versus(self.baselines) if column == SPEEDUP else column
            for column in (figures[0] if figures else ())
            if any(texts[column] for texts in figures)
        }

    def lines(self) -> Iterator[tuple[str, str, KernelSummary, list[str]]]:
        """Yield each op and kernel, with its summary and its cells under `headings`."""
        for op, of_op in self.ops.items():
            for name, summary in of_op.kernels.items():
                figures = self._figures(summary)
                yield op, name, summary, [figures[column] for column in self.headings]

    @property
    def speed_note(self) -> str:
        """Say what a summary's speed-up is. With no baseline there is none, and no note."""
        if not self.baselines:
            return ""
        over = f" over {self._quote(self.baselines[0])}" if len(self.baselines) == 1 else ""
        is_normal = all(op.is_timed_on_normal_data for op in self.ops.values() if op.baselines)
        cases = "cases with normal data" if is_normal else "timed cases"
        return f"A speed-up{over} is the geometric mean of an op's {cases}."

    @property
    def error_note(self) -> str:
        """Say for which ops hard inputs were measured, if any were."""
        if not (ops := [self._quote(name) for name, x in self.ops.items() if x.has_hard_inputs]):
            return ""
        some = "" if self.has_hard_inputs else f" for {some_of(ops)}"
        return f"Max ULP covers hard inputs too{some}."

    @property
    def configurations(self) -> list[tuple[str, str]]:
        """The (threads, layout) pairs that were timed: contiguous first, then by thread count."""
        keys = {key for op in self.ops.values() for key in op.rankings}

        def order(key: tuple[str, str]) -> tuple[bool, str, float]:
            threads, layout = key
            return layout != "contiguous", layout, int(threads) if threads.isdigit() else math.inf

        return sorted(keys, key=order)

    def _names(self, kernels: Collection[str]) -> str:
        return listing(map(self._quote, kernels))

    def _on_speed(self) -> Iterator[str]:
        """Yield the sentences on which kernel is fastest, for the ops that have two or more."""
        ranked = {op: x.overall for op, x in self.ops.items() if x.overall and x.overall.order[1:]}
        if len(ranked) == 1:
            ((op, ranking),) = ranked.items()
            name = ranking.fastest
            if ranking.level:
                names = self._names([name, *ranking.level])
                yield f"On {self._quote(op)}, {names} are too close to call on speed."
            else:
                speed = ranking.speed_of(name, quote=self._quote)
                yield f"On {self._quote(op)}, {self._quote(name)} is the fastest, at {speed}."
        elif wins := Counter(x.fastest for x in ranked.values() if not x.level).most_common():
            parts = [f"{self._quote(name)} on {count}" for name, count in wins]
            parts[0] = (
                f"{self._quote(wins[0][0])} is the fastest on {wins[0][1]} of {len(ranked)} ops"
            )
            level = sum(bool(x.level) for x in ranked.values())
            yield listing(parts) + (f", with {level} too close to call." if level else ".")
            ahead = Counter(
                (best, ranking.baselines[best] or "")
                for op, ranking in ranked.items()
                if (best := self.ops[op].fastest_exact(ranking))
                and ranking.is_ahead_of_baseline(best)
            )
            for (name, baseline), count in ahead.most_common(1):
                # Otherwise the sentence before has said as much.
                if count > dict(wins).get(name, 0):
                    name, baseline = self._quote(name), self._quote(baseline)
                    yield f"{name} is both exact and faster than {baseline} on {count}."
        elif ranked:
            yield f"On all {len(ranked)} ops, the fastest kernels are too close to call."

    def count_ops(self, attribute: str) -> Counter[str]:
        """Count for each kernel the ops for which this attribute of its summary is true."""
        summaries = (item for op in self.ops.values() for item in op.kernels.items())
        return Counter(name for name, summary in summaries if getattr(summary, attribute))

    def _in_some_ops(self, counts: Counter[str], verb: str, rest: str) -> str:
        """Make a sentence such as "a fails the check in 2 of 5 ops and b in 1 of 3"."""
        if len(self.ops) == 1:
            return f"{self._names(counts)} {verb if len(counts) > 1 else f'{verb}s'} {rest}."
        (first, count), *others = counts.most_common()
        parts = [f"{self._quote(first)} {verb}s {rest} in {count} of {self.kernels[first]} ops"]
        parts += [f"{self._quote(name)} in {n} of {self.kernels[name]}" for name, n in others]
        return f"{listing(parts)}."

    def _on_error(self) -> Iterator[str]:
        exact = [name for name, n in self.count_ops("is_exact").items() if n == self.kernels[name]]
        if exact:
            verb = "are" if exact[1:] else "is"
            yield f"{self._names(exact)} {verb} exact on every case measured."
        if inexact := self.count_ops("inexact"):
            results = "some results" if len(self.ops) == 1 else "results"
            yield self._in_some_ops(inexact, "misround", results)
        if failing := self.count_ops("failed_checks"):
            yield self._in_some_ops(failing, "fail", "the check")

    def sentences(self) -> list[str]:
        """Give one paragraph on speed, and one on error."""
        return list(filter(None, map(" ".join, (self._on_speed(), self._on_error()))))
