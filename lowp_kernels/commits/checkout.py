"""Checks a commit out into a separate folder, from the user's clone and not from a remote."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from lowp_kernels.commits.git import HistoryError, git

_PLAIN_INDEX = ("core.splitIndex", "core.fsmonitor", "index.sparse", "submodule.recurse")
"""Settings of the user's that are switched off, so that a checkout's index stands alone."""


def _ask(git_dir: Path, *arguments: str | Path) -> str:
    """Run git on a git folder, used as its own work tree, since a submodule's tree may be gone."""
    return git(git_dir, f"--git-dir={git_dir}", f"--work-tree={git_dir}", *arguments)


def _path_in(git_dir: Path, name: str) -> Path:
    return git_dir / _ask(git_dir, "rev-parse", "--git-path", name)


def _write_files(git_dir: Path, commit: str, folder: Path) -> None:
    """Write the files through the user's clone, which has filters and can fetch missing blobs."""

    def read_tree(*switched_off: str) -> None:
        settings = (part for name in switched_off for part in ("-c", f"{name}=false"))
        places = f"--git-dir={git_dir}", f"--work-tree={folder}"
        index = str(folder / ".git/index")
        git(folder, *places, *settings, "read-tree", "--reset", "-u", commit, GIT_INDEX_FILE=index)

    try:
        read_tree(*_PLAIN_INDEX, "core.sparseCheckout")
    except HistoryError:
        read_tree(*_PLAIN_INDEX)  # A sparse clone may have only the blobs of the folders in use.


def _start_repository(git_dir: Path, commit: str, folder: Path) -> None:
    """Make a repository with the clone's objects and tags, as a build may ask git for a version."""
    hashes = _ask(git_dir, "rev-parse", "--show-object-format")
    git(folder, "init", "--quiet", "--template=", f"--object-format={hashes}")
    (folder / ".git/objects/info").mkdir(exist_ok=True)
    objects = bytes(_path_in(git_dir, "objects").resolve())
    (folder / ".git/objects/info/alternates").write_bytes(objects + b"\n")
    if (shallow := _path_in(git_dir, "shallow")).exists():
        shutil.copy(shallow, folder / ".git/shallow")
    tags = _ask(git_dir, "for-each-ref", "--format=update %(refname) %(objectname)", "refs/tags")
    lines = [*tags.splitlines(), "option no-deref", f"update HEAD {commit}", ""]
    git(folder, "update-ref", "--stdin", given="\n".join(lines))


def _submodules(folder: Path) -> Iterator[tuple[str, str]]:
    """Yield the path and the commit of each submodule."""
    for entry in git(folder, "ls-files", "--stage", "-z").split("\0"):
        # An entry is "MODE HASH STAGE\tPATH", and 160000 is the mode of a submodule.
        if entry.startswith("160000 "):
            yield entry.partition("\t")[2], entry.split()[1]


def _module_git_dirs(git_dir: Path) -> Iterator[Path]:
    """Yield the git folder of every submodule that the clone holds, nested ones included."""
    for top in {git_dir, git_dir / _ask(git_dir, "rev-parse", "--git-common-dir")}:
        for place, folders, files in os.walk(top / "modules"):
            if "HEAD" in files and "objects" in folders:
                folders[:] = [name for name in folders if name == "modules"]
                yield Path(place)


def _git_dir_with(commit: str, candidates: Sequence[Path]) -> Path | None:
    for git_dir in candidates:
        with contextlib.suppress(HistoryError):
            _ask(git_dir, "cat-file", "-e", f"{commit}^{{commit}}")
            return git_dir
    return None


def _fetch_submodule(git_dir: Path, tree: Path, folder: Path, path: str) -> None:
    """Fetch a submodule. A relative address starts from the user's remote, or else their folder."""
    remotes = _ask(git_dir, "remote").split()
    name = "origin" if "origin" in remotes else next(iter(remotes), None)
    origin = _ask(git_dir, "config", f"remote.{name}.url") if name else "."
    address = origin if ":" in origin else str(tree / origin)
    settings = "-c", f"remote.origin.url={address}", "-c", "protocol.file.allow=always"
    update = "submodule", "update", "--quiet", "--init", "--recursive", "--", path
    git(folder, "--literal-pathspecs", *settings, *update, GIT_TERMINAL_PROMPT="0")


def _git_dir_of(tree: Path) -> Path:
    return Path(git(tree, "rev-parse", "--absolute-git-dir"))


def check_out(
    tree: Path, commit: str, folder: Path, warn: Callable[[str], None], git_dir: Path | None = None
) -> bool:
    """Check out a commit of the clone at `tree`, and say whether it got all its submodules.

    A submodule comes from a git folder of the clone that has its commit, and is fetched only if
    none has. `git_dir` names that folder when this function calls itself for the submodule.
    """
    git_dir = git_dir or _git_dir_of(tree)
    folder.mkdir(parents=True, exist_ok=True)
    _start_repository(git_dir, commit, folder)
    _write_files(git_dir, commit, folder)
    is_whole = True
    for path, wanted in _submodules(folder):
        in_tree = [_git_dir_of(tree / path)] if (tree / path / ".git").exists() else []
        if holder := _git_dir_with(wanted, [*in_tree, *_module_git_dirs(git_dir)]):
            is_whole &= check_out(tree / path, wanted, folder / path, warn, holder)
            continue
        try:
            _fetch_submodule(git_dir, tree, folder, path)
        except HistoryError as error:
            is_whole = False
            warn(f"the submodule {path} is left empty, as this clone lacks {wanted[:8]}: {error}")
    return is_whole
