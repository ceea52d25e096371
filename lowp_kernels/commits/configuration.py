"""Finds and reads a project's asv.conf.json, and lists the environments that it asks for.

That file configures asv (airspeed velocity), the benchmark tool with which the gate builds commits.
"""

import contextlib
import logging
import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import json5
import msgspec
from asv.config import Config
from asv.environment import Environment, EnvironmentUnavailable, get_environments
from asv.plugin_manager import plugin_manager
from asv.util import UserError

from lowp_kernels.commits import environment  # noqa: F401 (gives asv the type `lowp`)
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.support.files import read_text
from lowp_kernels.support.names import one_line, suggestion

NAMES = ("asv.conf.json", "asv.conf.jsonc")
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# A project with no such file is measured with the running Python, asv's type `existing`.
_UNCONFIGURED = {
    "repo": ".",
    "environment_type": "existing",
    "env_dir": ".asv/env",
    "results_dir": ".asv/results",
}
# asv's default commands fail on a package with dependencies, and reinstall them at each commit.
BUILD_DEFAULTS = {
    "environment_type": "virtualenv",
    "build_command": ["python -m pip wheel --no-deps --wheel-dir {build_cache_dir} {build_dir}"],
    "install_command": ["in-dir={env_dir} python -m pip install {wheel_file}"],
    "build_cache_size": 16,
}
_Versions = str | list[str | None] | None


class _Types(msgspec.Struct):
    """The types of the keys that the gate uses, which asv does not validate."""

    version: Annotated[int, msgspec.Meta(ge=Config.api_version, le=Config.api_version)] = 1
    repo: str = ""
    repo_subdir: str = ""
    project: str = ""
    env_dir: str = ""
    results_dir: str = ""
    benchmark_dir: str = ""
    environment_type: str = ""
    pythons: list[str] = []
    plugins: list[str] = []
    branches: list[str | None] = []
    matrix: dict[str, _Versions | dict[str, _Versions]] = {}
    include: list[dict[str, object]] = []
    exclude: list[dict[str, object]] = []
    build_command: str | list[str] = ""
    install_command: str | list[str] = ""
    install_timeout: float = 0
    build_cache_size: int = 0


def find(places: Sequence[Path]) -> Path | None:
    """Find the configuration in the first folder that has one, or else just below one of them."""
    for path in (place / name for place in places for name in NAMES):
        if path.is_file():
            return path
    for place in places:
        if (place / _UNCONFIGURED["results_dir"]).is_dir():
            break  # It has a history that was stored with no configuration.
        below = [path for name in NAMES for path in sorted(place.glob(f"*/{name}"))]
        # A folder with its own .git is another project. Among several, prefer one for benchmarks.
        below = [path for path in below if not (path.parent / ".git").exists()]
        if len(below) > 1:
            below = [path for path in below if "bench" in path.parent.name]
        if len(below) == 1:
            return below[0]
    return None


def read(path: Path | None) -> Config:
    """Read and validate a configuration, or with None, give our default. Raises HistoryError."""
    try:
        document = json5.loads(read_text(path)) if path else _UNCONFIGURED
        pairs = msgspec.convert(document, dict[str, object]).items()
        given = {key: value for key, value in pairs if value is not None}
        msgspec.convert(given, _Types)
        return Config.from_json(BUILD_DEFAULTS | given)
    except RecursionError:
        raise HistoryError(f"cannot read {path}: it nests too deeply") from None
    except (UserError, ValueError, msgspec.ValidationError) as error:
        raise HistoryError(f"cannot read {path}: {error}") from None


def silence_asv() -> None:
    """Keep asv's log off the terminal, as our own messages say what went wrong."""
    logging.getLogger().addHandler(logging.NullHandler())


def copy_pyproject(source: Path, target: Path) -> None:
    """Copy a folder's pyproject.toml as plain UTF-8: asv and pip fail on a byte order mark."""
    if (source / "pyproject.toml").is_file():
        (target / "pyproject.toml").write_bytes(read_text(source / "pyproject.toml").encode())


@contextlib.contextmanager
def beside_pyproject(source: Path) -> Iterator[None]:
    """Enter a folder with a clean copy of pyproject.toml, as asv reads it from the current one."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        copy_pyproject(source, Path(folder))
        yield


def _import_plugins(conf: Config, folder: Path, path: Path | None) -> None:
    """Import the configuration's plugins, which may bring a type of environment."""
    for name in conf.plugins:
        sys.path.insert(0, str(folder))
        try:
            with contextlib.chdir(folder):
                plugin_manager.import_plugin(name)
        except Exception as error:
            raise HistoryError(f"{path}: its plugin {name!r} fails: {one_line(error)}") from None
        finally:
            sys.path.remove(str(folder))


def environments(
    conf: Config, folder: Path, path: Path | None, specs: Sequence[str]
) -> list[Environment]:
    """List the environments that asv's --environment would choose, those of this Python first.

    The configuration is from `path`, in `folder`. No environment is created yet.
    """
    _import_plugins(conf, folder, path)
    where = path or "asv's configuration"
    try:
        with beside_pyproject(folder):
            chosen = list(get_environments(conf, list(specs), verbose=False))
            configured = list(get_environments(conf, None, verbose=False)) if specs else chosen
    except tomllib.TOMLDecodeError as error:
        raise HistoryError(f"cannot read {folder / 'pyproject.toml'}: {error}") from None
    except (UserError, EnvironmentUnavailable, AttributeError, OSError, re.error) as error:
        raise HistoryError(f"{where} gives no environment: {error}") from None
    if not (shutil.which("conda") or "CONDA_EXE" in os.environ):
        # asv looks for conda only when it creates an environment.
        chosen = [one for one in chosen if one.tool_name != "conda" or one.check_presence()]
    if specs and not chosen:
        hint = suggestion(specs[0], (one.name for one in configured))
        raise HistoryError(f"unknown environment {specs[0]!r}. {hint}")
    if not chosen:
        raise HistoryError(
            f"{where} asks for {conf.environment_type} with Python {', '.join(conf.pythons)}, "
            "which this machine lacks: install it, or give `--environment existing`"
        )
    return sorted(chosen, key=lambda one: one.python != PYTHON)
