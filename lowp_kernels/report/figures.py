"""A result's figures as the site shows them: as numbers to sort and plot by, and as text.

Max ULP says little of a kernel that is not exact, since it is huge wherever terms cancel: a sound
layer norm can be 16,568 ULPs off. So such a kernel's error is given by the first of these
*measures* that was taken: its largest error in units of noise, that error over the largest of
correct rounding, and only then max ULP.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.records.record import Figures
from lowp_kernels.report.overview import Cell
from lowp_kernels.report.rows import SPEEDUP, Row, error_figures, statistics_cells
from lowp_kernels.support.names import format_number

_UNITS = {"noise": " noise", "ratio": "× rounding", "ulp": " ULP"}
"""What follows a figure of each measure, the most telling measure first."""
_VERDICTS = {"failed": "fails the check", "unjudged": "not judged"}


@dataclass(frozen=True)
class Brief:
    """The error of one result or of several, in a word or a figure."""

    text: str
    rank: float = math.nan
    """A number to sort by: 0 if exact, and infinite for a failure."""
    tone: str = ""
    """The class of its style: `better` if exact, `worse` if it fails, and `faint` if unknown."""
    verdict: str = ""
    """What is wrong with it, if anything."""


def _measures(error: ErrorFigures) -> dict[str, float]:
    """Give the error by each measure, or NaN where that was not taken."""
    if error.misrounded == 0:
        return {"noise": 0, "ratio": 0, "ulp": error.max_ulp}
    if error.max_ulp == math.inf:  # The other measures cover only the finite elements.
        return dict.fromkeys(_UNITS, math.inf)
    return {"noise": error.largest, "ratio": error.max_ratio, "ulp": error.max_ulp}


def _worst(errors: Sequence[ErrorFigures]) -> tuple[str, float]:
    """Word the worst of these errors by the best measure that all have, and give its value."""
    if errors and all(error.misrounded == 0 for error in errors):
        return "exact", 0
    if any(error.special_mismatches > 0 for error in errors):
        return "wrong NaN or ∞", math.inf
    measured = list(map(_measures, errors))
    for measure, unit in _UNITS.items():
        if measured and all(values[measure] >= 0 for values in measured):
            worst = max(values[measure] for values in measured)
            return format_number(worst) + unit, worst
    return "unknown", math.nan


def error_in_brief(rows: Sequence[Row]) -> Brief:
    """Sum up the error of one kernel on these cases by the worst of them."""
    records = [row.record for row in rows]
    if stopped := next((x for x in records if x.failed and not x.is_measured), None):
        return Brief(stopped.status, math.inf, "worse")
    if not (records := [record for record in records if record.is_measured]):
        return Brief(rows[0].record.status, tone="faint")
    # A result with no error figures makes the whole unknown. A sweep has only ULPs, so it gives
    # the figure only if the other cases are exact.
    errors = [(record.error or ErrorFigures(), record.case.is_sweep) for record in records]
    inexact = [error for error, is_sweep in errors if error.misrounded != 0 and not is_sweep]
    text, rank = _worst(inexact or [error for error, _ in errors])
    verdicts = {row.verdict for row in rows}
    if any(record.failed for record in records):
        return Brief(text, math.inf, "worse", "fails")
    if "failed" in verdicts:
        return Brief(text, math.inf, "worse", _VERDICTS["failed"])
    tone = {"exact": "better", "unknown": "faint"}.get(text, "")
    return Brief(text, rank, tone, _VERDICTS["unjudged"] if "unjudged" in verdicts else "")


def _known(values: Mapping[str, object]) -> dict[str, object]:
    """Leave out None, NaN, False and empty text, which the page's scripts take as absent."""
    return {k: x for k, x in values.items() if x == x and x is not False and x not in (None, "")}


def _error_texts(figures: Figures, *, in_full: bool) -> dict[str, object]:
    if figures.error is None:
        return {}
    texts = error_figures(figures.error)
    rms, bias = statistics_cells(figures) if in_full else ("", "")
    return {"ulp": texts["max ULP"], "misrounded": texts["misrounded"], "rms": rms, "bias": bias}


def row_data(row: Row, older_run: str = "", *, in_full: bool = False) -> dict[str, object]:
    """Give what a row of a table needs. `in_full` adds the columns of a case's own page."""
    record, brief, figures = row.record, error_in_brief([row]), row.figures
    texts = {
        "seconds": record.seconds and figures["time"],
        "olderRun": older_run and f"at {older_run}",
        "speedup": figures[SPEEDUP],
        "memory": figures["memory"],
        "error": brief.text,
        # Only a kernel whose bits vary from call to call has `least`.
        "verdict": ", ".join(filter(None, (brief.verdict, "varies" if record.least else ""))),
        **_error_texts(record, in_full=in_full),
    }
    if in_full:
        texts |= {"spread": figures["95%"], "bandwidth": figures["% of bandwidth"]}
    names = {"kernel": record.kernel, "backend": record.backend, "baseline": row.baseline}
    return _known({**names, "error": brief.rank, "tone": brief.tone, "texts": _known(texts)})


def cell_data(cell: Cell, older_run: str) -> dict[str, object]:
    """Give a row of the table of cases, with the numbers that it is sorted and plotted by."""
    record = cell.row.record
    numbers = {
        "seconds": record.seconds,
        "speedup": cell.row.speedup,
        "memory": record.peak_bytes,
        "traffic": record.traffic,
        "flops": record.flops,
        **(_measures(record.error) if record.error else {}),
        "misrounded": record.error and record.error.misrounded,
        "exact": cell.row.is_exact,
        "best": cell.is_best,
        "isAbsent": not (record.is_measured or record.failed),
    }
    return row_data(cell.row, older_run) | _known(numbers)


def result_texts(result: Figures) -> dict[str, object]:
    """Word the error of one of an op's several results."""
    text, _ = _worst([result.error] if result.error else [])
    return {"error": text, **_error_texts(result, in_full=True)}
