"""A user's op may have the name of one of ours. A kernel serves only the op that it is for."""

import json

import numpy as np
import pytest

import lowp_kernels as lk
from lowp_kernels.plugin import BUILT_IN, Backend, define_op
from tests.harness.conftest import LOWP
from tests.project.conftest import run

X = np.float32([[1, 2, 3]])


@pytest.mark.parametrize("name", ["softmax", "gelu", "rms_norm", "attention", "sum", "cast"])
def test_the_name_means_the_programs_op_and_our_function_stays(name):
    ours = lk.softmax(X), lk.gelu(X), lk.rms_norm(X, 3), lk.expm1(X)
    define_op(name, dtypes=["float32"], cases=[{"shape": 3}])(lambda x, gain=2.0: x * gain)
    backend = Backend("mine")
    backend.kernel(name, dtypes=["float32"])(lambda x, *, gain: x * np.float32(gain))
    lk.assert_ulp(3 * X, lk.reference(name, X, gain=3))
    assert lk.call(name, X, backend=backend).tolist() == [[2, 4, 6]]
    with pytest.raises(lk.UnsupportedError, match=f"no {name} kernel"):
        lk.call(name, X, backend="numpy")
    assert all(
        map(np.array_equal, ours, (lk.softmax(X), lk.gelu(X), lk.rms_norm(X, 3), lk.expm1(X)))
    )


def test_a_kernel_for_a_built_in_op_serves_it_whatever_its_name_means():
    define_op("sum", dtypes=["float32"], cases=[{"shape": 3}])(lambda x: 2 * x)
    backend = Backend("mine")
    backend.kernel(BUILT_IN["sum"], dtypes=["float32"])(lambda x: x.max())
    assert lk.sum(X, backend=backend) == 3
    with pytest.raises(lk.UnsupportedError, match="no sum kernel"):
        lk.call("sum", X, backend=backend)


DOUBLING = """
import numpy as np
import lowp_kernels as lk
from lowp_kernels.plugin import Backend, define_op

define_op("NAME", dtypes=["float16"], cases=[{"shape": (9, 7)}])(lambda x: 2 * x)
backend = Backend("doubling")

@backend.kernel("NAME", dtypes=["float16"], exact=True)
def double(x):
    # Our backends first load here, after the name is taken.
    return lk.cast(lk.sum(np.stack([x, x]), 0, dtype="float32"), "float16")
"""


@pytest.mark.parametrize("name", ["sum", "cast"])
def test_compare_measures_the_programs_op_and_its_kernel_may_call_ours(name, tmp_path):
    (tmp_path / "mine.py").write_text(DOUBLING.replace("NAME", name))
    flags = f"--op={name}", "--input=normal", "--backend=mine.py", "--backend=numpy"
    run(*LOWP, "compare", *flags, "--json", "out.json", cwd=tmp_path)
    records = json.loads((tmp_path / "out.json").read_text())["records"]
    assert {(x["backend"], x["status"], x.get("misrounded")) for x in records} == {
        ("doubling", "ok", 0),
        ("numpy", "unsupported", None),
    }
