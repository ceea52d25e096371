"""`lowp backends`."""

from typing import Annotated

import typer

from lowp_kernels.cli.status import BAD_USAGE, checking_arguments


def backends(
    backend: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE", help="List just this one. May be repeated."),
    ] = None,
) -> int:
    """List the backends, what they offer, and why any is unavailable."""
    from lowp_kernels.measure.team import Team
    from lowp_kernels.report.terminal import make_console, print_backends

    with checking_arguments():
        team = Team.here(backend or (), timeout=0)
    with team:
        print_backends(make_console(), team.members)
    return BAD_USAGE if team.lacks_a_named_backend else 0
