"""What the `lowp` fixture does: error beside pytest-benchmark's times, and a gate on it."""

from collections.abc import Callable, Generator, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from rich.console import Console

from lowp_kernels._error import ulp_error
from lowp_kernels.arrays import is_cupy, is_tensor
from lowp_kernels.history.files import parse_json, read_run, thin
from lowp_kernels.history.settings import load_settings
from lowp_kernels.history.verdict import Comparison, judge, pair_up
from lowp_kernels.measure.calling import on_host
from lowp_kernels.measure.label import Label
from lowp_kernels.measure.record import Record, Run
from lowp_kernels.measure.run_json import record_as_json, record_from_json
from lowp_kernels.measure.suite import Benchmark
from lowp_kernels.report.verdicts import print_comparison

_TEST = "test"
"""Stands for the backend in a callable's record, whose case is the test's id."""


class Recorder:
    """The `lowp` fixture."""

    def __init__(self, item: pytest.Item, benchmark: Any) -> None:
        self._item, self._benchmark = item, benchmark

    def __call__(
        self, function: Callable[..., Any], /, *arguments: Any, exact: Any, **options: Any
    ) -> Any:
        """Time the call, record its result's error against `exact`, and return that result."""
        inputs = [x for x in arguments if isinstance(x, np.ndarray) or is_tensor(x) or is_cupy(x)]
        before = [x.tobytes() for x in on_host(inputs)]
        result = self._benchmark(function, *arguments, **options)
        if [x.tobytes() for x in on_host(inputs)] != before:
            pytest.fail("the call wrote to its input, so its repeats had other results")
        record = Record(
            Label(self._item.nodeid), _TEST, "unspecified", error=ulp_error(result, exact)
        )
        self._benchmark.extra_info.update(record_as_json(record))
        return result

    def case(self, case_id: str, kernel: str) -> None:
        """The same for a backend's kernel on a case. A broken promise fails the test."""
        if not isinstance(kernel, str):
            raise TypeError(f"kernel must be a backend's name or file, not {kernel!r}")
        try:
            subject = Benchmark(case_id, kernel)
        except NotImplementedError as error:
            pytest.skip(str(error))
        self._benchmark.group = case_id
        self._benchmark(subject.call)
        self._benchmark.extra_info.update(figures := subject.figures())
        if problem := record_from_json(figures).problem:
            pytest.fail(problem)


class Gate:
    def __init__(self, config: pytest.Config, collected: Sequence[pytest.Item]) -> None:
        self._config = config
        self._saved_figures: dict[str, dict[str, Any]] = {}
        self._saved: dict[Path, Run] = {}
        self._tests: dict[tuple[str, str], str] = {}
        """The id of the test that made each saved record."""
        self._collected = {item.nodeid for item in collected}
        self._run: set[str] = set()
        self._comparisons: list[Comparison] = []
        self._read_saved()

    @property
    def _benchmarks(self) -> Any:
        return self._config.pluginmanager.get_plugin("pytest-benchmark")

    def _remember(self, path: Path) -> None:
        """In the table a saved run's row carries this run's figures, so its own are kept here."""
        for saved in parse_json(path).get("benchmarks", ()):
            key = f"{saved['fullname']} {saved['stats']['total']}"
            figures = self._saved_figures[key] = saved["extra_info"]
            if "case" in figures:
                self._tests[figures["case"], record_from_json(figures).kernel] = saved["fullname"]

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
                    name = (
                        record_from_json(figures).kernel
                        if group == figures["case"]
                        else row["name"]
                    )
                    ulp, misrounded = float(figures["max_ulp"]), figures["misrounded"]
                    row["name"] = f"{name:8} {ulp:9.4g} ULP {misrounded:8} misrounded"
        return groups

    def _read_saved(self) -> None:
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
            for path in self._saved:
                self._remember(path)
            self._settings = load_settings(self._config.rootpath)
        except (OSError, ValueError) as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._run.add(item.nodeid)

    def _is_due(self, record: Record) -> bool:
        """Whether this run should have it: one that the user left out is not gone."""
        test = self._tests.get((record.case.id, record.kernel), "")
        file = (self._config.rootpath / test.partition("::")[0]).resolve()
        whole = (Path(argument).resolve() for argument in self._config.args if "::" not in argument)
        return test in self._run or (
            test not in self._collected and any(map(file.is_relative_to, whole))
        )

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
