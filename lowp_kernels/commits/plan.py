"""The gate's plan: every kernel and case that it owes a verdict, listed before any is measured."""

from collections.abc import Iterator, Sequence

from lowp_kernels.cases.label import Label
from lowp_kernels.cases.selection import Choice
from lowp_kernels.commits.case_list import ListedCase
from lowp_kernels.commits.commit_workers import CommitWorkers
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.kernel_pair import KernelPair
from lowp_kernels.commits.selection import Selection
from lowp_kernels.measure.backends import BackendInfo, Declared
from lowp_kernels.measure.coverage import missing_cases
from lowp_kernels.measure.runner import KernelRunner, runners_for
from lowp_kernels.plugin._discovery import file_of
from lowp_kernels.records.record import Record
from lowp_kernels.regression.finding import not_compared
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.verdict import Comparison, Verdict, pair_up, with_reason
from lowp_kernels.support.names import some_of


class Plan:
    """The kernels of two commits, paired case by case. Its notes go to `comparison`."""

    def __init__(
        self, sides: Sequence[CommitWorkers], selection: Selection, comparison: Comparison
    ) -> None:
        (self.old, self.new), self._selection, self._comparison = sides, selection, comparison
        self.pairs: dict[Label, list[KernelPair]] = {}
        every = [*self.old.backends, *self.new.backends]
        self._is_declined = any(backend.is_declined for backend in every)
        """Whether a backend is for other machines, so that its ops and kernels are unknown."""
        self._is_broken = any(x.problem and not x.is_declined for x in self.new.backends)
        self._suite: dict[tuple[Label, str, str], bool] = {}
        for (listed, source, accuracy), is_timed in (selection.suite or {}).items():
            for case in self._cases_named(listed.id):
                key = case, source, accuracy
                self._suite[key] = is_timed or self._suite.get(key, False)

    def _cases_named(self, text: str) -> list[Label]:
        found = (side.by_id[text] for side in (self.new, self.old))
        return list(dict.fromkeys(case for case in found if isinstance(case, Label)))

    def make(self) -> None:
        """List the pairs. Raises HistoryError for a mistake in the flags or in the list."""
        self._check_choice()
        self._check_ids()
        # A case that the head adds to its catalogue may be one that the base can run.
        self.old.add_cases([case.id for case in self.new.cases if case not in self.old.cases])
        listed = {case for x in self._selection.listed for case in self._cases_named(x.id)}
        suite_only = {case for case, _, _ in self._suite} - listed
        for case in {**self.new.cases, **self.old.cases}:
            self.pairs[case] = self._pair_kernels(case, for_all=case not in suite_only)
        if self._selection.is_whole:
            self._cover_declared_kernels()
            self._check_listed_cases_run()

    def _check_choice(self) -> None:
        """Raise HistoryError if the flags ask for cases that neither commit has."""
        choice, sides = self._selection.choice, (self.old, self.new)
        reasons = [self.new.refusal] if self.old.refusal and self.new.refusal else []
        for text in choice.ids if choice else ():
            if not self._cases_named(text):
                reasons.append(str(self.new.by_id[text]))
        if reasons and not self._is_broken:
            raise HistoryError(f"neither commit has these cases: {reasons[0]}")
        for side in (side for side in sides if side.refusal):
            self._comparison.notes.append(f"{side.commit.name} has no such cases: {side.refusal}")

    def _check_ids(self) -> None:
        excused = []
        for case in self._selection.by_id:
            if self._cases_named(case.id):
                continue
            reason = str(self.new.by_id[case.id])
            is_op_unknown = reason.startswith("unknown op")
            if not case.is_binding or (is_op_unknown and self._is_declined):
                excused.append(case.id)
            elif not (is_op_unknown and self._is_broken):  # The backend's own error says more.
                raise HistoryError(f"{case.place}: {reason}")
        if excused:
            self._comparison.notes.append(f"Neither commit has {some_of(excused)}.")

    def _is_timed(
        self, runner: KernelRunner, names: Sequence[str], *, for_all: bool
    ) -> bool | None:
        """Say whether to time a kernel, or give None if it is not chosen at all."""
        if for_all:
            return self._selection.is_timed
        record = runner.record
        classes = [""] if record.is_default else [record.accuracy]
        if record.accuracy is None:  # It stands for every kernel of the backend.
            classes = ["", "fast", "unspecified"]
        keys = ((record.case, name, str(kind)) for name in names for kind in classes)
        return max((self._suite[key] for key in keys if key in self._suite), default=None)

    def _pair_kernels(self, case: Label, *, for_all: bool) -> list[KernelPair]:
        runners: dict[int, KernelRunner] = {}
        timed: dict[int, bool] = {}
        records: list[list[Record]] = [[], []]
        for side, own in zip((self.old, self.new), records, strict=True):
            for source, backend in side.with_sources:
                # A backend that does not load may be the one that defines the case's op.
                if case not in side.cases and not backend.problem:
                    continue
                names = source.name, f"{file_of(source.name)}#{backend.name}"
                for runner in runners_for(side, backend, case, self._selection.accuracies):
                    own.append(runner.record)
                    runners[id(runner.record)] = runner
                    if (is_timed := self._is_timed(runner, names, for_all=for_all)) is not None:
                        timed[id(runner.record)] = is_timed
        return [
            KernelPair(case, runners.get(old), runners.get(new), any(map(timed.get, (old, new))))
            for old, new in (map(id, pair) for pair in pair_up(*records))
            if old in timed or new in timed
        ]

    def _covered(self, side: CommitWorkers, backend: BackendInfo) -> set[Declared]:
        """Find the backend's kernels that have a case which they have not declined."""
        pairs = (pair for pairs in self.pairs.values() for pair in pairs if pair.has_kernel)
        runners = (pair.old if side is self.old else pair.new for pair in pairs)
        records = (x.record for x in runners if x and x.backend is backend)
        return {Declared(x.case.op, x.case.dtype, x.accuracy or "") for x in records}

    def _cover_declared_kernels(self) -> None:
        names: dict[str, None] = {}
        for side in (self.new, self.old):
            for backend in side.own_backends:
                covered = self._covered(side, backend)
                added = missing_cases(side, backend, covered, side.reference.cases_in_format)
                for each in (self.old, self.new):
                    each.add_cases([case.id for case in added])
                for case in added:
                    self.pairs[case] = self._pair_kernels(case, for_all=True)
                    names[f"{case.op} in {case.dtype} of {backend.name!r}"] = None
        if names and self._selection.choice is None:
            self._comparison.notes.append(
                f"The list has no case for {some_of(list(names))}, so the gate chose its own. "
                "`lowp cases --backend NAME` prints a whole list."
            )

    def _idle_cases(self) -> list[tuple[ListedCase, Label]]:
        """Find the listed cases that no kernel takes, if every backend was there to be asked."""
        selection = self._selection
        if not selection.is_whole or (selection.backends and selection.suite is None):
            return []
        return [
            (listed, case)
            for listed in selection.listed
            for case in self._cases_named(listed.id)
            if not any(pair.has_kernel for pair in self.pairs[case])
        ]

    def _check_listed_cases_run(self) -> None:
        """A case that no kernel takes is a mistake, unless it is one of the default cases."""
        idle = self._idle_cases()
        defaults = self.new.reference.cases(Choice()) if idle else ()
        for listed, case in idle:
            if listed.is_binding and not isinstance(defaults, str) and case not in defaults:
                reasons = (x.reason for pair in self.pairs[case] for x in pair.records[::-1] if x)
                why = next(reasons, "no backend has its op")
                raise HistoryError(f"{listed.place}: no kernel runs {case.id}: {why}")

    def note_idle_cases(self) -> None:
        """Call it after measuring, as a kernel may decline a case only when it is called."""
        if idle := list(dict.fromkeys(case.id for _, case in self._idle_cases())):
            text = f"No kernel runs {len(idle)} of the listed cases: {some_of(idle, 2)}."
            self._comparison.notes.append(text)

    def _without_a_case(self, settings: Settings) -> Iterator[Verdict]:
        finding = not_compared(
            "no case runs this kernel: add one that it takes to the list", is_the_bases_fault=True
        )
        for backend in self.new.own_backends if self._selection.is_whole else ():
            covered = self._covered(self.new, backend)
            for op, dtype, accuracy in backend.kernels:
                if covered.isdisjoint({(op, dtype, accuracy), (op, dtype, "")}):
                    record = Record(Label(f"{op}/{dtype}"), backend.name, accuracy)
                    yield Verdict(None, record, [with_reason(settings, record, finding)])

    def verdicts(self, settings: Settings) -> list[Verdict]:
        """Give one for every pair, and one for each declared kernel that took no case."""
        pairs = (pair for pairs in self.pairs.values() for pair in pairs)
        return [*(pair.conclude(settings) for pair in pairs), *self._without_a_case(settings)]
