"""Loads stored results from files and folders, and orders them by their commits."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from lowp_kernels.commits.git import HistoryError, Repository
from lowp_kernels.commits.project import Project
from lowp_kernels.records.files import read_run
from lowp_kernels.records.pytest_format import SAVED_RUN
from lowp_kernels.records.record import Run
from lowp_kernels.records.results import Results
from lowp_kernels.records.store import Point, Store
from lowp_kernels.support.parallel import Mapper


def _rank(points: Sequence[Point], folder: Path) -> None:
    """Rank points along HEAD's first parents, in the repository of `folder` or the current one.

    A *point* is one commit's results on one machine. Its rank is the commit's place on that line,
    oldest first, or -1 if it is not on it. Timelines leave out a point that is off the branch.
    """
    for place in (folder, Path.cwd()):
        try:
            repository = Repository(place)
            line = repository.line(None, repository.commit("HEAD"))
            known = {c.hash: c for c in repository.known([point.commit.hash for point in points])}
        except HistoryError:
            continue
        ranks = {commit.hash: rank for rank, commit in enumerate(line)}
        has_branch = bool(known.keys() & ranks)
        for point in points:
            name = point.commit.hash
            point.commit, point.rank = known.get(name, point.commit), ranks.get(name, -1)
            # Off the branch means: git knows the commit, and the line has other points but not it.
            point.is_on_branch = name in ranks or name not in known or not has_branch
        if known:
            return


def load(paths: Sequence[Path], warn: Callable[[str], None], *, mapper: Mapper = map) -> Results:
    """Load results files and folders, or with none, the history of the current project."""
    results = Results()
    runs: list[tuple[Run, str]] = []
    for path in paths or [Project(Path.cwd()).results]:
        if path.is_dir() or not paths:
            if points := results.add_store(Store(path, warn), mapper):
                _rank(points, path)
            # The folder may also hold the runs that pytest-benchmark saved, in a folder per Python.
            pattern = f"{SAVED_RUN}*.json"
            for saved in sorted([*path.glob(pattern), *path.glob(f"*/{pattern}")]):
                try:
                    runs.append((read_run(saved), saved.name))
                except ValueError as error:
                    warn(str(error))
        else:
            runs.append((read_run(path), str(path)))
    # If every run is of a release, as "torch 2.9", sort by version: a shell lists 2.13 before 2.9.
    with contextlib.suppress(InvalidVersion):
        runs = sorted(runs, key=lambda item: Version((item[0].release or "").rpartition(" ")[2]))
    for run, name in runs:
        results.add_run(run, name)
    return results
