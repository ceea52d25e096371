"""The work of `lowp run`: measures commits, and stores their records in the project's history.

That history, the *store*, is the results folder of the benchmark tool asv. A *side* is one built
commit, with the worker processes that run its backends and its reference. A selection's `choice`
is what the flags pick from the catalogue, and `listed` are the cases of the project's cases.txt.
It `is_whole` if no flag narrows it, and every kernel of the project must then have a case.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from lowp_kernels.cases.label import Label
from lowp_kernels.cases.selection import select_cases
from lowp_kernels.commits.builds import Builder, BuildError
from lowp_kernels.commits.case_list import todays_cases
from lowp_kernels.commits.commit_workers import CommitWorkers, start_commits
from lowp_kernels.commits.gated_tests.history import CallsInHistory, Finished
from lowp_kernels.commits.git import HistoryError, Repository
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.selection import Selection, in_working_tree, validate_backends
from lowp_kernels.measure.compare import compare
from lowp_kernels.measure.coverage import covered_by, missing_cases
from lowp_kernels.ops.op import CaseError
from lowp_kernels.plugin._discovery import is_file_name
from lowp_kernels.records.record import Commit, Record, nothing_measured
from lowp_kernels.records.store_writer import StoredCommit, this_machine
from lowp_kernels.support.console import track
from lowp_kernels.support.names import listing
from lowp_kernels.support.status import say


def _is_whole(record: Record) -> bool:
    """Say whether a record has every figure, or says why not. One from `asv run` may not."""
    if record.error is None:
        is_from_asv = record.threads is None  # Our own runs note the thread count.
        return record.status not in ("ok", "unavailable") and not is_from_asv
    # A figure that asv did not measure is NaN, which makes the comparison false.
    return bool(record.samples) and record.error.max_ulp + record.error.misrounded >= 0


class Backfill:
    """Measures the same cases on one commit after another, so that each has an unbroken history."""

    def __init__(
        self, builder: Builder, selection: Selection, cases: Sequence[Label] | None
    ) -> None:
        self._builder = builder
        self._selection = selection
        self._store = builder.project.open_store()
        self._machine = this_machine(self._store)
        self._cases = cases
        """The cases to measure. With None, the newest commit chooses them."""
        self._are_cases_final = False  # They are, once fitted to a commit with no problems.
        given = selection.backends or builder.project.settings.backends
        self._backends: Collection[str] = () if any(map(is_file_name, given)) else given
        """The backends' names. If one is a file, they are unknown until a commit has loaded it."""
        self.chosen: list[Record] = []
        """Records of the chosen cases and backends, up to the first commit where a kernel ran."""
        self.measured = self.skipped = 0
        """How many commits were measured, and how many were stored already."""
        self.failures: list[tuple[Commit, Record]] = []
        self.problems: list[str] = []
        has_tests = bool(builder.project.settings.tests) or not selection.has_backends
        self._calls = CallsInHistory(selection.tests if has_tests else None, self.problems)
        self._has_backends = selection.has_backends

    @property
    def has_any_kernel_run(self) -> bool:
        return any(record.is_measured or record.failed for record in self.chosen)

    def _missing_cases(self, finished: Finished) -> list[Label]:
        backends = self._backends or [""]  # With the names unknown, every case counts as missing.
        cases = self._cases or ()
        return [case for case in cases if any((case.id, x) not in finished for x in backends)]

    def _fitted_cases(self, side: CommitWorkers) -> Sequence[Label]:
        """Drop default cases whose op no backend has, and add cases for kernels that have none."""
        cases, choice = list(self._cases or side.cases), self._selection.choice
        if self._cases is None:  # `by_id` gives a listed id's case, or else why there is none.
            for listed in self._selection.listed:
                if isinstance(reason := side.by_id[listed.id], str) and not side.problems():
                    self.problems.append(f"{listed.place}: {reason}")
        if choice and not (choice.ops or choice.ids):
            cases = side.served(cases)
        for backend in side.project_backends if self._selection.is_whole else ():
            covered = covered_by(side, backend, cases)
            cases += missing_cases(side, backend, covered, side.truth.cases_in_format)
        return cases

    def _measure(self, side: CommitWorkers, stored: StoredCommit, finished: Finished) -> bool:
        """Measure and store the cases that a commit lacks, and say whether it lacked any."""
        side.refuse_unrelated()  # A backend that uses nothing of the commit has no history.
        # Left out are the backends, copied from the working tree, that cannot run on this commit.
        left_out = [side.why_left_out(backend) for _, backend in side.left_out]
        if not side.backends or (left_out and self._selection.backends):
            raise BuildError(left_out[0] if left_out else "it has no backend")
        for text in left_out:
            say(f"note: {text}")
        commit, run = side.commit, side.start_run()
        self._backends = [backend.name for backend in side.backends]
        self.problems += side.problems(f" in {commit}")
        if not self._are_cases_final and (fitted := self._fitted_cases(side)):
            self._cases = fitted
            self._are_cases_final = not side.problems()
        cases = self._missing_cases(finished)
        for case in track(cases, commit.name):
            backends = [x for x in side.backends if (case.id, x.name) not in finished]
            try:
                records = compare(side, side.truth, case, (), backends)
            except CaseError as error:
                self.problems.append(f"cannot measure {case.id} in {commit}: {error}")
                continue
            stored.overwrite(replace(run, records=records, complete=case is cases[-1]))
            self.failures += [(commit, record) for record in records if record.failed]
        return bool(cases)

    def _measure_tests(self, side: CommitWorkers, stored: StoredCommit, finished: Finished) -> bool:
        """Measure and store the tests' calls that a commit lacks, and say whether it lacked any."""
        run, has_measured = side.start_run(), False
        for record in self._calls.measure(side.tests, side.commit, finished):
            stored.overwrite(replace(run, records=[record]))
            self.failures += [(side.commit, record)] if record.failed else []
            has_measured = True
        if has_measured:
            stored.overwrite(replace(run, complete=True))
        for note in side.tests.notes(only_left_out=True):
            say(f"note: {note}")
        return has_measured

    def _measure_all(self, commit: Commit, stored: StoredCommit, finished: Finished) -> bool:
        """Measure what a commit lacks, and say whether it lacked anything."""
        lacks_tests = self._calls.lacks_some(finished)
        lacks_cases = self._has_backends and (self._cases is None or self._missing_cases(finished))
        if not (lacks_tests or lacks_cases):
            return False
        selection = self._selection if lacks_cases else self._selection.of_tests_alone()
        selection = selection if lacks_tests else replace(selection, tests=None)
        with start_commits(self._builder, [commit], selection) as (side,):
            has_measured = lacks_tests and self._measure_tests(side, stored, finished)
            if lacks_cases and not (side.sources or self._backends):
                self._has_backends = False  # The project has only tests.
            elif lacks_cases:
                has_measured |= self._measure(side, stored, finished)
        return has_measured

    def visit(self, commit: Commit, *, again: bool) -> None:
        """Measure what the store lacks of a commit. One that lacks nothing is not even built."""
        try:
            with self._store.editing(self._machine, self._builder.environment, commit) as stored:
                earlier = [] if again else stored.earlier
                finished = {  # A backend's default kernel stands for all of its kernels.
                    (r.case.id, r.backend) for r in earlier if r.is_default and _is_whole(r)
                }
                has_measured = self._measure_all(commit, stored, finished)
        except BuildError as error:
            self.problems.append(str(error))
            return
        if not self.has_any_kernel_run:
            ids = {case.id for case in self._cases or ()}
            records = *stored.just_measured, *earlier
            self.chosen += [r for r in records if r.case.id in ids and r.backend in self._backends]
            self.chosen += [r for r in records if r.case in self._calls.cases]
        self.measured += has_measured
        self.skipped += not has_measured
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


def backfill(
    project: Project, commits: Sequence[Commit], selection: Selection, *, again: bool
) -> Backfill:
    """Measure commits into the store, the newest first, as it matters most if this is stopped."""
    validate_backends(project, selection.backends, [commits[0], commits[-1]])
    selection = selection.with_list(todays_cases(project))

    def choose() -> list[Label]:
        chosen = select_cases(selection.choice) if selection.choice else []
        return list(dict.fromkeys([*chosen, *(case.resolve() for case in selection.listed)]))

    cases = in_working_tree(choose, selection.backends, selection.timeout, needs_ops=True)
    if commits[-1] == project.repository.commit("HEAD") and project.working_tree().is_working_tree:
        say("note: uncommitted changes are not measured")
    with Builder.locking(project, selection.environment) as builder:
        job = Backfill(builder, selection, cases)
        for commit in reversed(commits):
            job.visit(commit, again=again)
    if not (job.problems or job.has_any_kernel_run):
        job.problems.append(nothing_measured(job.chosen))
    return job
