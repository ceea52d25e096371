"""A pytest session that runs a test only when the harness asks, and can stop it at a call.

A *call* is one of `lk.check` or the `lowp` fixture. It is measured from inside its test, where the
fixtures and any `with` block still hold. So the test waits there, and the worker answers requests
until one is for another call. If that call is later in the same test, the test goes on to it.

`examine` runs a test to its end, and tells its outcome and its calls. `leave` ends a waiting test.
"""

import contextlib
import io
import re
import sys
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
import pytest

from lowp_kernels.cases.case import Case
from lowp_kernels.checking.announcements import LISTENERS, Call, CaseCall, Ending, ExactCall
from lowp_kernels.commits.gated_tests.ids import is_within, split_id
from lowp_kernels.commits.gated_tests.messages import Collected, Examined, Found, Outcome, SeenCall
from lowp_kernels.integrations.pytest_marker import Configuration
from lowp_kernels.integrations.pytest_worker import seeds
from lowp_kernels.integrations.pytest_worker.benchmarks import gpu_of
from lowp_kernels.integrations.pytest_worker.requests import NAMING_A_CASE, CallServer
from lowp_kernels.measure.accesses import Accesses
from lowp_kernels.measure.timed_kernel import limit_threads

_LONGEST_REASON = 400  # In characters. pytest itself gives the whole account.


def _telling_line(output: str) -> str:
    """Pick from pytest's account of an error the line that names it."""
    lines = re.findall(r"^E +(\S.*)|error: (.*)", output, re.MULTILINE)
    return "".join(lines[-1]) if lines else " ".join(output.split())


def _first_lines(message: str) -> str:
    """Join a failure's heading and its first detail, without the time that a check prints."""
    heading, *details = message.splitlines() or [""]
    heading = re.sub(r" \([^()]* the reference's speed\)$", "", heading)
    return ": ".join(" ".join(line.split()) for line in (heading, *details[:1]))


def _outcome_of(report: pytest.CollectReport | pytest.TestReport) -> Outcome:
    if hasattr(report, "wasxfail"):
        return Outcome("unsupported", "the test is expected to fail")
    if isinstance(report.longrepr, tuple):
        why = report.longrepr[2].removeprefix("Skipped").removeprefix(": ")
        return Outcome("unsupported", f"the test is skipped: {why}".removesuffix(": "))
    crash = getattr(report.longrepr, "reprcrash", None)
    text = _first_lines(crash.message) if crash else _telling_line(report.longreprtext)
    words = "the test fails" if isinstance(report, pytest.TestReport) else "pytest cannot load it"
    cut = "…" if len(text) > _LONGEST_REASON else ""
    return Outcome("error", f"{words}: {text[:_LONGEST_REASON]}{cut}")


def _by_steady_id(tests: Sequence[pytest.Item], top: str) -> dict[str, pytest.Item]:
    """Key tests by their ids, less a parameter's checkout or address, which differ by commit."""
    by_id, repeats = {}, Counter[str]()
    for test in tests:
        name = re.sub(" at 0x[0-9a-f]+", "", test.nodeid.replace(f"{top}/", ""))
        repeats[name] += 1
        by_id[name if repeats[name] == 1 else f"{name}[{repeats[name]}]"] = test
    return by_id


class _InstalledFirst:
    """A finder for `sys.meta_path`. The checkout's copy of a package lacks what its build made."""

    def __init__(self, folder: str, files: Sequence[str]) -> None:
        self._folder = folder
        # pytest imports a package that has tests inside it from where those tests are.
        self._with_tests = {part for file in files for part in Path(file).parts}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None or name in self._with_tests:
            return None
        spec = PathFinder.find_spec(name, [self._folder])
        return spec if spec and spec.origin else None


