"""Private. The pytest plugin. It imports lowp_kernels only for tests that use it."""

from typing import Any

import pytest

_GATE = "lowp-gate"


@pytest.fixture
def lowp(request: pytest.FixtureRequest) -> Any:
    """Records the time and the error of a call: `lowp(function, *arguments, exact=reference)`."""
    if not request.config.pluginmanager.has_plugin("pytest-benchmark"):
        pytest.fail("the lowp fixture needs pytest-benchmark: pip install pytest-benchmark", False)
    from lowp_kernels.integrations.pytest_fixture import Recorder

    return Recorder(request.node, request.getfixturevalue("benchmark"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    users = [item for item in items if "lowp" in getattr(item, "fixturenames", ())]
    if users and config.pluginmanager.has_plugin("pytest-benchmark"):
        from lowp_kernels.integrations.pytest_gate import Gate

        for item in users:
            names = item.fixturenames  # type: ignore[attr-defined]
            if "benchmark" not in names:
                names.append("benchmark")  # --benchmark-only looks for it.
        config.pluginmanager.register(Gate(config, (item.nodeid for item in items)), _GATE)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """xdist's controller collects nothing, so it first hears of the fixture here."""
    if report := getattr(node, "workeroutput", {}).get("lowp"):
        from lowp_kernels.integrations.pytest_gate import Gate

        plugins = node.config.pluginmanager
        if not plugins.has_plugin(_GATE):
            plugins.register(Gate(node.config, ()), _GATE)
        plugins.get_plugin(_GATE).add_worker(report)
