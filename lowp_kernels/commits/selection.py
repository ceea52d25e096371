"""What a command measures in each commit: the cases, and where the commit finds each backend.

The *list* is the project's cases.txt, and the *suite* is its benchmarks for asv. Only
`asv continuous` selects by a suite. *Today's* list, settings and backends are the working tree's.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from lowp_kernels.cases.case import LAYOUTS
from lowp_kernels.cases.label import parse_threads
from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.commits.builds import Build
from lowp_kernels.commits.case_list import ListedCase, matching
from lowp_kernels.commits.gated_tests.files import normal, validate_places
from lowp_kernels.commits.gated_tests.ids import ChosenTests, names_a_test, split_id
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.later_backends import LaterBackends
from lowp_kernels.commits.project import Project, entry_points
from lowp_kernels.measure.backends import BackendWorkers
from lowp_kernels.plugin._backend import accuracies_of
from lowp_kernels.plugin._discovery import file_of, installed, is_file_name, locate
from lowp_kernels.records.pytest_format import TEST
from lowp_kernels.records.record import Commit, Record
from lowp_kernels.regression.settings import listed_backends
from lowp_kernels.support.names import choose, suggestion
from lowp_kernels.support.status import UsageError, as_usage_errors

_Cases = TypeVar("_Cases")


@dataclass(frozen=True)
class Selection:
    """The cases and backends that the flags, the list of cases and asv's suite ask for."""

    choice: Choice | None
    """The cases of each commit's own catalogue. With None, only those that are listed run."""
    backends: Sequence[str]
    accuracies: Sequence[str]
    timeout: float
    environment: str | None
    listed: Sequence[ListedCase] = ()
    """Cases from the project's list, which every kernel runs."""
    suite: Mapping[tuple[ListedCase, str, str], bool] | None = None
    """Whether to time each benchmark, by case, backend and accuracy ("" for the default kernel)."""
    is_whole: bool = False
    """Whether nothing narrows the cases, so that every kernel that is declared must have one."""
    is_timed: bool = True
    timeout_flag: str = "--timeout"
    tests: ChosenTests | None = None
    """The project's pytest tests that the flags leave, or None if they ask for other things."""
    has_backends: bool = True
    """Whether anything but tests is asked for."""

    def of_tests_alone(self) -> "Selection":
        nothing = replace(self, choice=None, backends=(), listed=(), suite=None)
        return replace(nothing, is_whole=False, has_backends=False)

    def of_one_case(self, record: Record) -> "Selection":
        """Narrow this to a record's case, with no demand that every kernel has a case."""
        if record.test:
            return replace(self.of_tests_alone(), tests=ChosenTests([record.test]))
        alone = Choice(ids=[record.case.id])
        return replace(self, choice=alone, listed=(), is_whole=False, tests=None)

    @property
    def by_id(self) -> list[ListedCase]:
        """The cases that are asked for by their id, in the list or the suite, each once."""
        cases: dict[str, ListedCase] = {}
        for case in (*self.listed, *(case for case, _, _ in self.suite or ())):
            cases.setdefault(case.id, case)
        return list(cases.values())

    def with_list(
        self, today: Sequence[ListedCase] | None, dropped: Sequence[ListedCase] = ()
    ) -> "Selection":
        """Add the listed cases that fit the flags. With no flag, they replace the catalogue.

        `dropped` are those that the change takes off its list, which are still compared.
        """
        if not self.has_backends:
            return self
        choice = self.choice or Choice()
        listed = matching([*(today or ()), *dropped], choice)
        is_replaced = today is not None and choice == Choice()
        return replace(self, choice=None if is_replaced else self.choice, listed=listed)


def in_working_tree(
    choose: Callable[[], _Cases], names: Sequence[str], timeout: float, *, needs_ops: bool
) -> _Cases | None:
    """Call `choose` in this process, where the working tree's backends may define its ops.

    Their files are loaded if `needs_ops`, or if `choose` fails without them: first in workers, in
    case they crash, and then here. Gives None if one does not load, as when its library is built
    only for commits.
    """
    names = names or listed_backends(Path.cwd())
    files = [name for name in names if is_file_name(name) and Path(file_of(name)).is_file()]
    if not files:
        return choose()
    if not needs_ops:
        with suppress(TypeError, ValueError):
            return choose()
    workers = BackendWorkers.here(files, timeout)
    try:
        with workers.started_for(choose) as cases:
            return None if workers.problems() else cases
    except UsageError:
        if workers.problems():
            return None
        raise


def _chosen_tests(
    choice: Choice, backends: Sequence[str], accuracies: Sequence[str]
) -> ChosenTests | None:
    """Give the tests that the flags leave. Their backend is `test`, and they have no op."""
    places = [normal(split_id(text)[0]) for text in choice.ids if names_a_test(text)]
    is_of_catalogue = replace(choice, ids=(), threads=(), layouts=()) != Choice()
    is_of_others = accuracies or (backends and TEST not in backends) or (choice.ids and not places)
    if is_of_catalogue or is_of_others:
        if places:
            raise ValueError(f"{places[0]} is a test, which the other flags leave out")
        return None
    # An override for one operand, as weight=transposed, fits no test.
    layouts = [x if "=" in x else choose("layout", x, LAYOUTS) for x in choice.layouts]
    return ChosenTests(places, list(map(parse_threads, choice.threads)), layouts)


