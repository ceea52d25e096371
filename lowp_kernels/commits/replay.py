"""Runs one backend as an earlier commit has it, to reproduce a result of the history.

The commit is built as `lowp run` builds it, so one that is older than the backend gets today's.
"""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from lowp_kernels.cases.selection import Choice
from lowp_kernels.commits.builds import Builder
from lowp_kernels.commits.commit_workers import CommitWorkers, start_commits
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.selection import Selection, validate_backends, validate_selection
from lowp_kernels.measure.compare import compare, start_run
from lowp_kernels.ops.op import CaseError
from lowp_kernels.plugin._discovery import file_of
from lowp_kernels.records.record import Commit, Run
from lowp_kernels.support.status import as_usage_errors


def _find(name: str, backends: Sequence[str]) -> tuple[Project, Commit]:
    """Find the current project and one of its commits, which must be able to have the backends."""
    project = Project(Path.cwd())
    commit = project.repository.commit(name)
    validate_backends(project, backends, [commit])
    return project, commit


def measure_at(
    name: str,
    case_id: str,
    backends: Sequence[str] | None,
    accuracies: Sequence[str] | None,
    timeout: float,
) -> tuple[Run, CommitWorkers]:
    """Measure one case in a commit, and store nothing. Give the run and the stopped workers."""
    selection = validate_selection(Choice(ids=[case_id]), backends, accuracies, timeout, None)
    with as_usage_errors():
        project, commit = _find(name, selection.backends)
    with (
        Builder.locking(project, None) as builder,
        start_commits(builder, [commit], selection) as (side,),
    ):
        side.refuse_unrelated()
        run = start_run(side)
        run.problems += [side.why_left_out(backend) for _, backend in side.left_out]
        run.problems += side.problems(f" in {commit}")
        try:
            if isinstance(case := side.by_id[case_id], str):
                raise CaseError(case)
            run.records = compare(side, side.truth, case, selection.accuracies)
        except CaseError as error:
            run.problems.append(f"cannot measure {case_id} in {commit}: {error}")
    run.complete = True
    return run, side


def run_program_at(name: str, program: str, backend: str) -> None:
    """Run a program in a commit's Python, as the backend's worker would, and print its output."""
    project, commit = _find(name, [backend])
    selection = Selection(None, [backend], (), timeout=60, environment=None)
    with Builder.locking(project, None) as builder:
        build = builder.build(commit)
        # These workers are never started. They know where the commit's copy of the backend is.
        workers = CommitWorkers(project, build, selection)
        (place,) = workers.sources
        names = {"backend": place, "folder": str(Path.cwd())}
        python = build.interpreter
        done = subprocess.run(
            [python.python, "-P", "-c", f"exec({program!r}, {names!r})"],
            cwd=workers.folders.get(file_of(place)),
            env={**(python.environment or {}), **python.variables},
            capture_output=True,
            text=True,
            errors="replace",
        )
    print(done.stdout, end="")  # Printed here, so that a notebook shows it too.
    if done.returncode:
        raise HistoryError(
            f"the program ended with status {done.returncode} in {commit}:\n{done.stderr}".rstrip()
        )
