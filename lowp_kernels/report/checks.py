"""The checks of `lowp check`: in the terminal, as JSON, and for the site."""

import json
import signal
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rich.console import Console

from lowp_kernels.checking.tasks.run import Submission
from lowp_kernels.checking.verdict import Check
from lowp_kernels.records.lowp_format import FORMAT_VERSION, strict
from lowp_kernels.report.detail import DAMAGED, picture_of
from lowp_kernels.report.terminal import make_table
from lowp_kernels.support.console import make_console
from lowp_kernels.support.files import write_atomically
from lowp_kernels.support.names import format_ratio, format_seconds, plain, short_paths
from lowp_kernels.support.status import BAD_USAGE, FAILED, INTERRUPTED, say

_STYLES = {"passed": "", "failed": "bold red", "unjudged": "yellow"}


@dataclass
class SolutionCheck(Check):
    task: str | None = None
    solution: str = ""

    @property
    def speedup(self) -> float | None:
        mine, theirs = self.seconds, self.reference_seconds
        return theirs / mine if mine and theirs else None

    @property
    def cells(self) -> list[str]:
        """Under the last of `CheckReport.headings`."""
        errors = [result.error for result in self.results.values() if result.error]
        cells = [format_seconds(self.seconds) if self.seconds else "", format_ratio(self.speedup)]
        if not errors:
            return [*cells, "", "", ""]
        largest, rms = max(x.largest for x in errors), max(x.rms for x in errors)
        bias = max((x.bias for x in errors), key=abs)
        return [*cells, f"{largest:.3g}", f"{rms:.2f}", f"{bias:+.2f}"]

    @property
    def account(self) -> str:
        return "\n".join(map(plain, str(self).split("\n")))

    @property
    def has_more_to_say(self) -> bool:
        return not self.passed or any((*self.notes, *(x.message for x in self.results.values())))

    def pictures(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Of each result that failed."""
        for name, result in self.results.items():
            with suppress(*DAMAGED):
                yield plain(name), asdict(picture_of(result.detail or {}))

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self, dict_factory=lambda pairs: {key: strict(x) for key, x in pairs})
        del fields["counterexample"]
        verdict = {"status": self.status, "passed": self.passed, "speedup": self.speedup}
        return {"task": self.task, "solution": self.solution} | verdict | fields


@dataclass
class CheckReport:
    dtype: str
    set: Mapping[str, Any]
    complete: bool = False
    checks: list[SolutionCheck] = field(default_factory=list)

    headings = "solution", "verdict", "time", "vs eager", "largest", "RMS", "bias"

    @property
    def named(self) -> list[tuple[str, SolutionCheck]]:
        names = short_paths([check.solution for check in self.checks])
        return list(zip(map(plain, names), self.checks, strict=True))

    @property
    def counts(self) -> str:
        counts = Counter(check.status for check in self.checks)
        return ", ".join(f"{counts[status]} {status}" for status in _STYLES if counts[status])

    def as_json(self) -> str:
        fields = vars(self) | {"checks": [check.as_json() for check in self.checks]}
        return json.dumps({"format": FORMAT_VERSION, **fields}, indent=1, default=repr) + "\n"


def _print_table(console: Console, report: CheckReport) -> None:
    table = make_table(report.headings, 2)
    for name, check in report.named:
        table.add_row(name, check.status, *check.cells, style=_STYLES[check.status])
    console.print(table)
    console.print("Errors are in units of rounding noise.", style="dim")
    for name, check in report.named:
        if check.has_more_to_say:
            console.print(f"\n{name}: {check.account}", soft_wrap=True)
    console.print(f"\n{report.counts}")


def publish_checks(
    checks: Iterable[tuple[Submission, Check]], report: CheckReport, path: Path | None
) -> int:
    """Runs them, and returns the exit status. After Ctrl-C, those so far are shown and written."""
    found = report.checks
    try:
        for x, check in checks:
            task = str(x.task) if x.task else None
            found.append(SolutionCheck(**vars(check), task=task, solution=str(x.solution)))
        report.complete = True
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        if path and found:
            write_atomically(path, report.as_json())
            say(f"wrote {path}")
    finally:
        if len(found) > 1:
            _print_table(make_console(), report)
        elif found and found[0].problem:
            say(f"error: {found[0].problem}")
        elif found:
            make_console().print(found[0].account, soft_wrap=True)
    statuses = {check.status for check in found}
    if not report.complete:
        return INTERRUPTED
    return BAD_USAGE if "unjudged" in statuses else FAILED if "failed" in statuses else 0
