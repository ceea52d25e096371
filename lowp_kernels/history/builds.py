"""Each commit installed in an environment of its own, so that two can take turns.

asv makes the shared environment, and builds, caches and installs the wheels. A commit's environment
holds only the project, and borrows the rest from asv's and from the one that `lowp` runs in.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any

from asv.environment import Environment, EnvironmentUnavailable, get_environments
from asv.util import ProcessError, UserError, check_call

from lowp_kernels.history import borrowing
from lowp_kernels.history.git import Commit, HistoryError, clean_environment
from lowp_kernels.history.project import Project, Say, is_package, read_pyproject
from lowp_kernels.measure.worker import Site
from lowp_kernels.plugin._discovery import GROUP
from lowp_kernels.support.files import read_text, write_atomically
from lowp_kernels.support.names import choose, one_line

_KEPT = 8


class BuildError(HistoryError):
    """One commit cannot be measured. Others may be."""


@dataclass(frozen=True)
class Build:
    commit: Commit
    site: Site
    backends: Sequence[str]
    """Those that the project itself installs."""


def _copy_pyproject(source: Path, target: Path) -> None:
    """asv and pip both fail on a byte order mark."""
    if (source / "pyproject.toml").is_file():
        (target / "pyproject.toml").write_bytes(read_text(source / "pyproject.toml").encode())


@contextlib.contextmanager
def _beside_pyproject(project: Project) -> Iterator[None]:
    """asv reads the build requirements from the current folder."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _copy_pyproject(project.folder, Path(folder))
        yield


class _CommitEnvironment(Environment):  # type: ignore[misc]
    """Built with the shared environment's variables and cache."""

    matches_python_fallback = False

    def __init__(self, project: Project, shared: Any, commit: Commit) -> None:
        self._shared, self._commit = shared, commit
        with _beside_pyproject(project):
            super().__init__(project.conf, shared.python, {}, shared._tagged_env_vars)
        self._global_env_vars |= {
            "ASV_CONF_DIR": str(project.folder),
            "ASV_ENV_TYPE": shared.tool_name,
        }
        self._cache = shared._cache
        self._uninstall_command: list[str] = []
        self.folder, self.checkout = Path(self._path), Path(self._build_root)

    @property
    def name(self) -> str:
        return str(self._shared.name)

    @property
    def dir_name(self) -> str:
        return f"lowp/{self._shared.dir_name[:8]}-{self._commit.hash[:16]}"

    def run_executable(self, executable: str, args: list[str], **options: Any) -> Any:
        """Build tools from asv's matrix, such as meson, are in the shared environment."""
        variables = dict(options.pop("env", os.environ))
        variables["PATH"] = os.pathsep.join(
            [f"{self._shared._path}/bin", variables.get("PATH", "")]
        )
        return super().run_executable(executable, args, env=variables, **options)

    def find_executable(self, executable: str) -> Any:
        try:
            return super().find_executable(executable)
        except OSError:
            return self._shared.find_executable(executable)

    def checkout_project(self, repo: Any, commit_hash: str) -> None:
        self._set_commit_hash(commit_hash)  # `Builder` has checked it out.

    def get_decorated_hash(self, commit_hash: str, length: int) -> str:
        """All that asv then asks of a repository."""
        return commit_hash[:length]

    def install(self, conf: Any, *, is_package: bool) -> None:
        if is_package:
            self.install_project(conf, self, self._commit.hash)
        else:
            self._set_installed_commit_hash(self._commit.hash)

    @property
    def packages(self) -> Path:
        return next(self.folder.glob("lib/*/site-packages"))

    def installed(self) -> list[Distribution]:
        return [d for d in distributions(path=[str(self.packages)]) if d.name != "pip"]


