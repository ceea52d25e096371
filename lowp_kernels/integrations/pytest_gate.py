"""The pytest plugin that makes `--benchmark-compare` fail on a rise in error as well as time.

An *error* here is the ULP error that the `lowp` fixture records for a test, and the *baseline* is
the saved run to compare with. pytest-benchmark judges the times itself. A `Selection` holds the
tests that a run was asked for, and so tells a test that is gone from one that was only left out.
"""

import json
from collections.abc import Generator, Iterable
from dataclasses import replace
from io import StringIO
from typing import Any

import pytest
from pytest_benchmark.session import BenchmarkSession
from rich.console import Console

from lowp_kernels.integrations.pytest_baseline import SELECTION_KEY, SavedRun, SavedRuns, Selection
from lowp_kernels.integrations.pytest_fixture import FIGURES_KEY
from lowp_kernels.records import pytest_format
from lowp_kernels.records.lowp_format import record_from_json
from lowp_kernels.records.record import Record
from lowp_kernels.regression.settings import Settings, load_settings
from lowp_kernels.regression.verdict import Comparison, pair_up, verdict_on
from lowp_kernels.report.verdicts import print_comparison
from lowp_kernels.support.names import format_number
from lowp_kernels.support.status import BAD_USAGE

_FINISHED = pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED
_Groups = list[tuple[str | None, list[dict[str, Any]]]]
"""pytest-benchmark's tables, each as its title and its rows."""


def _has_compared_an_error(comparison: Comparison) -> bool:
    return any(v.old and v.old.error and v.new and v.new.error for v in comparison.verdicts)


