"""Runs one commit's reference and backends in worker processes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lowp_kernels.cases.label import Label
from lowp_kernels.cases.selection import Choice
from lowp_kernels.commits.builds import Build, Builder, BuildError
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.later_backends import LaterBackends
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.provenance import ADVICE, Provenance
from lowp_kernels.commits.remote_reference import RemoteReference
from lowp_kernels.commits.selection import Selection, Source, sources_of
from lowp_kernels.measure.backends import BackendInfo, BackendWorkers
from lowp_kernels.measure.runner import runners_for, take_turns
from lowp_kernels.ops.op import CaseError
from lowp_kernels.records.record import Commit

_FOREIGN = ("today", "outside")
"""The origins of backends that may or may not run the commit's code."""


class CommitWorkers(BackendWorkers):
    def __init__(self, project: Project, build: Build, selection: Selection) -> None:
        later = LaterBackends(project, build)
        wanted = {source for _, source, _ in selection.kernels or ()}
        self._found = {
            x.place: x for x in sources_of(project, selection.backends, build, later, wanted)
        }
        super().__init__(list(self._found), build.interpreter, selection.timeout, named=True)
        self.commit, self.reference = build.commit, RemoteReference(build)
        self._provenance = Provenance(project, build, later.files)
        self.on_accesses, here, root = (
            self._provenance.check_accesses,
            Path.cwd(),
            project.repository.root,
        )
        there = build.checkout / here.relative_to(root) if here.is_relative_to(root) else None
        folder = str(there if there and there.is_dir() else build.checkout)
        self.folders = {x.place: folder for x in self._found.values() if x.origin in _FOREIGN}
        self.cases: Sequence[Label] = ()
        self.refusal: str | None = None
        """Why it lacks some of the cases, or all."""
        self.left_out: list[str] = []
        """A message for each backend of the working tree that cannot run on this commit."""

    @property
    def with_sources(self) -> list[tuple[Source, BackendInfo]]:
        return [(self._found[backend.source], backend) for backend in self.backends]

    def runs_commit(self, backend: BackendInfo) -> bool:
        """Whether the backend has been seen to depend on the commit."""
        origin, seen = self._found[backend.source].origin, self._provenance
        compiles = origin == "today" and backend.source in seen.compiling_own_folder
        return origin == "commit" or compiles or backend.source in seen.using_commit

    @property
    def unrelated(self) -> list[BackendInfo]:
        """The files from outside the repository that use nothing of the commit."""
        outside = (backend for source, backend in self.with_sources if source.origin == "outside")
        return [x for x in outside if not (x.problem or self.runs_commit(x))]

    def refuse_unrelated(self) -> None:
        for backend in self.unrelated:
            raise HistoryError(
                f"backend {backend.source} is outside the repository and uses nothing from the "
                f"commit, so every commit would get the same results: {ADVICE}"
            )

    def _try_kernels(self, backend: BackendInfo) -> None:
        """A backend may reach for the commit's code only at its first call."""
        tried = set()
        for case in self.cases:
            if backend.problem or self.runs_commit(backend):
                return
            kernels = [] if case.op in tried else runners_for(self, backend, case, ())
            if any(kernel.ok for kernel in kernels):
                tried.add(case.op)
                with suppress(CaseError):  # Measuring reports it.
                    self.reference.prepare(case.id)
                    take_turns(kernels, self.reference.inputs(), None, 0)
                backend.problem = next((k.record.problem for k in kernels if k.record.failed), None)

    def _leave_out(self, backend: BackendInfo) -> None:
        self.backends.remove(backend)
        cause = backend.problem or f"it uses nothing from that commit. If it should, {ADVICE}"
        if backend.problem and "No " in cause:  # No module, or no such file.
            cause += ". `backend_files` under [tool.lowp] names files that go with it"
        if not cause.endswith(" is taken"):  # The commit has it in another file.
            late = f"backend {backend.name!r} is from after {self.commit.name}"
            self.left_out.append(f"{late}, and today's cannot stand in: {cause}")

    def choose_cases(self, choice: Choice, workers: int) -> None:
        """Also checks whose code each backend runs."""
        self.reference.worker.setup = [("adopt", x.source) for x in self.backends if x.has_ops]
        self.cases, self.refusal = self.reference.cases(choice, workers)
        for source, backend in self.with_sources:
            if backend.problem is None:
                self._provenance.check_accesses(
                    backend, backend.accesses or {"paths": backend.imports}
                )
            if source.origin in _FOREIGN:
                self._try_kernels(backend)
            if source.origin == "today" and (backend.problem or not self.runs_commit(backend)):
                self._leave_out(backend)

    def stop(self) -> None:
        super().stop()
        self.reference.worker.stop()


@contextmanager
def start_commits(
    builder: Builder, commits: Sequence[Commit], selection: Selection
) -> Iterator[list[CommitWorkers]]:
    """Build them, and start the workers of each."""
    project = builder.project
    sides = [CommitWorkers(project, builder.build(commit), selection) for commit in commits]
    if not (count := sum(len(side.sources) for side in sides)):
        raise BuildError(
            f"{commits[-1]} installs no backend: name one with --backend, or list them "
            f"as `backends` under [tool.lowp] in {project.source / 'pyproject.toml'}"
        )
    with ExitStack() as stack:
        for side in sides:  # Every process is started before any is waited for.
            stack.callback(side.stop)
            side.start()
        for side in sides:
            side.wait_until_ready()
            side.choose_cases(selection.choice, count)
        # A file that does not load has not told its backend's name, but another commit's may have.
        every = [pair for side in sides for pair in side.with_sources]
        names = {source.name: backend.name for source, backend in every if not backend.problem}
        for source, backend in (pair for pair in every if pair[1].problem):
            backend.name = names.get(source.name, backend.name)
        yield sides
