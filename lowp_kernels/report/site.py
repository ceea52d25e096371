"""Write the static site of `lowp report` and `--html`, which opens from disk with no network."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from plotly.offline import get_plotlyjs

from lowp_kernels.accuracy.distribution import ROUNDED_BINS
from lowp_kernels.numbers.formats import SPELLINGS
from lowp_kernels.records.record import Run
from lowp_kernels.records.results import Results
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.timeline import timelines
from lowp_kernels.report import conclusion, overview, own_files, rows
from lowp_kernels.report.audit import AuditReport
from lowp_kernels.report.case_files import case_files
from lowp_kernels.report.checks import CheckReport
from lowp_kernels.report.detail import BIN_NAMES
from lowp_kernels.report.overview import Overview
from lowp_kernels.report.pages import render
from lowp_kernels.report.privacy import publishable
from lowp_kernels.report.reports import Report
from lowp_kernels.report.tolerances import ToleranceReport
from lowp_kernels.support.names import plain
from lowp_kernels.support.parallel import in_parallel

_FILTERS = "op", "dtype", "threads", "layout", "input"
_COLOURS = "#2b8fd0", "#009e73", "#d55e00", "#a55fe0", "#b08a00", "#e0458f", "#7d8590", "#9c6644"
"""Colours that can be seen on white and on black. A plot also gives each a shape."""


def _colours(kernels: Sequence[str]) -> list[str]:
    """List a colour for each kernel, and some to spare. The peer's is always the third, orange."""
    # Steps of the golden angle, 137.5°, keep the hues apart. The other numbers are by eye.
    more = (f"hsl({(80 + 137.5 * n) % 360:g}, 60%, 45%)" for n in range(len(kernels)))
    colours = [*_COLOURS, *more]
    if rows.PEER in kernels:
        colours.insert(kernels.index(rows.PEER), colours.pop(2))
    return colours


def _page(views: Sequence[Overview], **values: object) -> str:
    """Render index.html, with an overview for each machine and the data that its scripts need."""
    cases = [case for view in views for case in view.cases]
    cells = [cell for view in views for cell in view.cells]
    filters = {key: sorted({getattr(case, key) for case in cases} - {""}) for key in _FILTERS}
    filters["backend"] = sorted({cell.row.record.backend for cell in cells})
    kernels = overview.commonest_first(cells)
    colours = _colours(kernels)
    data = {  # The page's scripts get this as DATA.
        "kernels": kernels,
        "colours": colours,
        "peer": rows.PEER,
        "formats": SPELLINGS,
        "headings": [*rows.HEADINGS, *rows.STATISTICS_HEADINGS],
        "bins": BIN_NAMES,
        "roundedBins": ROUNDED_BINS,
        "axes": {
            view.name: [
                [name, overview.point_date(point), plain(point.commit.subject)]
                for name, point in zip(view.point_names, view.timeline.points, strict=True)
            ]
            for view in views
        },
    }
    values |= {"words": rows, "overview": overview, "summary_headings": conclusion.HEADINGS}
    values["colour_of"] = dict(zip(kernels, colours, strict=False))
    return render("index.html", views=views, filters=filters, data=data, **values)


def write_site(
    results: Results,
    settings: Settings,
    folder: Path,
    unreadable: int = 0,
    reports: Sequence[Report] = (),
    *,
    with_data_values: bool = False,
) -> None:
    """Write the site in place of any earlier one. `unreadable` counts results files left out."""
    machines = list(timelines(results, settings, in_parallel))
    machines, reports = publishable((machines, reports), with_data_values=with_data_values)
    views = list(map(Overview, machines, overview.distinct(map(overview.machine_name, machines))))
    cases = folder / own_files.CASES
    parts = {cases / name: text for view in views for name, text in case_files(view)}
    audits = {}
    for audit in (report for report in reports if isinstance(report, AuditReport)):
        text = audit.page(is_in_site=True)
        name = f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.html"
        audits[name] = audit
        parts[cases / name] = text
    parts[folder / own_files.PLOTLY] = own_files.PLOTLY_FIRST_LINE + get_plotlyjs()
    off_branch = len({point.commit.hash for point in results.points if not point.is_on_branch})
    checks = [report for report in reports if isinstance(report, CheckReport)]
    tolerances = [report for report in reports if isinstance(report, ToleranceReport)]
    sections = {"checks": checks, "audits": audits, "tolerances": tolerances}
    page = _page(views, unreadable=unreadable, off_branch=off_branch, **sections)
    own_files.replace_site(folder, page, parts)


def write_run(run: Run, folder: Path, *, with_data_values: bool = False) -> None:
    results = Results().add_run(run, "this run")
    write_site(results, Settings(), folder, with_data_values=with_data_values)
