"""One built commit's backends and reference, each running in a worker process.

A backend's *supplier* is `commit`, `today` (a copy from the working tree, for a commit older than
the backend), `outside` (a file outside the repository) or `peer`. The files that a backend uses are
watched, since one that runs nothing of the commit would give every commit the same results.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from lowp_kernels.cases.label import Label
from lowp_kernels.commits.builds import Build, Builder, BuildError
from lowp_kernels.commits.commit_truth import CommitTruth
from lowp_kernels.commits.gated_tests.commit_tests import CommitTests
from lowp_kernels.commits.gated_tests.runner import CallRunner, CallTruth
from lowp_kernels.commits.gated_tests.session import TESTS
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.later_backends import LaterBackends
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.provenance import ADVICE, Provenance
from lowp_kernels.commits.selection import Selection, Source, sources_of
from lowp_kernels.measure.backends import BackendInfo, BackendWorkers
from lowp_kernels.measure.compare import start_run
from lowp_kernels.measure.runner import KernelRunner, runners_for, take_turns
from lowp_kernels.ops.op import CaseError
from lowp_kernels.plugin._discovery import file_of
from lowp_kernels.records.record import Commit, Run

_FOREIGN = ("today", "outside")
"""The suppliers of backends that are not in the commit, and may or may not call its code."""


def _current_folder_in(checkout: Path, root: Path) -> Path:
    """Give the checkout's copy of the current folder, or its top if it has no such folder."""
    folder = checkout / Path.cwd().relative_to(root) if Path.cwd().is_relative_to(root) else None
    return folder if folder and folder.is_dir() else checkout


class CommitWorkers(BackendWorkers):
    """One side of a comparison: a commit's workers, and those of the chosen cases that it has."""

    def __init__(self, project: Project, build: Build, selection: Selection) -> None:
        later = LaterBackends(project, build)
        sources = sources_of(project, selection, build, later)
        self._source_at = {source.place: source for source in sources}
        places, timeout, flag = list(self._source_at), selection.timeout, selection.timeout_flag
        # With `named`, a backend that is missing is reported, as if the user had asked for it.
        super().__init__(places, build.interpreter, timeout, named=True, timeout_flag=flag)
        self.commit = build.commit
        kept_in = project.environments / "lowp-references"
        self.truth = CommitTruth(build, timeout, flag, kept_in)
        self._provenance = Provenance(project, build, later.files)
        self.on_accesses = self._provenance.note_accesses
        self.tests = CommitTests(project, build, selection.tests, partial(self._new_worker, ""))
        folder = str(_current_folder_in(build.checkout, project.repository.root))
        self.folders = {file_of(x.place): folder for x in sources if x.supplier in _FOREIGN}
        """Where these backends' workers run, so that a relative path finds the commit's files."""
        self.cases: dict[Label, None] = {}
        """The selection's cases that this commit has, as an ordered set."""
        self.by_id: dict[str, Label | str] = {}
        """For each id that was asked for, its case or the reason why the commit has none."""
        self.refusal: str | None = None
        """Why the commit's catalogue has no case that fits the flags."""
        self.left_out: list[tuple[Source, BackendInfo]] = []
        """The backends of the working tree that cannot run on this commit."""

    def start_run(self) -> Run:
        """Make a run with no records yet, which describes this machine and what is measured."""
        run = start_run(self)
        tests = {TESTS.name: TESTS.description} if self.tests else {}
        return replace(run, backends={**run.backends, **tests})

    def truth_of(self, runner: KernelRunner) -> CommitTruth | CallTruth:
        return runner.truth if isinstance(runner, CallRunner) else self.truth

    def source_of(self, backend: BackendInfo) -> Source:
        return self._source_at.get(backend.source) or self._source_at[file_of(backend.source)]

    @property
    def with_sources(self) -> list[tuple[Source, BackendInfo]]:
        return [(self.source_of(backend), backend) for backend in self.backends]

    @property
    def project_backends(self) -> list[BackendInfo]:
        """The backends that loaded, except other packages', which the project cannot change."""
        return [x for source, x in self.with_sources if source.supplier != "peer" and not x.problem]

    def runs_commit(self, backend: BackendInfo) -> bool:
        """Say whether the backend has been seen to depend on the commit."""
        supplier, seen = self.source_of(backend).supplier, self._provenance
        # What a compiler reads is unseen, so a copy that builds the files beside it is trusted.
        compiles = supplier == "today" and backend.source in seen.compiling_own_folder
        return supplier == "commit" or compiles or backend.source in seen.using_commit

    @property
    def unrelated(self) -> list[BackendInfo]:
        """The files from outside the repository that use nothing of the commit."""
        outside = (backend for source, backend in self.with_sources if source.supplier == "outside")
        return [x for x in outside if not (x.problem or self.runs_commit(x))]

    def refuse_unrelated(self) -> None:
        if unrelated := self.unrelated:
            raise HistoryError(
                f"backend {unrelated[0].source} is outside the repository and uses nothing from "
                f"the commit, so every commit would get the same results: {ADVICE}"
            )

    def _try_kernels(self, backend: BackendInfo) -> None:
        """Run a case of each op, as a backend may reach for the commit's code only when called."""
        tried_ops = set()
        for case in self.cases:
            if backend.problem or self.runs_commit(backend):
                return
            kernels = [] if case.op in tried_ops else runners_for(self, backend, case, ())
            if any(kernel.ok for kernel in kernels):
                tried_ops.add(case.op)
                with suppress(CaseError):  # Measuring reports it.
                    self.truth.prepare(case.id)
                    # With no truth and no rounds, the kernels are called and nothing is measured.
                    take_turns(kernels, self.truth.inputs(), None, 0)
                for record in (kernel.record for kernel in kernels if kernel.record.failed):
                    backend.problem = record.problem
                    backend.was_cut_short = record.status in ("crash", "timeout")

    def why_left_out(self, backend: BackendInfo) -> str:
        cause = backend.problem or f"it uses nothing from that commit. If it should, {ADVICE}"
        if backend.problem and not backend.was_cut_short:
            cause += ". If it lacks a file, name that in `backend_files` under [tool.lowp]"
        late = f"backend {backend.name!r} is from after {self.commit.name}"
        return f"{late}, and today's cannot stand in: {cause}"

    def add_cases(self, ids: Sequence[str], workers: int | None = None) -> None:
        """Look these ids up in the commit, and add the cases that it has."""
        answers = self.truth.resolve(ids, workers)
        self.by_id |= answers
        self.cases |= {case: None for case in answers.values() if isinstance(case, Label)}

    def choose_cases(self, selection: Selection, workers: int | None) -> None:
        """Find the selection's cases. Refuse any too large for this many `workers` at once."""
        # The reference's worker must first load each backend that defines ops of its own.
        self.truth.worker.setup = [("adopt", x.source) for x in self.backends if x.has_ops]
        if self.truth.worker.setup:
            self.truth.worker.restart()
        if selection.choice and selection.choice.ids:
            self.add_cases(selection.choice.ids, workers)
        elif selection.choice:
            answer = self.truth.cases(selection.choice, workers)
            if isinstance(answer, str):
                self.refusal = answer
            else:
                self.cases = dict.fromkeys(answer)
        self.add_cases([case.id for case in selection.by_id], workers)

    def trace_backends(self) -> None:
        """Find which backends use the commit's code. Drop `today` ones that do not, or fail."""
        for source, backend in self.with_sources:
            if backend.accesses and not backend.problem:
                self.on_accesses(backend, backend.accesses)
            if source.supplier in _FOREIGN:
                self._try_kernels(backend)
            if source.supplier == "today" and (backend.problem or not self.runs_commit(backend)):
                self.backends.remove(backend)
                if not backend.is_duplicate:  # The commit has it in another file.
                    self.left_out.append((source, backend))

    def stop(self) -> None:
        super().stop()
        self.truth.worker.stop()
        self.tests.stop()


