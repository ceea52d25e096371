"""Runs one commit's reference and backends in worker processes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from lowp_kernels.cases.label import Label
from lowp_kernels.commits.builds import Build, Builder, BuildError
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.kept_reference import KeptReference
from lowp_kernels.commits.later_backends import LaterBackends
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.provenance import ADVICE, Provenance
from lowp_kernels.commits.selection import Selection, Source, sources_of
from lowp_kernels.measure.backends import BackendInfo, BackendWorkers
from lowp_kernels.measure.runner import runners_for, take_turns
from lowp_kernels.ops.op import CaseError
from lowp_kernels.plugin._discovery import file_of
from lowp_kernels.records.record import Commit

_FOREIGN = ("today", "outside")
"""The origins of backends that may or may not run the commit's code."""


class CommitWorkers(BackendWorkers):
    def __init__(self, project: Project, build: Build, selection: Selection) -> None:
        later = LaterBackends(project, build)
        self._found = {x.place: x for x in sources_of(project, selection, build, later)}
        timeout, flag = selection.timeout, selection.timeout_flag
        super().__init__(
            list(self._found), build.interpreter, timeout, named=True, timeout_flag=flag
        )
        self.commit = build.commit
        self.reference = KeptReference(
            build, timeout, flag, project.environments / "lowp-references"
        )
        self._provenance = Provenance(project, build, later.files)
        self.on_accesses, here, root = (
            self._provenance.check_accesses,
            Path.cwd(),
            project.repository.root,
        )
        there = build.checkout / here.relative_to(root) if here.is_relative_to(root) else None
        folder = str(there if there and there.is_dir() else build.checkout)
        foreign = (x.place for x in self._found.values() if x.supplier in _FOREIGN)
        self.folders = {file_of(place): folder for place in foreign}
        self.cases: dict[Label, None] = {}
        """Those that it has of the selection, in order."""
        self.by_id: dict[str, Label | str] = {}
        """For each id that was asked for, its case or the reason why the commit has none."""
        self.refusal: str | None = None
        """Why its catalogue has no case for the choice."""
        self.left_out: list[tuple[Source, BackendInfo]] = []
        """The backends of the working tree that cannot run on this commit."""

    def source_of(self, backend: BackendInfo) -> Source:
        return self._found.get(backend.source) or self._found[file_of(backend.source)]

    @property
    def with_sources(self) -> list[tuple[Source, BackendInfo]]:
        return [(self.source_of(backend), backend) for backend in self.backends]

    @property
    def own_backends(self) -> list[BackendInfo]:
        """Those that loaded, but for other packages', which the project cannot change."""
        return [x for source, x in self.with_sources if source.supplier != "peer" and not x.problem]

    def runs_commit(self, backend: BackendInfo) -> bool:
        """Whether the backend has been seen to depend on the commit."""
        supplier, seen = self.source_of(backend).supplier, self._provenance
        compiles = supplier == "today" and backend.source in seen.compiling_own_folder
        return supplier == "commit" or compiles or backend.source in seen.using_commit

    @property
    def unrelated(self) -> list[BackendInfo]:
        """The files from outside the repository that use nothing of the commit."""
        outside = (backend for source, backend in self.with_sources if source.supplier == "outside")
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
                for record in (kernel.record for kernel in kernels if kernel.record.failed):
                    backend.problem = record.problem
                    backend.was_cut_short = record.status in ("crash", "timeout")

    def why_left_out(self, backend: BackendInfo) -> str:
        cause = backend.problem or f"it uses nothing from that commit. If it should, {ADVICE}"
        if backend.problem and "No " in cause:  # No module, or no such file.
            cause += ". `backend_files` under [tool.lowp] names files that go with it"
        late = f"backend {backend.name!r} is from after {self.commit.name}"
        return f"{late}, and today's cannot stand in: {cause}"

    def add_cases(self, ids: Sequence[str], workers: int | None = None) -> None:
        """Take those of these cases that the commit has."""
        self.by_id |= (found := self.reference.resolve(ids, workers))
        self.cases |= {case: None for case in found.values() if isinstance(case, Label)}

    def choose_cases(self, selection: Selection, workers: int | None) -> None:
        """Find the commit's cases of the selection, and check whose code each backend runs.

        With a number of `workers`, a case that would not fit in memory is refused.
        """
        self.reference.worker.setup = [("adopt", x.source) for x in self.backends if x.has_ops]
        if self.reference.worker.setup:
            self.reference.worker.restart()
        if (choice := selection.choice) and choice.ids:
            self.add_cases(choice.ids, workers)
        elif choice and isinstance(found := self.reference.cases(choice, workers), list):
            self.cases = dict.fromkeys(found)
        elif choice:
            self.refusal = str(found)
        self.add_cases([case.id for case in selection.by_id], workers)
        for source, backend in self.with_sources:
            if backend.problem is None:
                self._provenance.check_accesses(
                    backend, backend.accesses or {"paths": backend.imports}
                )
            if source.supplier in _FOREIGN:
                self._try_kernels(backend)
            if source.supplier == "today" and (backend.problem or not self.runs_commit(backend)):
                self.backends.remove(backend)
                if not backend.is_duplicate:  # The commit has it in another file.
                    self.left_out.append((source, backend))

    def stop(self) -> None:
        super().stop()
        self.reference.worker.stop()


def _name_unloaded_files(sides: Sequence[CommitWorkers]) -> None:
    """Give a file that does not load in one commit the backends' names that it has in another."""
    names: dict[str, dict[str, None]] = {}
    for source, backend in (pair for side in sides for pair in side.with_sources):
        if not backend.problem:
            names.setdefault(source.name, {})[backend.name] = None
    for side in sides:
        for source, backend in side.with_sources:
            if backend.problem and backend.source == source.place and source.name in names:
                side.backends.remove(backend)
                side.backends += [replace(backend, name=name) for name in names[source.name]]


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
            side.reference.check_protocol()
            side.wait_until_ready()
            # An earlier commit that refused a case for its size would make it look new.
            side.choose_cases(selection, count if side is sides[-1] else None)
        _name_unloaded_files(sides)
        yield sides
