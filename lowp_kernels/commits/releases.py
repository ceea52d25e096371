"""Installs releases of a package for `lowp releases`, each in an environment of its own.

The benchmark tool asv makes one for each version in its `matrix`. Every other package is linked in
from the running Python, so that only the release differs.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from asv.config import Config
from asv.environment import get_environments
from asv.util import ProcessError, UserError
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from lowp_kernels.commits.configuration import beside_pyproject, silence_asv
from lowp_kernels.commits.environment import LinkedEnvironment
from lowp_kernels.commits.git import HistoryError, clean_environment, make_ignored_folder
from lowp_kernels.support.status import say
from lowp_kernels.workers.process import Interpreter

_PEERS = {
    "torch": "torch",
    **dict.fromkeys(("numpy", "ml-dtypes"), "numpy-native"),
    "pillow": "pillow",
    "numkong": "numkong",
    "onnxruntime": "onnxruntime",
    "cykooz-resizer": "fast-image-resize",
    **dict.fromkeys(("opencv-python", "opencv-python-headless"), "opencv"),
}
_COMPANIONS = (("numpy", "ml_dtypes", "scipy"), ("numpy<2", "ml_dtypes", "scipy"))
"""Our dependencies, as sets to try in turn. An old wheel may not declare that NumPy 2 breaks it."""


def peer_for(package: str) -> str:
    """Name our backend that runs a package. Raises ValueError."""
    if peer := _PEERS.get(canonicalize_name(package)):
        return peer
    raise ValueError(f"name the backend that runs {package} with --backend")


def in_order(package: str, versions: Sequence[str]) -> list[str]:
    """Validate a package's name and versions, and sort the versions. Raises ValueError."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", package, re.ASCII):
        raise ValueError(f"{package!r} is not the name of a package")
    try:
        return list(map(str, sorted(set(map(Version, versions)))))
    except InvalidVersion as error:
        raise ValueError(f"{error}: give versions such as 2.13.0") from None


def _fit_companions(environment: LinkedEnvironment, package: str) -> None:
    """Install other versions of our dependencies, if the linked ones fail beside this release."""
    probe = ["-P", "-c", "import lowp_kernels.measure.serve, scipy.special"]
    for companions in _COMPANIONS:
        with contextlib.suppress(ProcessError):
            environment.run(probe, display_error=False)
            return
        say(f"installing {', '.join(companions)} to fit {package}")
        environment.install_companions(*companions)
    environment.run(probe, display_error=False)


def interpreters(
    package: str, versions: Sequence[str], folder: Path
) -> Iterator[tuple[str, Interpreter | HistoryError]]:
    """Install each version, and yield it with its Python or with why it cannot be installed."""
    silence_asv()
    make_ignored_folder(folder)
    settings = {
        "repo": ".",
        "project": "lowp-releases",
        "env_dir": str(folder.resolve()),
        "environment_type": LinkedEnvironment.tool_name,
        "install_timeout": 3600,  # Seconds. A release of torch is gigabytes to download.
        "matrix": {"req": {package: list(versions)}},
    }
    with beside_pyproject(folder.resolve()):  # That folder has no build requirements.
        environments = list(get_environments(Config.from_json(settings), None, verbose=False))
    variables = {k: v for k, v in clean_environment().items() if k != "PYTHONPATH"}
    for environment in environments:
        version = environment.requirements[package]
        if not environment.check_presence():
            say(f"installing {package} {version}")
        try:
            environment.create()
            _fit_companions(environment, package)
        except (ProcessError, UserError) as error:
            lines = f"{getattr(error, 'stdout', '')}\n{getattr(error, 'stderr', '')}".splitlines()
            cause = next((x for x in lines if re.match(r"ERROR|\w+Error:", x)), str(error))
            yield version, HistoryError(f"cannot install {package} {version}: {cause[:300]}")
        else:
            yield version, Interpreter(environment.find_executable("python"), variables)
