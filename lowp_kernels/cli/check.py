"""`lowp check`."""

from pathlib import Path
from typing import Annotated

from lowp_kernels.cli import options
from lowp_kernels.cli.options import argument, flag
from lowp_kernels.support.names import choose
from lowp_kernels.support.status import as_usage_errors


def check(
    task: Annotated[Path, argument("TASK", "A file that defines Model, or a folder of them.")],
    solutions: Annotated[list[Path], argument("SOLUTION...", "Files with ModelNew, or folders.")],
    dtype: Annotated[str, flag("FORMAT", "Of the weights and inputs.")] = "float32",
    set: Annotated[options.Many, flag("NAME=VALUE", "A top-level value: batch_size=16.")] = None,
    grad: Annotated[bool, flag("", "Judge the gradients too.", "--grad")] = False,
    search: Annotated[bool, flag("", "Look for an input that breaks it.", "--search")] = False,
    device: Annotated[str | None, flag("cpu|cuda", "Default: a GPU if torch sees one.")] = None,
    json: options.Json = None,
    timeout: options.Timeout = 600,
) -> int:
    """Judge solutions to tasks in KernelBench's format, with no tolerance, and time them."""
    from lowp_kernels.checking.tasks.run import TaskRun, find_submissions
    from lowp_kernels.checking.tasks.task import parse_assignments
    from lowp_kernels.numbers.formats import dtype_name
    from lowp_kernels.records.machine import describe_machine
    from lowp_kernels.records.record import now
    from lowp_kernels.report.checks import CheckReport, publish_checks
    from lowp_kernels.report.outputs import validate_output

    with as_usage_errors():
        dtype = dtype_name(dtype, ("bfloat16", "float16", "float32"), "--dtype")
        device = device and choose("device", device, ("cpu", "cuda"))
    run = TaskRun(parse_assignments(set or ()), dtype, device, grad, search, timeout)
    submissions = find_submissions(task, solutions)
    validate_output("--json", json, (".py",))
    report = CheckReport(dtype, run.assignments)
    if json:  # `lowp diff` compares times only if they are from one machine.
        report.machine, report.started = describe_machine(), now()
    return publish_checks(run.checks(submissions), report, json)
