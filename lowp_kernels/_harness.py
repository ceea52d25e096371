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
    """One of the two inputs of the case with this id, in the case's layout.

    For an op of several operands it is a tuple of arrays.
    """
    from lowp_kernels.cases.inputs import laid_out, make_input
    from lowp_kernels.cases.selection import Choice, select_cases

    if type(variant) is not int or variant not in (0, 1):
        raise ValueError(f"variant must be 0 or 1, not {variant!r}")
    (found,) = select_cases(Choice(ids=[case]), workers=0)
    operands = laid_out(found, make_input(found, variant))
    return operands[0] if len(operands) == 1 else tuple(operands)


def asv_suite(cases: Sequence[str], kernels: Sequence[str] | Mapping[str, str]) -> type:
    """An asv benchmark class with the time, max ULP and misrounded count of each kernel and case.

    A kernel is a backend's name, or its file from the repository's root. ":fast" may follow.
    A mapping gives each the name that its results have, as in `{"mine": "kernels/mine.py"}`.
    """
    from lowp_kernels.measure.suite import asv_class

    return asv_class(cases, kernels)


def load_results(*paths: str | os.PathLike[str]) -> "pd.DataFrame":
    """A row for each kernel, case and commit, oldest first.

    Each path is a results file, or a folder of asv's or pytest-benchmark's. With none, it reads
    the history of the project around the current folder. A damaged file in a folder gets a warning.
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
