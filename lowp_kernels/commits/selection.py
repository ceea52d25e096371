"""What each commit is asked to measure, and where it finds each backend."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.commits.builds import Build
from lowp_kernels.commits.case_list import ListedCase, matching
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.later_backends import LaterBackends
from lowp_kernels.commits.project import Project, entry_points
from lowp_kernels.measure.backends import BackendWorkers
from lowp_kernels.plugin._backend import accuracies_of
from lowp_kernels.plugin._discovery import file_of, installed, is_file_name, locate
from lowp_kernels.records.record import Commit
from lowp_kernels.regression.settings import listed_backends
from lowp_kernels.support.names import suggestion
from lowp_kernels.support.status import UsageError, as_usage_errors

_T = TypeVar("_T")


@dataclass(frozen=True)
class Selection:
    choice: Choice | None
    """The cases of each commit's own catalogue. With None, only those that are listed run."""
    backends: Sequence[str]
    accuracies: Sequence[str]
    timeout: float
    environment: str | None
    listed: Sequence[ListedCase] = ()
    """More cases, for every kernel."""
    suite: Mapping[tuple[ListedCase, str, str], bool] | None = None
    """More cases, each for one source and class ("" if the default), and whether to time it."""
    is_whole: bool = False
    """Whether nothing narrows the cases, so that every kernel that is declared must have one."""
    is_timed: bool = True
    timeout_flag: str = "--timeout"

    @property
    def by_id(self) -> list[ListedCase]:
        """Each of the listed cases and of the suite's, once."""
        cases = [*self.listed, *(case for case, _, _ in self.suite or ())]
        return list({case.id: case for case in reversed(cases)}.values())[::-1]

    def with_list(
        self, today: Sequence[ListedCase] | None, dropped: Sequence[ListedCase] = ()
    ) -> "Selection":
        """Add the listed cases that fit the flags. With no flag, they replace the catalogue."""
        choice = self.choice or Choice()
        listed = matching([*(today or ()), *dropped], choice)
        is_replaced = today is not None and choice == Choice()
        return replace(self, choice=None if is_replaced else self.choice, listed=listed)


def in_working_tree(
    choose: Callable[[], _T], names: Sequence[str], timeout: float, *, needs_ops: bool
) -> _T | None:
    """Choose cases with today's ops. With `needs_ops`, the backends' files are loaded first.

    Gives None if one of those does not load here, as when its library is built only for commits.
    """
    files = [name for name in names or listed_backends(Path.cwd()) if is_file_name(name)]
    files = [name for name in files if Path(file_of(name)).is_file()]
    try:
        if not (files and needs_ops):
            return choose()
    except (TypeError, ValueError):
        if not files:
            raise
    workers = BackendWorkers.here(files, timeout)
    try:
        with workers.started_for(choose) as cases:
            return None if workers.problems() else cases
    except UsageError:
        if workers.problems():
            return None
        raise


def validate_selection(
    choice: Choice,
    backends: Sequence[str] | None,
    accuracies: Sequence[str] | None,
    timeout: float,
    environment: str | None,
) -> Selection:
    """Each commit chooses its own cases. They are tried here too, so that a slip costs no build."""
    classes = accuracies_of(accuracies)
    with as_usage_errors():
        names = [name if is_file_name(name) else _spelling(name) for name in backends or ()]
        choose = partial(select_cases, choice, workers=2)
        in_working_tree(choose, names, timeout, needs_ops=bool(choice.ops or choice.ids))
    is_whole = choice == Choice() and not classes
    return Selection(choice, names, classes, timeout, environment, is_whole=is_whole)


def _spelling(name: str) -> str:
    try:
        return locate(name)
    except ValueError:
        return name  # A commit may install a backend that is not installed here.


@dataclass(frozen=True)
class Source:
    """A backend of one commit."""

    name: str
    """An installed name, or a file's absolute path in the working tree or outside it."""
    place: str
    """What the commit's worker loads."""
    supplier: Literal["commit", "today", "outside", "peer"]
    """`today`: copied from the working tree, as the commit predates it. `peer`: another package."""


def resolved(names: Sequence[str], folder: Path) -> list[str]:
    """Name each backend as a `Source` does."""
    return [str((folder / Path(x).expanduser()).resolve()) if is_file_name(x) else x for x in names]


def listed_at(project: Project, commit: Commit) -> list[str]:
    """List the backends of the commit's own settings, or none if those cannot be read."""
    try:
        return resolved(project.settings_at(commit).backends, project.source)
    except HistoryError:
        return []  # Today's are still measured, and the gate reports it.


def _exists(project: Project, source: str, commits: Sequence[Commit]) -> bool:
    repository, path = project.repository, Path(file_of(source))
    is_inside = path.is_relative_to(repository.root)
    return path.is_file() or (is_inside and any(repository.mentions(c, "", path) for c in commits))


def validate_backends(project: Project, named: Sequence[str], commits: Sequence[Commit]) -> None:
    """Refuse, before anything is built, a backend that none of the commits can have."""
    packaging = [project.source / name for name in ("pyproject.toml", "setup.py", "setup.cfg")]
    declared = entry_points(project.source)
    for name, source in zip(named, resolved(named, Path.cwd()), strict=True):
        if is_file_name(name):
            if not _exists(project, source, commits):
                raise HistoryError(f"backend file {name!r} does not exist")
        elif name not in {*installed(), *declared} and not any(
            project.repository.mentions(commit, name, *packaging) for commit in commits
        ):
            raise HistoryError(f"unknown backend {name!r}. {suggestion(name, installed())}")
    listed = () if named else project.settings.backends
    for name, source in zip(listed, resolved(listed, project.source), strict=True):
        if is_file_name(name) and not _exists(project, source, commits):
            raise HistoryError(f"{packaging[0]} lists the backend {name!r}, which does not exist")


def _own_sources(project: Project, selection: Selection, commit: Commit) -> list[str]:
    """List the backends that the commit answers for, whether or not today's settings have them."""
    own = listed_at(project, commit)
    if selection.suite is None:
        return resolved(selection.backends, Path.cwd()) or own
    chosen = {source for _, source, _ in selection.suite}
    return [name for name in own if selection.is_whole or name in chosen]


def sources_of(
    project: Project, selection: Selection, build: Build, later: LaterBackends
) -> list[Source]:
    """The backends of today's settings and of the commit's, so that a dropped one is compared."""
    root, own = project.repository.root, _own_sources(project, selection, build.commit)
    today = resolved(selection.backends, Path.cwd())
    today = today or resolved(project.settings.backends, project.source)
    adopted = later.add_entry_points(today)
    # A name that the project declares today is no other package's, even where a commit lacks it.
    lacking = entry_points(project.source).keys() - {
        *build.backends,
        *listed_at(project, build.commit),
    }
    found = []
    for name in dict.fromkeys([*own, *today] or [*build.backends, *adopted]):
        if name in build.backends:
            found.append(Source(name, name, "commit"))
        elif not is_file_name(name):
            found.append(Source(name, name, "today" if name in {*adopted, *lacking} else "peer"))
        elif not Path(name).is_relative_to(root):
            found.append(Source(name, name, "outside"))
        else:
            place = str(build.checkout / Path(name).relative_to(root))
            is_own = (file := Path(file_of(place))).exists() and file not in later.files
            if not is_own and later.add_file(Path(file_of(name))):
                found.append(Source(name, place, "today"))
            elif is_own or name in own:
                found.append(Source(name, place, "commit"))
    return sorted(found, key=lambda source: source.supplier == "today")  # Its own keep their names.
