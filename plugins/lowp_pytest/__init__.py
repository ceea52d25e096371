"""The pytest plugin that offers the `lowp` fixture, its marker and `--lowp-tolerances`.

pytest loads it in every project, so it imports lowp_kernels only if one of them is used.
Here the *gate* is a second plugin, which compares each test's errors with those of a run that
pytest-benchmark saved.
"""

from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

import pytest

_GATE = "lowp-gate"
_USERS = pytest.StashKey[list[pytest.Item]]()
"""The tests that ask for the fixture, before any is deselected."""
_IS_BASELINE_OURS = pytest.StashKey[bool]()
"""Whether a run that `--benchmark-compare` names was saved by tests that used the fixture."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lowp", "lowp-kernels")
    group.addoption(
        "--lowp-tolerances",
        action="store_true",
        help="List the comparisons of floats that a wrong result would pass.",
    )
    group.addoption(
        "--lowp-tolerances-json",
        metavar="FILE",
        help="Do the same, and write the findings to FILE, for `lowp report`.",
    )
    parser.addini(
        "lowp_comparisons",
        "More comparing functions for --lowp-tolerances: names, or patterns such as agree_*.",
        type="args",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "lowp(threads=, layouts=): run lk.check or the lowp fixture in each of these "
        "configurations. The default is one thread, all threads and channels-last.",
    )
    if config.getoption("lowp_tolerances") or config.getoption("lowp_tolerances_json") is not None:
        from lowp_kernels.integrations.tolerances.plugin import Tolerances

        config.pluginmanager.register(Tolerances(config), "lowp-tolerances")


def _gate(config: pytest.Config, collected: Iterable[pytest.Item]) -> Any:
    """Return the plugin that compares errors with a saved run's, and register it at first use."""
    from lowp_kernels.integrations.pytest_gate import Gate

    if not config.pluginmanager.has_plugin(_GATE):
        config.pluginmanager.register(Gate(config, (item.nodeid for item in collected)), _GATE)
    return config.pluginmanager.get_plugin(_GATE)


@pytest.fixture
def lowp(request: pytest.FixtureRequest) -> Callable[..., object]:
    """Record the time and the error of a call: `lowp(function, *arguments, exact=reference)`."""
    if not request.config.pluginmanager.has_plugin("pytest-benchmark"):
        pytest.fail("the lowp fixture needs pytest-benchmark: pip install pytest-benchmark", False)
    from lowp_kernels.integrations.pytest_fixture import Recorder

    _gate(request.config, request.session.items).add_user(request.node)
    benchmark = request.getfixturevalue("benchmark")
    return Recorder(request.node, benchmark, request.config.stash.get(_USERS, []))


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := metafunc.definition.get_closest_marker("lowp"):
        from lowp_kernels.integrations.pytest_marker import parametrize

        parametrize(metafunc, marker)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    if not item.get_closest_marker("lowp"):
        return (yield)
    from lowp_kernels.integrations.pytest_marker import configured

    with configured(item):
        return (yield)


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_compare_machine_info(
    config: pytest.Config, compared_benchmark: Mapping[str, Any]
) -> None:
    """Notice if the saved run used the fixture, so that the gate runs even if no test now does.

    This hook is only a way to see that run. The fixture leaves a record in a benchmark's
    `extra_info`, and the gate saves which tests were selected under "lowp_selection".
    """
    figures = (benchmark.get("extra_info") or {} for benchmark in compared_benchmark["benchmarks"])
    has_records = any(fields.keys() >= {"case", "backend", "status"} for fields in figures)
    if has_records or "lowp_selection" in compared_benchmark:
        config.stash[_IS_BASELINE_OURS] = True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Start the gate if a test or the saved run uses the fixture."""
    if not config.pluginmanager.has_plugin("pytest-benchmark"):
        return
    users = [item for item in items if "lowp" in getattr(item, "fixturenames", ())]
    config.stash[_USERS] = users
    for item in users:
        names = item.fixturenames  # type: ignore[attr-defined]
        if "benchmark" not in names:
            names.append("benchmark")  # --benchmark-only looks for it.
    if users or _IS_BASELINE_OURS in config.stash:
        _gate(config, items)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """Pass an xdist worker's report to the gate of the controller, which collects no tests."""
    if report := getattr(node, "workeroutput", {}).get("lowp"):
        _gate(node.config, ()).add_worker(report)
