"""The data of each case's page, which the site loads when it is opened."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any
from urllib.parse import unquote

import numpy as np

from lowp_kernels.cases.label import Label
from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.record import Record
from lowp_kernels.report import rows
from lowp_kernels.report.detail import explain
from lowp_kernels.report.overview import Cell, Overview
from lowp_kernels.report.rows import Row, statistics_cells
from lowp_kernels.report.sweeps import swept
from lowp_kernels.support.names import plain


def _numbers(values: Array, digits: int) -> list[float | str | None]:
    """Short, and with what JSON has no word for as null and "Infinity"."""
    distinct, places = np.unique(values, return_inverse=True)
    texts = [
        float(f"{x:.{digits}g}") if math.isfinite(x) else "Infinity" if x > 0 else None
        for x in distinct.tolist()
    ]
    return [texts[place] for place in places.tolist()]


def _reason(record: Record) -> str | None:
    if record.is_measured and not record.error:
        return "Its error is unknown: this result holds a time alone."
    return record.reason and plain(f"{record.status}: {record.reason}")


def _record_data(row: Row) -> dict[str, Any]:
    record = row.record
    explanation, sweep = explain(record), swept(record)
    results = zip(row.result_cells.items(), (record.results or {}).values(), strict=True)
    return {
        "cells": [*row.cells, *statistics_cells(record)],
        "results": [[name, *cells, *statistics_cells(own)] for (name, cells), own in results],
        "problem": row.problem,
        "remarks": row.remarks,
        "reason": _reason(record),
        "varies": record.least is not None,
        "where": explanation and asdict(explanation),
        "sweep": sweep and asdict(sweep),
    }


def _series_data(view: Overview, cell: Cell) -> dict[str, Any]:
    series, record = cell.series, cell.series.latest
    return {
        "case": record.case.id,
        "conditions": rows.describe_case(record.case)[2].partition(", ")[2],
        "kernel": record.kernel,
        "backend": record.backend,
        "at": series.latest_at,
        "origin": view.origin(cell),
        "front": cell.is_on_front,
        "exact": cell.row.is_exact,
        "latest": _record_data(cell.row),
        "seconds": _numbers(series.seconds, 4),
        "ulp": _numbers(series.max_ulp, 7),
        "misrounded": _numbers(series.misrounded, 15),
        "steps": [
            asdict(step) | {"before": int(step.before), "after": int(step.after)}
            for step in series.steps
        ],
        "aroundSteps": {at: _record_data(Row(x, None)) for at, x in series.around_steps.items()},
    }


def case_files(view: Overview) -> Iterator[tuple[str, str]]:
    """Each one's name and text. They are scripts, since a page opened from a file may not fetch."""
    groups: dict[str, list[Label]] = {}
    for case in view.cases:
        groups.setdefault(view.file_of(case), []).append(case)
    for name, cases in groups.items():
        what, size, _ = rows.describe_case(cases[0])
        data = {
            "title": f"{what}, on {size}"
            if cases[0].is_sweep
            else f"{what} {size} {plain(unquote(cases[0].input))}".strip(),
            "series": [_series_data(view, cell) for case in cases for cell in view.cases[case]],
        }
        yield f"{name}.js", f'caseFiles.get("{name}")({json.dumps(data, separators=(",", ":"))});\n'
