"""Which backends each commit runs, and from where."""

from collections.abc import Sequence
from pathlib import Path

from lowp_kernels.history.builds import Build
from lowp_kernels.history.git import Commit, HistoryError
from lowp_kernels.history.project import Project
from lowp_kernels.plugin._discovery import installed, is_file_name
from lowp_kernels.support.names import suggestion


def _resolved(names: Sequence[str], folder: Path) -> list[str]:
    return [str((folder / Path(x).expanduser()).resolve()) if is_file_name(x) else x for x in names]


def _lack(project: Project, path: Path, commits: Sequence[Commit]) -> str | None:
    repository = project.repository
    if path.is_relative_to(repository.root):
        if any(repository.mentions(commit, "", path) for commit in commits):
            return None
        within = path.parents[: len(path.relative_to(repository.root).parts) - 1]
        if path.exists() and not any((folder / ".git").exists() for folder in within):
            return "is in none of these commits: commit it"
    return None if path.is_file() else "does not exist"


def check_backends(project: Project, named: Sequence[str], commits: Sequence[Commit]) -> None:
    """Refuse, before anything is built, a backend that none of the commits can have."""
    packaging = [project.source / name for name in ("pyproject.toml", "setup.py", "setup.cfg")]
    for name, source in zip(named, _resolved(named, Path.cwd()), strict=True):
        if is_file_name(name):
            if lack := _lack(project, Path(source), commits):
                raise HistoryError(f"backend file {name!r} {lack}")
        elif name not in installed() and not any(
            project.repository.mentions(commit, name, *packaging) for commit in commits
        ):
            raise HistoryError(f"unknown backend {name!r}. {suggestion(name, installed())}")
    listed = () if named else project.settings.backends
    for name, source in zip(listed, _resolved(listed, project.source), strict=True):
        if is_file_name(name) and _lack(project, Path(source), commits) == "does not exist":
            raise HistoryError(f"{packaging[0]} lists the backend {name!r}, which does not exist")


def in_checkout(project: Project, build: Build, source: str) -> str:
    """A file in the repository is taken as the commit has it."""
    path, root = Path(source), project.repository.root
    return str(build.site.root / path.relative_to(root)) if path.is_relative_to(root) else source


def backends_of(project: Project, named: Sequence[str], build: Build) -> list[str]:
    """Names, and absolute paths in the working tree.

    A commit runs those of its own settings, so one that is renamed or dropped is still compared.
    """
    if named:
        return list(dict.fromkeys(_resolved(named, Path.cwd())))
    today = [
        source
        for source in _resolved(project.settings.backends, project.source)
        if not is_file_name(source) or Path(in_checkout(project, build, source)).exists()
    ]
    own = _resolved(project.settings_at(build.commit).backends, project.source)
    return list(dict.fromkeys([*own, *today]) or build.backends)
