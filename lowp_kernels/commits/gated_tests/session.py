"""One set of test files in one commit: which of their tests make calls, and how each test ends.

A *call* is one of `lk.check` or the `lowp` fixture. Only running a test shows whether it makes one.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec

from lowp_kernels.cases.label import Label
from lowp_kernels.commits.builds import Build
from lowp_kernels.commits.gated_tests.ids import ChosenTests, id_of, is_within, split_id
from lowp_kernels.commits.gated_tests.messages import Collected, Examined, Outcome, SeenCall
from lowp_kernels.commits.gated_tests.runner import CallRunner, CallTruth
from lowp_kernels.commits.provenance import Provenance
from lowp_kernels.measure.backends import BackendInfo
from lowp_kernels.records.pytest_format import TEST
from lowp_kernels.records.record import CheckOutcome, Record
from lowp_kernels.workers.worker import Worker, WorkerError

_PROGRAM = "lowp_kernels.integrations.pytest_worker.session:serve"
TESTS = BackendInfo(TEST, TEST, "The project's pytest tests")
"""The backend in the record of every test."""


class Session:
    """A worker that has collected these `files`, of which only the tests at `places` count."""

    def __init__(
        self,
        worker: Worker,
        build: Build,
        top: Path,
        files: Sequence[str],
        places: Sequence[str],
        provenance: Provenance,
    ) -> None:
        installed = build.packages and str(build.packages)
        # pytest is given folders as such, since a file that is named escapes `collect_ignore`.
        paths = dict.fromkeys(place.partition("::")[0] for place in places)
        used = [path for path in paths if any(is_within(file, path) for file in files)]
        worker.setup = [("hand_over", _PROGRAM, str(top), used, list(files), installed)]
        self.worker, self.files, self._places = worker, files, places
        self._provenance = provenance
        self._examined: dict[str, Examined] = {}

    @property
    def uses_the_commit(self) -> bool:
        return TEST in self._provenance.using_commit

    @cached_property
    def _collected(self) -> Collected:
        try:
            collected = msgspec.convert(self.worker.wait_until_ready()[0], Collected)
        except WorkerError as error:
            return Collected({}, dict.fromkeys(self.files, Outcome(error.status, str(error))), {})
        self._provenance.note_accesses(TESTS, collected.accesses)
        return collected

    def _is_listed(self, test: str) -> bool:
        return any(is_within(test, place) for place in self._places)

    def tests(self, chosen: ChosenTests) -> list[str]:
        """List the chosen tests, and the files and classes that may have some but did not load."""

        def may_have(unread: str, places: Sequence[str]) -> bool:
            return any(is_within(unread, x) or is_within(x, unread) for x in places)

        tests = self._collected.tests.items()
        taken = [x for x, found in tests if chosen.takes(x, found.threads, found.layout)]
        unread = [x for x in self._collected.unread if may_have(x, chosen.places or ["."])]
        return [*filter(self._is_listed, taken), *(x for x in unread if may_have(x, self._places))]

    def examine(self, test: str) -> Examined | None:
        """Run a test, unless it has run. Give None if these files do not have it."""
        if not any(is_within(test, file) or is_within(file, test) for file in self.files):
            return None
        for place, outcome in self._collected.unread.items():
            if is_within(test, place):
                return Examined(outcome, [], {})
        if test not in self._collected.tests or not self._is_listed(test):
            return None
        if test not in self._examined:
            try:
                examined = msgspec.convert(self.worker.ask("examine", test), Examined)
                self._provenance.note_accesses(TESTS, examined.accesses)
            except WorkerError as error:
                examined = Examined(Outcome(error.status, str(error)), [], {})
            self._examined[test] = examined
        return self._examined[test]

    def calls(self, test: str) -> dict[str, SeenCall]:
        """Give the calls of a test that are benchmarks, by their ids.

        A check that fails while its test goes on was meant to fail, and so is none. Those before
        a skip count, as a test may skip only its part for a GPU.
        """
        if not (examined := self.examine(test)):
            return {}
        last_failed = len(examined.calls) if examined.outcome.status == "error" else None
        return {
            id_of(test, number): call
            for number, call in enumerate(examined.calls, 1)
            if call.ending.has_passed or number == last_failed
        }

    def runner(self, case: Label) -> CallRunner | None:
        """Make the runner of a call, or one that says why its test did not get that far."""
        test, _ = split_id(case.id)
        calls, examined = self.calls(test), self.examine(test)
        if not examined or (examined.outcome.status == "ok" and case.id not in calls):
            return None
        record, outcome = Record(case, TEST, "unspecified", threads=1, test=test), examined.outcome
        truth, note = CallTruth(self.worker, case.id), self._provenance.note_accesses
        runner = CallRunner(TESTS, self.worker, record, note, truth=truth)
        call = calls.get(case.id)
        runner.is_last = call is None or case.id == list(calls)[-1]
        if not (call and (call.ending.has_result or call.ending.has_passed)):
            record.clear(outcome.status, outcome.reason)
            runner.failure = outcome.reason
            return runner
        record.threads, record.gpu, runner.has_draws = call.threads, call.gpu, call.has_draws
        if runner.is_last and outcome.status == "error":  # Its figures show how far off it is.
            record.check = CheckOutcome("failed", outcome.reason or "")
        return runner

    def stop(self) -> None:
        """End the worker, after the fixtures of a test that still waits at a call."""
        try:
            if self.worker.is_idle:
                with suppress(WorkerError):
                    self.worker.ask("leave")
        finally:
            self.worker.stop()
