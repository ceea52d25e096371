"""`lowp backends`."""

from typing import Annotated

import typer

from lowp_kernels.support.status import BAD_USAGE


def backends(
    backend: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE", help="List just this one. May be repeated."),
    ] = None,
) -> int:
    """List the backends, what they offer, and why any is unavailable."""
    from lowp_kernels.measure.backends import BackendWorkers
    from lowp_kernels.report.terminal import make_console, print_backends

    with BackendWorkers.here(backend, timeout=0) as workers:
        print_backends(make_console(), workers.backends)
    return BAD_USAGE if workers.lacks_a_named_backend else 0
