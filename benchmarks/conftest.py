"""Adds the error to pytest-benchmark's table and to its comparisons."""

import pytest


def pytest_configure(config: pytest.Config) -> None:
    # asv imports every file here, also for a commit that lacks this module.
    from lowp_kernels._pytest_gate import Gate

    config.pluginmanager.register(Gate(config))
