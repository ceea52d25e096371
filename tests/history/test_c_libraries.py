"""Repositories that are no Python package, and whose backends load what a build leaves."""

import json
from pathlib import Path

import pytest

import lowp_kernels as lk
from tests.history.conftest import choose
from tests.project.conftest import commit

SOURCE = "void scale(float *x, float *y, long n) {{ while (n--) y[n] = {} * x[n]; }}\n"
BACKENDS = """
import ctypes
import numpy as np
from lowp_kernels.plugin import Backend, checkout, define_op

library = ctypes.CDLL(checkout() / "scale.so")
define_op("twice", dtypes=["float32"], cases=[{"shape": (8, 64)}])(lambda x: 2 * x)
compiled, plain = Backend("compiled"), Backend("plain")
plain.kernel("twice", dtypes=["float32"])(lambda x: x + x)

@compiled.kernel("twice", dtypes=["float32"])
def twice(x):
    y = np.empty_like(x)
    library.scale(x.ctypes, y.ctypes, ctypes.c_long(x.size))
    return y
"""
COMPILE = "cc -shared -fPIC scale.c -o scale.so"
GATE = "continuous", "HEAD~1", "HEAD", "--budget", 0


def configure(*commands, **more):
    conf = {"version": 1, "repo": ".", "environment_type": "existing", "env_dir": ".asv/env"}
    conf |= {"results_dir": ".asv/results", "build_command": commands}
    Path("asv.conf.json").write_text(json.dumps(conf | more))


@pytest.fixture
def library(change, tmp_path):
    """Two commits, of which the second is wrong. The working tree is never built."""
    Path("two.py").write_text(BACKENDS)
    Path("pyproject.toml").write_text('[tool.lowp]\nbackends = ["two.py"]\n')
    configure(COMPILE)
    for factor in (2, 2.5):
        Path("scale.c").write_text(SOURCE.format(factor))
        commit(tmp_path, f"Times {factor}")


@pytest.mark.in_turn(seconds=15)
def test_each_commit_is_built_and_each_backend_of_its_file_is_measured(cli, library):
    result = cli(*GATE, "--op", "twice")
    assert (result.returncode, result.stderr.count("building")) == (1, 2)
    assert "Regressed\n  compiled  twice/" in result.stdout
    history = cli("run", "..HEAD")
    assert (history.returncode, "building" in history.stderr) == (0, False), history
    table = lk.load_results().groupby("backend")["misrounded"].apply(list)
    assert table.to_dict() == {"compiled": [0, 512], "plain": [0, 0]}
    assert cli(*GATE, "--backend", "two.py#plain").returncode == 0

    configure(f"{COMPILE} -no-such-flag")
    rebuilt = cli(*GATE)
    assert (rebuilt.returncode, "-no-such-flag" in rebuilt.stderr) == (2, True)


def test_a_build_has_a_time_limit_of_its_own(cli, library):
    configure("sleep 9", install_timeout=0.2)
    result = cli(*GATE)
    assert (result.returncode, "raise `install_timeout`" in result.stderr) == (2, True)


@pytest.mark.parametrize("command", [(*GATE, "--op", "twice"), GATE, ("run", "--op", "twice")])
def test_a_library_that_is_missing_is_the_error(cli, library, command):
    configure()
    result = cli(*command)
    assert (result.returncode, "scale.so: cannot open" in result.stderr) == (2, True)
    assert "unknown op" not in result.stdout + result.stderr


def test_one_of_several_backends_is_loaded_by_its_name(tmp_path):
    path = tmp_path / "two.py"
    path.write_text("from lowp_kernels.plugin import Backend\na, b = Backend('a'), Backend('b')")
    assert lk.load_backend(f"{path}#b").name == "b"
    for source, message in ((path, "two.py#a and two.py#b"), (f"{path}#c", "Choose from a, b")):
        with pytest.raises(lk.UnavailableError, match=message):
            lk.load_backend(source)


@pytest.mark.parametrize(
    ("arguments", "chosen"),
    [
        ("HEAD~4 HEAD~1..HEAD HEAD", [0, 4]),
        ("..HEAD --every 3", [1, 4]),
        ("..HEAD --path src", [0, 2, 3]),
        ("HEAD~4..HEAD --path src --every 2", [3]),
    ],
)
def test_run_takes_chosen_commits(cli, change, arguments, chosen):
    Path("src").mkdir()
    commits = []
    for number in range(5):
        Path("src/a.c" if number in (0, 2, 3) else "README").write_text(str(number))
        commits.append(change())
    assert cli("run", *arguments.split(), *choose()).returncode == 0
    assert lk.load_results()["commit"].tolist() == [commits[n] for n in chosen]
