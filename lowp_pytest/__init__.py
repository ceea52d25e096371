"""Private. The pytest plugin. It imports lowp_kernels only for tests that use it."""

from typing import Any

import pytest


@pytest.fixture
def lowp(request: pytest.FixtureRequest) -> Any:
    """Records the time and the error of a call: `lowp(function, *arguments, exact=reference)`."""
    if not request.config.pluginmanager.has_plugin("pytest-benchmark"):
        pytest.fail("the lowp fixture needs pytest-benchmark: pip install pytest-benchmark", False)
    from lowp_kernels._pytest_gate import Recorder

    return Recorder(request.node, request.getfixturevalue("benchmark"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    is_used = any("lowp" in getattr(item, "fixturenames", ()) for item in items)
    if is_used and config.pluginmanager.has_plugin("pytest-benchmark"):
        from lowp_kernels._pytest_gate import Gate

        config.pluginmanager.register(Gate(config, items))
