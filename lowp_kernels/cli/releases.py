"""The command `lowp releases`: measures the releases that commits/releases.py installs."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from lowp_kernels.cli import options
from lowp_kernels.cli.options import argument, flag
from lowp_kernels.support.files import require_writable, write_atomically
from lowp_kernels.support.status import BAD_USAGE, as_usage_errors, say

_OUTPUT = Path("reports/releases")


@options.choosing_cases
def releases(
    choice: options.Chosen,
    package: Annotated[str, argument("PACKAGE", "As pip names it.")],
    versions: Annotated[list[str], argument("VERSION...", "Its releases.")],
    backend: Annotated[options.Many, flag("NAME|FILE", "Default: the package's peer.")] = None,
    output: Annotated[Path, flag("DIR", "Write DIR/PACKAGE-VERSION.json.")] = _OUTPUT,
    timeout: options.Timeout = 60,
) -> int:
    """Measure releases of a dependency, each in an environment of its own."""
    from lowp_kernels.commits import releases as history
    from lowp_kernels.measure.backends import BackendWorkers
    from lowp_kernels.measure.compare import compare_all
    from lowp_kernels.records.lowp_format import run_as_json
    from lowp_kernels.report.outputs import exit_status
    from lowp_kernels.report.summary import print_records
    from lowp_kernels.support.console import make_console

    with as_usage_errors():
        versions = history.in_order(package, versions)
        here = BackendWorkers.here(backend or [history.peer_for(package)], timeout)
    with here.started_for_cases(choice) as cases:
        paths = {version: output / f"{package}-{version}.json" for version in versions}
        require_writable(paths[versions[0]])

    status = 0
    shown = []
    for version, python in history.interpreters(package, versions, Path(".asv/releases")):
        if isinstance(python, Exception):
            status = BAD_USAGE
            say(f"error: {python}")
            continue
        with BackendWorkers(here.sources, python, timeout, named=True) as workers:
            served = cases if choice.ops or choice.ids else workers.served(cases)
            run = replace(compare_all(workers, served, ()), release=f"{package} {version}")
        status = max(status, exit_status(run, workers))
        if not run.complete:
            return status
        if not (workers.lacks_a_named_backend or run.problems):
            write_atomically(paths[version], run_as_json(run))
            say(f"wrote {paths[version]}")
        shown += [replace(r, backend=f"{r.backend} {version}") for r in run.records]
    print_records(make_console(), shown)
    say(f"`lowp report {output / package}-*.json` shows them as a history")
    return status