def validate_selection(
    choice: Choice,
    backends: Sequence[str] | None,
    accuracies: Sequence[str] | None,
    timeout: float,
    environment: str | None,
) -> Selection:
    """Make the selection of these flags. It is tried on the working tree, before any build."""
    classes = accuracies_of(accuracies)
    with as_usage_errors():
        tests = _chosen_tests(choice, backends or (), classes)
        ids = [text for text in choice.ids if not names_a_test(text)]
        others = [name for name in backends or () if name != TEST]
        if (choice.ids and not ids) or (backends and not others):
            return Selection(None, (), (), timeout, environment, tests=tests, has_backends=False)
        choice, backends = replace(choice, ids=ids or ()), others
        names = [
            name if is_file_name(name) else _installed_spelling(name) for name in backends or ()
        ]
        # A case must fit in memory with two workers, one for each commit.
        select = partial(select_cases, choice, workers=2)
        in_working_tree(select, names, timeout, needs_ops=bool(choice.ops or choice.ids))
    is_whole = choice == Choice() and not classes
    return Selection(choice, names, classes, timeout, environment, is_whole=is_whole, tests=tests)


def _installed_spelling(name: str) -> str:
    with suppress(ValueError):  # A commit may install a backend that is not installed here.
        return locate(name)
    return name


@dataclass(frozen=True)
class Source:
    """Where one commit gets a backend from."""

    name: str
    """An installed name, or a file's absolute path in the working tree or outside it."""
    place: str
    """What the commit's worker loads."""
    supplier: Literal["commit", "today", "outside", "peer"]
    """`today` is a copy from the working tree, for a commit from before the backend existed.
    `outside` is a file outside the repository, and `peer` another installed package."""


def resolved(names: Sequence[str], folder: Path) -> list[str]:
    """Turn each backend that is a file into its absolute path, starting from `folder`."""
    return [str((folder / Path(x).expanduser()).resolve()) if is_file_name(x) else x for x in names]


def listed_at(project: Project, commit: Commit) -> list[str]:
    """List the backends of the commit's own settings, or none if those cannot be read."""
    try:
        return resolved(project.settings_at(commit).backends, project.source)
    except HistoryError:
        return []  # Today's are still measured, and the gate reports it.


def _file_exists(project: Project, source: str, commits: Sequence[Commit]) -> bool:
    repository, path = project.repository, Path(file_of(source))
    is_inside = path.is_relative_to(repository.root)
    # Any text mentions "", so this asks whether a commit has the file.
    return path.is_file() or (is_inside and any(repository.mentions(c, "", path) for c in commits))


def validate_backends(project: Project, named: Sequence[str], commits: Sequence[Commit]) -> None:
    """Refuse, before anything is built, a backend or a test that none of the commits can have."""
    validate_places(project, commits)
    packaging = [project.source / name for name in ("pyproject.toml", "setup.py", "setup.cfg")]
    known = {*installed(), *entry_points(project.source)}
    for name, source in zip(named, resolved(named, Path.cwd()), strict=True):
        if is_file_name(name):
            if not _file_exists(project, source, commits):
                raise HistoryError(f"backend file {name!r} does not exist")
        elif name not in known and not any(
            project.repository.mentions(commit, name, *packaging) for commit in commits
        ):
            raise HistoryError(f"unknown backend {name!r}. {suggestion(name, installed())}")
    listed = () if named else project.settings.backends
    for name, source in zip(listed, resolved(listed, project.source), strict=True):
        if is_file_name(name) and not _file_exists(project, source, commits):
            raise HistoryError(f"{packaging[0]} lists the backend {name!r}, which does not exist")


def sources_of(
    project: Project, selection: Selection, build: Build, later: LaterBackends
) -> list[Source]:
    """List the backends to run in a build, and have `later` copy in those that it predates.

    They are today's and the commit's own, so that one which a change drops is still compared. If
    neither names any, they are all that the commit installs.
    """
    if not selection.has_backends:
        return []
    root, listed = project.repository.root, listed_at(project, build.commit)
    named = resolved(selection.backends, Path.cwd())
    # An `expected` backend whose file is missing is reported as unavailable, and not left out.
    # A suite's backends are today's, so the commit is held only to those of its own settings: all
    # of them, or under `--bench` the ones that the chosen benchmarks use.
    if selection.suite is None:
        expected = named or listed
    else:
        in_suite = {source for _, source, _ in selection.suite}
        expected = [name for name in listed if selection.is_whole or name in in_suite]
    today = named or resolved(project.settings.backends, project.source)
    adopted = later.add_entry_points(today)
    # A name that the project declares today must not be taken from another package in its place.
    # Only a commit whose own settings list it, without installing it, did mean another package's.
    only_today = {*adopted, *(entry_points(project.source).keys() - listed)}
    sources = []
    for name in dict.fromkeys([*expected, *today] or [*build.backends, *adopted]):
        if name in build.backends:
            sources.append(Source(name, name, "commit"))
        elif not is_file_name(name):
            sources.append(Source(name, name, "today" if name in only_today else "peer"))
        elif not Path(name).is_relative_to(root):
            sources.append(Source(name, name, "outside"))
        else:
            place = str(build.checkout / Path(name).relative_to(root))
            file = Path(file_of(place))
            is_in_commit = file.exists() and file not in later.files
            if not is_in_commit and later.add_file(Path(file_of(name))):
                sources.append(Source(name, place, "today"))
            elif is_in_commit or name in expected:
                sources.append(Source(name, place, "commit"))
    # Where two files give their `Backend` one name, the first keeps it. That must be the commit's.
    return sorted(sources, key=lambda source: source.supplier == "today")
