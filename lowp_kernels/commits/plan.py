"""The gate's plan: every kernel and case that it owes a verdict, listed before any is measured.

Cases come from the flags, from the *list* (the project's cases.txt), and from the *suite* (its
benchmarks for the tool asv, each of which names one kernel). A *side* is one commit's workers. The
selection is *whole* if no flag narrows it, and then every declared kernel must get a case. A listed
case is *binding* if it is a mistake for both commits to lack it. A side's `by_id` gives an id's
case or the reason that it has none, and its `refusal` says why no case fits the flags.
"""

from collections.abc import Sequence
from itertools import chain, product

from lowp_kernels.cases.label import Label
from lowp_kernels.cases.selection import Choice
from lowp_kernels.commits.case_list import ListedCase
from lowp_kernels.commits.commit_workers import CommitWorkers
from lowp_kernels.commits.gated_tests.ids import is_within, no_call_at, split_id
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.kernel_pair import KernelPair
from lowp_kernels.commits.selection import Selection
from lowp_kernels.measure.backends import BackendInfo, Declared
from lowp_kernels.measure.coverage import kernels_of, missing_cases
from lowp_kernels.measure.runner import KernelRunner, runners_for
from lowp_kernels.plugin._discovery import file_of
from lowp_kernels.records.record import Record
from lowp_kernels.regression.finding import not_compared
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.verdict import Comparison, Verdict, pair_up
from lowp_kernels.support.names import counted, some_of


