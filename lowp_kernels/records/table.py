"""Stored results as one tidy table."""

import pandas as pd

from lowp_kernels.accuracy.error import FIGURES
from lowp_kernels.cases.label import format_value, read_label
from lowp_kernels.records.results import MEASURED, Point, Results

_POINT = ("commit", "date", "subject", "machine", "environment")
_CASE = ("case", "op", "dtype", "shape", "options", "input", "layout", "threads")
_TYPES = {
    **dict.fromkeys(("seconds", "max_ulp", "scaled_ulp"), "float64"),
    **dict.fromkeys(("misrounded", "special_mismatches"), "Int64"),
    "promise_kept": "boolean",
    "varies": "bool",
}


def _point_cells(point: Point) -> tuple[object, ...]:
    commit, name = point.commit, point.machine[0]
    cells = point.file or commit.hash, commit.date, commit.subject, name, point.environment
    return tuple(cell or None for cell in cells)


def _case_cells(case_id: str) -> tuple[str, ...]:
    case = read_label(case_id)
    options = " ".join(f"{name}={format_value(value)}" for name, value in case.options.items())
    shape = "x".join(map(str, case.shape))
    return case.id, case.op, case.dtype, shape, options, case.input, case.layout, case.threads


def tidy_table(results: Results) -> pd.DataFrame:
    """The oldest first."""
    rows = results.rows()
    order = sorted(range(len(results.points)), key=lambda number: results.points[number].order)
    points = pd.DataFrame([_point_cells(results.points[n]) for n in order], columns=list(_POINT))
    points["date"] = pd.to_datetime(points["date"], unit="s", utc=True, errors="coerce")
    cases = pd.DataFrame(list(map(_case_cells, rows["case"].unique())), columns=list(_CASE))
    table = points.assign(point=order).merge(rows, on="point").merge(cases, on="case", how="left")
    by_result = {name: _TYPES[x] for name in rows for x in FIGURES if str(name).endswith(f".{x}")}
    return table[[*_POINT, *_CASE, *MEASURED, *by_result]].astype(_TYPES | by_result)
