"""One commit at work: its own umpire, and its own backends."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from lowp_kernels.formats import Array
from lowp_kernels.history.adoption import Adoption
from lowp_kernels.history.builds import Build, BuildError
from lowp_kernels.history.configuration import PYTHON
from lowp_kernels.history.git import HistoryError
from lowp_kernels.history.project import Project
from lowp_kernels.history.provenance import ADVICE, Provenance
from lowp_kernels.history.sources import Source, sources_of
from lowp_kernels.measure.catalogue import Choice
from lowp_kernels.measure.contestant import line_up, take_turns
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
    kernels: Mapping[tuple[str, str, str], bool] | None = None
    """If not all are wanted: whether to time each, by case, source and class ("" if default)."""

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
            advice = ""
            if "No module named 'lowp_kernels'" in str(error):
                advice = f". Only an environment with Python {PYTHON} can borrow lowp-kernels"
            raise BuildError(f"{commit} cannot be imported: {error}{advice}") from None
        try:
            listed = self._ask("cases", {k: v for k, v in asdict(choice).items() if v}, workers)
        except UmpireError as error:
            # A commit may have some of the cases that are asked for by id.
            parts = [Choice(ids=[one]) for one in choice.ids] if len(choice.ids) > 1 else []
            return [case for part in parts for case in self.cases(part, workers)[0]], str(error)
        return [Label(**{k: case[k] for k in Label.__dataclass_fields__}) for case in listed], None

    def prepare(self, case_id: str, inputs: Sequence[Array] | None = None) -> str:
        return self._ask("prepare", case_id, inputs)

    def inputs(self) -> Sequence[Array]:
        return self._ask("inputs")

    def judge(self, variant: int, result: Array) -> dict[str, Any]:
        return self._ask("judge", variant, result)

    def stop(self) -> None:
        self._worker.stop()


@dataclass
class Side:
    build: Build
    umpire: RemoteUmpire
    team: Team
    sources: dict[str, Source]
    """By their place, which is a member's `source`."""
    provenance: Provenance
    cases: Sequence[Label] = ()
    refusal: str | None = None
    """Why it lacks some of the cases, or all."""
    left_out: list[str] = field(default_factory=list)
    """Why each of today's backends that cannot serve this commit cannot."""

    @property
    def members(self) -> list[tuple[Source, Member]]:
        return [(self.sources[member.source], member) for member in self.team.members]

    def runs_commit(self, member: Member) -> bool:
        """Whether the backend has been seen to depend on the commit."""
        origin, seen = self.sources[member.source].origin, self.provenance
        compiles = origin == "today" and member.source in seen.compiling_beside_itself
        return origin == "commit" or compiles or member.source in seen.using_commit

    @property
    def unrelated(self) -> list[Member]:
        """The files from outside the repository that use nothing of the commit."""
        outside = (m for source, m in self.members if source.origin == "outside" and not m.problem)
        return [member for member in outside if not self.runs_commit(member)]


def unrelated_error(member: Member) -> HistoryError:
    return HistoryError(
        f"backend {member.source} is outside the repository and uses nothing from the commit, so "
        f"every commit would get the same results: {ADVICE}"
    )


def _try_kernels(side: Side, member: Member) -> None:
    """A backend may reach for the commit's code only at its first call."""
    tried = set()
    for case in side.cases:
        if side.runs_commit(member):
            return
        kernels = [] if case.op in tried else line_up(side.team, member, case, ())
        if any(kernel.ok for kernel in kernels):
            tried.add(case.op)
            with suppress(UmpireError):  # Measuring reports it.
                side.umpire.prepare(case.id)
                take_turns(kernels, side.umpire.inputs(), None, 0)
            if failed := next((k.record for k in kernels if k.record.failed), None):
                side.team.members[side.team.members.index(member)] = replace(
                    member, problem=failed.problem
                )
                return


def _check_backends(side: Side) -> None:
    for source, member in side.members:
        if member.problem is None:
            side.provenance.hear(member, member.accesses or {"paths": member.imports})
            if source.origin in ("today", "outside"):
                _try_kernels(side, member)
    for source, member in side.members:
        if source.origin == "today" and (member.problem or not side.runs_commit(member)):
            side.team.members.remove(member)
            cause = member.problem or "it uses nothing from that commit"
            if member.problem and "No " in cause:  # No module, or no such file.
                cause += ". `backend_files` under [tool.lowp] names files that go with it"
            elif not member.problem:
                cause += f". If it should, {ADVICE}"
            if not cause.endswith(" is taken"):  # The commit has it in another file.
                side.left_out.append(
                    f"backend {member.name!r} is from after {side.build.commit.name}, and today's "
                    f"cannot stand in: {cause}"
                )


def _start(project: Project, build: Build, selection: Selection, stack: ExitStack) -> Side:
    adoption = Adoption(project, build)
    wanted = {source for _, source, _ in selection.kernels or ()}
    found = sources_of(project, selection.backends, build, adoption, wanted)
    sources = {source.place: source for source in found}
    umpire, provenance = RemoteUmpire(build), Provenance(project, build, adoption.files)
    stack.callback(umpire.stop)
    team = Team(list(sources), build.site, selection.timeout, named=True)
    stack.callback(team.stop)
    team.on_accesses, here, root = provenance.hear, Path.cwd(), project.repository.root
    there = build.checkout / here.relative_to(root) if here.is_relative_to(root) else None
    for place, source in sources.items():
        if source.origin in ("today", "outside"):
            team.folders[place] = str(there if there and there.is_dir() else build.checkout)
    return Side(build, umpire, team, sources, provenance)


@contextmanager
def open_sides(
    project: Project, builds: Sequence[Build], selection: Selection
) -> Iterator[list[Side]]:
    with ExitStack() as stack:
        # Every process is started before any is waited for.
        sides = [_start(project, build, selection, stack) for build in builds]
        if not (count := sum(len(side.sources) for side in sides)):
            raise BuildError(
                f"{builds[-1].commit} installs no backend: name one with --backend, or list them "
                f"as `backends` under [tool.lowp] in {project.source / 'pyproject.toml'}"
            )
        for side in sides:
            side.team.launch()
        for side in sides:
            side.team.enlist()
            side.umpire.adopt([member.source for member in side.team.members if member.has_ops])
            side.cases, side.refusal = side.umpire.cases(selection.choice, count)
            _check_backends(side)
        # A file that does not load has not told its backend's name, but another commit's may have.
        names = {s.name: m.name for side in sides for s, m in side.members if m.problem is None}
        for side in sides:
            side.team.members = [
                replace(m, name=names.get(s.name, m.name)) if m.problem else m
                for s, m in side.members
            ]
        yield sides
