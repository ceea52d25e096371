"""The tests that measure one commit: its own, and *today's*, the working tree's, where it has none.

A commit's own test comes first, since its kernel may be written in the test's file. Today's *stands
in* for a test that the commit lacks, or that makes no call of `lk.check` or the fixture there.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from lowp_kernels.cases.label import Label
from lowp_kernels.commits.builds import Build
from lowp_kernels.commits.gated_tests.files import are_unchanged, files_at, lend, normal
from lowp_kernels.commits.gated_tests.ids import ChosenTests, split_id
from lowp_kernels.commits.gated_tests.runner import CallRunner
from lowp_kernels.commits.gated_tests.session import Session
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.provenance import Provenance
from lowp_kernels.records.record import Commit
from lowp_kernels.support.console import track
from lowp_kernels.support.files import write_atomically
from lowp_kernels.support.names import some_of
from lowp_kernels.workers.worker import Worker


def places_at(project: Project, commit: Commit) -> list[str]:
    """List the entries of `tests` in today's settings and in the commit's."""
    places = list(project.settings.tests)
    with suppress(HistoryError):  # The gate reports settings that cannot be read.
        places += project.settings_at(commit).tests
    return list(dict.fromkeys(map(normal, places)))


class CommitTests:
    """`new_worker` makes a worker of the commit, given the folder that it is to run in."""

    def __init__(
        self,
        project: Project,
        build: Build,
        chosen: ChosenTests | None,
        new_worker: Callable[[str], Worker],
    ) -> None:
        self._chosen, self._commit = chosen or ChosenTests(), build.commit
        self._own: Session | None = None
        self._todays: Session | None = None
        self._stood_in: dict[str, None] = {}
        """The cases that today's tests measure."""
        self._left_out: dict[str, str] = {}
        """Today's tests that cannot stand in, each with the reason."""
        if not (places := places_at(project, build.commit) if chosen else []):
            return
        root, checkout = project.repository.root, build.checkout
        inside = project.source.relative_to(root)

        def session(top: Path, files: Sequence[str]) -> Session:
            worker, provenance = new_worker(str(top / inside)), Provenance(project, build, ())
            return Session(worker, build, top, files, places, provenance)

        # The checkout lies within the working tree, whose settings pytest would find otherwise.
        write_atomically(checkout.with_name("pytest.ini"), "")
        if own := files_at(places, checkout / inside):
            self._own = session(checkout, own)
        todays = files_at(map(normal, project.settings.tests), project.source)
        if later := [x for x in todays if not are_unchanged(project.source / x, root, checkout)]:
            view = lend(project, [project.source / name for name in later], checkout)
            self._todays = session(view, later)

    def __bool__(self) -> bool:
        return bool(self._own or self._todays)

    def start(self) -> None:
        """Start the worker that is sure to be needed, without waiting for it."""
        if session := self._own or self._todays:
            session.worker.restart()

    def _is_own(self, test: str) -> bool:
        """Say whether the commit's own test speaks for it: by its calls, a failure or a skip."""
        if not (self._own and (examined := self._own.examine(test))):
            return False
        return examined.outcome.status != "ok" or bool(self._own.calls(test))

    def cases(self) -> dict[Label, bool]:
        """Run the chosen tests, and list what needs a verdict. True marks a call.

        The others are the commit's tests that failed or were skipped before any call.
        """
        cases: dict[Label, bool] = {}
        if own := self._own:
            for test in track(own.tests(self._chosen), f"running the tests of {self._commit.name}"):
                if calls := own.calls(test):
                    cases |= dict.fromkeys(map(Label, calls), True)
                elif self._is_own(test):
                    cases[Label(test)] = False
        if todays := self._todays:
            tests = [test for test in todays.tests(self._chosen) if not self._is_own(test)]
            for test in track(tests, f"running today's tests on {self._commit.name}"):
                for case in map(Label, todays.calls(test) or [test]):
                    if (runner := self.runner(case)) and runner.ok:
                        cases[case] = True
        return cases

    def runner(self, case: Label) -> CallRunner | None:
        """Make the commit's runner for a case, or give None if no test makes that call here."""
        if self._own and self._is_own(split_id(case.id)[0]):
            return self._own.runner(case)
        if not (self._todays and (runner := self._todays.runner(case))):
            return None
        record = runner.record
        if runner.ok and self._todays.uses_the_commit:
            self._stood_in[case.id] = None
        elif record.status in ("ok", "error"):
            why = record.reason or "it uses nothing from that commit"
            self._left_out[case.id] = why
            record.clear("unsupported", f"today's test cannot run on this commit: {why}")
        return runner

    def notes(self, *, only_left_out: bool = False) -> Iterator[str]:
        """Say where today's tests have stood in, and where they could not."""
        name = self._commit.name
        if self._stood_in and not only_left_out:
            yield f"{name} ran today's {some_of(list(self._stood_in), 2)}."
        for why in dict.fromkeys(self._left_out.values()):
            tests = some_of([test for test, its in self._left_out.items() if its == why], 2)
            text = f"Today's {tests} cannot run on {name}: {why}"
            if "ModuleNotFoundError" in why or "FileNotFoundError" in why:
                text += ". If it lacks a helper, name that in `backend_files` under [tool.lowp]"
            yield f"{text.removesuffix('.')}."

    def stop(self) -> None:
        for session in filter(None, (self._own, self._todays)):
            session.stop()
