"""`lowp report`."""

from pathlib import Path
from typing import Annotated

import typer

from lowp_kernels.support.files import check_writable, write_atomically
from lowp_kernels.support.parallel import in_parallel
from lowp_kernels.support.status import UsageError, checking_arguments, say


def report(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE.json",
            help="Results, oldest first, or a folder of asv's. Default: the project's history.",
        ),
    ] = None,
    output: Annotated[Path, typer.Option(metavar="DIR", help="Write DIR/index.html.")] = Path(
        "reports/html"
    ),
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every result.")] = None,
) -> int:
    """Publish results as a site that needs no server and no network, and as CSV."""
    from lowp_kernels.commits.history import load
    from lowp_kernels.records.table import tidy_table
    from lowp_kernels.regression.settings import load_settings
    from lowp_kernels.report.outputs import check_output
    from lowp_kernels.report.site import write_site
    from lowp_kernels.report.spreadsheet import as_csv

    warnings: list[str] = []

    def warn(text: str) -> None:
        warnings.append(text)
        say(f"warning: {text}")

    check_output("--csv", csv)
    with checking_arguments():
        settings = load_settings(Path.cwd())
        results = load(files or (), warn, mapper=in_parallel)
    if not results:
        places = ", ".join(map(str, files or ())) or "this project"
        advice = "measure some with `lowp run`, or name the files of `lowp compare --json`"
        raise UsageError(f"no results in {places}: {advice}")
    if results.timed_only:
        say(
            f"note: the error is unknown for {results.timed_only:,} results, which hold times alone"
        )
    check_writable(output / "index.html")
    if csv:
        write_atomically(csv, as_csv(tidy_table(results)))
        say(f"wrote {csv}")
    write_site(results, settings, output, say, len(warnings))
    say(f"wrote {output / 'index.html'}")
    return 0
