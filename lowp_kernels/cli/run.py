"""The command `lowp run`, whose work is in commits/backfill.py."""

from pathlib import Path
from typing import Annotated

import typer

from lowp_kernels.cli import options
from lowp_kernels.cli.options import argument, flag
from lowp_kernels.support.names import plain
from lowp_kernels.support.status import BAD_USAGE, FAILED, as_usage_errors, say


@options.choosing_cases
def run(
    choice: options.Chosen,
    commits: Annotated[
        options.Many, argument("[COMMITS]", "Commits, or ranges as main~20..main. Default: HEAD.")
    ] = None,
    path: Annotated[
        list[Path] | None, flag("PATH", "Only the commits that change this.", "--path")
    ] = None,
    every: Annotated[int, flag("N", "Only every Nth, from the newest back.", min=1)] = 1,
    backend: options.OwnBackend = None,
    again: Annotated[bool, typer.Option("--again", help="Replace what is stored.")] = False,
    timeout: options.Timeout = 60,
    environment: options.Environment = None,
) -> int:
    """Measure commits into asv's results. What is stored already is not measured again."""
    from lowp_kernels.commits.backfill import backfill, choose_commits
    from lowp_kernels.commits.project import Project
    from lowp_kernels.commits.selection import validate_selection
    from lowp_kernels.report.rows import kernel_name

    selection = validate_selection(choice, backend, (), timeout, environment)

    with as_usage_errors():
        project = Project(Path.cwd())
        chosen = choose_commits(project.repository, commits or ["HEAD"], path or (), every)
        summary = backfill(project, chosen, selection, again=again)
    for commit, record in summary.failures:
        where = f"{kernel_name(record)} on {record.case.id}"
        print(plain(f"FAILED in {commit.name}: {where}: {record.problem}"))
    for problem in summary.problems:
        say(f"error: {problem}")
    print(
        f"Commits: {summary.measured} measured, {summary.skipped} stored already. "
        f"Results are in {plain(str(project.results))}, and `lowp report` publishes them."
    )
    return BAD_USAGE if summary.problems else FAILED if summary.failures else 0