class Gate:
    """Compares the `lowp` fixture's errors with a saved run's, and sets pytest's exit status.

    Under xdist there is one in each worker, which reports to one in the controller.
    """

    def __init__(self, config: pytest.Config, collected: Iterable[str]) -> None:
        self._config = config
        self._benchmarks: BenchmarkSession = config._benchmarksession  # type: ignore[attr-defined]
        self._collected = set(collected)
        self._started: set[str] = set()
        self._is_fixture_selected = False
        self._figures = config.stash.setdefault(FIGURES_KEY, {})
        """The record of each test that called the fixture, as JSON."""
        self._saved: SavedRuns | None = None
        self._settings = Settings()
        self._comparisons: list[Comparison] = []
        self._problems: list[str] = []
        self._note_on_saving: str | None = None
        self._usage_error: str | None = None
        if self._benchmarks.compare and not hasattr(config, "workerinput"):
            try:
                self._saved = SavedRuns(self._benchmarks)
                self._settings = load_settings(config.rootpath)
            except (OSError, ValueError) as error:
                self._usage_error = str(error)

    @property
    def _selection(self) -> Selection:
        return Selection.of(self._config, left_out=self._collected - self._started)

    @pytest.hookimpl(wrapper=True)
    def pytest_benchmark_group_stats(self) -> Generator[None, _Groups, _Groups]:
        """Put each row's error in its name, as pytest-benchmark's table has no column for it."""
        groups = yield
        # pytest-benchmark gives a saved run's row this run's `extra_info`, so look its own up.
        saved = {str(path): x for path, x in (self._benchmarks.compared_mapping or {}).items()}
        for group, rows in groups:
            for row in (row for row in rows if row["fullname"] in self._figures):
                now = record_from_json(self._figures[row["fullname"]])
                source = saved[row["path"]][row["fullname"]] if row["path"] else row
                figures = source.get("extra_info") or {}
                error = "error unknown"
                if figures.get("max_ulp") is not None and "misrounded" in figures:
                    ulp = format_number(float(figures["max_ulp"]))
                    error = f"{ulp:>9} ULP {figures['misrounded']:8,} misrounded"
                row["name"] = f"{now.kernel if group == now.case.id else row['name']:8} {error}"
        return groups

    def pytest_benchmark_update_json(self, output_json: dict[str, object]) -> None:
        output_json[SELECTION_KEY] = self._selection.as_json()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        if self._usage_error:
            raise pytest.UsageError(self._usage_error)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._started.add(item.nodeid)
        self._is_fixture_selected |= "lowp" in getattr(item, "fixturenames", ())

    def add_user(self, item: pytest.Item) -> None:
        """Count a test that got the fixture, which it may have asked for only while it ran."""
        self._started.add(item.nodeid)
        self._is_fixture_selected = True

    def add_worker(self, report: str) -> None:
        """Take in what the gate of an xdist worker saw."""
        collected, started, is_fixture_selected, figures = json.loads(report)
        self._collected.update(collected)
        self._started.update(started)
        self._is_fixture_selected |= is_fixture_selected
        self._figures.update(figures)

    def _is_owed(self, record: Record, selection: Selection) -> bool:
        """Say whether this run must repeat a saved record, so that its absence is a regression."""
        test = record.test or ""
        if test in self._figures:
            return True
        if not record.error or self._benchmarks.skip:
            return False
        return test in self._started or selection.covers(test)

    def _compare(self, saved: SavedRun, selection: Selection) -> Comparison:
        now = [replace(record_from_json(x), test=test) for test, x in self._figures.items()]
        owed = [record for record in saved.records if self._is_owed(record, selection)]
        pairs = pair_up(pytest_format.follow_tests(owed, now), now)
        # None stands for the change of speed, which is not judged here.
        verdicts = [verdict_on(pair, None, self._settings) for pair in pairs]
        comparison = Comparison(saved.name, "this run", verdicts)
        comparison.note_unknown_errors()
        comparison.note_unknown_peaks()
        return comparison

    def _why_nothing_was_compared(self, comparison: Comparison) -> str:
        if self._benchmarks.skip:
            return "--benchmark-skip skips the tests that use the lowp fixture"
        if not self._is_fixture_selected:
            return f"{comparison.old} has errors, and no test here uses the lowp fixture any more"
        if not any(verdict.new and verdict.new.error for verdict in comparison.verdicts):
            return "every test that uses the lowp fixture failed, was skipped or did not call it"
        if any(verdict.old and verdict.new for verdict in comparison.verdicts):
            return f"{comparison.old} holds times alone, so its error is unknown"
        return f"{comparison.old} has none of these tests"

    def _judge(self, saved: SavedRuns) -> int:
        """Compare this run with each baseline, and return the exit status of the comparison."""
        selection, problems = self._selection, self._problems
        try:
            baselines = saved.baselines(selection, self._figures)
            self._comparisons = [self._compare(run, selection) for run in baselines]
        except (OSError, ValueError) as error:
            problems.append(str(error))
        if self._is_fixture_selected and not (self._comparisons or problems):
            problems.append(saved.why_there_is_none())
        for comparison in self._comparisons:
            # If no selected test uses the fixture, a nonzero status means that a saved one is gone.
            is_owed = self._is_fixture_selected or comparison.status
            if is_owed and not _has_compared_an_error(comparison):
                problems.append(self._why_nothing_was_compared(comparison))
        return BAD_USAGE if problems else max((x.status for x in self._comparisons), default=0)

    def _is_too_slow(self) -> bool:
        """Say whether `--benchmark-compare-fail` will fail, which it finds out after saving."""
        session = self._benchmarks
        # Running this generator notes the failures. They are taken out, as it will be run again.
        list(session.prepare_benchmarks())  # type: ignore[no-untyped-call]
        failures, session.performance_regressions = session.performance_regressions, []
        return bool(failures)

    def _keep_the_baseline(self, saved: SavedRuns) -> None:
        """Stop a run that did not pass from being saved, since its rerun would pass against it."""
        session = self._benchmarks
        if not (session.benchmarks and (session.save or session.autosave)):
            return
        if saved.is_storage_empty:
            self._note_on_saving = "This run is saved as the first baseline."
        else:
            session.save = session.autosave = None
            self._note_on_saving = (
                "This run is not saved, as its comparison did not pass. "
                "To make it the baseline, save it without --benchmark-compare."
            )

    def _conclude(self, session: pytest.Session) -> None:
        if self._usage_error:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
            self._problems.append(self._usage_error)
        if not self._saved or self._config.option.collectonly or self._config.option.setuponly:
            return
        if session.exitstatus not in _FINISHED:
            self._keep_the_baseline(self._saved)
            return
        status = self._judge(self._saved)
        if status or self._is_too_slow():
            self._keep_the_baseline(self._saved)
        if status and session.exitstatus != pytest.ExitCode.TESTS_FAILED:
            session.exitstatus = pytest.ExitCode(status)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, object]:
        """Judge the run before pytest-benchmark saves it, or in an xdist worker, report it."""
        for benchmark in self._benchmarks.benchmarks:
            if benchmark.fullname in self._figures and benchmark.stats.data:
                # A saved run drops its times by default, and `lowp diff` needs a few.
                benchmark.extra_info["samples"] = pytest_format.thin(benchmark.stats.data)
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            tests = [*self._collected], [*self._started]
            output["lowp"] = json.dumps([*tests, self._is_fixture_selected, self._figures])
        else:
            self._conclude(session)
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, object, object]:
        """Print the comparison after pytest-benchmark's table, even if that raises on a time."""
        try:
            return (yield)
        finally:
            self._summarize(terminalreporter)

    def _summarize(self, terminal: pytest.TerminalReporter) -> None:
        if self._comparisons or self._problems or self._note_on_saving:
            terminal.section("error against the saved run")
        for comparison in self._comparisons:
            has_findings = comparison.status or comparison.having("accepted")
            if has_findings or _has_compared_an_error(comparison):
                text = StringIO()
                console = Console(file=text, markup=False, highlight=False, emoji=False)
                print_comparison(console, comparison)
                terminal.write(text.getvalue())
            elif not self._problems:
                terminal.write_line("No test that uses the lowp fixture was selected.")
        for problem in self._problems:
            terminal.write_line(f"No error was compared: {problem}.", red=True, bold=True)
        if self._note_on_saving:
            terminal.write_line(self._note_on_saving, bold=True)
