"""`lowp releases`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lowp_kernels.cli import options
from lowp_kernels.cli.status import BAD_USAGE, checking_arguments, say
from lowp_kernels.support.files import check_writable, write_atomically


def releases(
    package: Annotated[str, typer.Argument(metavar="PACKAGE", help="As pip names it.")],
    versions: Annotated[list[str], typer.Argument(metavar="VERSION...", help="Its releases.")],
    op: options.Op = None,
    dtype: options.Dtype = None,
    case: options.CaseId = None,
    backend: Annotated[
        options.Many, typer.Option(metavar="NAME|FILE", help="Default: the package's peer.")
    ] = None,
    shape: options.Shape = None,
    setting: options.Setting = None,
    kind: options.Kind = None,
    layout: options.Layout = None,
    threads: options.Threads = None,
    output: Annotated[
        Path, typer.Option(metavar="DIR", help="Write DIR/PACKAGE-VERSION.json.")
    ] = Path("reports/releases"),
    timeout: options.Timeout = 60,
) -> int:
    """Measure releases of a dependency, each in an environment of its own."""
    from lowp_kernels.cli.outputs import exit_status, note_unavailable
    from lowp_kernels.cli.progress import track
    from lowp_kernels.cli.selection import at_work, choose_cases
    from lowp_kernels.history import releases as history
    from lowp_kernels.measure.compare import compare, start_run
    from lowp_kernels.measure.record import Record
    from lowp_kernels.measure.run_json import run_as_json
    from lowp_kernels.measure.team import Team
    from lowp_kernels.measure.umpire import Umpire
    from lowp_kernels.report.terminal import make_console, print_records

    choice = options.choice_of(op, dtype, shape, setting, kind, layout, threads, case)
    with checking_arguments():
        versions = history.in_order(package, versions)
        here = Team.here(backend or [history.peer_for(package)], options.check_timeout(timeout))
    with at_work(here, partial(choose_cases, choice, len(here.sources))) as cases:
        paths = {version: output / f"{package}-{version}.json" for version in versions}
        check_writable(paths[versions[0]])

    status, umpire = 0, Umpire()
    shown: list[Record] = []
    for version, site in history.sites(package, versions, Path(".asv/releases"), say):
        if isinstance(site, Exception):
            status = BAD_USAGE
            say(f"error: {site}")
            continue
        with Team(here.sources, site, timeout, named=True) as team:
            note_unavailable(team)
            run = replace(start_run(team), release=f"{package} {version}", complete=True)
            for chosen in track(cases if op or case else team.served(cases), version):
                run.records += compare(team, umpire, chosen, ())
        status = max(status, exit_status(run, team))
        if not team.lacks_a_named_backend:
            write_atomically(paths[version], run_as_json(run))
            say(f"wrote {paths[version]}")
        shown += [replace(r, backend=f"{r.backend} {version}") for r in run.records]
    print_records(make_console(), shown)
    say(f"`lowp report {output / package}-*.json` shows them as a history")
    return status
