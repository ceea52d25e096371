"""A pytest plugin that shows error beside pytest-benchmark's times, and gates on it.

It serves tests with `case` and `kernel` parameters that put a record in `extra_info`.
"""

from collections.abc import Generator
from io import StringIO
from pathlib import Path
from typing import Any

import pytest
from rich.console import Console

from lowp_kernels.history.files import read_run, thin
from lowp_kernels.history.settings import load_settings
from lowp_kernels.history.verdict import Comparison, judge, pair_up
from lowp_kernels.measure.record import Record, Run
from lowp_kernels.measure.run_json import record_from_json
from lowp_kernels.report.verdicts import print_comparison


def _key(item: pytest.Item) -> tuple[Any, Any]:
    params = getattr(getattr(item, "callspec", None), "params", {})
    return params.get("case"), params.get("kernel")


class Gate:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._saved_figures: dict[str, dict[str, Any]] = {}
        self._saved: dict[Path, Run] = {}
        self._collected: set[tuple[Any, Any]] = set()
        self._run: set[tuple[Any, Any]] = set()
        self._comparisons: list[Comparison] = []

    @property
    def _benchmarks(self) -> Any:
        return self._config.pluginmanager.get_plugin("pytest-benchmark")

    def pytest_benchmark_compare_machine_info(self, compared_benchmark: Any) -> None:
        """In the table a saved run's row carries this run's figures, so its own are kept here."""
        for saved in compared_benchmark["benchmarks"]:
            key = f"{saved['fullname']} {saved['stats']['total']}"
            self._saved_figures[key] = saved["extra_info"]

    @pytest.hookimpl(wrapper=True)
    def pytest_benchmark_group_stats(self) -> Generator[None, Any, Any]:
        """pytest-benchmark has no column for `extra_info`, so the error goes in the row's name."""
        groups = yield
        for group, rows in groups:
            for row in rows:
                figures = row["extra_info"]
                if row["path"]:
                    figures = self._saved_figures.get(f"{row['fullname']} {row['total']}", {})
                if "max_ulp" in figures:
                    name = row["params"]["kernel"] if row["group"] == group else row["name"]
                    ulp, misrounded = float(figures["max_ulp"]), figures["misrounded"]
                    row["name"] = f"{name:8} {ulp:9.4g} ULP {misrounded:8} misrounded"
        return groups

    def pytest_sessionstart(self) -> None:
        """pytest-benchmark skips a file that it cannot read, and compares with an older one."""
        session = self._benchmarks
        if not session.compare or session.disabled or session.skip:
            return
        try:
            if session.compare is True:
                paths = session.storage.query("[0-9][0-9][0-9][0-9]_")[-1:]
            elif not (paths := session.storage.query(session.compare)):
                raise ValueError(f"no saved run matches {session.compare!r}")
            self._saved = {Path(path): read_run(Path(path)) for path in paths}
            self._settings = load_settings(self._config.rootpath)
        except (OSError, ValueError) as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        self._collected = set(map(_key, items))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._run.add(_key(item))

    def _is_due(self, record: Record) -> bool:
        """Whether this run should have it: one that the user left out is not gone."""
        key = record.case.id, record.kernel
        is_whole_suite = not any("::" in argument for argument in self._config.args)
        return key in self._run or (is_whole_suite and key not in self._collected)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, Any]:
        """A wrapper, so that it comes before pytest-benchmark's, which saves the run."""
        records = []
        for benchmark in self._benchmarks.benchmarks:
            if "case" in benchmark.extra_info and benchmark.stats.data:
                # A saved run drops its times by default, and `lowp diff` needs a few.
                benchmark.extra_info["samples"] = thin(benchmark.stats.data)
                records.append(record_from_json(benchmark.extra_info))
        for path, saved in self._saved.items() if self._run else ():
            due = [record for record in saved.records if self._is_due(record)]
            verdicts = [judge(pair, None, self._settings) for pair in pair_up(due, records)]
            self._comparisons.append(Comparison(path.name, "this run", verdicts))
        if not session.exitstatus and any(c.having("regressed") for c in self._comparisons):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for comparison in self._comparisons:
            text = StringIO()
            print_comparison(
                Console(file=text, markup=False, highlight=False, emoji=False), comparison
            )
            terminalreporter.section("error against the saved run")
            terminalreporter.write(text.getvalue())
