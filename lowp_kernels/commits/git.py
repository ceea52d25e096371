"""Runs git, and asks it about the repository whose commits are measured."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from lowp_kernels.records.record import Commit
from lowp_kernels.support.files import as_text, write_atomically
from lowp_kernels.support.status import UsageError

_OLDEST_GIT = (2, 33)  # The first with `rev-list --no-commit-header`.
_SHALLOW = (
    "this is a shallow clone: run `git fetch --unshallow`, or set `fetch-depth: 0` in "
    "actions/checkout"
)
_PERSON = {"NAME": "lowp", "EMAIL": "lowp@localhost", "DATE": "@1000000000 +0000"}
_SNAPSHOT = {f"GIT_{role}_{x}": _PERSON[x] for role in ("AUTHOR", "COMMITTER") for x in _PERSON}
"""A fixed author and date, so that the same working tree gets the same hash, and one build."""
_INHERITED = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
"""Variables that git sets in its hooks. They would point our commands at the user's files."""


class HistoryError(UsageError):
    """A repository, commit or build that cannot serve. The message says what to do."""


def make_ignored_folder(folder: Path) -> None:
    if not (folder / ".gitignore").exists():
        write_atomically(folder / ".gitignore", "*\n")


def clean_environment() -> dict[str, str]:
    """Give this process's variables, without those that tie git to one repository."""
    return {name: value for name, value in os.environ.items() if name not in _INHERITED}