class Plan:
    """The kernels of an old and a new commit, paired case by case. Notes go to `comparison`."""

    def __init__(
        self, sides: Sequence[CommitWorkers], selection: Selection, comparison: Comparison
    ) -> None:
        self.old, self.new = sides
        self._selection, self._comparison = selection, comparison
        self.pairs: dict[Label, list[KernelPair]] = {}
        self._has_declined_backend = any(x.is_declined for side in sides for x in side.backends)
        """Whether a backend is for other machines, so that its ops and kernels are unknown."""
        self._has_broken_backend = any(x.problem and not x.is_declined for x in self.new.backends)
        self._suite: dict[tuple[Label, str, str], bool] = {}
        """Whether to time each benchmark, by case, backend and accuracy ("" for the default)."""
        for (listed, source, accuracy), is_timed in (selection.suite or {}).items():
            for case in self._cases_named(listed.id):
                key = case, source, accuracy
                self._suite[key] = is_timed or self._suite.get(key, False)

    def _cases_named(self, case_id: str) -> list[Label]:
        """List the cases that an id means: none, one, or two if the commits read it differently."""
        answers = (side.by_id[case_id] for side in (self.new, self.old))
        return list(dict.fromkeys(case for case in answers if isinstance(case, Label)))

    def make(self) -> None:
        """Fill `pairs`. Raises HistoryError for a mistake in the flags or in the list of cases."""
        self._require_chosen_cases()
        self._require_listed_cases()
        # A case that the new commit adds to its catalogue may be one that the old can run.
        self.old.add_cases([case.id for case in self.new.cases if case not in self.old.cases])
        listed = {case for x in self._selection.listed for case in self._cases_named(x.id)}
        suite_only = {case for case, _, _ in self._suite} - listed
        for case in self.new.cases | self.old.cases:
            self.pairs[case] = self._pair_kernels(case, is_suite_only=case in suite_only)
        if self._selection.is_whole:
            self._add_missing_cases()
            self._require_listed_cases_to_run()
        self._add_tests()

    def _add_tests(self) -> None:
        """Run both commits' tests, and pair each call of theirs with the other commit's."""
        if not (chosen := self._selection.tests):
            return
        after, before = self.new.tests.cases(), self.old.tests.cases()
        # What failed or was skipped in the base before any call is owed nothing once it is gone.
        for case in after | {case: True for case, is_call in before.items() if is_call}:
            old, new = self.old.tests.runner(case), self.new.tests.runner(case)
            is_timed = self._selection.is_timed and chosen.is_timed(split_id(case.id)[0])
            has_draws = bool(old and old.has_draws and new and new.has_draws)
            self.pairs[case] = [KernelPair(case, old, new, is_timed, has_more_inputs=has_draws)]
        for place in chosen.places:
            if not any(is_within(case.id, place) for case in self.pairs):
                raise HistoryError(f"neither commit has these cases: {no_call_at(place)}")
        for side in (self.old, self.new):
            self._comparison.notes += side.tests.notes()
        if skipped := [case.id for case in after if not self.pairs[case][0].has_kernel]:
            count = counted(len(skipped), "test")
            self._comparison.notes.append(f"pytest skips {count}: {some_of(skipped, 2)}.")

    def _require_chosen_cases(self) -> None:
        """Raise HistoryError if the flags ask for cases that neither commit has."""
        reasons = [self.new.refusal] if self.old.refusal and self.new.refusal else []
        ids = self._selection.choice.ids if self._selection.choice else ()
        reasons += [str(self.new.by_id[text]) for text in ids if not self._cases_named(text)]
        if reasons and not self._has_broken_backend:
            raise HistoryError(f"neither commit has these cases: {reasons[0]}")
        for side in (side for side in (self.old, self.new) if side.refusal):
            self._comparison.notes.append(f"{side.commit.name} has no such cases: {side.refusal}")

    def _require_listed_cases(self) -> None:
        """Raise HistoryError if neither commit has a listed case, and nothing excuses that."""
        excused = []
        missing = [case for case in self._selection.by_id if not self._cases_named(case.id)]
        known_ops = self.new.truth.op_names() if missing else []
        for case in missing:
            reason = str(self.new.by_id[case.id])
            op = case.id.partition("/")[0].strip().lower()
            is_op_unknown = op not in known_ops
            if not case.is_binding or (is_op_unknown and self._has_declined_backend):
                excused.append(case.id)
            elif not (is_op_unknown and self._has_broken_backend):  # Its own error says more.
                raise HistoryError(f"{case.place}: {reason}")
        if excused:
            self._comparison.notes.append(f"Neither commit has {some_of(excused)}.")

    def _runners(self, side: CommitWorkers, case: Label) -> list[KernelRunner]:
        # A backend that does not load may be the one that defines the case's op.
        backends = (backend for backend in side.backends if case in side.cases or backend.problem)
        accuracies = self._selection.accuracies
        return [runner for x in backends for runner in runners_for(side, x, case, accuracies)]

    def _suite_entries(self, side: CommitWorkers, runner: KernelRunner | None) -> list[bool]:
        """Say, for each benchmark of the suite that names this kernel, whether it is timed."""
        if runner is None:
            return []
        record, source = runner.record, side.source_of(runner.backend).name
        if record.accuracy is None:  # It stands for every kernel of the backend.
            classes = ["", "fast", "unspecified"]
        else:
            classes = ["" if record.is_default else record.accuracy]
        # The suite may name a backend by its source, or as FILE#NAME if its file has several.
        keys = product([record.case], [source, f"{file_of(source)}#{record.backend}"], classes)
        return [self._suite[key] for key in keys if key in self._suite]

    def _pair_kernels(self, case: Label, *, is_suite_only: bool = False) -> list[KernelPair]:
        """Pair both commits' kernels for a case: all of them, or only those that the suite has."""
        before, after = self._runners(self.old, case), self._runners(self.new, case)
        runner_of = {id(runner.record): runner for runner in before + after}
        pairs = []
        for records in pair_up([x.record for x in before], [x.record for x in after]):
            old, new = (runner_of.get(id(record)) for record in records)
            if not is_suite_only:
                pairs.append(KernelPair(case, old, new, self._selection.is_timed))
            elif entries := self._suite_entries(self.old, old) + self._suite_entries(self.new, new):
                pairs.append(KernelPair(case, old, new, is_timed=any(entries)))
        return pairs

    def _planned_kernels(self, backend: BackendInfo) -> set[Declared]:
        """Find the backend's kernels that are in a pair, unless both commits declined its case."""
        pairs = (pair for pair in chain(*self.pairs.values()) if pair.has_kernel)
        runners = (runner for pair in pairs for runner in (pair.old, pair.new) if runner)
        return kernels_of(runner for runner in runners if runner.backend is backend)

    def _add_missing_cases(self) -> None:
        """Choose cases for each kernel that a backend declares and that is in no pair yet."""
        kernel_names: dict[str, None] = {}
        for side in (self.new, self.old):
            for backend in side.project_backends:
                planned = self._planned_kernels(backend)
                added = missing_cases(side, backend, planned, side.truth.cases_in_format)
                self.old.add_cases([case.id for case in added])
                self.new.add_cases([case.id for case in added])
                for case in added:
                    self.pairs[case] = self._pair_kernels(case)
                    kernel_names[f"{case.op} in {case.dtype} of {backend.name!r}"] = None
        if kernel_names and self._selection.choice is None:
            self._comparison.notes.append(
                f"The list has no case for {some_of(list(kernel_names))}, so the gate chose its "
                "own. `lowp cases --backend NAME` prints a whole list."
            )

    def _idle_cases(self) -> list[tuple[ListedCase, Label]]:
        """Find the listed cases that no kernel takes, or none if flags narrowed the selection."""
        selection = self._selection
        if not selection.is_whole or (selection.backends and selection.suite is None):
            return []
        cases = ((x, case) for x in selection.listed for case in self._cases_named(x.id))
        return [(x, case) for x, case in cases if not any(p.has_kernel for p in self.pairs[case])]

    def _require_listed_cases_to_run(self) -> None:
        """Raise HistoryError for a listed case that no kernel takes, unless it is a default one."""
        idle = self._idle_cases()
        defaults = self.new.truth.cases(Choice()) if idle else ()
        for listed, case in idle:
            if listed.is_binding and not isinstance(defaults, str) and case not in defaults:
                reasons = (x.reason for pair in self.pairs[case] for x in pair.records[::-1] if x)
                why = next(reasons, "no backend has its op")
                raise HistoryError(f"{listed.place}: no kernel runs {case.id}: {why}")

    def note_idle_cases(self) -> None:
        """Note the listed cases that no kernel ran. Only measuring shows all that are declined."""
        if idle := list(dict.fromkeys(case.id for _, case in self._idle_cases())):
            text = f"No kernel runs {len(idle)} of the listed cases: {some_of(idle, 2)}."
            self._comparison.notes.append(text)

    def verdicts(self, settings: Settings) -> list[Verdict]:
        """Give a verdict for every pair, and for each declared kernel that took no case."""
        verdicts = [pair.conclude(settings) for pair in chain(*self.pairs.values())]
        why = "no case runs this kernel: add one that it takes to the list"
        for backend in self.new.project_backends if self._selection.is_whole else ():
            planned = self._planned_kernels(backend)
            for op, dtype, accuracy in backend.kernels:
                # The accuracy "" is of a runner that failed before it could list the kernels.
                if planned.isdisjoint({(op, dtype, accuracy), (op, dtype, "")}):
                    record = Record(Label(f"{op}/{dtype}"), backend.name, accuracy)
                    # The flag is what lets an `accept` entry in the settings excuse this finding.
                    finding = not_compared(why, is_the_bases_fault=True)
                    verdicts.append(Verdict(None, record, [finding]).accepted_by(settings))
        return verdicts
