"""`define_op` with a scale, and with eager torch code as its reference."""

import shutil

import numpy as np
import pytest
import torch

import lowp_kernels as lk
from lowp_kernels.numbers.gradients import cotangent
from lowp_kernels.plugin import Backend, define_op
from tests.project.conftest import ROOT

SMALL = {"dtypes": ["float16"], "cases": [{"shape": (4, 64)}]}
CANCELLING = np.array([[1024.0, -1024, 1]], np.float16)


@pytest.mark.parametrize(
    ("scale", "low", "high"),
    [(None, 1024, 1024), (lambda x, axis: abs(x).sum(axis), 0.5, 0.5), ("sensitivity", 0.5, 2)],
)
@pytest.mark.parametrize("arrays", ["numpy", "torch"])
def test_scaled_ulp_is_in_the_spacing_at_the_scale(scale, low, high, arrays):
    define_op("total", **SMALL, scale=scale, arrays=arrays)(lambda x, axis=1: x.sum(axis))
    error = lk.ulp_error(np.zeros(1, np.float16), lk.reference("total", CANCELLING))
    assert (error.max_ulp, low <= error.scaled_ulp <= high) == (1024, True)


def test_a_scale_never_makes_an_error_larger():
    define_op("total", **SMALL, scale=lambda x: 0.0)(lambda x: x.sum(1))
    assert (
        lk.ulp_error(np.zeros(1, np.float16), lk.reference("total", CANCELLING)).scaled_ulp == 1024
    )


def test_a_scale_that_does_not_fit_is_named():
    define_op("total", **SMALL, scale=np.abs)(lambda x: x.sum(1))
    with pytest.raises(Exception, match="the scale of total failed"):
        lk.reference("total", CANCELLING)


def test_the_gradients_are_those_of_calculus_and_the_peer_is_the_eager_code():
    @define_op("gain", **SMALL, arrays="torch", grad=True)
    def gain(x, weight):
        return (x.float().square() * weight).to(x.dtype)

    x, weight = lk.case_input("gain/float16/4x64/normal/contiguous/threads=1")
    given = cotangent(0, torch.from_numpy(x)).double().numpy()
    due = given * 2 * x * weight, given * x * x
    rounded = tuple(y.astype(np.float16) for y in due)
    assert lk.ulp_error(rounded, lk.reference("gain", x, weight, grad=True)).misrounded == 0
    assert lk.ulp_error(lk.call("gain", x, weight, grad=True, backend="torch"), due).max_ulp < 0.51
    eager = gain(torch.from_numpy(x), torch.from_numpy(weight)).numpy()
    assert (lk.call("gain", x, weight, backend="torch") == eager).all()


@pytest.mark.parametrize(
    ("arrays", "words"), [("numpy", "no tensors"), ("torch", "autograd has no")]
)
def test_a_kernel_with_no_backward_pass_is_unsupported_there(arrays, words):
    define_op("twice", **SMALL, arrays="torch", grad=True)(lambda x: 2 * x)
    backend = Backend("mine", arrays=arrays)
    backend.kernel("twice", dtypes=["f16"])(lambda x: 2 * getattr(x, "detach", lambda: x)())
    assert (lk.call("twice", CANCELLING, backend=backend) == 2 * CANCELLING).all()
    with pytest.raises(lk.UnsupportedError, match=words):
        lk.call("twice", CANCELLING, grad=True, backend=backend)


@pytest.mark.parametrize("more", [[], ["--backend=torch"]])
@pytest.mark.sampled(2)
def test_compare_shows_the_peer_forward_and_backward(compare, more):
    only = ["--op=swiglu", "--input=normal"] if more else []
    result = compare("--backend", shutil.copy(ROOT / "examples/swiglu.py", "."), *more, *only)
    found = {(x["backend"], "grad=true" in x["case"]): x for x in result.records}
    assert len(found) == len(result.records) == 4
    assert list(found["torch", True]["results"]) == ["grad_gate", "grad_up"]
    for grad in (False, True):
        assert found["rounds-once", grad]["rms_ulp"] == pytest.approx(12**-0.5, abs=0.01)
        assert found["torch", grad]["rms_ulp"] > 0.35
    assert (result.returncode, result.stdout.count("1.00×") >= 2) == (0, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"grad": True}, 'needs arrays="torch"'),
        ({"scale": "sensitive"}, "Did you mean 'sensitivity'"),
        ({"arrays": "torch", "precision": "mpfr"}, "cannot hold"),
        ({"arrays": "torch", "grad": True}, "can be called 'grad'"),
    ],
)
def test_a_definition_that_cannot_work_says_why(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        define_op("step", **SMALL, **options)(lambda x, grad: x - grad)
