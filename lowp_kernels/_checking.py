"""The public functions that need no tolerance. They import what they need when called."""

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from lowp_kernels.checking.verdict import Check

__all__ = ["audit", "check"]


def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    grad: bool = False,
    search: bool = False,
    raise_exception: bool = True,
) -> "Check":
    """Is the kernel as accurate as rounding allows, or as the eager `reference` is?

    Both are called as `function(*args, **kwargs)`, on copies. The exact value is the reference run
    in float64. `grad` also judges each gradient, and `search` looks for an input that breaks the
    kernel. Unless it passes, this raises AssertionError with an account of what is wrong.
    """
    from lowp_kernels.checking.program import as_inputs
    from lowp_kernels.checking.search import check_fully

    __tracebackhide__ = True
    result, raised = check_fully(kernel, reference, as_inputs(args, kwargs), grad, search)
    if raise_exception and not result.passed:
        raise AssertionError(str(result)) from raised
    return result


def audit(
    model: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    reference: Any = None,
    html: str | os.PathLike[str] | None = None,
    json: str | os.PathLike[str] | None = None,
    save: Mapping[str, str | os.PathLike[str]] | None = None,
) -> "pd.DataFrame":
    """Which modules of a torch model lose the accuracy? It gives a row for each that is called.

    `own_error` is against that module in float64 on the input that it really got, and `total_error`
    against the whole model in float64. Both are relative RMS errors. `reference` is a model with
    the same names, to run in float64 in its place. `html` names a page to write, and `json` a
    file for `lowp report`. `save` maps names or patterns of modules to .npz files, which get their
    operands.
    """
    from lowp_kernels.checking.program import as_inputs
    from lowp_kernels.checking.state import module_of
    from lowp_kernels.support.files import require_writable, write_atomically

    reference = model if reference is None else reference
    for name, module in (("model", model), ("reference", reference)):
        if module is None or module_of(module) is not module:
            raise TypeError(f"{name} must be a torch.nn.Module, not {type(module).__name__}")
    from lowp_kernels.checking.audit import Audit
    from lowp_kernels.checking.operand_files import OperandFiles

    files = OperandFiles(model, {} if save is None else save)
    for path in filter(None, (html, json)):
        require_writable(Path(path))
    run = Audit(model, reference, as_inputs(args, kwargs), files.watch)
    table = run.table()
    notes = list(dict.fromkeys([*run.notes, *files.write()]))
    if html or json:
        from lowp_kernels.report.audit import AuditReport, AuditRow

        report = AuditReport([AuditRow(*row) for row in table.itertuples(index=False)], notes)
        if html:
            write_atomically(Path(html), report.page())
        if json:
            write_atomically(Path(json), report.as_json())
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return table
