"""Backends by entry-point name or by file, each loaded when it is first used."""

import ast
import hashlib
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from lowp_kernels.numbers.devices import require_gpu
from lowp_kernels.plugin._backend import IS_LOADING, Backend, DeclinedError, UnavailableError
from lowp_kernels.support.names import choose, listing, suggestion, with_place

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "lowp_kernels.backends"


class _Failure(NamedTuple):
    reason: str
    kind: type[UnavailableError] = UnavailableError


_loaded: dict[str, Backend | _Failure] = {}
"""Each backend that was asked for, or the reason why it failed to load."""
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_renew_lock)


@cache
def installed() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    found: dict[str, EntryPoint] = {}
    points = entry_points(group=GROUP)
    for point in sorted(points, key=lambda p: (p.name, not p.module.startswith("lowp_"), p.module)):
        found[f"{point.name} ({point.module})" if point.name in found else point.name] = point
    return found


def file_of(source: str) -> str:
    """Take the `#name` off `file.py#name`, which is one backend of a file that has several."""
    return re.sub(r"(?i)(?<=\.py)#[^/]+$", "", source)


def is_file_name(backend: str) -> bool:
    return file_of(backend).lower().endswith(".py") or os.sep in backend or "/" in backend


def locate(backend: str | os.PathLike[str]) -> str:
    """An installed backend's name, or a file's absolute path. Nothing is loaded."""
    if not isinstance(backend, str | os.PathLike):
        raise TypeError(f"backend must be a name, a .py file or a Backend, not {backend!r}")
    if isinstance(backend, str) and not is_file_name(backend):
        if backend not in installed() and Path(f"{backend}.py").is_file():
            raise ValueError(f"unknown backend {backend!r}. Did you mean './{backend}.py'?")
        return choose("backend", backend, installed())
    file = file_of(source := os.fspath(backend))
    if not (path := Path(file).expanduser()).is_file():
        raise ValueError(f"backend file {file!r} does not exist")
    return f"{path.resolve()}{source.removeprefix(file)}"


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


def _backends_among(found: object) -> list[Backend]:
    members = getattr(found, "__dict__", {}).values()
    return list(dict.fromkeys(value for value in members if isinstance(value, Backend)))


def _main_backend(found: object) -> Backend | None:
    """Pick the backend that an entry point or a module stands for, if that is clear."""
    for candidate in (found, getattr(found, "__dict__", {}).get("backend")):
        if isinstance(candidate, Backend):
            return candidate
    backends = _backends_among(found)
    return backends[0] if len(backends) == 1 else None


def _if_usable(backend: Backend) -> Backend | _Failure:
    """Return the backend, unless this machine lacks what its arrays need."""
    try:
        if backend._takes_gpu_arrays:
            require_gpu(backend.arrays)
    except ImportError as error:
        return _Failure(str(error), DeclinedError)
    if backend.arrays == "torch" and importlib.util.find_spec("torch") is None:
        return _Failure("its kernels take tensors, and torch is not installed", DeclinedError)
    return backend


def _lacks_a_backend(found: object) -> _Failure:
    count = len(_backends_among(found))
    return _Failure(f"it defines {count} backends: write backend = Backend('name')")


def _from_entry_point(source: str, point: "EntryPoint") -> Backend | _Failure:
    try:
        backend = _main_backend(found := point.load())
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] == point.module.partition(".")[0]:
            raise
        return _Failure(with_place(error), DeclinedError)  # An optional dependency is missing.
    if backend and point.name != source:
        owner = installed()[point.name].module
        return _Failure(f"{backend._defined_at}: its name {point.name!r} is taken by {owner}")
    return _if_usable(backend) if backend else _lacks_a_backend(found)


def _from_file(file: str) -> dict[str, Backend | _Failure]:
    """Run a file, and list by source its main backend and each other one that it makes."""
    main = _main_backend(module := run_file(file))
    made = [
        x for x in _backends_among(module) if x is main or x._defined_at.startswith(f"{file}, ")
    ]
    found = {f"{file}#{backend.name}": _if_usable(backend) for backend in made}
    if len(found) < len(made):
        return {file: _Failure("two of its backends have the same name")}
    if main:
        return found | {file: _if_usable(main)}
    if not made:
        return {file: _lacks_a_backend(module)}
    names = listing(f"{Path(file).name}#{backend.name}" for backend in made)
    return found | {file: _Failure(f"it defines {names}: name one")}


def _try_loading(source: str) -> dict[str, Backend | _Failure]:
    IS_LOADING.set(True)
    try:
        point = installed().get(source)
        return {source: _from_entry_point(source, point)} if point else _from_file(source)
    except (Exception, SystemExit) as error:
        # The import system names the module in its own errors, and a `raise` of a backend does not.
        is_declined = type(error) is ImportError and error.name is None
        kind = DeclinedError if is_declined else UnavailableError
        return {source: _Failure(with_place(error), kind)}


def _load_once(source: str) -> None:
    with _lock:
        if source not in _loaded:
            _loaded.update(copy_context().run(_try_loading, source))


def _names_in(file: str) -> list[str]:
    return [x.removeprefix(f"{file}#") for x in _loaded.copy() if x != file and file_of(x) == file]


def sources_in(source: str) -> list[str]:
    """Load a source, and list one for each backend that it stands for.

    That is the source itself, unless it is a file that makes several.
    """
    _load_once(file_of(source := locate(source)))
    names = _names_in(source)
    return [f"{source}#{name}" for name in names] if len(names) > 1 else [source]


def load(backend: str | os.PathLike[str] | Backend) -> Backend:
    """The backend of this name or in this file. Loading it also defines any ops of its own."""
    if isinstance(backend, Backend):
        return backend
    _load_once(file := file_of(source := locate(backend)))
    if source not in _loaded and (names := _names_in(file)):
        name = source.removeprefix(f"{file}#")
        found: Backend | _Failure = _Failure(f"it has no {name!r}. {suggestion(name, names)}")
    else:
        found = _loaded.get(source, _loaded[file])
    if isinstance(found, _Failure):
        raise found.kind(f"backend {os.fspath(backend)!r} is unavailable: {found.reason}")
    return found
