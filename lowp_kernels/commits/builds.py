"""Builds each commit into a separate environment, so that two commits can run side by side.

The benchmark tool asv makes one shared environment, and builds, caches and installs the wheels. A
commit's environment holds only the project, and links to the other packages in the shared one and
in the one that `lowp` runs in. Undefined members with an underscore belong to asv's `Environment`.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Self

from asv.environment import Environment
from asv.util import TIMEOUT_RETCODE, ProcessError, UserError, check_call

from lowp_kernels.commits.checkout import check_out
from lowp_kernels.commits.configuration import BUILD_DEFAULTS, beside_pyproject, copy_pyproject
from lowp_kernels.commits.environment import find_program
from lowp_kernels.commits.git import HistoryError, clean_environment
from lowp_kernels.commits.project import Project, is_package
from lowp_kernels.commits.site_packages import LINKS_FILE, link, package_folders
from lowp_kernels.plugin._checkout import CHECKOUT_VARIABLE
from lowp_kernels.plugin._discovery import GROUP
from lowp_kernels.records.record import Commit
from lowp_kernels.support.files import set_aside, write_atomically
from lowp_kernels.support.names import one_line
from lowp_kernels.support.status import say, warn
from lowp_kernels.workers.process import Interpreter

COPIED = "lowp_adopted"
"""The made-up distribution that lends the working tree's entry points to an older commit."""
_KEPT_BUILDS = 8  # Older environments are deleted to save disk. The number is a rough choice.


class BuildError(HistoryError):
    """One commit cannot be measured. Others may be."""


@dataclass(frozen=True)
class Build:
    """A commit that is ready to be measured, and the Python to run it in."""

    commit: Commit
    interpreter: Interpreter
    backends: Sequence[str]
    """The names of the backends that the project itself installs."""
    packages: Path | None
    """Where the commit is installed, if it is a package."""

    @property
    def checkout(self) -> Path:
        return Path(self.interpreter.root)


class _CommitEnvironment(Environment):  # type: ignore[misc]
    """One commit's environment, in which asv builds with the shared one's variables and cache."""

    matches_python_fallback = False

    def __init__(self, project: Project, shared: Environment, commit: Commit) -> None:
        self._shared = shared
        self._commit = commit
        with beside_pyproject(project.folder):
            super().__init__(project.conf, shared.python, {}, shared._tagged_env_vars)
        self._global_env_vars["ASV_CONF_DIR"] = str(project.folder)
        self._global_env_vars["ASV_ENV_TYPE"] = shared.tool_name
        self._cache = shared._cache
        self._uninstall_command: list[str] = []  # No other commit is ever installed here.
        self.folder = Path(self._path)
        self.checkout = Path(self._build_root)
        self.source: Path = self.checkout / project.conf.repo_subdir
        self.python_path = self.folder / "bin/python"

    @property
    def name(self) -> str:
        return str(self._shared.name)

    @property
    def dir_name(self) -> str:
        return f"lowp/{self._shared.dir_name[:8]}-{self._commit.hash[:16]}"

    def run_executable(
        self, name: str, args: list[str], env: Mapping[str, str] = os.environ, **options: object
    ) -> object:
        """Run a build's program, with ccache and the shared environment's tools, such as meson."""
        variables = _compiler_cache(self.checkout) | dict(env)
        variables["PATH"] = f"{self._shared._path}/bin{os.pathsep}{variables.get('PATH', '')}"
        return super().run_executable(name, args, env=variables, **options)

    def find_executable(self, executable: str) -> str:
        return find_program(executable, super().find_executable, self._shared.find_executable)

    def checkout_project(self, repo: object, commit_hash: str) -> None:
        self._set_commit_hash(commit_hash)  # `Builder` has checked it out.

    def get_decorated_hash(self, commit_hash: str, length: int) -> str:
        """Shorten a hash. With this method, the environment can stand in for asv's repository."""
        return commit_hash[:length]

    @property
    def is_ready(self) -> bool:
        is_current = self.installed_commit_hash == self._commit.hash
        return is_current and (self.python_path.exists() or not is_package(self.source))

    def mark_ready(self, is_ready: bool) -> None:
        self._set_installed_commit_hash(self._commit.hash if is_ready else None)
        if not is_ready:
            self.forget_wheel()

    def forget_wheel(self) -> None:
        self._cache._remove_cache_dir(self._commit.hash)

    @property
    def has_custom_commands(self) -> bool:
        commands = self._build_command, self._install_command
        return any(x and x not in BUILD_DEFAULTS.values() for x in commands)

    def _interpolate_commands(self, commands: object) -> object:
        """Prepare commands as asv does, but drop our defaults if there is no Python package."""
        is_idle = commands in BUILD_DEFAULTS.values() and not is_package(self.source)
        return [] if is_idle else super()._interpolate_commands(commands)

    def installed(self) -> list[Distribution]:
        packages = distributions(path=[str(_packages(self.folder))])
        return [package for package in packages if package.name not in ("pip", COPIED)]


def _packages(folder: Path) -> Path:
    return next(folder.glob("lib/*/site-packages"))


def _compiler_cache(checkout: Path) -> dict[str, str]:
    """Give the variables with which ccache, if installed, reuses what another commit compiled."""
    if not shutil.which("ccache"):
        return {}
    launchers = {f"CMAKE_{name}_COMPILER_LAUNCHER": "ccache" for name in ("C", "CXX", "CUDA")}
    # scikit-build-core would build in a temporary folder, from which the paths differ.
    places = {"CCACHE_BASEDIR": str(checkout), "SKBUILD_BUILD_DIR": str(checkout / ".lowp-build")}
    return launchers | places | {"CCACHE_NOHASHDIR": "1"}


