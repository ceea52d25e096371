"""A project: its repository, its settings, asv's configuration, and its history.

asv is the benchmark tool that builds commits and holds their results. The *suite* is the module of
benchmarks that `lowp init` writes for it, which calls `asv_suite` and lists the `KERNELS`.
"""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
from asv.environment import Environment

from lowp_kernels.commits import configuration
from lowp_kernels.commits.git import HistoryError, Repository, make_ignored_folder
from lowp_kernels.plugin._discovery import GROUP, is_file_name
from lowp_kernels.records.record import Commit
from lowp_kernels.records.store_writer import StoreWriter
from lowp_kernels.regression.settings import Settings, load_settings, parse_settings, parse_toml
from lowp_kernels.support.files import read_text
from lowp_kernels.support.status import say, warn

_PACKAGING = ("pyproject.toml", "setup.py")


def read_pyproject(folder: Path) -> dict[str, Any]:
    """Read a folder's pyproject.toml, which is empty if absent. Raises HistoryError."""
    try:
        return parse_toml(read_text(folder / "pyproject.toml"))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise HistoryError(f"cannot read {folder / 'pyproject.toml'}: {error}") from None


def entry_points(folder: Path, group: str = GROUP) -> dict[str, str]:
    """Give the entry points of one group that the package in this folder declares."""
    return read_pyproject(folder).get("project", {}).get("entry-points", {}).get(group, {})


def is_package(folder: Path) -> bool:
    tables = read_pyproject(folder).keys() & {"project", "build-system"}
    return bool(tables) or (folder / "setup.py").exists()


def module_in(folder: Path) -> str:
    """Name the module for our benchmarks: `kernels`, or `lowp_suite` if the user has that name."""
    usual = folder / "kernels.py"
    is_taken = usual.exists() and b"asv_suite" not in usual.read_bytes()
    return "lowp_suite" if is_taken or (folder / "lowp_suite.py").exists() else "kernels"


class Project:
    """The project around a folder. It needs no asv.conf.json, but `path` may name one.

    `self.folder` is where asv's configuration is, or else the nearest package or the repository's
    root. `self.source` is the folder with pyproject.toml.
    """

    def __init__(self, folder: Path, path: Path | None = None) -> None:
        self.repository = Repository(folder)
        root, folder = self.repository.root, folder.resolve()
        places = [place for place in (folder, *folder.parents) if place.is_relative_to(root)]
        self.conf_path = path = path or configuration.find(places)
        packages = (p for p in places if any((p / name).is_file() for name in _PACKAGING))
        self.folder = path.parent if path else next(packages, root)
        self.conf = conf = configuration.read(path)
        self.environments: Path = (self.folder / conf.env_dir).resolve()
        self.results: Path = (self.folder / conf.results_dir).resolve()
        conf.env_dir = str(self.environments)
        if path is None:
            conf.repo_subdir = str(self.folder.relative_to(root))
        elif (self.folder / conf.repo).is_dir():  # If `repo` is a URL, the clone we are in is used.
            self.repository = Repository(self.folder / conf.repo)
        self.source: Path = (self.repository.root / conf.repo_subdir).resolve()
        self.settings = load_settings(self.source)
        self.package = read_pyproject(self.source).get("project", {})
        self.benchmarks: Path = (self.folder / conf.benchmark_dir).resolve()
        configuration.silence_asv()

    def asv_environments(self, specs: Sequence[str] = ()) -> list[Environment]:
        return configuration.environments(self.conf, self.folder, self.conf_path, specs)

    def working_tree(self, *outputs: Path) -> Commit:
        """Give the working tree as a commit, without our builds, results and these outputs."""
        ours = self.environments, self.results, *(path.resolve() for path in outputs)
        return self.repository.working_tree(ours)

    def backend_files(self) -> list[Path]:
        """List the files that the setting of that name says backends and tests need beside them."""
        patterns = self.settings.backend_files
        return [
            path for pattern in patterns for path in self.source.glob(pattern) if path.is_file()
        ]

    def settings_at(self, commit: Commit) -> Settings:
        """Read the settings as a commit has them. Raises HistoryError if they are wrong."""
        try:
            text = self.repository.read(commit, self.source / "pyproject.toml")
            return parse_settings(text or "")
        except ValueError as error:
            raise HistoryError(f"cannot read pyproject.toml of {commit}: {error}") from None

    def open_store(self) -> StoreWriter:
        """Open the history for writing, with benchmarks and backends named as the suite has them.

        Our results then join those of `asv run`, even if the suite spells `k.py` as `./k.py`. The
        suite is only parsed, so none of it runs here. If that fails, backends keep our spelling.
        """
        module, kernels = module_in(self.benchmarks), []
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            for line in ast.parse((self.benchmarks / f"{module}.py").read_bytes()).body:
                match line:
                    case ast.Assign(targets=[ast.Name("KERNELS")], value=ast.List() as value):
                        kernels = [str(kernel) for kernel in ast.literal_eval(value)]
        backends = (kernel.partition(":")[0] for kernel in kernels)
        spellings = {str(Path(name)): name for name in backends if is_file_name(name)}
        return StoreWriter(self.results, warn, f"{module}.Kernels", spellings)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Lock the project, since two runs at once would spoil each other's builds and times."""
        make_ignored_folder(self.environments)
        lock = filelock.FileLock(self.environments / "lowp.lock")
        try:
            held = lock.acquire(blocking=False)
        except filelock.Timeout:
            say("waiting for another run in this project to end")
            held = lock.acquire()
        with held:
            yield
