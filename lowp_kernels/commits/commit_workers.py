"""Runs one commit's reference and backends in worker processes."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from lowp_kernels.cases.label import Label
from lowp_kernels.cases.selection import Choice
from lowp_kernels.commits.builds import Build, BuildError
from lowp_kernels.commits.configuration import PYTHON
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.later_backends import LaterBackends
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.provenance import ADVICE, Provenance
from lowp_kernels.commits.selection import Selection
from lowp_kernels.commits.sources import Source, sources_of
from lowp_kernels.measure.backends import BackendInfo, BackendWorkers, known_fields
from lowp_kernels.measure.runner import runners_for, take_turns
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import CaseError
from lowp_kernels.plugin._backend import InvalidKernelError
from lowp_kernels.workers.worker import Worker, WorkerError

_REFERENCE_SECONDS = 1800.0


class RemoteReference:
    """A commit's own `CaseReference`, in a worker."""

    def __init__(self, build: Build) -> None:
        self._commit, self.worker = build.commit, Worker(build.interpreter, _REFERENCE_SECONDS)

    def _ask(self, *request: Any) -> Any:
        """With no request, the answer to the one that was sent."""
        try:
            return self.worker.ask(*request) if request else self.worker.answer()
        except WorkerError as error:
            kind = InvalidKernelError if error.status == "invalid" else CaseError
            raise kind(str(error).removeprefix("CaseError: ")) from None

    def define_ops(self, sources: Iterable[str]) -> None:
        """Those that these backends bring, as the commit has them."""
        self.worker.setup = [("adopt", source) for source in sources]

    def start_preparing(self, case_id: str) -> Callable[[], str]:
        """Returns a function that waits for the fingerprint."""
        self._ask("protocol")  # If it must start again, a failure to do so is the case's.
        self.worker.send("prepare", case_id, None)
        return self._ask

    def cases(self, choice: Choice, workers: int) -> tuple[list[Label], str | None]:
        """The commit's cases, or why it has none for this choice."""
        try:
            self._ask("protocol")
        except CaseError as error:
            commit = self._commit
            if re.search(r"^AttributeError|named 'lowp_kernels\.measure(\.serve)?'", str(error)):
                advice = "its lowp-kernels predates the gate. Choose a later one, or use `asv run`"
                raise BuildError(f"{commit} cannot be measured: {advice}.") from None
            advice = ""
            if "No module named 'lowp_kernels'" in str(error):
                advice = f". Only an environment with Python {PYTHON} can use our lowp-kernels"
            raise BuildError(f"{commit} cannot be imported: {error}{advice}") from None
        try:
            listed = self._ask("cases", {k: v for k, v in asdict(choice).items() if v}, workers)
        except CaseError as error:
            # A commit may have some of the cases that are asked for by id.
            parts = [Choice(ids=[one]) for one in choice.ids] if len(choice.ids) > 1 else []
            return [case for part in parts for case in self.cases(part, workers)[0]], str(error)
        return [Label(**known_fields(Label, case)) for case in listed], None

    def prepare(self, case_id: str, inputs: Sequence[Array] | None = None) -> str:
        return self._ask("prepare", case_id, inputs)

    def inputs(self) -> Sequence[Array]:
        return self._ask("inputs")

    def measure(self, variant: int, output: Any) -> dict[str, Any]:
        return self._ask("judge", variant, output)


@dataclass
class CommitWorkers:
    build: Build
    reference: RemoteReference
    workers: BackendWorkers
    sources: dict[str, Source]
    """By their place, which is a backend's `source`."""
    provenance: Provenance
    cases: Sequence[Label] = ()
    refusal: str | None = None
    """Why it lacks some of the cases, or all."""
    left_out: list[str] = field(default_factory=list)
    """Why each of today's backends that cannot serve this commit cannot."""

    @property
    def backends(self) -> list[tuple[Source, BackendInfo]]:
        return [(self.sources[backend.source], backend) for backend in self.workers.backends]

    def runs_commit(self, backend: BackendInfo) -> bool:
        """Whether the backend has been seen to depend on the commit."""
        origin, seen = self.sources[backend.source].origin, self.provenance
        compiles = origin == "today" and backend.source in seen.compiling_beside_itself
        return origin == "commit" or compiles or backend.source in seen.using_commit

    @property
    def unrelated(self) -> list[BackendInfo]:
        """The files from outside the repository that use nothing of the commit."""
        outside = (m for source, m in self.backends if source.origin == "outside" and not m.problem)
        return [backend for backend in outside if not self.runs_commit(backend)]


