"""The command `lowp report`: loads stored results, and has report/site.py publish them."""

from pathlib import Path
from typing import Annotated

from lowp_kernels.cli.options import argument, flag
from lowp_kernels.support.files import write_atomically
from lowp_kernels.support.parallel import in_parallel
from lowp_kernels.support.status import UsageError, as_usage_errors, say, warn

_OUTPUT = Path("reports/html")


def report(
    files: Annotated[
        list[Path] | None, argument("FILE.json", "Oldest first, or a folder. Default: the history.")
    ] = None,
    output: Annotated[Path, flag("DIR", "Write DIR/index.html.")] = _OUTPUT,
    csv: Annotated[Path | None, flag("FILE", "Write every result.")] = None,
) -> int:
    """Publish results as a site that needs no server and no network, and as CSV."""
    from lowp_kernels.commits.history import load
    from lowp_kernels.records.results import Results, tidy_table
    from lowp_kernels.regression.settings import load_settings
    from lowp_kernels.report.outputs import validate_output
    from lowp_kernels.report.own_files import PAGE, validate_site_folder
    from lowp_kernels.report.reports import read_report
    from lowp_kernels.report.site import write_site
    from lowp_kernels.report.spreadsheet import as_csv

    unreadable: list[str] = []
    validate_output("--csv", csv)
    with as_usage_errors():
        settings = load_settings(Path.cwd())
        by_path = {path: read_report(path) for path in files or ()}  # Checks and audits.
        reports = [report for report in by_path.values() if report]
        runs = [path for path in files or () if not by_path[path]]
        results = Results()
        if runs or not reports:
            results = load(runs, unreadable.append, mapper=in_parallel)
    for text in unreadable:
        warn(text)
    if not (results or reports):
        places = ", ".join(map(str, files or ())) or "this project"
        advice = "measure some with `lowp run`, or name the files of `lowp compare --json`"
        raise UsageError(f"no results in {places}: {advice}")
    if results.timed_only:
        say(f"note: the error is unknown for {results.timed_only:,} results with times alone")
    validate_site_folder(output)
    if csv:
        write_atomically(csv, as_csv(tidy_table(results)))
        say(f"wrote {csv}")
    write_site(results, settings, output, len(unreadable), reports)
    say(f"wrote {output / PAGE}")
    return 0
