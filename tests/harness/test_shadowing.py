"""A program may be older than one of our ops, and have an op of that name."""

import json

import numpy as np
import pytest

import lowp_kernels as lk
from lowp_kernels.plugin import Backend, define_op
from tests.harness.conftest import LOWP
from tests.project.conftest import ROOT, run

X = np.float32([[1, 2, 3]])


@pytest.mark.parametrize("name", ["softmax", "gelu", "rms_norm", "attention", "expm1"])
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


def test_our_kernels_are_not_measured_against_the_programs_op(tmp_path):
    backends = "--backend", ROOT / "examples/layer_norm.py", "--backend", "numpy"
    run(*LOWP, "compare", "--op", "layer_norm", *backends, "--json", "out.json", cwd=tmp_path)
    records = json.loads((tmp_path / "out.json").read_text())["records"]
    assert {(x["backend"], x["status"]) for x in records} == {
        ("one-pass", "ok"),
        ("numpy", "unsupported"),
    }
