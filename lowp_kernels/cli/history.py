"""The commands that measure a history of commits or releases, and publish it.

Each returns its exit status, and its docstring is its `--help`. The history of commits is stored
in the results folder of asv (airspeed velocity), the benchmark tool.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from lowp_kernels.cli import options
from lowp_kernels.cli.options import argument, flag
from lowp_kernels.support.files import require_writable, write_atomically
from lowp_kernels.support.names import plain
from lowp_kernels.support.parallel import in_parallel
from lowp_kernels.support.status import BAD_USAGE, FAILED, UsageError, as_usage_errors, say, warn

_RELEASES = Path("reports/releases")
_SITE = Path("reports/html")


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

    # The empty tuple names no accuracy class, as this command has no --accuracy.
    selection = validate_selection(choice, backend, (), timeout, environment)

    with as_usage_errors():
        project = Project(Path.cwd())
        chosen = choose_commits(project.repository, commits or ["HEAD"], path or (), every)
        job = backfill(project, chosen, selection, again=again)
    for commit, record in job.failures:
        where = f"{kernel_name(record)} on {record.case.id}"
        print(plain(f"FAILED in {commit.name}: {where}: {record.problem}"))
    for problem in job.problems:
        say(f"error: {problem}")
    print(
        f"Commits: {job.measured} measured, {job.skipped} stored already. "
        f"Results are in {plain(str(project.results))}, and `lowp report` publishes them."
    )
    return BAD_USAGE if job.problems else FAILED if job.failures else 0


@options.choosing_cases
def releases(
    choice: options.Chosen,
    package: Annotated[str, argument("PACKAGE", "As pip names it.")],
    versions: Annotated[list[str], argument("VERSION...", "Its releases.")],
    backend: Annotated[options.Many, flag("NAME|FILE", "Default: the package's peer.")] = None,
    output: Annotated[Path, flag("DIR", "Write DIR/PACKAGE-VERSION.json.")] = _RELEASES,
    timeout: options.Timeout = 60,
) -> int:
    """Measure releases of a dependency, each in an environment of its own."""
    from lowp_kernels.commits.releases import in_order, interpreters, peer_for
    from lowp_kernels.measure.backends import BackendWorkers
    from lowp_kernels.measure.compare import compare_all
    from lowp_kernels.records.lowp_format import run_as_json
    from lowp_kernels.report.outputs import exit_status
    from lowp_kernels.report.summary import print_records
    from lowp_kernels.support.console import make_console

    with as_usage_errors():
        versions = in_order(package, versions)
        # Workers in this Python only choose the cases. Each release then gets workers of its own.
        here = BackendWorkers.here(backend or [peer_for(package)], timeout)
    with here.started_for_cases(choice) as cases:
        paths = {version: output / f"{package}-{version}.json" for version in versions}
        require_writable(paths[versions[0]])

    status = 0
    shown = []
    for version, python in interpreters(package, versions, Path(".asv/releases")):
        if isinstance(python, Exception):
            status = BAD_USAGE
            say(f"error: {python}")
            continue
        # With `named`, a backend that cannot load in this release is an error, and not a note.
        with BackendWorkers(here.sources, python, timeout, named=True) as workers:
            # Unless ops or cases were named, leave out the ops that these backends lack.
            served = cases if choice.ops or choice.ids else workers.served(cases)
            run = replace(compare_all(workers, served, ()), release=f"{package} {version}")
        status = max(status, exit_status(run, workers))
        if not run.complete:
            return status
        if not (workers.lacks_a_named_backend or run.problems):
            write_atomically(paths[version], run_as_json(run))
            say(f"wrote {paths[version]}")
        shown += [replace(r, backend=f"{r.backend} {version}") for r in run.records]
    print_records(make_console(), shown)
    say(f"`lowp report {output / package}-*.json` shows them as a history")
    return status


def report(
    files: Annotated[
        list[Path] | None,
        argument("FILE.json", "Oldest first, or a folder of them. Default: the history."),
    ] = None,
    output: Annotated[Path, flag("DIR", "Write DIR/index.html.")] = _SITE,
    csv: Annotated[Path | None, flag("FILE", "Write every result.")] = None,
    github_benchmark: options.GithubBenchmark = None,
    data_values: options.DataValues = False,
) -> int:
    """Publish results as a site that needs no server and no network, and as CSV."""
    from lowp_kernels.commits.history import load
    from lowp_kernels.records.results import tidy_table
    from lowp_kernels.regression.settings import load_settings
    from lowp_kernels.report.github_benchmark import (
        as_github_benchmark,
        latest_records,
        validate_export,
    )
    from lowp_kernels.report.outputs import validate_output
    from lowp_kernels.report.own_files import PAGE, validate_site_folder
    from lowp_kernels.report.privacy import publishable_table
    from lowp_kernels.report.reports import ReportFile, read_report
    from lowp_kernels.report.site import write_site
    from lowp_kernels.report.spreadsheet import as_csv

    unreadable: list[str] = []
    reports = []

    def takes_as_report(path: Path) -> bool:
        if found := read_report(path):
            reports.append(ReportFile(str(path), found))
        return bool(found)

    validate_output("--csv", csv)
    validate_export(github_benchmark)
    with as_usage_errors():
        settings = load_settings(Path.cwd())
        results = load(
            files or (), unreadable.append, mapper=in_parallel, takes_as_report=takes_as_report
        )
    for text in unreadable:
        warn(text)
    if not (results or reports):
        places = ", ".join(map(str, files or ())) or "this project"
        advice = "measure some with `lowp run`, or name the files of `lowp compare --json`"
        raise UsageError(f"no results in {places}: {advice}")
    if results.timed_only:
        say(f"note: the error is unknown for {results.timed_only:,} results with times alone")
    validate_site_folder(output)
    if github_benchmark:
        write_atomically(github_benchmark, as_github_benchmark(latest_records(results)))
        say(f"wrote {github_benchmark}")
    if csv:
        table = publishable_table(tidy_table(results), with_data_values=data_values)
        write_atomically(csv, as_csv(table))
        say(f"wrote {csv}")
    write_site(results, settings, output, len(unreadable), reports, with_data_values=data_values)
    say(f"wrote {output / PAGE}")
    return 0
