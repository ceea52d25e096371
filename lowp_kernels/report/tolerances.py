"""The findings of `pytest --lowp-tolerances`: in the terminal, as JSON, and for the site.

A *line* is a line of a test that compares floats. It is *blind* if a plainly wrong result passes
it. A *gain* of 0.05 multiplies one side of the comparison by 1.05 or 0.95.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from lowp_kernels.records.lowp_format import FORMAT_VERSION, strict
from lowp_kernels.support.names import counted, format_number, format_percent, plain

LOOSE_GAIN = 0.05
"""A line is called loose if this gain passes. It is over six ULPs even in bfloat16."""
_MOST_IN_TERMINAL = 20
"""The lines that the terminal lists: a screenful."""


@dataclass
class Tolerance:
    """A bound of `atol + rtol * |expected|` on each element's error."""

    rtol: float
    atol: float

    def __str__(self) -> str:
        return f"rtol={self.rtol:g}, atol={self.atol:g}"


@dataclass
class Line:
    """What one line lets through. Each figure is the worst over its calls."""

    site: str
    """As `path:line`."""
    calls: int
    max_ulp: float
    """The largest distance between the two sides."""
    sensitivity: float | None
    """The smallest gain that would have failed, or None if none up to 100% would."""
    passes_zeros: bool
    same_array: bool
    passes_wrong_last_row: bool = False
    cannot_fail: bool = False
    blind: bool = False
    """A line that expects zeros passes zeros too, and is not blind for that."""
    probed_calls: int = 0
    """How many calls were repeated with one side spoiled."""
    unmeasured_calls: int = 0
    """How many were only counted, to save time."""
    suggested: dict[str, Tolerance] = field(default_factory=dict)
    """For each format, a tolerance that every call would have passed with room to spare."""

    @property
    def is_loose(self) -> bool:
        return not self.blind and (
            self.passes_wrong_last_row or (self.sensitivity or 0) > LOOSE_GAIN
        )

    @property
    def finding(self) -> str:
        """The worst that can be said of it, in a few words."""
        findings = {
            "both sides are one array": self.same_array,
            "cannot fail": self.cannot_fail,
            "zeros pass": self.blind and self.passes_zeros,
            "any gain passes": self.blind,
            "a wrong last row passes": self.passes_wrong_last_row,
            f"a {LOOSE_GAIN:.0%} gain passes": self.is_loose,
            "expects zeros": self.passes_zeros,
        }
        return next((text for text, holds in findings.items() if holds), "")

    @property
    def rank(self) -> tuple[object, ...]:
        """A key that sorts the worst line first."""
        faults = self.blind, self.same_array, self.cannot_fail, self.passes_wrong_last_row
        path, _, number = self.site.rpartition(":")
        return *(not x for x in faults), -(self.sensitivity or 0), path, len(number), number

    @property
    def cells(self) -> list[str]:
        """The cells under `ToleranceReport.headings`."""
        sensitivity = "none" if self.sensitivity is None else format_percent(self.sensitivity)
        tolerances = "; ".join(f"{name}: {x}" for name, x in self.suggested.items())
        figures = f"{self.calls:,}", format_number(self.max_ulp), sensitivity
        return [plain(self.site), self.finding, *figures, plain(tolerances)]


@dataclass
class UnexaminedLine:
    """A line none of whose calls could be examined."""

    site: str
    calls: int
    reason: str


@dataclass
class ToleranceReport:
    """The file that `--lowp-tolerances-json` writes."""

    comparisons: list[Line]
    """The worst comes first."""
    not_examined: list[UnexaminedLine] = field(default_factory=list)
    tests: int = 0
    """How many ran, and were not skipped."""
    tests_without_comparison: list[str] = field(default_factory=list)
    complete: bool = True

    headings = "line", "finding", "calls", "max ULP", "sensitivity", "would still pass"

    @property
    def counts(self) -> str:
        lines = self.comparisons
        blind, loose = sum(x.blind for x in lines), sum(x.is_loose for x in lines)
        return f"{counted(len(lines), 'line')} examined: {blind:,} blind, {loose:,} loose"

    @property
    def gaps(self) -> str:
        """A sentence on what the findings say nothing about."""
        text = (
            f"{counted(len(self.not_examined), 'line')} not examined. No comparison of floats was "
            f"seen in {len(self.tests_without_comparison):,} of {counted(self.tests, 'test')}."
        )
        if calls := sum(line.unmeasured_calls for line in self.comparisons):
            return f"{text} To save time, {counted(calls, 'call')} in loops went unmeasured."
        return text

    def as_json(self) -> str:
        fields = asdict(self)
        for line in fields["comparisons"]:
            line["max_ulp"] = strict(line["max_ulp"])
            for tolerance in line["suggested"].values():
                tolerance.update({name: strict(x) for name, x in tolerance.items()})
        return json.dumps({"format": FORMAT_VERSION, **fields}, indent=1) + "\n"

    def summary(self, *, in_full: bool) -> Iterator[str]:
        """Yield the text for the terminal, line by line."""
        most = None if in_full else _MOST_IN_TERMINAL
        if self.comparisons:
            rows = [list(self.headings), *(line.cells for line in self.comparisons[:most])]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            for row in rows:
                cells = zip(row, "<<>>><", widths, strict=True)
                yield "  ".join(f"{text:{side}{width}}" for text, side, width in cells).rstrip()
        for line in self.not_examined[:most]:
            yield plain(f"{line.site}  not examined: {line.reason}")
        if more := sum(len(x) - len(x[:most]) for x in (self.comparisons, self.not_examined)):
            yield f"-v lists {counted(more, 'more line')}."
        yield f"{self.counts}. Sensitivity is the smallest gain that would have failed."
        yield self.gaps
        if not self.complete:
            yield "The run was cut short. These are the findings of the tests that it finished."