class Builder:
    """Use it while the project is locked."""

    def __init__(self, project: Project, name: str | None, say: Say) -> None:
        self._project, self._say, self._python, self._borrowed = project, say, "", ""
        try:
            with _beside_pyproject(project):
                found = {e.name: e for e in get_environments(project.conf, None, verbose=False)}
        except (UserError, EnvironmentUnavailable) as error:
            raise HistoryError(f"asv's configuration cannot serve: {error}") from None
        if not found:
            raise HistoryError(
                "asv can make no environment: check `pythons` and `environment_type`"
            )
        self.environment = found[choose("environment", name or next(iter(found)), found)]
        if len(found) > 1 and not name:
            say(f"note: using {self.environment.name}; --environment chooses another of asv's")

    def _failure(self, error: Exception, log_name: str) -> str:
        if not isinstance(error, ProcessError):
            return one_line(error)
        log = self._project.environments / f"lowp-{log_name}.log"
        output = f"{error.stdout}\n{error.stderr}"
        write_atomically(log, f"{error}\n{output}")
        lines = [line.strip() for line in output.splitlines() if line.strip()]
        telling = [x for x in lines if "error" in x.lower() and "subprocess" not in x.lower()]
        return f"{(telling or lines or [str(error)])[0][:300]} (the whole output is in {log})"

    def _share(self) -> None:
        project, shared = self._project, self.environment
        if not shared.check_presence():
            self._say(f"creating asv's environment {shared.name}")
        try:
            shared.create()
        except (ProcessError, UserError) as error:
            cause = self._failure(error, "environment")
            raise HistoryError(f"asv cannot create {shared.name}: {cause}") from None
        self._python = getattr(shared, "_executable", sys.executable)
        if shared.can_install_project():
            self._python = shared.find_executable("python")
        own = {
            project.conf.project,
            read_pyproject(project.source).get("project", {}).get("name", ""),
        }
        self._borrowed = borrowing.lend(
            borrowing.package_folders([self._python, sys.executable]),
            set(map(borrowing.canonical, own)),
            project.environments / f"lowp-links-{shared.dir_name[:8]}",
        )

    def _install(self, environment: _CommitEnvironment, commit: Commit) -> None:
        project = self._project
        shutil.rmtree(environment.folder, ignore_errors=True)
        create = "-m", "virtualenv", "--no-periodic-update", "--no-setuptools", "-p", self._python
        check_call([sys.executable, *create, str(environment.folder)])
        (environment.packages / "lowp-borrowed.pth").write_text(self._borrowed)
        project.repository.check_out(commit.hash, environment.checkout)
        source = environment.checkout / project.conf.repo_subdir
        _copy_pyproject(source, source)
        if needs_building := is_package(source):
            self._say(f"building {commit}")
        environment.install(project.conf, is_package=needs_building)
        if needs_building and not environment.installed():
            shutil.rmtree(environment.folder)
            raise ValueError("nothing was installed: set `project` in asv.conf.json to its name")

    def build(self, commit: Commit) -> Build:
        if not self._python:
            self._share()
        environment = _CommitEnvironment(self._project, self.environment, commit)
        python = environment.folder / "bin/python"
        if environment.installed_commit_hash == commit.hash and python.exists():
            (environment.packages / "lowp-borrowed.pth").write_text(self._borrowed)
        else:
            try:
                self._install(environment, commit)
            except (OSError, ProcessError, UserError, ValueError) as error:
                cause = self._failure(error, commit.hash[:8])
                raise BuildError(
                    f"{commit} does not build: {cause}. Mend the build, or choose another commit."
                ) from None
        os.utime(environment.folder)
        for old in sorted(environment.folder.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]:
            (old / "asv-install-status.json").unlink(missing_ok=True)  # In case this is cut short.
            shutil.rmtree(old)

        variables = clean_environment() | environment.env_vars
        variables.pop("PYTHONPATH", None)
        points = (p for d in environment.installed() for p in d.entry_points if p.group == GROUP)
        site = Site(str(python), variables, str(environment.checkout))
        return Build(commit, site, sorted(point.name for point in points))
