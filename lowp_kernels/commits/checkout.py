"""A commit's files in a folder of their own, taken from the user's clone and not from a remote."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from lowp_kernels.commits.git import HistoryError, git

_PLAIN_INDEX = ("core.splitIndex", "core.fsmonitor", "index.sparse", "submodule.recurse")


def _ask(store: Path, *arguments: str | Path) -> str:
    """A submodule's own work tree may be gone, so one that exists is named."""
    return git(store, f"--git-dir={store}", f"--work-tree={store}", *arguments)


def _path_in(store: Path, name: str) -> Path:
    return store / _ask(store, "rev-parse", "--git-path", name)


def _write_files(store: Path, commit: str, folder: Path) -> None:
    """The user's own git does it, with its filters, and its way to the blobs of a partial clone."""

    def read_tree(*switched_off: str) -> None:
        settings = (part for name in switched_off for part in ("-c", f"{name}=false"))
        places = f"--git-dir={store}", f"--work-tree={folder}"
        index = str(folder / ".git/index")
        git(folder, *places, *settings, "read-tree", "--reset", "-u", commit, GIT_INDEX_FILE=index)

    try:
        read_tree(*_PLAIN_INDEX, "core.sparseCheckout")
    except HistoryError:
        read_tree(*_PLAIN_INDEX)  # A sparse clone may have the blobs of its own folders alone.


def _start_repository(store: Path, commit: str, folder: Path) -> None:
    """One that reads the store's objects, with its tags: a build may ask git for a version."""
    hashes = _ask(store, "rev-parse", "--show-object-format")
    git(folder, "init", "--quiet", "--template=", f"--object-format={hashes}")
    (folder / ".git/objects/info").mkdir(exist_ok=True)
    objects = bytes(_path_in(store, "objects").resolve())
    (folder / ".git/objects/info/alternates").write_bytes(objects + b"\n")
    if (shallow := _path_in(store, "shallow")).exists():
        shutil.copy(shallow, folder / ".git/shallow")
    tags = _ask(store, "for-each-ref", "--format=update %(refname) %(objectname)", "refs/tags")
    lines = [*tags.splitlines(), "option no-deref", f"update HEAD {commit}", ""]
    git(folder, "update-ref", "--stdin", given="\n".join(lines))


def _submodules(folder: Path) -> Iterator[tuple[str, str]]:
    """The path and the commit of each."""
    for entry in git(folder, "ls-files", "--stage", "-z").split("\0"):
        if entry.startswith("160000 "):
            yield entry.partition("\t")[2], entry.split()[1]


def _module_stores(store: Path) -> Iterator[Path]:
    for top in {store, store / _ask(store, "rev-parse", "--git-common-dir")}:
        for place, folders, files in os.walk(top / "modules"):
            if "HEAD" in files and "objects" in folders:
                folders[:] = [name for name in folders if name == "modules"]
                yield Path(place)


def _store_with(commit: str, candidates: Sequence[Path]) -> Path | None:
    for store in candidates:
        with contextlib.suppress(HistoryError):
            _ask(store, "cat-file", "-e", f"{commit}^{{commit}}")
            return store
    return None


def _fetch_submodule(store: Path, tree: Path, folder: Path, path: str) -> None:
    """A relative address starts from the user's remote, or with none from the user's folder."""
    remotes = _ask(store, "remote").split()
    name = "origin" if "origin" in remotes else next(iter(remotes), None)
    origin = _ask(store, "config", f"remote.{name}.url") if name else "."
    address = origin if ":" in origin else str(tree / origin)
    settings = "-c", f"remote.origin.url={address}", "-c", "protocol.file.allow=always"
    update = "submodule", "update", "--quiet", "--init", "--recursive", "--", path
    git(folder, "--literal-pathspecs", *settings, *update, GIT_TERMINAL_PROMPT="0")


def _store_of(tree: Path) -> Path:
    return Path(git(tree, "rev-parse", "--absolute-git-dir"))


def check_out(
    tree: Path, commit: str, folder: Path, warn: Callable[[str], None], store: Path | None = None
) -> bool:
    """From the clone whose working tree is `tree`. Returns whether no submodule is missing."""
    store, is_whole = store or _store_of(tree), True
    folder.mkdir(parents=True, exist_ok=True)
    _start_repository(store, commit, folder)
    _write_files(store, commit, folder)
    for path, wanted in _submodules(folder):
        own = [_store_of(tree / path)] if (tree / path / ".git").exists() else []
        if found := _store_with(wanted, [*own, *_module_stores(store)]):
            is_whole &= check_out(tree / path, wanted, folder / path, warn, found)
            continue
        try:
            _fetch_submodule(store, tree, folder, path)
        except HistoryError as error:
            is_whole = False
            warn(f"the submodule {path} is left empty, as this clone lacks {wanted[:8]}: {error}")
    return is_whole
