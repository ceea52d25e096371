"""Write the static site of `lowp report` and `--html`, which opens from disk with no network.

It is one page with several *views*, each of which has a tab. The summary and the checks are written
here as HTML. The page's scripts make the other views from `DATA`, and a case's page from its file.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from plotly.offline import get_plotlyjs

from lowp_kernels.accuracy.distribution import ROUNDED_BINS
from lowp_kernels.accuracy.scores import LARGEST_SCORE
from lowp_kernels.numbers.formats import SPELLINGS
from lowp_kernels.records.record import Run
from lowp_kernels.records.results import Results
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.timeline import timelines
from lowp_kernels.report import dot_plots, lanes, overview, own_files, rows
from lowp_kernels.report.audit import AuditReport
from lowp_kernels.report.case_files import case_files, case_list
from lowp_kernels.report.checks import CheckReport
from lowp_kernels.report.detail import BIN_NAMES
from lowp_kernels.report.figures import error_in_brief
from lowp_kernels.report.overview import Overview
from lowp_kernels.report.pages import render
from lowp_kernels.report.privacy import publishable
from lowp_kernels.report.ranking import LEVEL
from lowp_kernels.report.reports import ReportFile
from lowp_kernels.report.styles import SHAPES, styles_of
from lowp_kernels.report.tolerances import ToleranceReport
from lowp_kernels.support.names import plain, short_paths
from lowp_kernels.support.parallel import in_parallel

_FOR_TEMPLATES = {
    "speedup_plot": dot_plots.speedup_plot,
    "time_plot": dot_plots.time_plot,
    "sweep_plot": dot_plots.sweep_plot,
    "lanes": lanes.lanes,
    "place_of": lanes.place_of,
    "most_lines": lanes.MOST_LINES,
    "error_in_brief": error_in_brief,
    "point_date": overview.point_date,
    "versus": rows.versus,
    "describe_configuration": rows.describe_configuration,
    "level": LEVEL,
    "largest_score": round(LARGEST_SCORE),
    "shapes": SHAPES,
}


class _Audit(NamedTuple):
    file: str
    report: AuditReport
    page: str
    """The name of its own page in the site."""


def _tabs(view: Overview) -> list[str]:
    """Name the views that would have something in them for this machine."""
    records = [cell.row.record for cell in view.cells]
    is_used = {
        "summary": True,
        "cases": any(not case.is_sweep for case in view.cases),
        "plots": any(x.seconds and (x.error or x.traffic) for x in records),
        "sweeps": any(case.is_sweep for case in view.cases),
    }
    return [tab for tab in is_used if is_used[tab]]


def _machine_data(view: Overview) -> dict[str, object]:
    points = zip(view.point_names, view.timeline.points, strict=True)
    return {
        "name": view.name,
        "views": _tabs(view),
        "namesKernels": view.names_kernels,
        "points": [[name, overview.point_date(x), plain(x.commit.subject)] for name, x in points],
        "cases": case_list(view),
    }


def _page(views: Sequence[Overview], has_checks: bool, **values: object) -> str:
    """Render index.html, with a summary for each machine and the data that its scripts need."""
    kernels = overview.commonest_first(cell for view in views for cell in view.cells)
    styles = styles_of(kernels)
    data = {
        "kernels": kernels,
        "colours": [style.colour for style in styles],
        "shapes": list(SHAPES),
        "formats": SPELLINGS,
        "bins": BIN_NAMES,
        "roundedBins": ROUNDED_BINS,
        "machines": list(map(_machine_data, views)),
    }
    used = {tab for view in views for tab in _tabs(view)}
    # With no results and no checks there is still a first tab, with nothing in it.
    tabs: list[str] = [tab for tab in ("summary", "cases", "plots", "sweeps") if tab in used]
    if has_checks or not tabs:
        tabs.append("checks")
    cases = [case for view in views for case in view.cases]
    words = {"op" if x.op else "test" if "::" in x.id else "benchmark" for x in cases}
    values |= {"styles": dict(zip(kernels, styles, strict=False)), **_FOR_TEMPLATES}
    op_word = " or ".join(sorted(words))
    return render("index.html", views=views, tabs=tabs, data=data, op_word=op_word, **values)


def write_site(
    results: Results,
    settings: Settings,
    folder: Path,
    unreadable: int = 0,
    reports: Sequence[ReportFile] = (),
    *,
    with_data_values: bool = False,
) -> None:
    """Write the site in place of any earlier one. `unreadable` counts results files left out."""
    machines = list(timelines(results, settings, in_parallel))
    machines, reports = publishable((machines, reports), with_data_values=with_data_values)
    views = list(map(Overview, machines, overview.distinct(map(overview.machine_name, machines))))
    views.sort(key=lambda view: "cases" not in _tabs(view))  # One with only sweeps goes last.
    cases = folder / own_files.CASES
    parts = {cases / name: text for view in views for name, text in case_files(view)}
    names = overview.distinct(map(plain, short_paths([file.path for file in reports])))
    named = list(zip(names, (file.report for file in reports), strict=True))
    audits = []
    for name, report in named:
        if isinstance(report, AuditReport):
            text = report.page(file=name)
            page = f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.html"
            audits.append(_Audit(name, report, page))
            parts[cases / page] = text
    parts[folder / own_files.PLOTLY] = own_files.PLOTLY_FIRST_LINE + get_plotlyjs()
    index = _page(
        views,
        has_checks=bool(reports),
        unreadable=unreadable,
        off_branch=len({point.commit.hash for point in results.points if not point.is_on_branch}),
        checks=[(name, x) for name, x in named if isinstance(x, CheckReport)],
        tolerances=[(name, x) for name, x in named if isinstance(x, ToleranceReport)],
        audits=audits,
    )
    own_files.replace_site(folder, index, parts)


def write_run(run: Run, folder: Path, *, with_data_values: bool = False) -> None:
    results = Results().add_run(run, "this run")
    write_site(results, Settings(), folder, with_data_values=with_data_values)
