"""Commits from before the backend was written."""

from pathlib import Path

import pytest

import lowp_kernels as lk
from tests.history.conftest import BARELY, case, choose
from tests.project.conftest import commit, run

CASE = "--case", "cast/float32/40x50/dtype=float16/normal/contiguous/threads=1"
HEADER = """
#include <stdint.h>
/* Revision {number}. For results that are normal numbers. */
static inline uint16_t to_half(uint32_t bits) {{
  uint32_t size = (bits & 0x7fffffff) - (112u << 23);
  return (bits >> 16 & 0x8000) | (size + {carry}) >> 13;
}}
"""
NEAREST, TRUNCATED = "0xfff + (size >> 13 & 1)", "0"
BACKEND = """
import ctypes, subprocess, tempfile
from functools import cache
from pathlib import Path
import numpy as np
from lowp_kernels.plugin import Backend, checkout

LOOP = b'''#include "half.h"
void convert(uint32_t *x, uint16_t *y, int n) {{ while (n--) y[n] = to_half(x[n]); }}'''

@cache
def library():
    with tempfile.TemporaryDirectory() as folder:
        flags = "-shared", "-fPIC", "-xc", "-", "-o", folder + "/half.so"
        subprocess.run(["cc", "-I" + str({place}), *flags], input=LOOP, check=True)
        return ctypes.CDLL(folder + "/half.so")

backend = Backend("half")

@backend.kernel("cast", dtypes=["float32"])
def cast(x, *, dtype):
    y = np.empty(x.shape, dtype)
    library().convert(x.ctypes, y.ctypes, x.size)
    return np.where(abs(x) < 2**-14, x.astype(dtype), y)
"""


@pytest.fixture
def header(change, tmp_path):
    """Commits of a C header, of which those from `fault` on truncate."""

    def write(count, fault):
        for number in range(count):
            carry = NEAREST if number < fault else TRUNCATED
            Path("half.h").write_text(HEADER.format(number=number, carry=carry))
            commit(tmp_path, f"Revision {number}")
        return run("git", "rev-list", "--reverse", "HEAD", cwd=tmp_path).stdout.split()

    return write


@pytest.mark.in_turn(seconds=15)
def test_ten_commits_of_a_header_are_measured_by_a_backend_written_today(cli, header):
    commits = header(10, 6)
    Path("half.py").write_text(BACKEND.format(place="Path(__file__).parent"))
    assert "10 measured" in cli("run", "..HEAD", "--backend", "half.py", *CASE).stdout
    table = lk.load_results()
    assert table["commit"].tolist() == commits
    assert (table["misrounded"] > 0).tolist() == [False] * 6 + [True] * 4
    found = cli("bisect", commits[0], "--backend", "half.py", *CASE, "--metric", "error")
    assert found.stdout.endswith(f"The change is in {commits[6]} (Revision 6)\n")

    Path("half.py").write_text(BACKEND.format(place="checkout()").replace('"half"', '"edited"'))
    result = cli("continuous", *commits[5:7], "--backend", "half.py", *CASE)
    assert (result.returncode, "ran today's backend 'edited'" in result.stdout) == (1, True)


@pytest.mark.parametrize("place", ["checkout()", "'.'", "Path.cwd()"])
def test_a_backend_outside_the_repository_gets_each_commit(cli, header, tmp_path_factory, place):
    header(2, 1)
    path = tmp_path_factory.mktemp("outside") / "half.py"
    path.write_text(BACKEND.format(place=place))
    assert cli("run", "..HEAD", "--backend", path, *CASE).returncode == 0
    assert (lk.load_results()["misrounded"] > 0).tolist() == [False, True]


@pytest.mark.parametrize("command", ["run ..HEAD", "continuous HEAD~1 HEAD"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("outside, by its path", "from the working tree"),
        ("outside, by a path that only the compiler sees", "uses nothing from the commit"),
        ("today's, by a path that only the compiler sees", "uses nothing from that commit"),
        ("committed, by the current folder", "from the working tree"),
    ],
)
def test_one_that_would_measure_the_working_tree_is_refused(
    cli, header, tmp_path, tmp_path_factory, command, fault, message
):
    path, text = tmp_path_factory.mktemp("outside") / "half.py", BACKEND.format(place="'.'")
    if fault.startswith("committed"):
        path = tmp_path / "half.py"
    elif "compiler" in fault:
        text = BACKEND.format(place="'/none'").replace('"half.h"', f'"{tmp_path}/half.h"')
    else:
        text = BACKEND.format(place=repr(str(tmp_path)))
    path.write_text(text)
    header(2, 1)
    if fault.startswith("today's"):
        path = path.rename("half.py")
    result = cli(*command.split(), "--backend", path, *CASE)
    assert (result.returncode, message in result.stderr) == (2, True), result
    assert lk.load_results().empty