def _telling_line(output: str) -> str:
    """Pick a failed build's first error or else its last line, cut to fit in a message."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        # Skip pip's "subprocess-exited-with-error" and compilers' commands, which give no cause.
        if re.search(r"(?i)error\b", line) and not re.search("subprocess|-Werror ", line):
            return (f"{line} {following}" if line.endswith(":") else line)[:300]
    return lines[-1][:300] if lines else ""


def keep_recently_used(folder: Path, count: int) -> None:
    """Mark a folder as just used, and delete all but the `count` latest used in its parent."""
    os.utime(folder)
    for old in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-count]:
        shutil.rmtree(set_aside(old, "old"))  # If this is cut short, no half folder has the name.


class Builder:
    """Builds a project's commits in one of asv's environments, while the project is locked."""

    def __init__(self, project: Project, environment: Environment) -> None:
        self.project = project
        self.environment = environment
        self._python = ""
        self._links = ""
        """The text of the file that links a commit's environment to the shared packages."""

    @classmethod
    @contextmanager
    def locking(cls, project: Project, environment: str | None) -> Iterator[Self]:
        """Lock the project, and give a builder for the named environment or else asv's first."""
        first, *others = project.asv_environments([environment] if environment else [])
        if others:
            say(f"note: using {first.name}; --environment chooses another of asv's")
        with project.alone():
            yield cls(project, first)

    def _explain(self, error: Exception, log_name: str) -> str:
        """Say in one line why a command failed, and write its whole output to a log."""
        if not isinstance(error, ProcessError):
            return one_line(error)
        log = self.project.environments / f"lowp-{log_name}.log"
        output = f"{error.stdout}\n{error.stderr}"
        write_atomically(log, f"{error}\n{output}")
        cause = _telling_line(output) or str(error)
        if error.retcode == TIMEOUT_RETCODE:
            seconds = self.project.conf.install_timeout
            cause = f"it took over {seconds:g} s: raise `install_timeout` in asv.conf.json"
        return f"{cause} (the whole output is in {log})"

    def _create_shared_environment(self) -> None:
        project, shared = self.project, self.environment
        if not shared.check_presence():
            say(f"creating asv's environment {shared.name}")
        try:
            shared.create()
        except (ProcessError, UserError) as error:
            cause = self._explain(error, "environment")
            raise HistoryError(f"asv cannot create {shared.name}: {cause}") from None
        self._python = getattr(shared, "_executable", sys.executable)
        if shared.can_install_project():
            self._python = shared.find_executable("python")
        names = project.conf.project, project.package.get("name", "")
        place = project.environments / f"lowp-links-{shared.dir_name[:8]}"
        self._links = link(package_folders([self._python, sys.executable]), names, place)

    def _make_python(self, folder: Path) -> None:
        """Make an empty virtualenv that links to the shared packages."""
        if not (folder / "bin/python").exists():
            flags = "--no-periodic-update", "--no-setuptools", "-p", self._python
            check_call([sys.executable, "-m", "virtualenv", *flags, str(folder)])
        write_atomically(_packages(folder) / LINKS_FILE, self._links)

    def _python_for_files(self) -> str:
        """Give the Python that all commits with no package share, as they install nothing."""
        if self._python == sys.executable and not is_package(self.project.source):
            return self._python
        folder = self.project.environments / f"lowp-plain-{self.environment.dir_name[:8]}"
        self._make_python(folder)
        return str(folder / "bin/python")

    def _install(self, environment: _CommitEnvironment, commit: Commit) -> None:
        shutil.rmtree(environment.folder, ignore_errors=True)
        root, folder = self.project.repository.root, environment.checkout
        conf = self.project.conf
        is_whole = check_out(root, commit.hash, folder, lambda x: warn(f"in {commit.name}, {x}"))
        copy_pyproject(environment.source, environment.source)  # Drops any byte order mark.
        is_python = is_package(environment.source)
        is_installed = is_python and conf.install_command
        if is_python or environment.has_custom_commands:
            say(f"building {commit}")
            self._make_python(environment.folder)
            if not is_installed:
                environment.forget_wheel()  # Force a build, as the new checkout lacks its output.
            environment.install_project(conf, environment, commit.hash)
            if is_installed and not environment.installed():
                shutil.rmtree(environment.folder)
                advice = "set `project` in asv.conf.json to its name"
                raise ValueError(f"nothing was installed: {advice}")
        environment.mark_ready(is_whole)  # A missing submodule may be there for the next run.

    def build(self, commit: Commit) -> Build:
        """Build a commit, unless that was done before. Raises BuildError."""
        if not self._python:
            self._create_shared_environment()
        environment = _CommitEnvironment(self.project, self.environment, commit)
        try:
            if not environment.is_ready:
                self._install(environment, commit)
            if is_package(environment.source):
                self._make_python(environment.folder)
                python, packages = str(environment.python_path), _packages(environment.folder)
            else:
                python, packages = self._python_for_files(), None
        except (OSError, ProcessError, UserError, ValueError) as error:
            cause = self._explain(error, commit.hash[:8])
            raise BuildError(
                f"{commit} does not build: {cause}. Mend the build, or choose another commit."
            ) from None
        keep_recently_used(environment.folder, _KEPT_BUILDS)

        # With one seed, the order of a set cannot pass for a difference between two commits.
        variables = {"PYTHONHASHSEED": "0"} | clean_environment() | environment.env_vars
        variables.pop("PYTHONPATH", None)
        root = str(environment.checkout)
        interpreter = Interpreter(python, variables, root, {CHECKOUT_VARIABLE: root})
        installed = environment.installed() if packages else []
        points = (p for d in installed for p in d.entry_points if p.group == GROUP)
        return Build(commit, interpreter, sorted(point.name for point in points), packages)