def _name_unloaded_files(sides: Sequence[CommitWorkers]) -> None:
    """Name a file that does not load as another commit names it, so that their kernels pair up."""
    names: dict[str, dict[str, None]] = {}
    for source, backend in (pair for side in sides for pair in side.with_sources):
        if not backend.problem:
            names.setdefault(source.name, {})[backend.name] = None
    for side in sides:
        for source, backend in side.with_sources:
            if backend.problem and backend.source == source.place and source.name in names:
                side.backends.remove(backend)
                side.backends += [replace(backend, name=name) for name in names[source.name]]


def _nothing_to_measure(project: Project, commit: Commit, selection: Selection) -> str:
    settings = f"under [tool.lowp] in {project.source / 'pyproject.toml'}"
    if project.settings.tests and not selection.tests:
        return "these flags choose no test: choose among tests with --case, --threads and --layout"
    if project.settings.tests or not selection.has_backends:
        return f"no test that uses lk.check or the lowp fixture is listed as `tests` {settings}"
    return (
        f"{commit} installs no backend: name one with --backend, or list `backends` or `tests` "
        f"{settings}, as `lowp init` does"
    )


@contextmanager
def start_commits(
    builder: Builder, commits: Sequence[Commit], selection: Selection
) -> Iterator[list[CommitWorkers]]:
    """Build the commits, and yield the running workers of each, which stop after the block."""
    project = builder.project
    sides = [CommitWorkers(project, builder.build(commit), selection) for commit in commits]
    backend_count = sum(len(side.sources) for side in sides)
    if not (backend_count or any(side.tests for side in sides)):
        raise BuildError(_nothing_to_measure(project, commits[-1], selection))
    if not backend_count:
        selection = replace(selection, choice=None)
    with ExitStack() as stack:
        for side in sides:  # Every process is started before any is waited for.
            stack.callback(side.stop)
            side.start()
            side.tests.start()
        for side in sides:
            side.truth.require_protocol()
            side.wait_until_ready()
            # Only the last commit checks sizes: a case that an earlier one refused would look new.
            side.choose_cases(selection, backend_count if side is sides[-1] else None)
            side.trace_backends()
        _name_unloaded_files(sides)
        yield sides
