"""A static site that opens from a file, with no network."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs

from lowp_kernels.cases.label import Label
from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.record import Run
from lowp_kernels.records.results import Results
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.timeline import timelines
from lowp_kernels.report import overview, rows
from lowp_kernels.report.detail import BIN_NAMES, ROUNDED_BINS, explain
from lowp_kernels.report.overview import Cell, Overview
from lowp_kernels.report.sweeps import swept
from lowp_kernels.support.files import set_aside, write_atomically
from lowp_kernels.support.names import plain
from lowp_kernels.support.parallel import in_parallel
from lowp_kernels.support.status import say

_FILTERS = "op", "dtype", "threads", "layout", "input"


def _numbers(values: Array, digits: int) -> list[float | str | None]:
    """Short, and with what JSON has no word for as null and "Infinity"."""
    distinct, places = np.unique(values, return_inverse=True)
    texts = [
        float(f"{x:.{digits}g}") if math.isfinite(x) else "Infinity" if x > 0 else None
        for x in distinct.tolist()
    ]
    return [texts[place] for place in places.tolist()]


def _series_data(cell: Cell) -> dict[str, Any]:
    series, record = cell.series, cell.series.latest
    explanation, sweep = explain(record), swept(record)
    return {
        "case": record.case.id,
        "conditions": rows.describe_case(record.case)[2].partition(", ")[2],
        "kernel": record.kernel,
        "backend": record.backend,
        "at": series.latest_at,
        "cells": cell.row.cells,
        "results": cell.row.result_cells,
        "problem": cell.row.problem,
        "reason": "Its error is unknown: this result holds a time alone."
        if record.is_measured and not record.error
        else record.reason and plain(record.reason),
        "varies": record.least is not None,
        "front": cell.is_on_front,
        "seconds": _numbers(series.seconds, 4),
        "ulp": _numbers(series.max_ulp, 7),
        "misrounded": _numbers(series.misrounded, 15),
        "steps": [
            asdict(step) | {"before": int(step.before), "after": int(step.after)}
            for step in series.steps
        ],
        "where": explanation and asdict(explanation),
        "sweep": sweep and asdict(sweep),
    }


def _case_files(view: Overview) -> Iterator[tuple[str, str]]:
    """As scripts, since a page opened from a file may not fetch."""
    groups: dict[str, list[Label]] = {}
    for case in view.cases:
        groups.setdefault(view.file_of(case), []).append(case)
    for name, cases in groups.items():
        what, size, _ = rows.describe_case(cases[0])
        data = {
            "title": f"{what}, on {size}"
            if cases[0].is_sweep
            else f"{what} {size} {plain(unquote(cases[0].input))}",
            "series": [_series_data(cell) for case in cases for cell in view.cases[case]],
        }
        yield f"{name}.js", f'caseFiles.get("{name}")({json.dumps(data, separators=(",", ":"))});\n'


def _overviews(results: Results, settings: Settings) -> list[Overview]:
    views: dict[str, Overview] = {}
    for timeline in timelines(results, settings, in_parallel):
        name = overview.machine_name(timeline)
        name += f" ({len(views) + 1})" if name in views else ""
        views[name] = Overview(timeline, name)
    return list(views.values())


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lowp_kernels.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = plain
    return environment


def _page(views: Sequence[Overview], **facts: Any) -> str:
    cases = [case for view in views for case in view.cases]
    records = [cell.row.record for view in views for cell in view.cells]
    filters = {key: sorted({getattr(case, key) for case in cases} - {""}) for key in _FILTERS}
    filters["backend"] = sorted({record.backend for record in records})
    data = {
        "kernels": overview.in_order(record.kernel for record in records),
        "peer": rows.PEER,
        "bins": BIN_NAMES,
        "roundedBins": ROUNDED_BINS,
        "axes": {
            view.name: [
                [overview.point_name(p), overview.point_date(p), plain(p.commit.subject)]
                for p in view.timeline.points
            ]
            for view in views
        },
    }
    template = templates().get_template("index.html")
    return template.render(
        views=views, filters=filters, data=data, words=rows, overview=overview, **facts
    )


def write_site(results: Results, settings: Settings, folder: Path, unreadable: int = 0) -> None:
    """The page goes last, so that it never names a file that is not there yet."""
    views, written = _overviews(results, settings), set()
    for view in views:
        for name, text in _case_files(view):
            write_atomically(folder / "cases" / name, text)
            written.add(name)
    write_atomically(folder / "plotly.min.js", get_plotlyjs())
    off_branch = len({point.commit.hash for point in results.points if not point.is_on_branch})
    page = folder / "index.html"
    if page.is_file() and b"<title>Speed and ULP error</title>" not in page.read_bytes():
        say(f"note: {page} was not a report, and is kept as {set_aside(page, 'replaced').name}")
    write_atomically(page, _page(views, unreadable=unreadable, off_branch=off_branch))
    for path in folder.glob("cases/*.js"):
        if path.name not in written and re.fullmatch("[0-9a-f]{16}", path.stem):
            path.unlink()


def write_run(run: Run, folder: Path) -> None:
    write_site(Results().add_run(run, "this run"), Settings(), folder)
