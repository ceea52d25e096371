"""Hashes of the code that a worker runs, which tell whether results kept earlier still hold."""

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path

from lowp_kernels.ops import OPS
from lowp_kernels.plugin._discovery import installed, load

_REFERENCE = [f"lowp_kernels.{name}" for name in ("numbers", "accuracy", "ops", "measure.sweep")]
"""Our packages that compute exact values. `_LIBRARIES` are the outside ones that they use."""
_LIBRARIES = ("numpy", "scipy", "ml_dtypes", "gmpy2")


def is_installed(path: str) -> bool:
    """Say whether a file is in a Python's standard library or site-packages."""
    return bool(re.search(r"/lib\w*/python[\d.]+t?/", path))


def _module_files() -> Iterator[tuple[str, str]]:
    for name, module in sys.modules.copy().items():
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and "/" in file:
            yield name, os.path.realpath(file)


def _uninstalled_libraries() -> set[str]:
    """Find the loaded shared libraries that belong neither to the system nor to a package."""
    with contextlib.suppress(OSError):
        paths = re.findall(r" (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
        return {p for p in paths if not (p.startswith(("/usr/", "/lib")) or is_installed(p))}
    return set()


@cache
def build_of(sources: tuple[str, ...]) -> str:
    """Load these backends, given by name or file, and hash all that their figures rest on.

    The hash covers their own files, the reference's, and the versions of the packages that they
    import. Call it in a new process, as it finds their modules by what loading them adds.
    """
    modules_before, libraries_before = set(sys.modules), _uninstalled_libraries()
    facts = [load(source).description for source in sources]
    packages = [installed()[s].module.partition(".")[0] for s in sources if s in installed()]
    prefixes = tuple(f"{name}." for name in (*packages, *_REFERENCE))
    # The modules of those packages, and any new module that is not installed, such as a user's.
    files = {
        path
        for name, path in _module_files()
        if f"{name}.".startswith(prefixes) or not (name in modules_before or is_installed(path))
    }
    files |= {op.defined_in for op in OPS.values() if op.defined_in}
    files |= _uninstalled_libraries() - libraries_before
    # Contents count and paths do not, so that the hash can be the same on another machine.
    facts += sorted(
        hashlib.sha256(Path(p).read_bytes()).hexdigest() for p in files if Path(p).is_file()
    )
    facts += map(version, _LIBRARIES)
    for name in sorted(name for name in set(sys.modules) - modules_before if "." not in name):
        if number := getattr(sys.modules[name], "__dict__", {}).get("__version__"):
            facts.append(f"{name} {number}")
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def reference_version() -> str:
    """Hash this package's source, and the versions of the libraries that its references use."""
    digest = hashlib.sha256(ascii([sys.version, *map(version, _LIBRARIES)]).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