def test_bisect_steps_over_a_commit_that_todays_backend_cannot_serve(cli, header, tmp_path):
    (first,) = header(1, 1)
    Path("half.h").write_text("#error unfinished")
    commit(tmp_path, "Break it")
    header(1, 0)
    Path("half.py").write_text(BACKEND.format(place="checkout()"))
    result = cli("bisect", first, "--backend", "half.py", *CASE, "--metric", "error")
    assert (result.returncode, "in one of these commits" in result.stdout) == (0, True)


def test_names_in_a_command_that_runs_in_the_checkout_are_the_checkouts(cli, change):
    Path("lib").mkdir()
    Path("lib/a.c").touch()
    Path("Makefile").write_text("lib/a.c:\n")
    change(
        "import functools, pathlib, shutil, tempfile\n"
        "if not clock:\n"
        "    here, scratch = pathlib.Path(__file__).parent, tempfile.mkdtemp()\n"
        "    os.system(f'make -C {here} lib/a.c lib; cd {here} && ls lib/a.c')\n"
        "    os.mkdir(scratch + '/lib'); shutil.rmtree(scratch)"
    )
    assert cli("run", *choose()).returncode == 0


def test_a_kernel_that_is_all_in_todays_file_has_no_earlier_history(cli, change, tmp_path):
    commit(tmp_path, "Start")
    head = change()
    result = cli("run", "..HEAD", *choose())
    assert (result.returncode, "uses nothing from that commit" in result.stderr) == (2, True)
    assert lk.load_results()["commit"].tolist() == [head]
    assert "Passed: 1 new" in cli("continuous", "HEAD~1", *choose()).stdout


def test_a_backend_that_a_commit_removed_is_not_brought_back(cli, header, tmp_path):
    Path("pyproject.toml").write_text('[tool.lowp]\nbackends = ["half.py"]\n')
    Path("half.py").write_text(BACKEND.format(place="checkout()"))
    header(1, 1)
    Path("half.py").rename(".git/half.py")
    commit(tmp_path, "Remove it")
    Path(".git/half.py").rename("half.py")
    assert cli("continuous", "HEAD~1", "HEAD", *CASE).returncode == 1


def test_the_files_that_the_settings_name_go_with_it(cli, header):
    header(2, 1)
    Path("helper.py").write_text("from lowp_kernels.plugin import checkout\nPLACE = checkout()")
    Path("half.py").write_text("import helper" + BACKEND.format(place="helper.PLACE"))
    arguments = "continuous", "HEAD~1", "HEAD", "--backend", "half.py", *CASE
    result = cli(*arguments)
    assert (result.returncode, "backend_files" in result.stderr) == (2, True)
    Path("pyproject.toml").write_text('[tool.lowp]\nbackend_files = ["help*.py"]\n')
    assert cli(*arguments).returncode == 1


@pytest.mark.slow
def test_a_packages_entry_point_serves_its_earlier_commits(cli, change, tmp_path):
    Path("pyproject.toml").write_text('[project]\nname = "pack"\nversion = "1"\n')
    Path("pack").mkdir()
    Path("pack/__init__.py").touch()
    for body in ("", BARELY):
        change(body, message=None)
        Path("pack/core.py").write_text(Path("mine.py").read_text())
        Path("mine.py").unlink()
        commit(tmp_path, "Change")
    with Path("pyproject.toml").open("a") as file:
        file.write('entry-points."lowp_kernels.backends".mine = "pack.backend:backend"\n')
    Path("pack/backend.py").write_text("from .core import backend")
    assert cli("run", "..HEAD", "--case", case()).returncode == 0
    assert lk.load_results()["misrounded"].tolist() == [0, 1]
