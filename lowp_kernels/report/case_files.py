"""Write the data of the cases: a list of all for the site's page, and a file for each one's own.

templates/scripts/case.js loads a file when its case is opened. It is a script and not JSON, since a
page that is opened from disk may not fetch. A *series* is one kernel's history on one case, over
*points*, which are commits or runs.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.cases.label import Label
from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.record import Record
from lowp_kernels.records.store import Point
from lowp_kernels.report.detail import explain
from lowp_kernels.report.figures import cell_data, result_texts, row_data
from lowp_kernels.report.overview import Cell, Overview
from lowp_kernels.report.rows import Row
from lowp_kernels.report.sweeps import describe_sweep
from lowp_kernels.support.names import format_number, plain


def case_list(view: Overview) -> list[dict[str, object]]:
    """Describe each case, with its latest results, for the table and the plots."""
    return [
        {
            **{key: text for key, text in vars(view.names[case]).items() if key != "page"},
            "id": case.id,
            "file": view.file_of(case),
            "isSweep": case.is_sweep,
            "results": [cell_data(cell, view.older_run(cell)) for cell in cells],
        }
        for case, cells in view.cases.items()
    ]


def _shortened(values: Array, digits: int) -> list[float]:
    """Round to significant digits. Most values repeat, so each distinct one is rounded once."""
    distinct, places = np.unique(values, return_inverse=True)
    return np.array([float(f"{x:.{digits}g}") for x in distinct.tolist()])[places].tolist()


def _why_no_error(record: Record) -> str | None:
    if record.is_measured and not record.error:
        return "Its error is unknown: this result holds a time alone."
    return record.reason and plain(f"{record.status}: {record.reason}")


def _in_noise(error: ErrorFigures | None) -> list[str]:
    """Word the figures in units of noise, if a check has measured them."""
    if not (error and error.rms >= 0):
        return []
    largest, rms = format_number(error.largest), format_number(error.rms)
    bias = format_number(error.bias, signed=True)
    return [f"in units of noise, the largest error is {largest}, the RMS {rms} and the bias {bias}"]


def _record_data(row: Row, point: Point, older_run: str = "") -> dict[str, object]:
    record = row.record
    explanation, sweep = explain(record, point.revision), describe_sweep(record)
    results = (record.results or {}).items()
    return {
        **row_data(row, older_run, in_full=True),
        "results": [{"name": plain(name), "texts": result_texts(x)} for name, x in results],
        "problem": row.problem,
        "remarks": [*_in_noise(record.error), *row.remarks],
        "reason": _why_no_error(record),
        "varies": record.least is not None,  # Only a kernel whose bits vary by call has `least`.
        "where": explanation and asdict(explanation),
        "sweep": sweep and asdict(sweep),
    }


def _series_data(view: Overview, cell: Cell) -> dict[str, object]:
    """Describe one kernel on one case. Its lists have a number, or NaN, for each point in time."""
    series, case = cell.series, cell.series.latest.case
    points = view.timeline.points
    return {
        "case": case.id,
        "configuration": view.names[case].configuration,
        "latest": _record_data(cell.row, points[series.latest_at], view.older_run(cell)),
        # Seven digits keep files small, and are far more than are shown. Counts stay whole.
        "seconds": _shortened(series.seconds, 7),
        "ulp": _shortened(series.max_ulp, 7),
        "misrounded": _shortened(series.misrounded, 15),
        "memory": _shortened(series.peak_bytes, 15),
        "steps": [
            asdict(step) | {"before": int(step.before), "after": int(step.after)}
            for step in series.steps
        ],
        "aroundSteps": {
            at: _record_data(Row(x, None), points[at]) for at, x in series.around_steps.items()
        },
    }


def case_files(view: Overview) -> Iterator[tuple[str, str]]:
    """Yield each file's name and text. Cases that differ only in layout and threads share one."""
    groups: dict[str, list[Label]] = {}
    for case in view.cases:
        groups.setdefault(view.file_of(case), []).append(case)
    for name, cases in groups.items():
        series = [_series_data(view, cell) for case in cases for cell in view.cases[case]]
        data = json.dumps({"series": series}, separators=(",", ":"))
        yield f"{name}.js", f'caseFiles.get("{name}")({data});\n'
