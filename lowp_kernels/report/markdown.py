"""Write the comparison of two commits as Markdown, for a comment on a pull request."""

import re

from lowp_kernels.regression.verdict import Comparison
from lowp_kernels.report import comparison as words
from lowp_kernels.support.names import plain

LONGEST = 60_000  # GitHub refuses a comment of more than 65,536 characters.


def _fence(text: str, least: int) -> str:
    """Make a run of backticks that is longer than any in the text."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code_span(text: str) -> str:
    """Put text in a code span, where GitHub leaves mentions, addresses and issue numbers alone."""
    text = plain(text)
    pad = " " if "`" in text else ""
    return f"{_fence(text, 1)}{pad}{text}{pad}{_fence(text, 1)}" if text.strip() else ""


def table_cell(text: str) -> str:
    """Make the cell of a table, with a code span for each line of the text."""
    return "<br>".join(code_span(line).replace("|", "\\|") for line in text.split("\n"))


def as_markdown(comparison: Comparison) -> str:
    """Write the comment, with at most 20 problems, and as many rows as fit, the gravest first."""
    lines = [
        f"## Speed and ULP error: {words.headline(comparison).lower()}",
        "",
        f"{code_span(comparison.old)} → {code_span(comparison.new)}: {words.counts(comparison)}.",
        "",
        *(f"- **Error:** {code_span(problem)}" for problem in comparison.problems[:20]),
        *(f"- {code_span(note)}" for note in comparison.notes),
    ]
    ending = []
    if settings := words.acceptance(comparison):
        fence = _fence(settings, 3)
        ending = ["", words.ACCEPT_HINT, "", f"{fence}toml", settings, fence]
    room = LONGEST - sum(map(len, lines + ending))
    for title, verdicts in words.sections(comparison).items():
        rows = []
        for verdict in verdicts:
            *texts, time, ulp = words.cells(verdict)
            row = f"| {' | '.join(map(table_cell, texts))} | {time} | {ulp} |"
            room -= len(row) + 1
            if room > 0:
                rows.append(row)
        heading = [f"| {' | '.join(words.HEADINGS)} |", "|---|---|---|--:|--:|"]
        table = heading + rows if rows else []
        if len(rows) < len(verdicts):
            table += ["", f"{len(verdicts) - len(rows)} more do not fit here."]
        if title in ("Regressed", "Not compared", "Accepted", "Improved"):
            lines += ["", f"### {title}", "", *table]
        else:
            summary = f"<summary>{title} ({len(verdicts)})</summary>"
            lines += ["", f"<details>{summary}", "", *table, "", "</details>"]
    return re.sub("\n{3,}", "\n\n", "\n".join(lines + ending)).rstrip() + "\n"
