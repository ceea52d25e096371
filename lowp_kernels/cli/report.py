"""`lowp report`."""

from pathlib import Path
from typing import Annotated

import typer

from lowp_kernels.cli.status import UsageError, checking_arguments, say
from lowp_kernels.history.settings import load_settings
from lowp_kernels.support.files import check_writable, write_atomically


def report(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE.json ...]",
            help="Results, oldest first, or a folder of asv's. Default: the project's history.",
        ),
    ] = None,
    output: Annotated[Path, typer.Option(metavar="DIR", help="Write DIR/index.html.")] = Path(
        "reports/html"
    ),
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every result.")] = None,
) -> int:
    """Publish results as a site that needs no server and no network, and as CSV."""
    from lowp_kernels.history.table import Results  # pandas and asv are slow to import.
    from lowp_kernels.report.site import write_site
    from lowp_kernels.report.spreadsheet import as_csv

    warnings: list[str] = []

    def warn(text: str) -> None:
        warnings.append(text)
        say(f"warning: {text}")

    with checking_arguments():
        settings = load_settings(Path.cwd())
        results = Results.load(files or (), warn, tidy=True)
    if results.rows.empty:
        places = ", ".join(map(str, results.paths))
        raise UsageError(f"no results in {places}: measure some with `lowp run` or `lowp compare`")
    for path in filter(None, (output / "index.html", csv)):
        check_writable(path)
        if any(path.resolve() == given.resolve() for given in results.paths):
            raise UsageError(f"cannot write {path}: it is one of the results")
    if csv:
        write_atomically(csv, as_csv(results.table()))
        say(f"wrote {csv}")
    write_site(results, settings, output, len(warnings))
    say(f"wrote {output / 'index.html'}")
    return 0
