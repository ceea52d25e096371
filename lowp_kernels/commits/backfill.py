"""Commits measured into the store."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lowp_kernels.cases.label import Label
from lowp_kernels.cases.selection import select_cases
from lowp_kernels.commits.builds import Builder, BuildError
from lowp_kernels.commits.commit_workers import CommitWorkers, start_commits
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.selection import Selection, check_backends
from lowp_kernels.commits.suite_files import store_of
from lowp_kernels.measure.compare import compare, start_run
from lowp_kernels.ops.op import CaseError
from lowp_kernels.plugin._discovery import is_file_name
from lowp_kernels.records.record import Commit, Record, nothing_measured
from lowp_kernels.records.store import Snapshot
from lowp_kernels.support.console import track
from lowp_kernels.support.status import say


@dataclass
class Summary:
    folder: Path
    measured: int = 0
    skipped: int = 0
    failures: list[tuple[Commit, Record]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def _finished(records: Sequence[Record]) -> set[tuple[str, str]]:
    """The cases and backends that are stored in full. A record from asv may be partial."""

    def is_whole(record: Record) -> bool:
        if record.error is None:
            # asv does not say why one failed, so that is measured again.
            is_asvs = record.threads is None
            return record.status not in ("ok", "unavailable") and not is_asvs
        return bool(record.samples) and record.error.max_ulp + record.error.misrounded >= 0

    return {(r.case.id, r.backend) for r in records if r.is_default and is_whole(r)}


class _Backfill:
    def __init__(self, builder: Builder, selection: Selection) -> None:
        self._builder, self._selection, project = builder, selection, builder.project
        self._store = store_of(project)
        self._place = self._store.this_machine(), builder.environment
        # Today's cases at every commit, so that each has an unbroken history.
        self._cases: Sequence[Label] = select_cases(selection.choice)
        self._is_narrowed = False
        given = selection.backends or project.settings.backends
        self._names: Collection[str] = () if any(map(is_file_name, given)) else given
        """The backends' names, once they are known without a build."""
        self.chosen: list[Record] = []
        """Stored records of the chosen cases, until one shows that a kernel ran."""
        self.summary = Summary(project.results)

    def _missing(self, finished: Collection[tuple[str, str]]) -> list[Label]:
        names = self._names or [""]
        return [case for case in self._cases if any((case.id, x) not in finished for x in names)]

    def _measure(
        self, side: CommitWorkers, stored: Snapshot | None, finished: set[tuple[str, str]]
    ) -> bool:
        side.refuse_unrelated()
        if not side.backends or (side.left_out and self._selection.backends):
            raise BuildError(side.left_out[0] if side.left_out else "it has no backend")
        for text in side.left_out:
            say(f"note: {text}")
        commit, run = side.commit, start_run(side)
        if stored and stored.run:
            run.records, run.backends = stored.run.records, {**stored.run.backends, **run.backends}
        self._names = [backend.name for backend in side.backends]
        self.summary.problems += side.problems(f" in {commit}")
        if not (self._selection.choice.ops or self._selection.choice.ids or self._is_narrowed):
            self._cases, self._is_narrowed = side.served(self._cases), True
        cases = self._missing(finished)
        for case in track(cases, commit.name):
            backends = [m for m in side.backends if (case.id, m.name) not in finished]
            try:
                records = compare(side, side.reference, case, (), backends)
            except CaseError as error:
                self.summary.problems.append(f"cannot measure {case.id} in {commit}: {error}")
                continue
            fresh = {(case.id, backend.name) for backend in backends}
            run.records = [r for r in run.records if (r.case.id, r.backend) not in fresh] + records
            run.complete = case is cases[-1]
            self._store.save(*self._place, commit, run)
            self.summary.failures += [(commit, record) for record in records if record.failed]
        return bool(cases)

    def visit(self, commit: Commit, *, again: bool) -> None:
        path = self._store.path(*self._place, commit)
        stored, has_measured = self._store.snapshot(path), False
        records = stored.records if stored else []
        if self._store.has_lost(path):  # asv's copies of the lost records lack their detail.
            records = stored.run.records if stored and stored.run else []
        finished = set() if again else _finished(records)
        try:
            if self._missing(finished):
                with start_commits(self._builder, [commit], self._selection) as (side,):
                    has_measured = self._measure(side, stored, finished)
        except BuildError as error:
            self.summary.problems.append(str(error))
            return
        finally:
            # Also if nothing was measured: a run that was killed may have left asv's file behind.
            is_behind = self._store.is_behind(path)
            latest = self._store.snapshot(path) if has_measured or is_behind else stored
            if latest and latest.run and is_behind:
                self._store.share(*self._place, commit, latest.run)
        ids, found = {case.id for case in self._cases}, latest.records if latest else []
        if not any(record.is_measured or record.failed for record in self.chosen):
            self.chosen += [r for r in found if r.case.id in ids and r.backend in self._names]
        self.summary.measured += has_measured
        self.summary.skipped += not has_measured
        say(f"{commit}: {'measured' if has_measured else 'measured before'}")


def backfill(commits: str, selection: Selection, *, again: bool) -> Summary:
    """The newest first, so that a run which is stopped has the history that matters most."""
    project = Project(Path.cwd())
    chosen = project.repository.commits(commits)
    check_backends(project, selection.backends, [chosen[0], chosen[-1]])
    if chosen[-1] == project.repository.commit("HEAD") and project.working_tree().is_working_tree:
        say("note: uncommitted changes are not measured")
    with Builder.locking(project, selection.environment) as builder:
        job = _Backfill(builder, selection)
        for commit in reversed(chosen):
            job.visit(commit, again=again)
    if not (job.summary.problems or any(r.is_measured or r.failed for r in job.chosen)):
        job.summary.problems.append(nothing_measured(job.chosen))
    return job.summary
