"""Copies today's backends into the build of a commit from before they were written.

*Today's* means the working tree's. A new backend can thus measure the history of the code it calls.
"""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from lowp_kernels import ops
from lowp_kernels.commits.builds import COPIED, Build
from lowp_kernels.commits.project import Project, entry_points
from lowp_kernels.plugin._discovery import GROUP
from lowp_kernels.support.files import write_atomically


class LaterBackends:
    """The copies in one build. An earlier run's are removed first, as today's files change."""

    def __init__(self, project: Project, build: Build) -> None:
        self._project = project
        self._build = build
        self._listing = build.checkout.with_name("lowp-adopted.json")
        """A file that names every copy before it is made, so that the next run can remove it."""
        self.files: set[Path] = set()
        for name in json.loads(self._listing.read_text()) if self._listing.exists() else ():
            (build.checkout.parent / name).unlink(missing_ok=True)
        self._listing.unlink(missing_ok=True)
        if build.packages:
            shutil.rmtree(build.packages / f"{COPIED}-0.dist-info", ignore_errors=True)

    def _copy(self, path: Path, target: Path) -> None:
        if not target.exists():
            self.files.add(target)
            names = (file.relative_to(self._listing.parent) for file in self.files)
            write_atomically(self._listing, json.dumps(list(map(str, names))))
            write_atomically(target, path.read_bytes())

    def _is_later(self, path: Path) -> bool:
        """Say whether a file was written after the commit. One deleted by then stays gone."""
        return path.is_file() and not self._project.repository.has_had(self._build.commit, path)

    def add_file(self, path: Path) -> bool:
        """Copy a backend's file and its helpers if the commit predates it. Say whether it did."""
        if not self._is_later(path):
            return False
        root = self._project.repository.root
        for file in map(Path.resolve, (path, *self._project.backend_files())):
            if file.is_relative_to(root):
                self._copy(file, self._build.checkout / file.relative_to(root))
        return True

    def _later_module(self, target: str) -> tuple[Path, Path] | None:
        """Find the import root and the file of an entry point's module, if the commit is older."""
        stem = target.partition(":")[0].strip().replace(".", "/")
        for top in (self._project.source / name for name in ("", "src", "python")):
            for path in (top / f"{stem}.py", top / stem / "__init__.py"):
                if self._is_later(path):
                    return top, path
        return None

    def add_entry_points(self, named: Sequence[str]) -> list[str]:
        """Install and list the backends that the commit predates: those `named`, or with none, all.

        Entry points of ops come too. A made-up distribution, `COPIED`, declares them all.
        """
        build = self._build
        if build.packages is None:  # The commit is no package, so it is installed nowhere.
            return []
        lines, backends = [], []
        for group in (GROUP, ops.GROUP):  # The entry points of backends, and those of ops.
            lines.append(f"[{group}]")
            for name, target in entry_points(self._project.source, group).items():
                is_wanted = name not in build.backends and (name in named or not named)
                if (group != GROUP or is_wanted) and (module := self._later_module(target)):
                    top, path = module
                    for file in (
                        path,
                        *(x for x in self._project.backend_files() if x.is_relative_to(top)),
                    ):
                        self._copy(file, build.packages / file.relative_to(top))
                    lines.append(f"{name} = {target}")
                    if group == GROUP:
                        backends.append(name)
        if backends:
            info = build.packages / f"{COPIED}-0.dist-info"
            write_atomically(info / "METADATA", f"Name: {COPIED}\nVersion: 0\n")
            write_atomically(info / "entry_points.txt", "\n".join(lines) + "\n")
        return backends