def unrelated_error(backend: BackendInfo) -> HistoryError:
    return HistoryError(
        f"backend {backend.source} is outside the repository and uses nothing from the commit, so "
        f"every commit would get the same results: {ADVICE}"
    )


def _try_kernels(side: CommitWorkers, backend: BackendInfo) -> None:
    """A backend may reach for the commit's code only at its first call."""
    tried = set()
    for case in side.cases:
        if side.runs_commit(backend):
            return
        kernels = [] if case.op in tried else runners_for(side.workers, backend, case, ())
        if any(kernel.ok for kernel in kernels):
            tried.add(case.op)
            with suppress(CaseError):  # Measuring reports it.
                side.reference.prepare(case.id)
                take_turns(kernels, side.reference.inputs(), None, 0)
            if failed := next((k.record for k in kernels if k.record.failed), None):
                side.workers.backends[side.workers.backends.index(backend)] = replace(
                    backend, problem=failed.problem
                )
                return


def _check_backends(side: CommitWorkers) -> None:
    for source, backend in side.backends:
        if backend.problem is None:
            side.provenance.hear(backend, backend.accesses or {"paths": backend.imports})
            if source.origin in ("today", "outside"):
                _try_kernels(side, backend)
    for source, backend in side.backends:
        if source.origin == "today" and (backend.problem or not side.runs_commit(backend)):
            side.workers.backends.remove(backend)
            cause = backend.problem or "it uses nothing from that commit"
            if backend.problem and "No " in cause:  # No module, or no such file.
                cause += ". `backend_files` under [tool.lowp] names files that go with it"
            elif not backend.problem:
                cause += f". If it should, {ADVICE}"
            if not cause.endswith(" is taken"):  # The commit has it in another file.
                side.left_out.append(
                    f"backend {backend.name!r} is from after {side.build.commit.name}, and today's "
                    f"cannot stand in: {cause}"
                )


def _start(project: Project, build: Build, selection: Selection, stack: ExitStack) -> CommitWorkers:
    later = LaterBackends(project, build)
    wanted = {source for _, source, _ in selection.kernels or ()}
    found = sources_of(project, selection.backends, build, later, wanted)
    sources = {source.place: source for source in found}
    reference, provenance = RemoteReference(build), Provenance(project, build, later.files)
    stack.callback(reference.worker.stop)
    workers = BackendWorkers(list(sources), build.interpreter, selection.timeout, named=True)
    stack.callback(workers.stop)
    workers.on_accesses, here, root = provenance.hear, Path.cwd(), project.repository.root
    there = build.checkout / here.relative_to(root) if here.is_relative_to(root) else None
    for place, source in sources.items():
        if source.origin in ("today", "outside"):
            workers.folders[place] = str(there if there and there.is_dir() else build.checkout)
    return CommitWorkers(build, reference, workers, sources, provenance)


@contextmanager
def start_commits(
    project: Project, builds: Sequence[Build], selection: Selection
) -> Iterator[list[CommitWorkers]]:
    with ExitStack() as stack:
        # Every process is started before any is waited for.
        sides = [_start(project, build, selection, stack) for build in builds]
        if not (count := sum(len(side.sources) for side in sides)):
            raise BuildError(
                f"{builds[-1].commit} installs no backend: name one with --backend, or list them "
                f"as `backends` under [tool.lowp] in {project.source / 'pyproject.toml'}"
            )
        for side in sides:
            side.workers.start()
        for side in sides:
            side.workers.wait_until_ready()
            side.reference.define_ops(
                backend.source for backend in side.workers.backends if backend.has_ops
            )
            side.cases, side.refusal = side.reference.cases(selection.choice, count)
            _check_backends(side)
        # A file that does not load has not told its backend's name, but another commit's may have.
        names = {s.name: m.name for side in sides for s, m in side.backends if m.problem is None}
        for side in sides:
            side.workers.backends = [
                replace(m, name=names.get(s.name, m.name)) if m.problem else m
                for s, m in side.backends
            ]
        yield sides
