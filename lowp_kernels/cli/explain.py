"""`lowp explain`."""

from functools import partial
from typing import Annotated

import typer

from lowp_kernels.cli import options
from lowp_kernels.cli.status import BAD_USAGE, checking_arguments, say


def explain(
    case: Annotated[
        str, typer.Argument(metavar="CASE", help="An id, as a verdict or page has it.")
    ],
    backend: options.Backend = None,
    accuracy: options.Accuracy = None,
    timeout: options.Timeout = 60,
) -> int:
    """Show where a kernel's error is: its worst element, a histogram, a map and a snippet."""
    from lowp_kernels.cli.outputs import status_of_records
    from lowp_kernels.cli.selection import at_work, choose_cases
    from lowp_kernels.measure.catalogue import Choice
    from lowp_kernels.measure.compare import compare
    from lowp_kernels.measure.team import Team
    from lowp_kernels.measure.umpire import Umpire
    from lowp_kernels.report.explanation import print_explanation
    from lowp_kernels.report.terminal import make_console

    with checking_arguments():
        team = Team.here(backend or (), options.check_timeout(timeout))
        accuracies = options.accuracies_of(accuracy)
    with at_work(team, partial(choose_cases, Choice(ids=[case]), len(team.sources))) as (chosen,):
        records = compare(team, Umpire(), chosen, accuracies)
    console = make_console()
    for record in records:
        if record.status != "unavailable":
            print_explanation(console, record)
        elif team.named:
            say(f"error: backend {record.backend!r} is unavailable: {record.reason}")
    return BAD_USAGE if team.lacks_a_named_backend else status_of_records(records)
