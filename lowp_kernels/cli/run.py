"""`lowp run`."""

from typing import Annotated

import typer

from lowp_kernels.cli import options
from lowp_kernels.cli.status import BAD_USAGE, FAILED, checking_arguments, say
from lowp_kernels.support.names import plain


def run(
    commits: Annotated[
        str, typer.Argument(metavar="[COMMITS]", help="A commit, or a range such as main~20..main.")
    ] = "HEAD",
    op: options.Op = None,
    dtype: options.Dtype = None,
    case: options.CaseId = None,
    backend: options.OwnBackend = None,
    shape: options.Shape = None,
    setting: options.Setting = None,
    kind: options.Kind = None,
    layout: options.Layout = None,
    threads: options.Threads = None,
    again: Annotated[bool, typer.Option("--again", help="Replace what is stored.")] = False,
    timeout: options.Timeout = 60,
    environment: options.Environment = None,
) -> int:
    """Measure commits into asv's results. What is stored already is not measured again."""
    from lowp_kernels.cli.progress import track
    from lowp_kernels.cli.selection import select
    from lowp_kernels.history.backfill import backfill
    from lowp_kernels.report.rows import kernel_name

    choice = options.choice_of(op, dtype, shape, setting, kind, layout, threads, case)
    selection = select(choice, backend, None, timeout, environment, whole=True)

    with checking_arguments():
        summary = backfill(commits, selection, say, track, again=again)
    for commit, record in summary.failures:
        where = f"{kernel_name(record)} on {record.case.id}"
        print(plain(f"FAILED in {commit.name}: {where}: {record.problem}"))
    for problem in summary.problems:
        say(f"error: {problem}")
    print(
        f"Commits: {summary.measured} measured, {summary.skipped} stored already. "
        f"Results are in {plain(str(summary.folder))}, and `lowp report` publishes them."
    )
    return BAD_USAGE if summary.problems else FAILED if summary.failures else 0
