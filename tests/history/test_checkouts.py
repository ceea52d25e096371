"""Whatever the user can check out, we can, with no network."""

import os
import shutil
from pathlib import Path

import pytest

from lowp_kernels.commits.checkout import check_out
from tests.history.conftest import BARELY, choose
from tests.project.conftest import commit, run

LOCAL = "-c", "protocol.file.allow=always"


def git(folder, *arguments):
    return run("git", *LOCAL, *arguments, cwd=folder).stdout.strip()


def make(folder, files):
    if not folder.exists():
        folder.mkdir()
        git(folder, "init")
        git(folder, "config", "uploadpack.allowFilter", "true")
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    commit(folder, "Change")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def out(tmp_path):
    def take(clone, name, *, whole=True):
        folder, warnings = tmp_path / "out", []
        shutil.rmtree(folder, ignore_errors=True)
        before = git(clone, "status", "--porcelain"), git(clone, "worktree", "list")
        assert check_out(clone, name, folder, warnings.append) == whole == (not warnings)
        assert (git(clone, "status", "--porcelain"), git(clone, "worktree", "list")) == before
        return folder

    return take


@pytest.mark.parametrize(
    "flags",
    ["", "--filter=blob:none", "--filter=tree:0", "--depth=2 --filter=blob:none", "--sparse"],
)
def test_each_kind_of_clone_gives_the_whole_commit(tmp_path, out, flags):
    old = make(tmp_path / "origin", {"a": "old", "deep/b": "old"})
    git(tmp_path / "origin", "tag", "v1")
    make(tmp_path / "origin", {"a": "new", "deep/b": "new"})
    git(tmp_path, "clone", *flags.split(), (tmp_path / "origin").as_uri(), "clone")
    folder = out(tmp_path / "clone", old)
    assert [(folder / name).read_text() for name in ("a", "deep/b")] == ["old", "old"]
    assert git(folder, "describe", "--tags", "--dirty") == "v1"


def test_a_sparse_partial_clone_serves_with_its_remote_gone(tmp_path, out):
    head = make(tmp_path / "origin", {"a": "here", "deep/b": "never fetched"})
    git(
        tmp_path, "clone", "--sparse", "--filter=blob:none", (tmp_path / "origin").as_uri(), "clone"
    )
    shutil.rmtree(tmp_path / "origin")
    assert (out(tmp_path / "clone", head) / "a").read_text() == "here"


@pytest.fixture
def with_submodule(tmp_path):
    """A clone, and its commits with the old and the new library. That has a submodule too."""
    make(tmp_path / "inner", {"c": "inner"})
    make(tmp_path / "lib", {"b": "old"})
    git(tmp_path / "lib", "submodule", "add", "../inner")
    make(tmp_path / "lib", {})
    make(tmp_path / "origin", {"a": ""})
    git(tmp_path / "origin", "submodule", "add", "../lib")
    old = make(tmp_path / "origin", {})
    make(tmp_path / "lib", {"b": "new"})
    git(tmp_path / "origin/lib", "pull")
    make(tmp_path / "origin", {})
    git(tmp_path, "clone", "origin", "clone")
    return tmp_path / "clone", old


@pytest.mark.parametrize("state", ["checked out", "removed", "in a second worktree"])
def test_a_submodule_comes_from_the_clone(tmp_path, with_submodule, out, state):
    clone, old = with_submodule
    git(clone, "submodule", "update", "--init", "--recursive")
    for name in ("origin", "lib", "inner"):
        shutil.rmtree(tmp_path / name)
    if state == "removed":
        git(clone, "rm", "lib")
    elif state != "checked out":
        git(clone, "worktree", "add", clone := tmp_path / "second")
    folder = out(clone, old)
    assert [(folder / name).read_text() for name in ("lib/b", "lib/inner/c")] == ["old", "inner"]


def test_one_that_the_clone_lacks_is_fetched_or_said_to_be_empty(tmp_path, with_submodule, out):
    assert (out(*with_submodule) / "lib/b").read_text() == "old"
    shutil.rmtree(tmp_path / "lib")
    assert not (out(*with_submodule, whole=False) / "lib/b").exists()


@pytest.mark.in_turn(seconds=8)
def test_the_gate_works_in_a_partial_clone(cli, change, tmp_path, monkeypatch):
    change(), change(BARELY)
    git(tmp_path, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", tmp_path.as_uri(), "clone")
    monkeypatch.chdir("clone")
    Path(os.fsdecode(b"caf\xe9.txt")).write_text("A name that is not UTF-8.")
    result = cli("continuous", "HEAD~1", *choose())
    assert (result.returncode, "misrounded 0 → 1" in result.stdout) == (1, True), result.stderr
