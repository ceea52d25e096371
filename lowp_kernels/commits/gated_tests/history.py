"""The tests' part of `lowp run`: the same calls, measured on one commit after another."""

from collections.abc import Collection, Iterator

from lowp_kernels.cases.label import Label
from lowp_kernels.commits.gated_tests.commit_tests import CommitTests
from lowp_kernels.commits.gated_tests.ids import ChosenTests, is_within, no_call_at, split_id
from lowp_kernels.measure.runner import take_turns
from lowp_kernels.ops.op import CaseError
from lowp_kernels.records.pytest_format import TEST
from lowp_kernels.records.record import SAMPLES, Commit, Record
from lowp_kernels.support.console import track

Finished = Collection[tuple[str, str]]
"""The pairs of a case's id and a backend's name that need not be measured again."""


def _measure(tests: CommitTests, case: Label) -> Record:
    """Measure one call. Raises CaseError."""
    if not (runner := tests.runner(case)):
        record = Record(case, TEST, "unspecified", threads=1, test=split_id(case.id)[0])
        record.clear("unsupported", "no test makes this call on this commit")
        return record
    if runner.ok:
        runner.record.fingerprint = runner.truth.prepare(case.id)
        take_turns([runner], runner.truth.inputs(), runner.truth, SAMPLES)
    return runner.record


class CallsInHistory:
    """The newest commit chooses the calls. If a test fails there, the next may add some."""

    def __init__(self, chosen: ChosenTests | None, problems: list[str]) -> None:
        self._chosen, self._problems = chosen, problems
        self._calls: dict[Label, bool] = {}
        self.cases: set[Label] = set()
        """The calls, and the tests that failed or were skipped before any."""
        self._are_final = chosen is None

    def lacks_some(self, finished: Finished) -> bool:
        return not self._are_final or any((case.id, TEST) not in finished for case in self._calls)

    def _choose(self, tests: CommitTests) -> dict[Label, bool]:
        cases = tests.cases()
        self.cases.update(cases)
        self._calls |= {case: True for case, is_call in cases.items() if is_call}
        others = (tests.runner(case) for case, is_call in cases.items() if not is_call)
        self._are_final = not any(runner and runner.record.failed for runner in others)
        for place in self._chosen.places if self._chosen and self._are_final else ():
            if not any(is_within(case.id, place) for case in cases):
                self._problems.append(no_call_at(place))
        return cases

    def measure(self, tests: CommitTests, commit: Commit, finished: Finished) -> Iterator[Record]:
        """Yield a record for each call that the commit lacks, and for a test that failed early."""
        cases = ({} if self._are_final else self._choose(tests)) | self._calls
        missing = [case for case in cases if (case.id, TEST) not in finished]
        for case in track(missing, commit.name) if missing else ():
            try:
                yield _measure(tests, case)
            except CaseError as error:
                self._problems.append(f"cannot measure {case.id} in {commit}: {error}")
