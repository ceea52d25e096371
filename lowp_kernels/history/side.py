"""One commit at work: its own umpire, and its own backends."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from lowp_kernels.formats import Array
from lowp_kernels.history.builds import Build, BuildError
from lowp_kernels.history.git import Commit, HistoryError
from lowp_kernels.history.project import Project
from lowp_kernels.measure.catalogue import Choice
from lowp_kernels.measure.label import Label
from lowp_kernels.measure.team import Team
from lowp_kernels.measure.worker import KernelError, Worker
from lowp_kernels.plugin._discovery import installed, is_file_name, locate
from lowp_kernels.support.names import suggestion

_UMPIRE_SECONDS = 1800.0


@dataclass(frozen=True)
class Selection:
    choice: Choice
    backends: Sequence[str]
    accuracies: Sequence[str]
    timeout: float
    environment: str | None

    def only(self, case_id: str) -> "Selection":
        return replace(self, choice=Choice(ids=[case_id]))


class UmpireError(HistoryError):
    """A commit's own inputs or reference failed."""


class RemoteUmpire:
    def __init__(self, build: Build) -> None:
        self._build, self._worker = build, Worker("", build.site)

    def _ask(self, request: str, *arguments: Any) -> Any:
        if self._worker.stopped:
            self._worker = Worker("", self._build.site)
        try:
            return self._worker.ask(_UMPIRE_SECONDS, request, *arguments)
        except KernelError as error:
            raise UmpireError(str(error)) from None

    def cases(self, choice: Choice, workers: int) -> tuple[list[Label], str | None]:
        """The commit's cases, or why it has none for this choice."""
        try:
            self._ask("protocol")
        except UmpireError as error:
            commit = self._build.commit
            if re.search(r"^AttributeError|named 'lowp_kernels\.measure(\.serve)?'", str(error)):
                advice = "its lowp-kernels predates the gate. Choose a later one, or use `asv run`"
                raise BuildError(f"{commit} cannot be measured: {advice}.") from None
            raise BuildError(f"{commit} cannot be imported: {error}") from None
        try:
            listed = self._ask("cases", {k: v for k, v in asdict(choice).items() if v}, workers)
        except UmpireError as error:
            return [], str(error)
        return [Label(**{k: case[k] for k in Label.__dataclass_fields__}) for case in listed], None

    def prepare(self, case_id: str, inputs: Sequence[Array] | None = None) -> str:
        return self._ask("prepare", case_id, inputs)

    def inputs(self) -> Sequence[Array]:
        return self._ask("inputs")

    def judge(self, variant: int, result: Array) -> dict[str, Any]:
        return self._ask("judge", variant, result)

    def stop(self) -> None:
        self._worker.stop()


@dataclass(frozen=True)
class Side:
    build: Build
    umpire: RemoteUmpire
    team: Team
    cases: Sequence[Label]
    refusal: str | None
    """Why it has no cases."""


def check_backends(project: Project, selection: Selection, commits: Sequence[Commit]) -> None:
    """Refuse, before anything is built, a backend that none of the commits can have."""
    repository = project.repository
    packaging = [project.source / name for name in ("pyproject.toml", "setup.py", "setup.cfg")]
    for name in selection.backends:
        path = Path(name).expanduser().resolve()
        if not is_file_name(name):
            if name not in installed() and not any(
                repository.mentions(commit, name, *packaging) for commit in commits
            ):
                raise HistoryError(f"unknown backend {name!r}. {suggestion(name, installed())}")
        elif not path.is_relative_to(repository.root):
            locate(path)
        elif not any(repository.mentions(commit, "", path) for commit in commits):
            cause = "is in none of these commits: commit it" if path.exists() else "does not exist"
            raise HistoryError(f"backend file {name!r} {cause}")


def backends_of(project: Project, selection: Selection, builds: Sequence[Build]) -> list[str]:
    """Names, and absolute paths in the working tree."""
    own = [name for build in builds for name in build.backends]
    given = selection.backends or project.settings.backends or own
    if not given:
        raise HistoryError(
            "this project installs no backend: name one with --backend, or list them as "
            "`backends` under [tool.lowp] in pyproject.toml"
        )
    folder = Path.cwd() if selection.backends else project.source
    paths = (
        str((folder / Path(x).expanduser()).resolve()) if is_file_name(x) else x for x in given
    )
    return list(dict.fromkeys(paths))


def _in_checkout(project: Project, build: Build, source: str) -> str:
    """A file in the repository is taken as the commit has it."""
    path, root = Path(source), project.repository.root
    return str(build.site.root / path.relative_to(root)) if path.is_relative_to(root) else source


@contextmanager
def open_sides(
    project: Project, builds: Sequence[Build], selection: Selection, backends: Sequence[str]
) -> Iterator[list[Side]]:
    with ExitStack() as stack:
        # Every process is started before any is waited for.
        started = []
        for build in builds:
            sources = [_in_checkout(project, build, source) for source in backends]
            umpire, team = (
                RemoteUmpire(build),
                Team(sources, build.site, selection.timeout, named=True),
            )
            stack.callback(umpire.stop)
            stack.callback(team.stop)
            team.launch()
            started.append((build, umpire, team))
        sides = []
        for build, umpire, team in started:
            cases, refusal = umpire.cases(selection.choice, len(builds) * len(backends))
            team.enlist()
            sides.append(Side(build, umpire, team, cases, refusal))
        yield sides
