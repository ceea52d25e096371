"""Commits measured into the store."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from lowp_kernels.cases.label import Label
from lowp_kernels.cases.selection import select_cases
from lowp_kernels.commits.builds import Builder, BuildError
from lowp_kernels.commits.case_list import todays_cases
from lowp_kernels.commits.commit_workers import CommitWorkers, start_commits
from lowp_kernels.commits.git import HistoryError, Repository
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.selection import Selection, in_working_tree, validate_backends
from lowp_kernels.commits.suite_files import store_of
from lowp_kernels.measure.compare import compare, start_run
from lowp_kernels.measure.coverage import covered_by, missing_cases
from lowp_kernels.ops.op import CaseError
from lowp_kernels.plugin._discovery import is_file_name
from lowp_kernels.records.record import Commit, Record, nothing_measured
from lowp_kernels.records.store import Snapshot
from lowp_kernels.support.console import track
from lowp_kernels.support.names import listing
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
    def __init__(
        self, builder: Builder, selection: Selection, cases: Sequence[Label] | None
    ) -> None:
        self._builder, self._selection, project = builder, selection, builder.project
        self._store = store_of(project)
        self._place = self._store.this_machine(), builder.environment
        self._cases = cases
        """Today's, so that each has an unbroken history. With None, the newest commit chooses."""
        self._is_narrowed = False
        given = selection.backends or project.settings.backends
        self._names: Collection[str] = () if any(map(is_file_name, given)) else given
        """The backends' names, once they are known without a build."""
        self.chosen: list[Record] = []
        """Stored records of the chosen cases, until one shows that a kernel ran."""
        self.summary = Summary(project.results)

    def _missing(self, finished: Collection[tuple[str, str]]) -> list[Label]:
        names = self._names or [""]
        cases = self._cases or ()
        return [case for case in cases if any((case.id, x) not in finished for x in names)]

    def _narrowed(self, side: CommitWorkers) -> Sequence[Label]:
        """Fit the cases to the newest commit's kernels, as the gate does."""
        cases, choice = list(self._cases or side.cases), self._selection.choice
        if self._cases is None:
            for listed in self._selection.listed:
                if isinstance(reason := side.by_id[listed.id], str) and not side.problems():
                    self.summary.problems.append(f"{listed.place}: {reason}")
        if choice and not (choice.ops or choice.ids):
            cases = side.served(cases)
        for backend in side.own_backends if self._selection.is_whole else ():
            covered = covered_by(side, backend, cases)
            cases += missing_cases(side, backend, covered, side.reference.cases_in_format)
        return cases

    def _measure(
        self, side: CommitWorkers, stored: Snapshot | None, finished: set[tuple[str, str]]
    ) -> bool:
        side.refuse_unrelated()
        left_out = [side.why_left_out(backend) for _, backend in side.left_out]
        if not side.backends or (left_out and self._selection.backends):
            raise BuildError(left_out[0] if left_out else "it has no backend")
        for text in left_out:
            say(f"note: {text}")
        commit, run = side.commit, start_run(side)
        if stored and stored.run:
            run.records, run.backends = stored.run.records, {**stored.run.backends, **run.backends}
        self._names = [backend.name for backend in side.backends]
        self.summary.problems += side.problems(f" in {commit}")
        if not self._is_narrowed and (cases := self._narrowed(side)):
            self._cases, self._is_narrowed = cases, not side.problems()
        for case in track(cases := self._missing(finished), commit.name):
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
            if self._cases is None or self._missing(finished):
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
        ids, found = {case.id for case in self._cases or ()}, latest.records if latest else []
        if not any(record.is_measured or record.failed for record in self.chosen):
            self.chosen += [r for r in found if r.case.id in ids and r.backend in self._names]
        self.summary.measured += has_measured
        self.summary.skipped += not has_measured
        say(f"{commit}: {'measured' if has_measured else 'measured before'}")


def choose_commits(
    repository: Repository, names: Sequence[str], paths: Sequence[Path], every: int
) -> list[Commit]:
    """List the commits of these names and ranges, oldest first.

    With `paths`, only those that change one are kept. Of those, the newest is kept and every Nth
    before it.
    """
    chosen = list(dict.fromkeys(commit for name in names for commit in repository.commits(name)))
    if len(names) > 1:
        chosen.sort(key=lambda commit: commit.date)
    if paths and not (chosen := repository.touching(chosen, paths)):
        raise HistoryError(f"none of these commits changes {listing(map(str, paths))}")
    return chosen[::-every][::-1]


def _todays_cases(selection: Selection) -> list[Label]:
    chosen = select_cases(selection.choice) if selection.choice else []
    return list(dict.fromkeys([*chosen, *(case.resolve() for case in selection.listed)]))


def backfill(
    project: Project, chosen: Sequence[Commit], selection: Selection, *, again: bool
) -> Summary:
    """The newest first, so that a run which is stopped has the history that matters most."""
    validate_backends(project, selection.backends, [chosen[0], chosen[-1]])
    selection = selection.with_list(todays_cases(project))
    choose = partial(_todays_cases, selection)
    cases = in_working_tree(choose, selection.backends, selection.timeout, needs_ops=True)
    if chosen[-1] == project.repository.commit("HEAD") and project.working_tree().is_working_tree:
        say("note: uncommitted changes are not measured")
    with Builder.locking(project, selection.environment) as builder:
        job = _Backfill(builder, selection, cases)
        for commit in reversed(chosen):
            job.visit(commit, again=again)
    if not (job.summary.problems or any(r.is_measured or r.failed for r in job.chosen)):
        job.summary.problems.append(nothing_measured(job.chosen))
    return job.summary
