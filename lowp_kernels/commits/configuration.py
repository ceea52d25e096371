"""asv.conf.json: where it is, what it says, and the environments that it gives."""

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
from typing import Any

import json5
import msgspec
from asv.config import Config
from asv.environment import EnvironmentUnavailable, get_environments
from asv.plugin_manager import plugin_manager
from asv.util import UserError

from lowp_kernels.commits import environment  # noqa: F401 (gives asv the type `lowp`)
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.support.files import read_text
from lowp_kernels.support.names import one_line, suggestion

NAMES = ("asv.conf.json", "asv.conf.jsonc")
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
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
_Versions = str | list[str | None] | None


class _Types(msgspec.Struct):
    """Of the keys that the gate uses, which asv does not check."""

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
    include: list[dict[str, Any]] = []
    exclude: list[dict[str, Any]] = []
    build_command: str | list[str] = ""
    install_command: str | list[str] = ""
    install_timeout: float = 0
    build_cache_size: int = 0


def find(places: Sequence[Path]) -> Path | None:
    """In the nearest of the folders, or else just below one, as in benchmarks/."""
    for path in (place / name for place in places for name in NAMES):
        if path.is_file():
            return path
    for place in places:
        if (place / _UNCONFIGURED["results_dir"]).is_dir():
            break  # It has a history that was stored with no configuration.
        below = [path for name in NAMES for path in sorted(place.glob(f"*/{name}"))]
        below = [path for path in below if not (path.parent / ".git").exists()]
        if len(below) == 1 or len(below := [p for p in below if "bench" in p.parent.name]) == 1:
            return below[0]
    return None


def read(path: Path | None) -> Any:
    try:
        given = json5.loads(read_text(path)) if path else _UNCONFIGURED
        if not isinstance(given, dict):
            raise ValueError("it is not an object")
        if given.get("version", 1) != Config.api_version:
            raise ValueError(f"asv does not read version {given['version']!r}")
        given = {key: value for key, value in given.items() if value is not None}
        msgspec.convert(given, _Types)
        return Config.from_json(BUILD_DEFAULTS | given)
    except RecursionError:
        raise HistoryError(f"cannot read {path}: it nests too deeply") from None
    except (UserError, ValueError, msgspec.ValidationError) as error:
        raise HistoryError(f"cannot read {path}: {error}") from None


def silence_asv() -> None:
    """It logs to the root logger, and we say in our own words what went wrong."""
    logging.getLogger().addHandler(logging.NullHandler())


def copy_pyproject(source: Path, target: Path) -> None:
    """asv and pip both fail on a byte order mark."""
    if (source / "pyproject.toml").is_file():
        (target / "pyproject.toml").write_bytes(read_text(source / "pyproject.toml").encode())


@contextlib.contextmanager
def beside_pyproject(source: Path) -> Iterator[None]:
    """asv reads the build requirements from the current folder."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        copy_pyproject(source, Path(folder))
        yield


def _import_plugins(conf: Any, folder: Path, path: Path | None) -> None:
    """They may bring a type of environment."""
    for name in conf.plugins:
        sys.path.insert(0, str(folder))
        try:
            with contextlib.chdir(folder):
                plugin_manager.import_plugin(name)
        except Exception as error:
            raise HistoryError(f"{path}: its plugin {name!r} fails: {one_line(error)}") from None
        finally:
            sys.path.remove(str(folder))


def environments(conf: Any, folder: Path, path: Path | None, specs: Sequence[str]) -> list[Any]:
    """As asv's --environment chooses them. Those of this Python come first. None is made yet."""
    _import_plugins(conf, folder, path)
    where = path or "asv's configuration"
    try:
        with beside_pyproject(folder):
            found = list(get_environments(conf, list(specs), verbose=False))
            own = list(get_environments(conf, None, verbose=False)) if specs else found
    except tomllib.TOMLDecodeError as error:
        raise HistoryError(f"cannot read {folder / 'pyproject.toml'}: {error}") from None
    except (UserError, EnvironmentUnavailable, AttributeError, OSError, re.error) as error:
        raise HistoryError(f"{where} gives no environment: {error}") from None
    if not (shutil.which("conda") or "CONDA_EXE" in os.environ):
        # asv looks for it only when it makes an environment.
        found = [one for one in found if one.tool_name != "conda" or one.check_presence()]
    if specs and not found:
        hint = suggestion(specs[0], (one.name for one in own))
        raise HistoryError(f"unknown environment {specs[0]!r}. {hint}")
    if not found:
        raise HistoryError(
            f"{where} asks for {conf.environment_type} with Python {', '.join(conf.pythons)}, "
            "which this machine lacks: install it, or give `--environment existing`"
        )
    return sorted(found, key=lambda one: one.python != PYTHON)
