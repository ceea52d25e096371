"""Backends by entry-point name or by file, each loaded when it is first used."""

import ast
import hashlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from lowp_kernels.numbers.devices import require_gpu
from lowp_kernels.plugin._backend import IS_LOADING, Backend, UnavailableError
from lowp_kernels.support.names import choose, with_place

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "lowp_kernels.backends"

_loaded: dict[str, Backend | str] = {}
"""Each backend that was asked for, or the reason why it failed to load."""
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


@cache
def installed() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    found: dict[str, EntryPoint] = {}
    points = entry_points(group=GROUP)
    for point in sorted(points, key=lambda p: (p.name, not p.module.startswith("lowp_"), p.module)):
        found[f"{point.name} ({point.module})" if point.name in found else point.name] = point
    return found


def is_file_name(backend: str) -> bool:
    return backend.lower().endswith(".py") or os.sep in backend


def locate(backend: str | os.PathLike[str]) -> str:
    """An installed backend's name, or a file's absolute path. Nothing is loaded."""
    if not isinstance(backend, str | os.PathLike):
        raise TypeError(f"backend must be a name, a .py file or a Backend, not {backend!r}")
    if isinstance(backend, str) and not is_file_name(backend):
        if backend not in installed() and Path(f"{backend}.py").is_file():
            raise ValueError(f"unknown backend {backend!r}. Did you mean './{backend}.py'?")
        return choose("backend", backend, installed())
    path = Path(backend).expanduser()
    if not path.is_file():
        raise ValueError(f"backend file {os.fspath(backend)!r} does not exist")
    return str(path.resolve())


def run_file(
    path: str,
    edit: Callable[[ast.Module], ast.Module] = lambda tree: tree,
    names: Mapping[str, Any] | None = None,
) -> ModuleType:
    """Import a user's file, after `edit` has changed it, with `names` defined beforehand."""
    from importlib.machinery import SourceFileLoader

    name = "_lowp_backend_" + hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    loader = SourceFileLoader(name, path)
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(names or {})
    # Modules beside the file can be imported, as they can from a script.
    sys.path.append(str(Path(path).parent))
    # Cached bytecode would hide an edit of the same length, made within the same second.
    tree = edit(ast.parse(loader.get_data(path), path))
    exec(compile(tree, path, "exec"), vars(module))
    return module


def _backend_in(found: object) -> Backend:
    members = getattr(found, "__dict__", {})
    for candidate in (found, members.get("backend")):
        if isinstance(candidate, Backend):
            return candidate
    backends = {value for value in members.values() if isinstance(value, Backend)}
    if len(backends) != 1:
        raise ImportError(f"it defines {len(backends)} backends: write backend = Backend('name')")
    return backends.pop()


def _try_loading(source: str) -> Backend | str:
    IS_LOADING.set(True)
    try:
        point = installed().get(source)
        if point and point.name != source:
            taken = f"its name {point.name!r} is taken by {installed()[point.name].module}"
            return f"{_backend_in(point.load())._origin}: {taken}"
        backend = _backend_in(point.load() if point else run_file(source))
        if backend._takes_gpu_arrays:
            require_gpu(backend.arrays)
    except (Exception, SystemExit) as error:
        return with_place(error)
    if backend.arrays == "torch" and importlib.util.find_spec("torch") is None:
        return "its kernels take tensors, and torch is not installed"
    return backend


def load(backend: str | os.PathLike[str] | Backend) -> Backend:
    """The backend of this name or in this file. Loading it also defines any ops of its own."""
    if isinstance(backend, Backend):
        return backend
    source = locate(backend)
    with _lock:
        if source not in _loaded:
            _loaded[source] = copy_context().run(_try_loading, source)
    found = _loaded[source]
    if isinstance(found, str):
        raise UnavailableError(f"backend {os.fspath(backend)!r} is unavailable: {found}")
    return found
