"""What each commit is asked to measure, and where it finds each backend."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.commits.builds import Build
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.later_backends import LaterBackends
from lowp_kernels.commits.project import Project, entry_points
from lowp_kernels.measure.backends import BackendWorkers
from lowp_kernels.ops import RESERVED
from lowp_kernels.plugin._backend import accuracies_of
from lowp_kernels.plugin._discovery import installed, is_file_name, locate
from lowp_kernels.records.record import Commit
from lowp_kernels.regression.settings import listed_backends
from lowp_kernels.support.names import suggestion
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
    is_timed: bool = True


def _try_in_working_tree(choice: Choice, names: list[str], timeout: float, *, whole: bool) -> None:
    """Validate the choice. With `whole` and no --op, also load the ops of the backends' files."""
    files = [name for name in names or listed_backends(Path.cwd()) if is_file_name(name)]
    files = [name for name in files if Path(name).is_file()]
    named = {*choice.ops, *(text.partition("/")[0] for text in choice.ids)}
    try:
        select_cases(choice, workers=2)
        if not (files and (named - RESERVED if named else whole)):
            return
    except (TypeError, ValueError):
        if not files:
            raise
    with BackendWorkers.here(files, timeout).started_for(lambda: select_cases(choice, workers=2)):
        pass


def check_selection(
    choice: Choice,
    backends: Sequence[str] | None,
    accuracies: Sequence[str] | None,
    timeout: float,
    environment: str | None,
    *,
    whole: bool = False,
) -> Selection:
    """Each commit chooses its own cases. They are tried here too, so that a slip costs no build."""
    classes = accuracies_of(accuracies)
    with checking_arguments():
        names = [name if is_file_name(name) else _spelling(name) for name in backends or ()]
        _try_in_working_tree(choice, names, timeout, whole=whole)
    return Selection(choice, names, classes, timeout, environment)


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
    origin: Literal["commit", "today", "outside", "peer"]
    """`today`: copied from the working tree, as the commit predates it. `peer`: another package."""


def _resolved(names: Sequence[str], folder: Path) -> list[str]:
    return [str((folder / Path(x).expanduser()).resolve()) if is_file_name(x) else x for x in names]


def listed_at(project: Project, commit: Commit) -> list[str]:
    """The backends of the commit's own settings, named as a `Source` is."""
    return _resolved(project.settings_at(commit).backends, project.source)


def _exists(project: Project, path: Path, commits: Sequence[Commit]) -> bool:
    repository = project.repository
    is_inside = path.is_relative_to(repository.root)
    return path.is_file() or (is_inside and any(repository.mentions(c, "", path) for c in commits))


def check_backends(project: Project, named: Sequence[str], commits: Sequence[Commit]) -> None:
    """Refuse, before anything is built, a backend that none of the commits can have."""
    packaging = [project.source / name for name in ("pyproject.toml", "setup.py", "setup.cfg")]
    declared = entry_points(project.source)
    for name, source in zip(named, _resolved(named, Path.cwd()), strict=True):
        if is_file_name(name):
            if not _exists(project, Path(source), commits):
                raise HistoryError(f"backend file {name!r} does not exist")
        elif name not in {*installed(), *declared} and not any(
            project.repository.mentions(commit, name, *packaging) for commit in commits
        ):
            raise HistoryError(f"unknown backend {name!r}. {suggestion(name, installed())}")
    listed = () if named else project.settings.backends
    for name, source in zip(listed, _resolved(listed, project.source), strict=True):
        if is_file_name(name) and not _exists(project, Path(source), commits):
            raise HistoryError(f"{packaging[0]} lists the backend {name!r}, which does not exist")


def sources_of(
    project: Project,
    named: Sequence[str],
    build: Build,
    later: LaterBackends,
    also: Collection[str] = (),
) -> list[Source]:
    """The backends of today's settings and of the commit's, so that a dropped one is compared.

    Where backends are named, it runs only those of its own that are in `also`.
    """
    root, given = project.repository.root, _resolved(named, Path.cwd())
    today = given or _resolved(project.settings.backends, project.source)
    own = listed_at(project, build.commit)
    if given:
        own = [name for name in own if name in also] if also else given
    adopted = later.add_entry_points(today)
    found = []
    for name in dict.fromkeys([*own, *today] or [*build.backends, *adopted]):
        if not is_file_name(name):
            is_own = name in build.backends
            found.append(
                Source(name, name, "commit" if is_own else "today" if name in adopted else "peer")
            )
        elif not Path(name).is_relative_to(root):
            found.append(Source(name, name, "outside"))
        else:
            place = build.checkout / Path(name).relative_to(root)
            is_own = place.exists() and place not in later.files
            if not is_own and later.add_file(Path(name)):
                found.append(Source(name, str(place), "today"))
            elif is_own or name in own:
                found.append(Source(name, str(place), "commit"))
    return sorted(found, key=lambda source: source.origin == "today")  # Its own keep their names.
