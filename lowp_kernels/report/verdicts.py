"""Print the comparison of two commits, as lines and not a table, so that ids can be copied."""

from functools import partial

from rich.console import Console
from rich.text import Text

from lowp_kernels.regression.verdict import Comparison
from lowp_kernels.report import comparison as words
from lowp_kernels.support.names import plain

_STYLES = {"Regressed": "red", "Improved": "green", "Accepted": "yellow"}
"""The colours of the sections that are shown whole."""
_MOST_ROWS = 10  # How many verdicts are shown in each section that is not in `_STYLES`.


def print_changes(console: Console, comparison: Comparison, *, every_row: bool = False) -> None:
    """Print the verdicts that have something to say, or with `every_row` all, and the notes."""
    line = partial(console.print, soft_wrap=True)
    line(plain(f"{comparison.old} → {comparison.new}"), style="bold")
    sections = words.sections(comparison)
    if every_row and (rest := [v for v in comparison.having("unchanged") if not v.findings]):
        sections["Unchanged"] = rest
    for title, verdicts in sections.items():
        style = "red" if title == "Not compared" else _STYLES.get(title, "")
        line(f"\n{title}", style=f"bold {style}")
        shown = verdicts if title in _STYLES or every_row else verdicts[:_MOST_ROWS]
        for verdict in shown:
            case, kernel, _, time, ulp = words.cells(verdict)
            line(Text.assemble("  ", (kernel, "bold"), "  ", case))
            for finding, text in zip(verdict.findings, words.findings(verdict), strict=True):
                line(f"      {text}", style="green" if finding.effect == "better" else style)
            if verdict.new and verdict.new.is_measured:
                line(f"      time {time}, max ULP {ulp}", style="dim")
        if hidden := len(verdicts) - len(shown):
            hint = "which --markdown lists, and asv's --no-only-changed"
            line(f"  and {hidden} more, {hint}", style="dim")
    line()
    for note in comparison.notes:
        line(f"note: {plain(note)}")


def print_comparison(console: Console, comparison: Comparison, *, every_row: bool = False) -> None:
    """Print the changes, the settings that would accept them, and whether the gate passed."""
    print_changes(console, comparison, every_row=every_row)
    if settings := words.acceptance(comparison):
        console.print(f"{words.ACCEPT_HINT}\n\n{settings}\n", style="dim", soft_wrap=True)
    headline = words.headline(comparison)
    style = "bold green" if headline == "Passed" else "bold red"
    console.print(f"{headline}: {words.counts(comparison)}.", style=style, soft_wrap=True)
