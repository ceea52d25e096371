import subprocess
import sys

import numpy as np
import pytest
import torch

import lowp_kernels as lk

X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    "dtype", ["float16", "HALF", " fp16", "torch.float16", np.float16, torch.half]
)
def test_spellings_of_a_format(dtype):
    assert lk.cast(X, dtype).dtype == np.float16


@pytest.mark.parametrize("axis", [1, -1, (1,), [1], np.int64(1)])
def test_spellings_of_an_axis(axis):
    assert lk.sum(X, axis).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: lk.cast(X, "bfloat61"), ValueError, "dtype.*Choose from bfloat16, float16"),
        (lambda: lk.cast(X, "int32"), TypeError, "dtype must be one of.*uint8"),
        (lambda: lk.cast(X, None), TypeError, "dtype"),
        (lambda: lk.cast(X, "f16", rounding="up"), ValueError, "rounding.*toward_zero"),
        (lambda: lk.cast(X, "f16", saturate="yes"), TypeError, "saturate"),
        (lambda: lk.sum(X, 2), ValueError, "axis must be from -2 to 1"),
        (lambda: lk.sum(X, (0, -2)), ValueError, "axis.*once"),
        (lambda: lk.sum(X, 1.0), TypeError, "axis"),
        (lambda: lk.sum(X, True), TypeError, "axis"),
        (lambda: lk.sum(X, dtype="uint8"), TypeError, "dtype"),
        (lambda: lk.sum(X, keepdims=None), TypeError, "keepdims"),
        (lambda: lk.sum(X.astype(int)), TypeError, "x in sum must be one of.*not int64"),
        (lambda: lk.sum("abc"), TypeError, "x in sum"),
        (lambda: lk.sum([[1.0], [1.0, 2.0]]), TypeError, "x must be an array"),
        (lambda: lk.sum(np.ma.array(X)), TypeError, "masked"),
        (lambda: lk.sum(torch.eye(2).to_sparse()), TypeError, "dense"),
        (lambda: lk.sum(torch.ones(2, device="meta")), ValueError, "meta"),
        (lambda: lk.sum(X, backend="nunpy"), ValueError, "Did you mean 'numpy'"),
        (lambda: lk.sum(X, backend=3), TypeError, "backend"),
        (lambda: lk.sum(X, accuracy="exakt"), ValueError, "Did you mean 'exact'"),
        (lambda: lk.sum(X, backend="torch", accuracy="fast"), ValueError, "does not promise"),
        (lambda: lk.reference("summ", X), ValueError, "Did you mean 'sum'"),
        (lambda: lk.reference("sum", X, axes=0), TypeError, "Did you mean 'axis'"),
        (lambda: lk.set_num_threads(0), ValueError, "threads"),
        (lambda: lk.set_num_threads(1.5), TypeError, "threads"),
        (lambda: lk.set_default_backends("cpp"), TypeError, "list"),
    ],
)
def test_a_bad_argument_is_named(call, kind, message):
    lk.sum(X, 1)  # A cached plan for a value that compares equal must not let it through.
    with pytest.raises(kind, match=message):
        call()


def test_the_import_is_light():
    code = "import sys, lowp_kernels; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {
        "torch",
        "pandas",
        "asv",
        "cupy",
        "plotly",
        "lowp_backends.cpp",
        "lowp_backends.numpy",
    }


def test_interpolate_takes_torchs_own_spelling():
    x = np.array([[[1, 2]]], "f4")
    for array in ({"input": x}, {"x": x}):
        assert lk.interpolate(**array, size=4, antialias=None).tolist() == [[[1, 1, 2, 2]]]
    with pytest.raises(TypeError, match="one array"):
        lk.interpolate(x, input=x, size=4)
