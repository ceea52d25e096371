"""Finds the files that `lowp check` is given, and pairs each *solution* with its *task*.

A task is a file with the reference model, and a solution a file with a model to judge. KernelBench
keeps its tasks as `level1/19_ReLU.py`, and a solution as `level_1_problem_19_sample_0_kernel.py`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lowp_kernels.support.status import UsageError


@dataclass(frozen=True)
class Submission:
    """A solution's file, with its task's."""

    task: Path | None
    """None if the folder of tasks has no file for it, or several."""
    solution: Path


def _files(path: Path, what: str) -> list[Path]:
    if not path.exists():
        raise UsageError(f"the {what} {path} does not exist")
    if not path.is_dir():
        return [path]
    found = *path.glob("*.py"), *path.glob("level[0-9]*/*.py")
    if not (files := sorted(x for x in found if not x.name.startswith(("_", ".")))):
        raise UsageError(f"the folder {path} has no .py file")
    return files


def _level_of(file: Path) -> int | None:
    match = re.fullmatch(r"level(\d+)", file.absolute().parent.name)
    return int(match[1]) if match else None


def _numbers_agree(task: Path, solution: Path) -> bool | None:
    """Say whether two of KernelBench's names are of one problem, or give None for other names."""
    number = re.match(r"(\d+)_", task.name)
    wanted = re.match(r"level_?(\d+)_problem_(\d+)[_.]", solution.name)
    if not (number and wanted):
        return None
    return int(number[1]) == int(wanted[2]) and _level_of(task) in (None, int(wanted[1]))


def _task_of(solution: Path, tasks: Sequence[Path]) -> Path | None:
    matches = [x for x in tasks if x.name == solution.name]
    matches = matches or [x for x in tasks if _numbers_agree(x, solution)]
    if len(matches) > 1:
        matches = [x for x in matches if _level_of(x) == _level_of(solution)]
    return matches[0] if len(matches) == 1 else None


def find_submissions(task: Path, solutions: Sequence[Path]) -> list[Submission]:
    """List the solutions by task. For one task, a folder's files for other tasks are left out."""
    tasks = _files(task, "task")
    files = dict.fromkeys(
        x
        for path in solutions
        for x in _files(path, "solution")
        if not path.is_dir()
        or task.is_dir()
        or not (x.samefile(task) or _numbers_agree(task, x) is False)
    )
    if not files:
        raise UsageError(f"there is no solution to {task} in {solutions[0]}")
    submissions = [Submission(_task_of(x, tasks) if task.is_dir() else task, x) for x in files]
    return sorted(submissions, key=lambda submission: str(submission.task))
