"""Whether a backend runs the code of the commit that it is measured for."""

import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lowp_kernels.commits.builds import Build
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.project import Project
from lowp_kernels.measure.backends import BackendInfo
from lowp_kernels.measure.loaded import is_installed
from lowp_kernels.plugin._discovery import file_of

_CODE = {".py", ".pyc", ".so", ".dylib", ".o", ".a", ".ptx", ".cubin"}
_HARNESS = Path(__file__).resolve().parents[1]
ADVICE = "find the commit's files through lowp_kernels.plugin.checkout()"


def _source_of(path: Path) -> Path:
    is_cached = path.parent.name == "__pycache__"
    return path.parents[1] / f"{path.name.partition('.')[0]}.py" if is_cached else path


class Provenance:
    """Checks which files a commit's backends use. `copies` came from the working tree."""

    def __init__(self, project: Project, build: Build, copies: Collection[Path]) -> None:
        self._project, self._build, self._copies = project, build, copies
        self.using_commit: set[str] = set()
        self.compiling_own_folder: set[str] = set()
        """Both hold the sources of backends."""

    def _is_commits(self, path: Path) -> bool:
        places = filter(None, (self._build.checkout, self._build.packages))
        is_own = any(map(path.is_relative_to, places)) and path not in self._copies
        return is_own and not path.parent.name.endswith(".dist-info")

    def _is_working_trees(self, path: Path) -> bool:
        """A data file that git ignores is the same for every commit, and may be read."""
        project, root = self._project, self._project.repository.root
        # A project may keep a clone of lowp-kernels, or its Python, among its files.
        tools = [project.environments, root / ".git", _HARNESS, _HARNESS.with_name("plugins")]
        tools += [Path(sys.prefix).resolve() / "bin"]
        if not path.is_relative_to(root) or any(map(path.is_relative_to, tools)):
            return False
        return not is_installed(str(path)) and (
            bool(_CODE & set(path.suffixes)) or project.repository.tracks(path)
        )

    def _uses_own_folder(self, file: Path) -> bool:
        """Whether it finds files through `__file__`. What a compiler reads is not traced."""
        text = file.read_bytes() if file.is_absolute() else b""
        return b"__file__" in text and bytes(self._project.repository.root) not in text

    def check_accesses(self, backend: BackendInfo, accesses: Mapping[str, Any]) -> None:
        """Raises HistoryError for code of the working tree, which would always pass."""
        paths = [_source_of(Path(path)) for path in accesses["paths"]]
        if any(map(self._is_commits, paths)):
            self.using_commit.add(backend.source)
        file = file_of(backend.source)
        if accesses.get("runs_programs") and self._uses_own_folder(Path(file)):
            self.compiling_own_folder.add(backend.source)
        if path := next(filter(self._is_working_trees, paths), None):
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
