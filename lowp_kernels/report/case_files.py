"""Write the data of each case's page, which templates/case.js loads when the page is opened.

A file is a script and not JSON, since a page that is opened from disk may not fetch. A
*series* is one kernel's history on one case, over *points*, which are commits or runs.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from urllib.parse import unquote

import numpy as np

from lowp_kernels.cases.label import Label
from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.record import Record
from lowp_kernels.records.store import Point
from lowp_kernels.report import rows
from lowp_kernels.report.detail import explain
from lowp_kernels.report.overview import Cell, Overview
from lowp_kernels.report.rows import Row, statistics_cells
from lowp_kernels.report.sweeps import describe_sweep
from lowp_kernels.support.names import plain


def _shortened(values: Array, digits: int) -> list[float]:
    """Round to significant digits. Most values repeat, so each distinct one is rounded once."""
    distinct, places = np.unique(values, return_inverse=True)
    return np.array([float(f"{x:.{digits}g}") for x in distinct.tolist()])[places].tolist()


def _why_no_error(record: Record) -> str | None:
    if record.is_measured and not record.error:
        return "Its error is unknown: this result holds a time alone."
    return record.reason and plain(f"{record.status}: {record.reason}")


def _record_data(row: Row, point: Point) -> dict[str, object]:
    record = row.record
    explanation, sweep = explain(record, point.revision), describe_sweep(record)
    results = zip(row.result_cells.items(), (record.results or {}).values(), strict=True)
    return {
        "cells": [*row.cells, *statistics_cells(record)],
        "results": [[name, *cells, *statistics_cells(x)] for (name, cells), x in results],
        "problem": row.problem,
        "remarks": row.remarks,
        "reason": _why_no_error(record),
        "varies": record.least is not None,  # Only a kernel whose bits vary by call has `least`.
        "where": explanation and asdict(explanation),
        "sweep": sweep and asdict(sweep),
    }


def _series_data(view: Overview, cell: Cell) -> dict[str, object]:
    """Describe one kernel on one case. Its lists have a number, or NaN, for each point in time."""
    series, record = cell.series, cell.series.latest
    points = view.timeline.points
    return {
        "case": record.case.id,
        # The conditions without the first, the kind of input, which the title gives.
        "conditions": rows.describe_case(record.case)[2].partition(", ")[2],
        "kernel": record.kernel,
        "backend": record.backend,
        "at": series.latest_at,
        "olderRun": view.older_run(cell),
        # Whether no other kernel beats it on both time and error.
        "front": cell.is_on_front,
        "exact": cell.row.is_exact,
        "latest": _record_data(cell.row, points[series.latest_at]),
        # These digits keep files small: a time is noisy, ULPs have six decimals, counts stay whole.
        "seconds": _shortened(series.seconds, 4),
        "ulp": _shortened(series.max_ulp, 7),
        "misrounded": _shortened(series.misrounded, 15),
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
        what, size, _ = rows.describe_case(cases[0])
        kind = plain(unquote(cases[0].input))
        title = f"{what}, on {size}" if cases[0].is_sweep else f"{what} {size} {kind}".strip()
        series = [_series_data(view, cell) for case in cases for cell in view.cases[case]]
        data = json.dumps({"title": title, "series": series}, separators=(",", ":"))
        yield f"{name}.js", f'caseFiles.get("{name}")({data});\n'
