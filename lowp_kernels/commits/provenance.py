"""Tells from the files that a backend uses whether it runs the commit's code or today's.

*Today's* code is the working tree's. A backend that ran it would give the same results for both
commits, so the gate would pass anything. A backend's `source` is its installed name or its file.
"""

import sys
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from lowp_kernels.commits.builds import Build
from lowp_kernels.commits.git import HistoryError, git
from lowp_kernels.commits.project import Project
from lowp_kernels.measure.backends import BackendInfo
from lowp_kernels.measure.loaded import is_installed
from lowp_kernels.plugin._discovery import file_of

_CODE_SUFFIXES = {".py", ".pyc", ".so", ".dylib", ".o", ".a", ".ptx", ".cubin"}
_HARNESS = Path(__file__).resolve().parents[1]
ADVICE = "find the commit's files through lowp_kernels.plugin.checkout()"


def _source_of(path: Path) -> Path:
    """Give the source of a file in __pycache__, and any other file as it is."""
    is_cached = path.parent.name == "__pycache__"
    return path.parents[1] / f"{path.name.partition('.')[0]}.py" if is_cached else path


class Provenance:
    """Follows which files one commit's backends use, and refuses a backend that uses today's.

    The gate trusts a backend in `using_commit`, and one in `compiling_own_folder` if it is among
    the `copies`: today's files that were put into the commit's build.
    """

    def __init__(self, project: Project, build: Build, copies: Collection[Path]) -> None:
        self._project = project
        self._build = build
        self._copies = copies
        self.using_commit: set[str] = set()
        """The sources of the backends that have used a file of the commit."""
        self.compiling_own_folder: set[str] = set()
        """The sources of the backends that may be compiling the files beside their own."""

    def _is_of_commit(self, path: Path) -> bool:
        places = filter(None, (self._build.checkout, self._build.packages))
        is_inside = any(map(path.is_relative_to, places)) and path not in self._copies
        return is_inside and not path.parent.name.endswith(".dist-info")

    def _is_of_working_tree(self, path: Path) -> bool:
        """Say whether a path is code or a tracked file in the working tree, and no tool's file."""
        project, root = self._project, self._project.repository.root
        # A project may keep a clone of lowp-kernels, or its Python, among its files.
        tools = [project.environments, root / ".git", _HARNESS, _HARNESS.with_name("plugins")]
        tools += [Path(sys.prefix).resolve() / "bin"]
        if not path.is_relative_to(root) or any(map(path.is_relative_to, tools)):
            return False
        return not is_installed(str(path)) and (
            bool(_CODE_SUFFIXES & set(path.suffixes)) or project.repository.tracks(path)
        )

    @cached_property
    def _packages_in_commit(self) -> dict[str, Path]:
        """Find the Python packages that the commit has the source of, with each one's project."""
        checkout, packages = self._build.checkout, dict[str, Path]()
        patterns = ":(glob)**/pyproject.toml", ":(glob)**/setup.py"
        for name in filter(None, git(checkout, "ls-files", "-z", "--", *patterns).split("\0")):
            folder = Path(name).parent
            for top in (checkout / folder, checkout / folder / "src"):
                packages |= {x.parent.name: folder for x in top.glob("*/__init__.py")}
        packages.pop(_HARNESS.name, None)
        return packages

    def _refuse_installed_copies(self, backend: BackendInfo, paths: Iterable[Path]) -> None:
        """Raise HistoryError for a package of the repository that comes from site-packages."""
        installed = (x for x in paths if x.name == "__init__.py" and not self._is_of_commit(x))
        for path in (x.parent for x in installed if x.parent.parent.name == "site-packages"):
            if folder := self._packages_in_commit.get(path.name):
                raise HistoryError(
                    f"backend {backend.name!r} uses the installed {path}, and not the commit's: "
                    f'set "repo_subdir" to "{folder}" in asv.conf.json, so that each commit builds '
                    "it, or for tests, add its folder to pytest's `pythonpath`"
                )

    def _uses_own_folder(self, file: Path) -> bool:
        """Guess whether a backend finds its files by `__file__`, and not in the working tree.

        Its text is the only evidence, as a worker cannot see what a compiler that it starts reads.
        """
        text = file.read_bytes() if file.is_absolute() else b""
        return b"__file__" in text and bytes(self._project.repository.root) not in text

    def note_accesses(self, backend: BackendInfo, accesses: Mapping[str, Any]) -> None:
        """Note the files that a backend's worker saw it use. Raises HistoryError for today's."""
        paths = [_source_of(Path(path)) for path in accesses["paths"]]
        if any(map(self._is_of_commit, paths)):
            self.using_commit.add(backend.source)
        self._refuse_installed_copies(backend, paths)
        file = file_of(backend.source)
        if accesses.get("runs_programs") and self._uses_own_folder(Path(file)):
            self.compiling_own_folder.add(backend.source)
        if path := next(filter(self._is_of_working_tree, paths), None):
            advice = ADVICE
            if path.suffix == ".py":
                advice += (
                    ", or for a package, run this in its folder, or name that as `repo_subdir` "
                    "in asv.conf.json"
                )
            raise HistoryError(
                f"backend {backend.name!r} uses {path} from the working tree, and not from the "
                f"commit: {advice}"
            )
