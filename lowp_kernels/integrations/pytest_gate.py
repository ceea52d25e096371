"""The gate on error behind `--benchmark-compare`, and the error in pytest-benchmark's table."""

import json
from collections.abc import Generator, Iterable
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any

import pytest
from rich.console import Console

from lowp_kernels.integrations.pytest_fixture import FIGURES_KEY
from lowp_kernels.records import pytest_format
from lowp_kernels.records.files import read_run
from lowp_kernels.records.lowp_format import record_from_json
from lowp_kernels.records.record import Record
from lowp_kernels.regression.settings import Settings, load_settings
from lowp_kernels.regression.verdict import Comparison, pair_up, verdict_on
from lowp_kernels.report.verdicts import print_comparison

_NUMBERED = "[0-9][0-9][0-9][0-9]_"


class Gate:
    """Under xdist there is one in each worker, which reports to one in the controller."""

    def __init__(self, config: pytest.Config, collected: Iterable[str]) -> None:
        self._config, self._collected = config, set(collected)
        self._run: set[str] = set()
        self._figures = config.stash.setdefault(FIGURES_KEY, {})
        self._saved: dict[str, list[Record]] = {}
        self._settings = Settings()
        self._comparisons: list[Comparison] = []
        self._fault: str | None = None
        if self._benchmarks.compare and not hasattr(config, "workerinput"):
            try:
                self._read_saved()
            except (OSError, ValueError) as error:
                self._fault = str(error)

    @property
    def _benchmarks(self) -> Any:
        return self._config.pluginmanager.get_plugin("pytest-benchmark")

    def _read_saved(self) -> None:
        session = self._benchmarks
        if hasattr(session.storage, "path"):
            # pytest-benchmark skips a file that it cannot read, and compares with an older one.
            is_latest = session.compare is True
            paths = session.storage.query(_NUMBERED if is_latest else session.compare)
            for path in paths[-1:] if is_latest else paths:
                self._saved[path.name] = read_run(path).records
        else:
            for name, saved in session.compared_mapping.items():
                document = {"benchmarks": saved.values(), "machine_info": {}}
                self._saved[str(name)] = pytest_format.run_in(document).records
        if not (self._saved or session.compare is True):
            raise ValueError(f"no saved run matches {session.compare!r}")
        self._settings = load_settings(self._config.rootpath)

    @pytest.hookimpl(wrapper=True)
    def pytest_benchmark_group_stats(self) -> Generator[None, Any, Any]:
        """pytest-benchmark has no column for `extra_info`, so the error goes in the row's name."""
        groups = yield
        # A saved run's row carries this run's `extra_info`.
        saved = {str(path): rows for path, rows in self._benchmarks.compared_mapping.items()}
        for group, rows in groups:
            for row in (row for row in rows if row["fullname"] in self._figures):
                now = record_from_json(self._figures[row["fullname"]])
                source = saved[row["path"]][row["fullname"]] if row["path"] else row
                figures, error = source.get("extra_info") or {}, "error unknown"
                if figures.get("max_ulp") is not None and "misrounded" in figures:
                    ulp, misrounded = float(figures["max_ulp"]), figures["misrounded"]
                    error = f"{ulp:9.4g} ULP {misrounded:8} misrounded"
                row["name"] = f"{now.kernel if group == now.case.id else row['name']:8} {error}"
        return groups

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        if self._fault:
            raise pytest.UsageError(self._fault)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._run.add(item.nodeid)

    def add_worker(self, report: str) -> None:
        collected, run, figures = json.loads(report)
        self._collected.update(collected)
        self._run.update(run)
        self._figures.update(figures)

    def _is_due(self, record: Record) -> bool:
        """Whether this run should have it: one that the user left out is not gone."""
        test = record.test or ""
        if test in self._figures or not record.error or self._benchmarks.skip:
            return test in self._figures
        if any(self._config.getoption(name, None) for name in ("ignore", "ignore_glob", "lf")):
            return test in self._run  # These leave tests out before they are collected.
        file = (self._config.rootpath / test.partition("::")[0]).resolve()
        whole = (Path(argument).resolve() for argument in self._config.args if "::" not in argument)
        return test in self._run or (
            test not in self._collected and any(map(file.is_relative_to, whole))
        )

    def _compare(self, name: str, saved: list[Record]) -> Comparison:
        now = [replace(record_from_json(x), test=test) for test, x in self._figures.items()]
        due = pytest_format.follow_tests(list(filter(self._is_due, saved)), now)
        verdicts = [verdict_on(pair, None, self._settings) for pair in pair_up(due, now)]
        comparison = Comparison(name, "this run", verdicts)
        comparison.note_unknown_errors()
        return comparison

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, Any]:
        """A wrapper, so that it comes before pytest-benchmark's, which saves the run."""
        for benchmark in self._benchmarks.benchmarks:
            if benchmark.fullname in self._figures and benchmark.stats.data:
                # A saved run drops its times by default, and `lowp diff` needs a few.
                benchmark.extra_info["samples"] = pytest_format.thin(benchmark.stats.data)
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output["lowp"] = json.dumps([[*self._collected], [*self._run], self._figures])
        elif self._run and self._fault:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif self._run:
            self._comparisons = [self._compare(*saved) for saved in self._saved.items()]
        if not session.exitstatus and any(c.having("regressed") for c in self._comparisons):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        return (yield)

    def _why_no_saved_run(self) -> str:
        session, text = self._benchmarks, "there is no saved run"
        if hasattr(session.storage, "path") and (others := session.storage.query(f"*/{_NUMBERED}")):
            latest = others[-1].relative_to(session.storage.path).with_suffix("")
            text += (
                f" for {session.machine_id}. --benchmark-compare={latest} takes another Python's"
            )
        return text

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        def say_nothing_was(reason: str) -> None:
            terminalreporter.write_line(f"No error was compared: {reason}.", yellow=True, bold=True)

        if not (self._benchmarks.compare and self._run):
            return
        terminalreporter.section("error against the saved run")
        if not self._comparisons:
            say_nothing_was(self._fault or self._why_no_saved_run())
        for comparison in self._comparisons:
            if not self._figures and not comparison.verdicts:
                say_nothing_was("no test that uses the lowp fixture ran")
            elif any(verdict.old and verdict.old.error for verdict in comparison.verdicts):
                text = StringIO()
                console = Console(file=text, markup=False, highlight=False, emoji=False)
                print_comparison(console, comparison)
                terminalreporter.write(text.getvalue())
            elif any(verdict.old for verdict in comparison.verdicts):
                say_nothing_was(f"{comparison.old} holds times alone, so its error is unknown")
            else:
                say_nothing_was(f"{comparison.old} has none of these tests")
