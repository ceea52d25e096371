import json
import sys
from functools import partial

import gmpy2
import numpy as np
import pytest

import lowp_kernels as lk
from lowp_kernels.plugin import Backend, define_op
from tests.harness.conftest import LOWP, SMALL
from tests.oracle import array
from tests.project.conftest import run

ONE = {"dtypes": ["bfloat16"], "cases": [{"shape": 9}]}
FILE = """
import numpy as np
from lowp_kernels.plugin import Backend, define_op

@define_op("cube", dtypes=["f16"], cases=[{"shape": (9, 7), "scale": 0.5}], elementwise=True)
def cube(x, scale=1.0):
    return scale * x**3

backend = Backend("mine")

@backend.kernel("cube", dtypes=["f16"])
def kernel(x, *, scale):
    return x * x * x * scale
"""


def test_a_float64_op_has_a_reference_options_and_kernels():
    @define_op("row_max", **ONE, result_shape=lambda shape, shift: shape[:-1])
    def row_max(x, shift=0):
        return x.max(-1) + shift

    backend, x = Backend("mine"), array([[1, 256], [3, 2]], "bfloat16")
    backend.kernel("row_max", dtypes=["bf16"])(lambda x: x.max(-1))
    assert lk.call("row_max", x, backend=backend).tolist() == [256, 3]
    assert lk.ulp_error(x.max(-1), lk.reference("row_max", x, shift=1)).max_ulp == 32
    with pytest.raises(lk.UnsupportedError, match="does not take 'shift'"):
        lk.call("row_max", x, shift=1, backend=backend)


def test_mpfr_decides_what_float64_cannot():
    x, y = array([256, 256], "bfloat16"), array([2.0**-100, 0], "bfloat16")
    for precision, right in (("float64", [256, 256]), ("mpfr", [258, 256])):
        define_op(f"plus_{precision}", **ONE, precision=precision)(lambda x, y: (x + y + 1) / 3 * 3)
        lk.assert_ulp(array(right, "bfloat16"), lk.reference(f"plus_{precision}", x, y))
    define_op("cbrt", **ONE, precision="mpfr", elementwise=True)(lambda x: gmpy2.cbrt(x))
    values = array([-27, -0.0, np.inf, np.nan], "bfloat16")
    lk.assert_ulp(np.cbrt(values), lk.reference("cbrt", values))


@pytest.mark.parametrize(
    ("name", "settings", "function", "message"),
    [
        ("a/b", {}, lambda x: x, "lower-case"),
        ("f", {}, lambda *arrays: 0, "must name each array"),
        ("f", {}, lambda x, shape=1: x, "cannot be called 'shape'"),
        ("f", {}, lambda x, mode="A/B": x, "lower-case word"),
        ("f", {"cases": []}, lambda x: x, "at least one"),
        ("f", {"cases": [(3, 5)]}, lambda x: x, "dict with a shape"),
        ("f", {"cases": [{"shape": 3, "axes": 0}]}, lambda x, axis=0: x, "Did you mean 'axis'"),
        ("f", {"precision": "float128"}, lambda x: x, "precision"),
    ],
)
def test_a_wrong_definition_is_reported(name, settings, function, message):
    with pytest.raises((TypeError, ValueError), match=f"op '{name}': .*{message}"):
        define_op(name, **ONE | settings)(function)


def test_one_file_goes_through_compare_explain_sweep_and_the_report(compare, cli, tmp_path):
    (tmp_path / "mine.py").write_text(FILE)
    result = compare("--backend", "mine.py", "--html", "site")
    (record,) = result.records
    assert (record["case"], record["reference"]) == (
        "cube/float16/9x7/scale=0.5/normal/contiguous/threads=1",
        "float64",
    )
    for text in (result.stdout, (tmp_path / "site/index.html").read_text()):
        assert "reference of cube is in float64" in text
    snippet = cli("explain", record["case"], "--backend", "mine.py").stdout.partition(
        "reproduce it\n"
    )[2]
    assert run(sys.executable, "-c", snippet, cwd=tmp_path).stdout.startswith(
        record["detail"]["got"]
    )
    assert (
        cli(
            "sweep", "cube", "--dtype", "f16", "--backend", "mine.py", "--json", "s.json"
        ).returncode
        == 0
    )
    (swept,) = json.loads((tmp_path / "s.json").read_text())["records"]
    assert (swept["sweep"]["inputs"], swept["reference"]) == (65536, "float64")


def test_a_failing_reference_gives_its_line(cli, tmp_path):
    (tmp_path / "mine.py").write_text(FILE.replace("x**3", "x.cube"))
    result = cli("compare", "--backend", "mine.py")
    assert (result.returncode, "mine.py, line 7: AttributeError" in result.stderr) == (2, True)


def test_faults_in_plugins_give_the_file_and_line_and_the_others_run(compare, plugin, tmp_path):
    head = "from lowp_kernels.plugin import Backend\n\n"
    faults = {
        "syntax.py": (f"{head}def (", "syntax.py, line 3: SyntaxError"),
        "signature.py": (
            f"{head}b = Backend('b')\nb.kernel('sum', dtypes=['f32'])(lambda x, dim: x)",
            "signature.py, line 4: TypeError",
        ),
        "name.py": (f"{head}b = Backend('numpy')", "name.py, line 3: its name 'numpy' is taken"),
    }
    for name, (source, _) in faults.items():
        (tmp_path / name).write_text(source)
    result = compare(*SMALL, *(f"--backend={name}" for name in [*faults, "numpy"]))
    assert [record["status"] for record in result.records] == ["unavailable"] * 3 + ["ok"]
    assert all(message in result.stderr for _, message in faults.values())


@pytest.mark.parametrize("command", [("compare", *SMALL), ("sweep", "exp", "--dtype=bf16")])
def test_a_plugin_that_does_not_load_costs_no_earlier_results(cli, tmp_path, command):
    (tmp_path / "typo.py").write_text("def (")
    (tmp_path / "run.json").write_text("earlier")
    result = cli(*command, "--backend=typo.py", "--json=run.json")
    assert (result.returncode, "typo.py, line 1" in result.stderr) == (2, True)
    assert (tmp_path / "run.json").read_text() == "earlier"


def test_installed_plugins_that_are_broken_or_take_a_name(tmp_path):
    (tmp_path / "theirs-1.dist-info").mkdir()
    (tmp_path / "theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    (tmp_path / "theirs-1.dist-info/entry_points.txt").write_text(
        "[lowp_kernels.backends]\nnumpy = theirs:backend\n[lowp_kernels.ops]\nx = broken\n"
    )
    (tmp_path / "theirs.py").write_text("import lowp_kernels.plugin as p\nbackend = p.Backend('x')")
    (tmp_path / "broken.py").write_text("\n1 / 0")
    lowp = partial(run, *LOWP, cwd=tmp_path, check=False, PYTHONPATH=str(tmp_path), COLUMNS="300")
    listed = lowp("backends", "--backend", "numpy (theirs)", "--backend", "numpy").stdout
    assert "theirs.py, line 2: its name 'numpy' is taken by lowp_backends.numpy" in listed
    assert "broken.py, line 2: ZeroDivisionError" in lowp("cases", "--op", "softplus").stdout
