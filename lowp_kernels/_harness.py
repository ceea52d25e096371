"""The public functions over cases and stored results. They import what they need when called."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


__all__ = ["asv_suite", "case_input", "load_results"]


def case_input(case: str, variant: int = 0) -> Any:
    """Make one of the two inputs on which a case is measured, in the case's layout.

    Args:
        case: The case's id, as `lowp cases` lists it.
        variant: Which input, 0 or 1. Timed calls alternate between the two.

    Returns:
        A NumPy array, or a tuple of them for an op of several operands.

    Example:
        >>> lk.case_input("sum/bfloat16/64x300/axis=1/normal/contiguous/threads=1").shape
        (64, 300)
    """
    from lowp_kernels.cases.inputs import laid_out, make_input
    from lowp_kernels.cases.selection import Choice, select_cases

    if type(variant) is not int or variant not in (0, 1):
        raise ValueError(f"variant must be 0 or 1, not {variant!r}")
    (selected,) = select_cases(Choice(ids=[case]), workers=0)
    operands = laid_out(selected, make_input(selected, variant))
    return operands[0] if len(operands) == 1 else tuple(operands)


def asv_suite(cases: Sequence[str], kernels: Sequence[str] | Mapping[str, str]) -> type:
    """Make an asv benchmark of the time, max ULP and misrounded count of each kernel and case.

    Args:
        cases: The ids of the cases.
        kernels: Each kernel as a backend's name, or its file from the repository's root, which
            ":fast" may follow. A mapping's keys are the names that the results get.

    Returns:
        A class for a module in asv's benchmark folder.

    Example:
        >>> cases = ["sum/bfloat16/64x300/axis=1/normal/contiguous/threads=1"]
        >>> Sums = lk.asv_suite(cases, {"baseline": "numpy"})
    """
    from lowp_kernels.measure.suite import asv_class

    return asv_class(cases, kernels)


def load_results(*paths: str | os.PathLike[str]) -> "pd.DataFrame":
    """Read stored results into a table. A damaged file in a folder gets a warning.

    Args:
        *paths: Results files, or folders of asv's or pytest-benchmark's. With none, it reads the
            history of the project around the current folder.

    Returns:
        A DataFrame with a row for each kernel, case and commit, oldest first.

    Example:
        >>> table = lk.load_results("results.json")  # From `lowp compare --json results.json`.
        >>> print(table[table.backend == "cpp"].misrounded.sum() == 0)
        True
    """
    from lowp_kernels.commits.history import load
    from lowp_kernels.records.results import tidy_table

    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"each argument must be one path, not {path!r}")
    problems: list[str] = []
    results = load([Path(path) for path in paths], problems.append)
    for problem in (*problems, *(text for point in results.points for text in point.problems)):
        warnings.warn(problem, stacklevel=2)
    return tidy_table(results)
