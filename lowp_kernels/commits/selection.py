"""What a command asks each commit to measure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.measure.backends import BackendWorkers
from lowp_kernels.plugin._discovery import is_file_name, locate
from lowp_kernels.regression.settings import listed_backends
from lowp_kernels.support.status import checking_arguments


@dataclass(frozen=True)
class Selection:
    choice: Choice
    backends: Sequence[str]
    accuracies: Sequence[str]
    timeout: float
    environment: str | None
    kernels: Mapping[tuple[str, str, str], bool] | None = None
    """If not all are wanted: whether to time each, by case, source and class ("" if default)."""

    def only(self, case_id: str) -> "Selection":
        return replace(self, choice=Choice(ids=[case_id]))


def _try_in_working_tree(choice: Choice, names: list[str], timeout: float, *, whole: bool) -> None:
    """With `whole`, a choice of no op takes in the ops of the backends' files too."""
    files = [name for name in names or listed_backends(Path.cwd()) if is_file_name(name)]
    files = [name for name in files if Path(name).is_file()]
    try:
        select_cases(choice, workers=2)
        if not (whole and files and not (choice.ops or choice.ids)):
            return
    except ValueError:
        if not files:
            raise
    with BackendWorkers.here(files, timeout).started_for(lambda: select_cases(choice, workers=2)):
        pass


def check_selection(
    choice: Choice,
    backends: Sequence[str] | None,
    accuracies: Sequence[str],
    timeout: float,
    environment: str | None,
    *,
    whole: bool = False,
) -> Selection:
    """Each commit chooses its own cases. They are tried here too, so that a slip costs no build."""
    with checking_arguments():
        names = [name if is_file_name(name) else _spelling(name) for name in backends or ()]
        _try_in_working_tree(choice, names, timeout, whole=whole)
    return Selection(choice, names, accuracies, timeout, environment)


def _spelling(name: str) -> str:
    try:
        return locate(name)
    except ValueError:
        return name  # A commit may install a backend that is not installed here.
