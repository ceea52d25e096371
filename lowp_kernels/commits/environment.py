"""Defines the type of environment `lowp` for asv, the benchmark tool that builds our commits.

Importing this module registers the type, as asv looks for subclasses. The *matrix* is the package
versions that asv's configuration pins. Members with an underscore come from asv's base class.
"""

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

from asv.console import log
from asv.plugins.virtualenv import Virtualenv
from asv.repo import Repo

from lowp_kernels.commits.checkout import check_out
from lowp_kernels.commits.site_packages import LINKS_FILE, link, package_folders


def find_program(name: str, *finders: Callable[[str], str]) -> str:
    """Find a build's program in asv's environments, or else on PATH, where asv does not look."""
    for find in finders:
        with suppress(OSError):
            return find(name)
    # A path is left to the system, which takes it from the command's own folder.
    if program := name if os.sep in name else shutil.which(name):
        return program
    raise FileNotFoundError(f"the program {name!r} is not on PATH")


class LinkedEnvironment(Virtualenv):  # type: ignore[misc]
    """A virtualenv that links to the running Python's packages, such as lowp-kernels and torch."""

    tool_name = "lowp"
    matches_python_fallback = False  # asv must not pick this type unless it is named.

    def _install_requirements(self) -> None:
        if self._python == f"{sys.version_info.major}.{sys.version_info.minor}":
            # These came with asv, so the links supply them. "" means that no version is pinned.
            for name in ("pip+asv_runner", "pip+build", "pip+pympler"):
                if self._base_requirements.get(name) == "":
                    del self._base_requirements[name]
        super()._install_requirements()

    def find_executable(self, executable: str) -> str:
        if executable in ("python", "pip"):  # asv asks for these to see if the environment exists.
            return str(super().find_executable(executable))
        return find_program(executable, super().find_executable)

    def create(self) -> None:
        if not self._is_setup:
            super().create()
            self.link_packages()

    def checkout_project(self, repo: Repo, commit_hash: str) -> None:
        """Check out in our way. asv's fails in a partial clone, and on a relative submodule."""
        if repo.dvcs != "git":
            super().checkout_project(repo, commit_hash)
            return
        self._set_commit_hash(commit_hash)
        shutil.rmtree(self._build_root, ignore_errors=True)
        check_out(Path(repo._path), commit_hash, Path(self._build_root), log.warning)

    def install_companions(self, *requirements: str) -> None:
        """Replace linked dependencies of lowp-kernels by versions that work with the matrix."""
        packages = package_folders([self.find_executable("python")])[0]
        (packages / LINKS_FILE).unlink(missing_ok=True)  # pip would use or remove what is linked.
        pins = (f"{name}=={version}" for name, version in self._requirements.items())
        try:
            self._run_pip(["install", "--only-binary=:all:", *pins, *requirements])
        finally:
            self.link_packages()

    def link_packages(self) -> None:
        """Link to every package of the running Python but the project and those installed here."""
        packages, *others = package_folders([self.find_executable("python"), sys.executable])
        names = [self._project, *(x.name or "" for x in distributions(path=[str(packages)]))]
        (packages / LINKS_FILE).write_text(link(others, names, Path(self._path, "lowp-links")))
