"""What a command is asked to measure."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from lowp_kernels.cli import options
from lowp_kernels.cli.status import UsageError, checking_arguments
from lowp_kernels.history.settings import listed_backends
from lowp_kernels.measure.case import Case
from lowp_kernels.measure.catalogue import Choice, check_memory, select_cases
from lowp_kernels.measure.team import Member, Team
from lowp_kernels.plugin._discovery import is_file_name, locate

if TYPE_CHECKING:
    from lowp_kernels.history.side import Selection


_T = TypeVar("_T")


def choose_cases(choice: Choice, workers: int) -> list[Case]:
    cases = select_cases(choice)
    check_memory(cases, workers)
    return cases


@contextmanager
def at_work(team: Team, choose: Callable[[], _T]) -> Iterator[_T]:
    """The team, started, and what was chosen. That comes first, unless a file may bring ops."""
    with checking_arguments():
        early = [] if any(map(is_file_name, team.sources)) else [choose()]
    with team:
        try:
            with checking_arguments():
                team.adopt_ops()
                chosen = early[0] if early else choose()
        except UsageError as error:
            causes = (
                f"backend {m.name!r} is unavailable: {m.problem}" for m in team.members if m.problem
            )
            raise UsageError(
                "; ".join([str(error).removesuffix("."), *causes])
                if team.lacks_a_named_backend
                else error
            ) from None
        yield chosen


def ids_for(choice: Choice, backends: Sequence[str]) -> tuple[list[str], list[Member]]:
    """With backends, only the cases of the ops that one of them has."""
    with checking_arguments():
        if not backends:
            return [case.id for case in choose_cases(choice, 0)], []
        team = Team.here(backends, timeout=60)
    with at_work(team, partial(choose_cases, choice, 0)) as chosen:
        for member in team.members:
            if member.problem is not None:
                raise UsageError(f"backend {member.name!r} is unavailable: {member.problem}")
        return [case.id for case in team.served(chosen)], team.members


def _try_in_working_tree(choice: Choice, names: list[str], timeout: float, *, whole: bool) -> None:
    """With `whole`, a choice of no op takes in the ops of the backends' files too."""
    files = [name for name in names or listed_backends(Path.cwd()) if is_file_name(name)]
    files = [name for name in files if Path(name).is_file()]
    try:
        choose_cases(choice, 2)
        if not (whole and files and not (choice.ops or choice.ids)):
            return
    except ValueError:
        if not files:
            raise
    with at_work(Team.here(files, timeout), lambda: choose_cases(choice, 2)):
        pass


def select(
    choice: Choice,
    backends: options.Many,
    accuracies: options.Many,
    timeout: float,
    environment: str | None,
    *,
    whole: bool = False,
) -> "Selection":
    """Each commit chooses its own cases. They are tried here too, so that a slip costs no build."""
    with checking_arguments():
        classes, timeout = options.accuracies_of(accuracies), options.check_timeout(timeout)
        names = [name if is_file_name(name) else _spelling(name) for name in backends or ()]
        _try_in_working_tree(choice, names, timeout, whole=whole)
    from lowp_kernels.history.side import Selection

    return Selection(choice, names, classes, timeout, environment)


def _spelling(name: str) -> str:
    try:
        return locate(name)
    except ValueError:
        return name  # A commit may install a backend that is not installed here.
