"""Loads stored results from files and folders, and orders them by their commits."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from lowp_kernels.commits.git import HistoryError, Repository
from lowp_kernels.commits.project import Project
from lowp_kernels.records.files import files_in, read_run
from lowp_kernels.records.lowp_format import NewerFormatError
from lowp_kernels.records.pytest_format import SavedRun
from lowp_kernels.records.record import Commit, Run
from lowp_kernels.records.results import Results
from lowp_kernels.records.store import Point, Store
from lowp_kernels.support.parallel import Mapper


class _File(NamedTuple):
    run: Run
    name: str
    folder: Path | None
    """The folder that was named, if the file itself was not."""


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


def _name_by_commit(point: Point, run: SavedRun) -> None:
    """Give the point of a run that pytest-benchmark saved its Python, and its commit if any."""
    point.environment = run.python
    if run.commit_hash:
        point.commit, point.rank = Commit(run.commit_hash, run.commit_date, ""), -1
        point.file = f"{point.commit.name}+edits" if run.has_edits else None


def _place_saved_runs(points: Sequence[Point], folder: Path) -> None:
    """Rank saved runs along the branch. One with no commit stays after the run before it."""
    if at_commits := [point for point in points if point.commit.hash]:
        _rank(at_commits, folder)
        rank = -1
        for point in points:
            point.rank = rank = point.rank if point.commit.hash else rank


def _add_files(results: Results, files: Sequence[_File]) -> None:
    """Add runs in the order that they are listed in, but a folder's saved runs by their commits."""
    # If every run is of a release, as "torch 2.9", sort by version: a shell lists 2.13 before 2.9.
    with contextlib.suppress(InvalidVersion):
        files = sorted(files, key=lambda x: Version((x.run.release or "").rpartition(" ")[2]))
    by_folder: dict[Path, list[Point]] = {}
    named_alone: list[tuple[Point, int]] = []
    for file in files:
        point = results.add_run(file.run, file.name).points[-1]
        if isinstance(file.run, SavedRun):
            if file.folder:
                by_folder.setdefault(file.folder, []).append(point)
            else:
                named_alone.append((point, point.rank))
            _name_by_commit(point, file.run)
    for folder, points in by_folder.items():
        _place_saved_runs(points, folder)
    # Files that were named one by one get their subjects from git, and keep their places.
    _place_saved_runs([point for point, _ in named_alone], Path.cwd())
    for point, rank in named_alone:
        point.rank, point.is_on_branch = rank, True


def load(
    paths: Sequence[Path],
    warn: Callable[[str], None],
    *,
    mapper: Mapper = map,
    takes_as_report: Callable[[Path], bool] = lambda path: False,
) -> Results:
    """Load results files and folders, or with none, the history of the current project.

    `takes_as_report` is offered each file first, and says whether it took it. Of those that it
    leaves, checks are read as runs, and a folder's audits and tolerances are passed over.
    """
    results = Results()
    files: list[_File] = []
    for path in paths or [Project(Path.cwd()).results]:
        if paths and not path.is_dir():
            if not takes_as_report(path):
                files.append(_File(read_run(path), str(path), None))
            continue
        store = Store(path, warn)
        if points := results.add_store(store, mapper):
            _rank(points, path)
        for file, kind in files_in(path, store.paths(), warn).items():
            try:
                if kind == "run" or (not takes_as_report(file) and kind == "checks"):
                    files.append(_File(read_run(file), str(file), path))
            except NewerFormatError:
                raise
            except ValueError as error:
                warn(str(error))
    _add_files(results, files)
    return results
