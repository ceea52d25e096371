"""The pytest plugin that `--lowp-tolerances` registers: it watches the tests, and then reports."""

import json
import sys
import threading
from collections.abc import Generator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pytest

from lowp_kernels.integrations.tolerances.hooks import ImportNotice
from lowp_kernels.integrations.tolerances.probes import Blindness
from lowp_kernels.integrations.tolerances.tally import Tally
from lowp_kernels.integrations.tolerances.watcher import Watcher
from lowp_kernels.report.tolerances import ToleranceReport, UnexaminedLine
from lowp_kernels.support.files import require_writable, write_atomically

_FROM_WORKER = "lowp_tolerances"
"""The key of an xdist worker's findings in its output."""


class Tolerances:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._patterns = config, config.getini("lowp_comparisons")
        self._path: Path | None = None
        if (name := config.getoption("lowp_tolerances_json")) is not None:
            self._path = config.invocation_params.dir / name
            try:
                require_writable(self._path)
            except OSError as error:
                raise pytest.UsageError(f"--lowp-tolerances-json: {error}") from None
        self._watcher = Watcher(config.rootpath, self._patterns)
        config.add_cleanup(self._watcher.hooks.close)
        self._has_compared: dict[str, bool] = {}
        """For each test that ran, whether we saw it compare floats."""
        self._seen_before_test = 0
        self._is_complete = True
        self._report: ToleranceReport | None = None
        self._notes: list[str] = []

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        discovery = self._watcher.discovery
        discovery.add_tests(session.items)
        # A test may import torch, or its helpers, only as it runs.
        notice = ImportNotice(discovery.is_wanted, discovery.scan_modules)
        sys.meta_path.insert(0, notice)

        @self._config.add_cleanup
        def remove_notice() -> None:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not notice]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        watcher = self._watcher
        watcher.discovery.scan_modules()
        watcher.discovery.scan_class(getattr(item, "cls", None))
        self._seen_before_test = watcher.seen
        # A comparison that is being timed is left alone.
        if "benchmark" not in getattr(item, "fixturenames", ()):
            watcher.thread = threading.get_ident()
        try:
            return (yield)
        finally:
            watcher.thread = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and not report.skipped:
            has_ours = "lowp" in getattr(item, "fixturenames", ())
            self._has_compared[item.nodeid] = (
                has_ours or self._watcher.seen > self._seen_before_test
            )
        return report

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Add an xdist worker's findings to those of the controller, which runs no tests."""
        if not (text := getattr(node, "workeroutput", {}).pop(_FROM_WORKER, None)):
            self._is_complete = False
            return
        tallies, has_compared, used_patterns = json.loads(text)
        for site, fields in tallies.items():
            blindness = Blindness(**fields.pop("blindness"))
            self._watcher.tallies[site].merge(Tally(**fields, blindness=blindness))
        self._has_compared |= has_compared
        self._watcher.discovery.used_patterns.update(used_patterns)

    def _make_report(self) -> ToleranceReport:
        tallies = self._watcher.tallies.items()
        lines = [tally.as_line(site) for site, tally in tallies if tally.probed_calls]
        others = [
            UnexaminedLine(site, tally.calls, tally.reason)
            for site, tally in sorted(tallies)
            if not tally.probed_calls
        ]
        without = sorted(test for test, has in self._has_compared.items() if not has)
        lines.sort(key=lambda line: line.rank)
        return ToleranceReport(lines, others, len(self._has_compared), without, self._is_complete)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        used_patterns = self._watcher.discovery.used_patterns
        if hasattr(self._config, "workeroutput"):
            tallies = {
                site: asdict(replace(tally, smallest_probed={}))
                for site, tally in self._watcher.tallies.items()
            }
            findings = tallies, self._has_compared, list(used_patterns)
            self._config.workeroutput[_FROM_WORKER] = json.dumps(findings)
            return
        if self._config.getoption("collectonly") or exitstatus == pytest.ExitCode.USAGE_ERROR:
            return  # An earlier run's file is worth more than an empty one.
        if exitstatus == pytest.ExitCode.INTERRUPTED or session.shouldfail or session.shouldstop:
            self._is_complete = False
        self._report = self._make_report()
        self._notes = [
            f"lowp_comparisons has {pattern!r}, and no Python function of that name was found."
            for pattern in self._patterns
            if pattern not in used_patterns
        ]
        if self._path:
            try:
                write_atomically(self._path, self._report.as_json())
                self._notes.append(f"wrote {self._config.getoption('lowp_tolerances_json')}")
            except OSError as error:
                self._notes.append(f"error: {error}")
                session.exitstatus = exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._report:
            terminalreporter.section("tolerances")
            in_full = self._config.getoption("verbose") > 0
            for text in (*self._report.summary(in_full=in_full), *self._notes):
                terminalreporter.line(text)
