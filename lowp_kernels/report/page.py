"""One run as a page that opens from a file, with no network."""

from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from lowp_kernels.measure.record import Run
from lowp_kernels.report import rows as words
from lowp_kernels.report.plot import speed_against_error
from lowp_kernels.support.files import write_atomically


def write_page(run: Run, folder: Path) -> None:
    by_case = words.rows_by_case(run.records)
    rows = [row for group in by_case.values() for row in group]
    measured = [row for row in rows if row.record.error]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lowp_kernels.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("run.html").render(
        run=run,
        words=words,
        by_case=by_case,
        failures=[row for row in rows if row.problem],
        summary=words.summarise(rows),
        plot=speed_against_error(measured) if measured else None,
    )
    write_atomically(folder / "plotly.min.js", get_plotlyjs())
    write_atomically(folder / "index.html", page)
