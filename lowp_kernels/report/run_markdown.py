"""Write a run of `lowp compare` as Markdown, to paste into a pull request or an issue.

Any text that a user may have chosen stands in a code span, where GitHub does not act on it.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from lowp_kernels.records.record import Run, nothing_measured
from lowp_kernels.report.conclusion import Conclusion
from lowp_kernels.report.markdown import LONGEST, code_span, table_cell
from lowp_kernels.report.rows import Row, describe_case, rows_by_case, unavailable
from lowp_kernels.report.run_table import RunTable, failed_checks, notes_on, tables_of

_MOST_ITEMS = 20  # In any one list, so that the tables keep most of the room.


def _table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _table_head(texts: Sequence[str], figures: Iterable[str]) -> list[str]:
    headings = [_with_name_as_code(heading) for heading in figures]
    return [
        "",
        _table_line([*texts, *headings]),
        "|---" * len(texts) + "|--:" * len(headings) + "|",
    ]


def _with_name_as_code(text: str) -> str:
    """Quote the baseline's name, which follows the space in `vs torch` and in `1.41× torch`."""
    first, _, name = text.partition(" ")
    has_name = name and (first == "vs" or first.endswith("×"))
    return f"{first} {table_cell(name)}" if has_name else text


def _items(texts: Sequence[str]) -> list[str]:
    more = [f"and {len(texts) - _MOST_ITEMS:,} more"] if texts[_MOST_ITEMS:] else []
    return ["", *(f"- {text}" for text in (*texts[:_MOST_ITEMS], *more))] if texts else []


def _faults(run: Run, rows: Sequence[Row]) -> Iterator[str]:
    """Yield what keeps the run from being whole, and then what failed."""
    if not run.complete:
        yield "**Not complete:** the run was interrupted."
    elif not any(row.record.is_measured or row.problem for row in rows):
        yield f"**Error:** {code_span(nothing_measured(run.records))}"
    yield from (f"**Error:** {code_span(problem)}" for problem in run.problems)
    for row in (row for row in rows if row.problem):
        yield f"**Failed:** {code_span(f'{row.kernel} on {row.record.case.id}: {row.problem}')}"
    for row in failed_checks(rows):
        assert row.record.check
        text = f"{row.kernel} on {row.record.case.id}: {row.record.check.reason}"
        yield f"**Fails the check:** {code_span(text)}"


def _summary(conclusion: Conclusion) -> Iterator[str]:
    yield from _table_head(["op", "backend"], conclusion.headings.values())
    for op, kernel, _, cells in conclusion.lines():
        yield _table_line([table_cell(op), table_cell(kernel), *map(_with_name_as_code, cells)])
    yield from ("", " ".join(filter(None, (conclusion.speed_note, conclusion.error_note))))


def _cases(table: RunTable) -> Iterator[str]:
    yield from _table_head(["case", "backend"], table.headings.values())
    for case, lines in table.blocks.items():
        title = ", ".join(filter(None, describe_case(case)))
        for line in lines:
            name = table_cell(line.name) if line.row else f"↳ {table_cell(line.name)}"
            figures = map(_with_name_as_code, table.cells(line))
            yield _table_line([table_cell(title if line is lines[0] else ""), name, *figures])


def _machine(run: Run) -> str:
    cpu, cores = run.machine.get("cpu"), run.machine.get("cores")
    return f"Measured on {code_span(f'{cpu}, {cores} cores')}." if cpu and cores else ""


def run_as_markdown(run: Run) -> str:
    """Write the conclusion, the faults, a summary and the cases, as far as a comment has room."""
    by_case = rows_by_case(run.records, run.baseline)
    rows = [row for of_case in by_case.values() for row in of_case]
    conclusion = Conclusion(rows, quote=code_span)
    absent = [f"{name} is unavailable: {why}" for name, why in unavailable(run.records).items()]
    lines = [
        "## Speed, memory and ULP error",
        "",
        " ".join([*conclusion.sentences(), _machine(run)]),
    ]
    lines += _items(list(_faults(run, rows)))
    has_summary = bool(conclusion.ops) and len(by_case) > 1
    if has_summary:
        lines += _summary(conclusion)
    lines += _items(list(map(code_span, [*absent, *notes_on(rows)])))
    ending = []
    if has_summary:
        lines += ["", f"<details><summary>All {len(by_case):,} cases</summary>"]
        ending = ["", "</details>"]
    lines += [line for table in tables_of(by_case) for line in _cases(table)]
    fitting = sum(end <= LONGEST for end in accumulate(len(line) + 1 for line in lines))
    if lines[fitting:]:
        lines[fitting:] = ["", "The rest does not fit here: `--json` and `--html` hold every case."]
    return "\n".join([*lines, *ending, ""])
