"""The harness's public functions. Each imports its code when called, to keep our import quick."""

import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd
    import torch

    from lowp_kernels.checking.verdict import Check

__all__ = ["asv_suite", "audit", "case_input", "check", "load_results", "run_at"]


def check(
    kernel: Callable[..., object],
    reference: Callable[..., object],
    args: object,
    kwargs: Mapping[str, object] | None = None,
    *,
    grad: bool = False,
    search: bool = False,
    raise_exception: bool = True,
    compute: object = None,
    may_write: Collection[int | str] = (),
    where: object = None,
    fixed: Collection[int | str] = (),
) -> "Check":
    """Check that a kernel is as accurate as rounding allows, or as its eager reference is.

    Both are called on copies of the arguments. The exact value is the reference run in float64.

    Args:
        kernel: The function or module to judge.
        reference: The eager code that it replaces, on tensors or NumPy arrays.
        args: The positional arguments, or a single one.
        kwargs: The keyword arguments.
        grad: Whether to judge each gradient too.
        search: Whether to look for another input that breaks the kernel.
        raise_exception: Whether a check that does not pass raises AssertionError.
        compute: The narrowest format that the kernel may compute in, such as "tf32", "bfloat16" or
            "float8_e4m3fn". Its rounding is then allowed for.
        may_write: The arguments that the kernel may destroy, by position or keyword, and
            "grad_output" for the gradient that its backward pass is given.
        where: A mask of the result's elements that count, or one for each result, or a function of
            the arguments that gives either.
        fixed: The arguments, by position or keyword, and the weights, by name, that are never
            given other values.

    Returns:
        The verdict, which is true if the kernel passed. Printing it gives the whole account.

    Example:
        >>> x = np.linspace(-3, 3, 1000, dtype=np.float16)
        >>> lk.check(lambda x: 1.01 * np.exp(x), np.exp, x, raise_exception=False).status
        'failed'
    """
    from lowp_kernels.checking.announcements import LISTENERS, CheckCall
    from lowp_kernels.checking.declared import declare
    from lowp_kernels.checking.program import as_inputs
    from lowp_kernels.checking.search.run import check_announced

    __tracebackhide__ = True  # pytest then shows a failure at the caller's line.
    inputs = LISTENERS.arrange(as_inputs(args, kwargs))
    declared = declare(reference, inputs, compute, may_write, where, fixed)
    call = CheckCall(kernel, reference, inputs, grad, declared)
    result, raised, _ = check_announced(call, search)
    if raise_exception and not result.passed:
        raise AssertionError(str(result)) from raised
    return result


def audit(
    model: "torch.nn.Module",
    args: object,
    kwargs: Mapping[str, object] | None = None,
    *,
    reference: "torch.nn.Module | None" = None,
    html: str | os.PathLike[str] | None = None,
    json: str | os.PathLike[str] | None = None,
    save: Mapping[str, str | os.PathLike[str]] | None = None,
) -> "pd.DataFrame":
    """Find the modules of a torch model that lose its accuracy.

    Args:
        model: The model, in its narrow formats.
        args: Its positional arguments, or a single one.
        kwargs: Its keyword arguments.
        reference: A model with the same names, to run in float64 in its place. A model with
            kernels of its own, such as Triton's, needs its eager version here.
        html: A page to write.
        json: A file to write, for `lowp report`.
        save: Names or patterns of modules, each with an .npz file that gets their operands.

    Returns:
        A row for each module that is called, with two relative RMS errors. `own_error` is what
        that module's own code adds, without the modules that it calls, so sort by it. `total_error`
        is against the whole model in float64. An unknown error is NaN, and a warning says why.

    Example:
        >>> import torch
        >>> model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()).bfloat16()
        >>> lk.audit(model, torch.ones(2, 8).bfloat16())["type"].tolist()
        ['Linear', 'GELU', 'Sequential']
    """
    from lowp_kernels.checking.holdings import module_of
    from lowp_kernels.checking.program import as_inputs
    from lowp_kernels.support.files import require_writable, write_atomically

    reference = model if reference is None else reference
    for name, module in (("model", model), ("reference", reference)):
        if module is None or module_of(module) is not module:
            raise TypeError(f"{name} must be a torch.nn.Module, not {type(module).__name__}")
    from lowp_kernels.checking.audits.operand_files import OperandFiles
    from lowp_kernels.checking.audits.table import Audit

    files = OperandFiles(model, {} if save is None else save)
    for path in filter(None, (html, json)):
        require_writable(Path(path))
    run = Audit(model, reference, as_inputs(args, kwargs), files.watch)
    table = run.table()
    notes = list(dict.fromkeys([*run.notes, *files.write()]))
    if html or json:
        from lowp_kernels.report.audit import AuditReport, AuditRow

        rows = [AuditRow(*row) for row in table.itertuples(index=False)]
        report = AuditReport(rows, notes, own_excludes_children=True)
        if html:
            write_atomically(Path(html), report.page())
        if json:
            write_atomically(Path(json), report.as_json())
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return table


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
    # With no worker processes, the case needs to fit in memory only for this one.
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


def run_at(commit: str, program: str, *, backend: str) -> None:
    """Run a Python program in another commit of the current project, and print its output.

    The commit is built as `lowp run` builds it, and the working tree stays as it is.

    Args:
        commit: Any name that git takes.
        program: The text of the program. Two names are defined for it: `backend`, which loads the
            commit's copy of the backend, and `folder`, which is the caller's current folder.
        backend: An installed backend's name, or its file. A commit from before that was written
            gets today's.

    Example:
        >>> program = "import lowp_kernels as lk; print(lk.load_backend(backend))"
        >>> lk.run_at("HEAD~3", program, backend="mine.py")  # doctest: +SKIP
        Backend('mine')
    """
    from lowp_kernels.commits.replay import run_program_at

    run_program_at(commit, program, backend)
