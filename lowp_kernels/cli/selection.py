"""What the commands that measure commits are asked to measure."""

from typing import TYPE_CHECKING

from lowp_kernels.cli import options
from lowp_kernels.cli.status import checking_arguments
from lowp_kernels.measure.catalogue import Choice, check_memory, select_cases
from lowp_kernels.plugin._discovery import is_file_name, locate

if TYPE_CHECKING:
    from lowp_kernels.history.side import Selection


def select(
    choice: Choice,
    backends: options.Many,
    accuracies: options.Many,
    timeout: float,
    environment: str | None,
) -> "Selection":
    """Each commit chooses its own cases. They are tried here too, so that a slip costs no build."""
    with checking_arguments():
        check_memory(select_cases(choice), 2)
        classes, timeout = options.accuracies_of(accuracies), options.check_timeout(timeout)
        names = [name if is_file_name(name) else _spelling(name) for name in backends or ()]
    from lowp_kernels.history.side import Selection

    return Selection(choice, names, classes, timeout, environment)


def _spelling(name: str) -> str:
    try:
        return locate(name)
    except ValueError:
        return name  # A commit may install a backend that is not installed here.
