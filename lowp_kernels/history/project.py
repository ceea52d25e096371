"""A project: its repository, its settings, and asv's configuration."""

import contextlib
import logging
import tomllib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import json5
from asv.config import Config
from asv.util import UserError

from lowp_kernels.history import environment  # noqa: F401 (gives asv the type `lowp`)
from lowp_kernels.history.git import Commit, HistoryError, Repository
from lowp_kernels.history.settings import Settings, load_settings, parse_settings
from lowp_kernels.measure.label import Label
from lowp_kernels.support.files import read_text

Say = Callable[[str], None]
Track = Callable[[Sequence[Label], str], Iterator[Label]]
"""Yields the cases, and shows the progress through them under a title."""

_NAMES = ("asv.conf.json", "asv.conf.jsonc")
_PACKAGING = ("pyproject.toml", "setup.py")
_UNCONFIGURED = {
    "repo": ".",
    "environment_type": "existing",
    "env_dir": ".asv/env",
    "results_dir": ".asv/results",
}
# asv's own commands fail on a package with dependencies, and reinstall them at each commit.
BUILD_DEFAULTS = {
    "environment_type": "virtualenv",
    "build_command": ["python -m pip wheel --no-deps --wheel-dir {build_cache_dir} {build_dir}"],
    "install_command": ["in-dir={env_dir} python -m pip install {wheel_file}"],
    "build_cache_size": 16,
}


def _read_configuration(path: Path | None) -> Any:
    try:
        given = json5.loads(read_text(path)) if path else _UNCONFIGURED
        if not isinstance(given, dict):
            raise ValueError("it is not an object")
        if given.get("version", 1) != Config.api_version:
            raise ValueError(f"asv does not read version {given['version']!r}")
        for key in ("repo", "repo_subdir", "project", "env_dir", "results_dir"):
            if not isinstance(given.get(key) or "", str):
                raise ValueError(f"its {key} must be text")
        return Config.from_json(BUILD_DEFAULTS | {k: v for k, v in given.items() if v is not None})
    except (UserError, ValueError) as error:
        raise HistoryError(f"cannot read {path}: {error}") from None


def silence_asv() -> None:
    """It logs to the root logger, and we say in our own words what went wrong."""
    logging.getLogger().addHandler(logging.NullHandler())


def read_pyproject(folder: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(folder / "pyproject.toml"))
    except FileNotFoundError:
        return {}


def is_package(folder: Path) -> bool:
    return (
        bool(read_pyproject(folder).keys() & {"project", "build-system"})
        or (folder / "setup.py").exists()
    )


class Project:
    """The one around a folder. It needs no asv.conf.json."""

    def __init__(self, folder: Path) -> None:
        self.repository = Repository(folder)
        root, folder = self.repository.root, folder.resolve()
        places = [place for place in (folder, *folder.parents) if place.is_relative_to(root)]
        path = next((p / name for p in places for name in _NAMES if (p / name).is_file()), None)
        packages = (p for p in places if any((p / name).is_file() for name in _PACKAGING))
        self.folder = path.parent if path else next(packages, root)
        self.conf = conf = _read_configuration(path)
        self.environments: Path = (self.folder / conf.env_dir).resolve()
        self.results: Path = (self.folder / conf.results_dir).resolve()
        conf.env_dir = str(self.environments)
        if path is None:
            conf.repo_subdir = str(self.folder.relative_to(root))
        elif (self.folder / conf.repo).is_dir():  # For an address, this clone serves.
            self.repository = Repository(self.folder / conf.repo)
        self.source: Path = self.repository.root / conf.repo_subdir
        self.settings = load_settings(self.source)
        silence_asv()

    def working_tree(self, *outputs: Path) -> Commit:
        ours = self.environments, self.results, *(path.resolve() for path in outputs)
        return self.repository.working_tree(ours)

    def settings_at(self, commit: Commit) -> Settings:
        try:
            text = self.repository.read(commit, self.source / "pyproject.toml")
            return parse_settings(text.removeprefix("\ufeff"))
        except ValueError:
            return Settings()

    @contextlib.contextmanager
    def alone(self, say: Say) -> Iterator[None]:
        """Two runs at once would spoil each other's builds and times, so the second one waits."""
        self.environments.mkdir(parents=True, exist_ok=True)
        ignore = self.environments / ".gitignore"
        if not ignore.exists():
            ignore.write_text("*\n")
        lock = filelock.FileLock(self.environments / "lowp.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            say("waiting for another run in this project to end")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