def git(folder: Path, *arguments: str | Path, given: str = "", **environment: str) -> str:
    """Run git with `given` as its input, and return its output. Raises HistoryError."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=clean_environment() | environment,
            input=os.fsencode(given),
            capture_output=True,
        )
    except FileNotFoundError:
        raise HistoryError("git is not installed, or not on PATH") from None
    if done.returncode:
        complaint = " ".join(done.stderr.decode(errors="replace").split())
        # The first plain word among the arguments is git's subcommand.
        words = (word for word in map(str, arguments) if re.fullmatch("[a-z][a-z-]*", word))
        raise HistoryError(f"git {next(words)} failed: {complaint}")
    return os.fsdecode(done.stdout).removesuffix("\n")


@cache
def _require_recent_git() -> None:
    text = git(Path("/"), "version")
    if tuple(map(int, re.findall(r"\d+", text)[:2])) < _OLDEST_GIT:
        raise HistoryError(f"this needs git {'.'.join(map(str, _OLDEST_GIT))} or later, not {text}")


class Repository:
    """The git repository around a folder."""

    def __init__(self, folder: Path) -> None:
        _require_recent_git()
        try:
            self.root = Path(git(folder, "rev-parse", "--show-toplevel"))
        except HistoryError as error:
            raise HistoryError(f"run this inside a git repository ({error})") from None

    @property
    def is_shallow(self) -> bool:
        return git(self.root, "rev-parse", "--is-shallow-repository") == "true"

    @property
    def has_edits(self) -> bool:
        """Whether a tracked file has uncommitted changes."""
        return bool(git(self.root, "--no-optional-locks", "status", "-s", "--untracked-files=no"))

    def _log(self, *arguments: str, given: str = "") -> list[Commit]:
        flags = "--no-commit-header", "--encoding=UTF-8", "--format=%H %at %s"
        lines = git(self.root, "rev-list", *flags, *arguments, "--", given=given).split("\n")
        parts = (line.split(" ", 2) for line in lines if line)
        return [Commit(name, int(date or 0), subject) for name, date, subject in parts]

    def commit(self, name: str) -> Commit:
        """Find a commit by any name that git takes. Raises HistoryError with advice."""
        try:
            search = "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
            return self._log("--no-walk", git(self.root, *search))[0]
        except (HistoryError, IndexError):
            advice = "check the name with `git log`, or `git fetch` the branch that has it"
            if self.is_shallow:
                advice = _SHALLOW
            elif ".." in name:
                advice = "give two commits here, and not a range"
            raise HistoryError(f"unknown commit {name!r}: {advice}") from None

    def line(self, start: Commit | None, end: Commit) -> list[Commit]:
        """List the first parents from just after `start` up to `end`, oldest first."""
        before = [f"^{start.hash}"] if start else []
        return self._log("--first-parent", "--reverse", end.hash, *before)

    def commits(self, text: str) -> list[Commit]:
        """List one commit, or a range `A..B`. With no A it starts at the first commit."""
        if ".." not in text:
            return [self.commit(text)]
        first, _, last = text.partition("..")
        if not first and self.is_shallow:
            raise HistoryError(f"{text} is the whole history, and {_SHALLOW}")
        commits = self.line(self.commit(first) if first else None, self.commit(last or "HEAD"))
        if not commits:
            raise HistoryError(f"the range {text} has no commit: write the older one first")
        return commits

    def touching(self, commits: Sequence[Commit], paths: Sequence[Path]) -> list[Commit]:
        """Keep the commits that differ from their first parent at one of the paths."""
        search = "rev-list", "--first-parent", "--stdin", "--", *map(os.path.abspath, paths)
        hashes = set(git(self.root, *search, given="".join(f"{x.hash}\n" for x in commits)).split())
        return [commit for commit in commits if commit.hash in hashes]

    def _finds(self, *search: str | Path) -> bool:
        """Run a command of git's that fails if it finds nothing."""
        with contextlib.suppress(HistoryError):
            return bool(git(self.root, *search))
        return False

    def ignores(self, path: str) -> bool:
        return self._finds("check-ignore", "--no-index", "--", path)

    def known(self, hashes: Sequence[str]) -> list[Commit]:
        """List those of the commits that this clone has."""
        given = "".join(f"{name}\n" for name in hashes if name.isalnum())
        return self._log("--no-walk", "--ignore-missing", "--stdin", given=given) if given else []

    def require_ancestor(self, old: Commit, new: Commit) -> None:
        if self._log(old.hash, f"^{new.hash}", "--max-count=1"):
            advice = _SHALLOW if self.is_shallow else "give the older commit first"
            raise HistoryError(f"{old.name} is not an ancestor of {new.name}: {advice}")

    def mentions(self, commit: Commit, text: str, *files: Path) -> bool:
        """Say whether the commit has one of the files, with the text in it."""
        search = "grep", "--files-with-matches", "--fixed-strings", "-e", text, commit.hash
        return self._finds("--literal-pathspecs", *search, "--", *files)

    def has_had(self, commit: Commit, path: Path) -> bool:
        """Say whether the file is in the commit, or was in an ancestor."""
        search = "rev-list", "--max-count=1", commit.hash, "--", path
        return bool(git(self.root, "--literal-pathspecs", *search))

    def tracks(self, path: Path) -> bool:
        """Say whether git has this file, or any in this folder."""
        search = "ls-files", "--recurse-submodules", "--", path
        return bool(git(self.root, "--literal-pathspecs", *search))

    def read(self, commit: Commit, path: Path) -> str | None:
        """Give a file's text as the commit has it, or None if it has none. Raises ValueError."""
        if not path.is_relative_to(self.root):
            return None
        name = path.relative_to(self.root).as_posix()
        if not git(self.root, "--literal-pathspecs", "ls-tree", commit.hash, "--", name):
            return None
        command = "cat-file", "--batch=", "--follow-symlinks"  # It prints an empty line first.
        return as_text(os.fsencode(git(self.root, *command, given=f"{commit.hash}:{name}\n"))[1:])

    def edited_submodules(self) -> list[str]:
        """List the paths of the submodules that have uncommitted changes to tracked files."""
        flags = "--porcelain=v2", "--untracked-files=no", "--ignore-submodules=untracked"
        lines = git(self.root, "--no-optional-locks", "status", *flags).split("\n")
        # A changed entry has nine fields, the path last. An edited submodule's third is "S?M?".
        entries = (line.split(" ", 8) for line in lines if line.startswith("1 "))
        return [entry[8] for entry in entries if entry[2][0::2] == "SM"]

    def working_tree(self, without: Sequence[Path]) -> Commit:
        """Commit the working tree, less the paths `without`, on no branch. Give HEAD if equal."""
        head = self.commit("HEAD")
        skipped = [
            f":(exclude,literal){path.relative_to(self.root)}"
            for path in without
            if path.is_relative_to(self.root) and path != self.root
        ]
        with tempfile.TemporaryDirectory() as folder:
            # A copy of the index is used, so that what the user has staged stays as it is.
            index = {"GIT_INDEX_FILE": f"{folder}/index"}
            users_index = self.root / git(self.root, "rev-parse", "--git-path", "index")
            if users_index.exists():
                shutil.copy2(users_index, index["GIT_INDEX_FILE"])
            listing = "ls-files", "-z", "--modified", "--others", "--exclude-standard"
            changed = git(self.root, *listing, "--", ".", *skipped, **index)
            update = "update-index", "-z", "--add", "--remove", "--replace", "--stdin"
            git(self.root, *update, given=changed, **index)
            tree = git(self.root, "write-tree", **index)
        if tree == git(self.root, "rev-parse", f"{head.hash}^{{tree}}"):
            return head
        command = "commit-tree", "--no-gpg-sign", "-p", head.hash, "-m", "Working tree", tree
        return Commit(git(self.root, *command, **_SNAPSHOT), head.date, "", is_working_tree=True)
