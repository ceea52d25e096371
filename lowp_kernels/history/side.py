"""One commit at work: its own umpire, and its own backends."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from lowp_kernels.formats import Array
from lowp_kernels.history.builds import Build, BuildError
from lowp_kernels.history.git import HistoryError
from lowp_kernels.history.project import Project
from lowp_kernels.history.sources import backends_of, in_checkout
from lowp_kernels.measure.catalogue import Choice
from lowp_kernels.measure.label import Label
from lowp_kernels.measure.team import Member, Team
from lowp_kernels.measure.worker import KernelError, Worker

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
        self._build, self._worker, self._is_busy = build, Worker("", build.site), False
        self._adopted: list[str] = []

    def adopt(self, sources: Sequence[str]) -> None:
        """Have it learn the ops of these backends, as the commit has them."""
        self._adopted += sources
        for source in sources:
            self._worker.ask(_UMPIRE_SECONDS, "adopt", source)

    def _send(self, request: str, *arguments: Any) -> None:
        # After a request whose answer was never read, that answer would pass for this one's.
        if self._worker.stopped or self._is_busy:
            self._worker.stop()
            self._worker = Worker("", self._build.site)
            adopted, self._adopted = self._adopted, []
            self.adopt(adopted)
        self._worker.send(request, *arguments)
        self._is_busy = True

    def answer(self) -> Any:
        self._is_busy = False
        try:
            return self._worker.answer(_UMPIRE_SECONDS)
        except KernelError as error:
            raise UmpireError(str(error)) from None

    def _ask(self, request: str, *arguments: Any) -> Any:
        self._send(request, *arguments)
        return self.answer()

    def start_preparing(self, case_id: str) -> None:
        """`answer` then gives the fingerprint."""
        self._send("prepare", case_id, None)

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
    sources: Sequence[str]
    """The backends, with each file by its path in the working tree."""
    cases: Sequence[Label]
    refusal: str | None
    """Why it has no cases."""

    @property
    def members(self) -> list[tuple[str, Member]]:
        return list(zip(self.sources, self.team.members, strict=True))


def _refuse_working_tree(project: Project, team: Team) -> None:
    """Through an editable installation, every commit would run the same code, and pass."""
    root = project.repository.root
    for member in team.members:
        for path in map(Path, member.imports):
            if path.is_relative_to(root) and not path.is_relative_to(project.environments):
                raise HistoryError(
                    f"backend {member.name!r} imports {path} from the working tree, and not from "
                    "the commit: run this in that package's folder, or name the folder as "
                    "`repo_subdir` in asv.conf.json"
                )


@contextmanager
def open_sides(
    project: Project, builds: Sequence[Build], selection: Selection
) -> Iterator[list[Side]]:
    backends = [backends_of(project, selection.backends, build) for build in builds]
    if not any(backends):
        raise BuildError(
            f"{builds[-1].commit} installs no backend: name one with --backend, or list them as "
            f"`backends` under [tool.lowp] in {project.source / 'pyproject.toml'}"
        )
    with ExitStack() as stack:
        # Every process is started before any is waited for.
        started = []
        for build, sources in zip(builds, backends, strict=True):
            umpire = RemoteUmpire(build)
            stack.callback(umpire.stop)
            places = [in_checkout(project, build, source) for source in sources]
            team = Team(places, build.site, selection.timeout, named=True)
            stack.callback(team.stop)
            team.launch()
            started.append((build, umpire, team, sources))
        sides = []
        for build, umpire, team, sources in started:
            team.enlist()
            umpire.adopt([member.source for member in team.members if member.has_ops])
            cases, refusal = umpire.cases(selection.choice, sum(map(len, backends)))
            _refuse_working_tree(project, team)
            sides.append(Side(build, umpire, team, sources, cases, refusal))
        # A file that does not load has not told its backend's name, but another commit's may have.
        names = {s: m.name for side in sides for s, m in side.members if m.problem is None}
        for side in sides:
            side.team.members = [
                replace(m, name=names.get(s, m.name)) if m.problem else m for s, m in side.members
            ]
        yield sides