class _Plugin:
    def __init__(
        self, connection: Connection, top: str, files: Sequence[str], on_start: Callable[[], None]
    ) -> None:
        self._connection, self._on_start, self._accesses = connection, on_start, Accesses()
        paths = [Path.cwd() / file for file in files]
        self._top, self._wanted = top, {*paths, *(x for path in paths for x in path.parents)}
        self._tests: dict[str, pytest.Item] = {}
        self._unread: dict[str, Outcome] = {}
        self._rewinds: list[Callable[[], object]] = []
        self._waiting: tuple[Any, ...] | None = None
        """A request that was received, and is for a call that has not been reached."""
        self._outcome = Outcome()

    # What pytest would do besides running the tests: fork, trace, time, or cut short.

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, args: list[str]
    ) -> Generator[None, object, object]:
        if early_config.pluginmanager.has_plugin("xdist"):
            args.append("--numprocesses=0")
        early_config.known_args_namespace.cov_source = []
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        switched_off = "skip", "enable", "only", "autosave", "save", "json", "compare_fail"
        vars(config.option).update({f"benchmark_{name}": None for name in switched_off})
        vars(config.option).update(benchmark_disable=True, benchmark_compare=[], maxfail=0)
        vars(config.option).update(lowp_tolerances=False, lowp_tolerances_json=None, lf=False)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        return True

    # Collection and outcomes.

    def pytest_sessionstart(self) -> None:
        self._on_start()

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return None if collection_path in self._wanted else True

    def pytest_collectstart(self) -> None:
        seeds.seed_everything()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._unread[report.nodeid] = _outcome_of(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed and self._outcome.status != "error":
            self._outcome = _outcome_of(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        self._tests = _by_steady_id(session.items, self._top)
        plugins = session.config.pluginmanager.get_plugins()
        holders = [
            getattr(test, name, None) for test in session.items for name in ("module", "cls")
        ]
        holders += [x for x in plugins if isinstance(x, ModuleType)]
        self._rewinds += seeds.rewinds_of(filter(None, dict.fromkeys(holders)))
        found = {name: Found(*Configuration.of(test)) for name, test in self._tests.items()}
        self._send("ok", msgspec.to_builtins(Collected(found, self._unread, self._accesses.take())))
        while True:
            self._answer_between_tests(*self._receive())

    # The conversation.

    def _receive(self) -> tuple[Any, ...]:
        request, self._waiting = self._waiting or self._connection.recv(), None
        return request

    def _send(self, status: str, answer: object) -> None:
        self._connection.send((status, answer))

    def _run(self, name: str, on_call: Callable[[Call, int], Ending]) -> Outcome:
        """Run a test. `on_call` gets each call that it makes, and the threads that are set."""
        if name not in self._tests:
            unread = (x for place, x in self._unread.items() if is_within(name, place))
            return next(unread, Outcome("error", "the test is not collected every time"))
        test, self._outcome = self._tests[name], Outcome()

        def announce(call: Call) -> Ending:
            case = Case.from_id(call.case_id) if isinstance(call, CaseCall) else None
            threads = (case or Configuration.of(test)).thread_count
            limit_threads(threads)
            with pytest.MonkeyPatch.context() as patch:  # A kernel may make checks of its own.
                patch.setattr(LISTENERS, "announce", lambda _: Ending())
                return on_call(call, threads)

        seeds.seed_everything()
        for rewind in self._rewinds:
            rewind()
        limit_threads(1)
        LISTENERS.announce = announce
        # With no next test, every fixture ends. So none holds what an earlier test has drawn.
        test.ihook.pytest_runtest_protocol(item=test, nextitem=None)
        return self._outcome

    def _examine(self, name: str) -> Examined:
        calls: list[SeenCall] = []

        def note(call: Call, threads: int) -> Ending:
            gpu, has_draws = gpu_of(call), not isinstance(call, ExactCall)
            calls.append(SeenCall(Ending(), threads, gpu.description if gpu else None, has_draws))
            return calls[-1].ending

        return Examined(self._run(name, note), calls, self._accesses.take())

    def _wait_at(self, call: Call, place: tuple[str, int]) -> None:
        """Answer requests about this call. Return if the test is to go on, and else end it."""
        with contextlib.ExitStack() as stack:
            server = CallServer(call, self._accesses, stack)
            while True:
                request = self._receive()
                wanted = split_id(request[1]) if request[0] in NAMING_A_CASE else place
                if wanted != place or request[0] in ("examine", "leave"):
                    break
                self._send(*server.answer(*request))
        self._waiting = request
        if wanted[0] != place[0] or wanted[1] <= place[1]:
            pytest.skip("the harness has left it")

    def _go_to(self, request: tuple[Any, ...]) -> None:
        """Run a test up to the call that this request names, and answer from there."""
        name, number, self._waiting, is_left = split_id(request[1])[0], 0, request, False

        def wait_if_wanted(call: Call, _: int) -> Ending:
            nonlocal number, is_left
            number += 1
            if not is_left and self._waiting and split_id(self._waiting[1]) == (name, number):
                is_left = True
                self._wait_at(call, (name, number))
                is_left = False
            return Ending()

        outcome = self._run(name, wait_if_wanted)
        if not is_left:
            self._waiting = None
            self._send("error", outcome.reason or "the test does not make this call every time")

    def _answer_between_tests(self, request: str, *arguments: Any) -> None:
        if request == "examine":
            self._send("ok", msgspec.to_builtins(self._examine(*arguments)))
        elif request == "leave":
            self._send("ok", None)
        else:
            self._go_to((request, *arguments))


def serve(
    connection: Connection,
    top: str,
    places: Sequence[str],
    files: Sequence[str],
    installed: str | None,
) -> None:
    """Collect these `files` at these `places`, and answer requests until the harness is done.

    `top` is the root of the commit's checkout, and `installed` the folder of its built package.
    """
    sys.path.insert(0, str(Path.cwd()))  # As `python -m pytest` does.
    sys.meta_path.insert(0, seeds.SeedsTorchOnImport())
    if installed:
        sys.meta_path.insert(0, _InstalledFirst(installed, files))
    seeds.seed_everything()
    flags = f"--rootdir={Path.cwd()}", f"--confcutdir={top}", "--capture=no", "--tb=line", "-qq"
    with contextlib.ExitStack() as until_start:
        errors = until_start.enter_context(contextlib.redirect_stderr(io.StringIO()))
        paths = [str(Path.cwd() / place) for place in places]
        pytest.main([*flags, *paths], [_Plugin(connection, top, files, until_start.close)])
    if errors.getvalue():
        connection.send(("error", f"pytest does not start: {_telling_line(errors.getvalue())}"))
