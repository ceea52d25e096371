"""Shows the error beside the time: pytest-benchmark has no column for `extra_info`."""

from collections.abc import Generator
from typing import Any

import pytest

_SAVED_FIGURES = pytest.StashKey[dict[str, dict[str, Any]]]()


def pytest_benchmark_compare_machine_info(config: pytest.Config, compared_benchmark: Any) -> None:
    """In the table a saved run's row carries this run's figures, so its own are kept here."""
    saved = config.stash.setdefault(_SAVED_FIGURES, {})
    for benchmark in compared_benchmark["benchmarks"]:
        saved[f"{benchmark['fullname']} {benchmark['stats']['total']}"] = benchmark["extra_info"]


@pytest.hookimpl(wrapper=True)
def pytest_benchmark_group_stats(config: pytest.Config) -> Generator[None, Any, Any]:
    groups = yield
    saved = config.stash.get(_SAVED_FIGURES, {})
    for group, rows in groups:
        for row in rows:
            figures = row["extra_info"]
            if row["path"]:
                figures = saved.get(f"{row['fullname']} {row['total']}", {})
            if "max_ulp" in figures:
                name = row["params"]["kernel"] if row["group"] == group else row["name"]
                ulp, misrounded = float(figures["max_ulp"]), figures["misrounded"]
                row["name"] = f"{name:8} {ulp:9.4g} ULP {misrounded:8} misrounded"
    return groups
