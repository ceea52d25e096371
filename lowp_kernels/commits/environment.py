"""asv's environment type `lowp`, which asv finds as a subclass once this is imported."""

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from asv.console import log
from asv.plugins.virtualenv import Virtualenv

from lowp_kernels.commits.checkout import check_out
from lowp_kernels.commits.site_packages import link, package_folders


def find_program(name: str, *finders: Callable[[str], str]) -> str:
    """Find a build's program in asv's environments, or else on PATH, where asv does not look."""
    for find in finders:
        with suppress(OSError):
            return find(name)
    # A path is left to the system, which takes it from the command's own folder.
    if found := name if os.sep in name else shutil.which(name):
        return found
    raise FileNotFoundError(f"the program {name!r} is not on PATH")


class LinkedEnvironment(Virtualenv):  # type: ignore[misc]
    """A virtualenv that has what it lacks from the running Python: lowp-kernels, and torch too."""

    tool_name = "lowp"
    matches_python_fallback = False

    def _install_requirements(self) -> None:
        if self._python == f"{sys.version_info.major}.{sys.version_info.minor}":
            for name in ("pip+asv_runner", "pip+build", "pip+pympler"):  # They came with asv.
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

    def checkout_project(self, repo: Any, commit_hash: str) -> None:
        """asv's own way fails in a partial clone, and on a submodule with a relative address."""
        if repo.dvcs != "git":
            super().checkout_project(repo, commit_hash)
            return
        self._set_commit_hash(commit_hash)
        shutil.rmtree(self._build_root, ignore_errors=True)
        check_out(Path(repo._path), commit_hash, Path(self._build_root), log.warning)

    def install_companions(self, *requirements: str) -> None:
        """Have pip choose these to fit the matrix, in place of the linked ones."""
        own = package_folders([self.find_executable("python")])[0]
        (own / "lowp-borrowed.pth").unlink(missing_ok=True)  # Or pip would take, or remove, those.
        pins = (f"{name}=={version}" for name, version in self._requirements.items())
        try:
            self._run_pip(["install", "--only-binary=:all:", *pins, *requirements])
        finally:
            self.link_packages()

    def link_packages(self) -> None:
        folder = Path(self._path)
        own, *others = package_folders([self.find_executable("python"), sys.executable])
        names = [self._project, *(package.name or "" for package in distributions(path=[str(own)]))]
        links = link(others, names, folder / "lowp-links")
        (own / "lowp-borrowed.pth").write_text(links)
