"""What the elementwise ops take, and in what form they answer."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import lowp_kernels as lk
from tests.math_oracle import BINARY, UNARY, rounded
from tests.oracle import array, assert_same

X = np.ones((2, 3), np.float32)
LONG = np.broadcast_to(np.float32(1), (1, 10**7))


def scattered(rng, shape, dtype):
    """With its axes in any order, some reversed and some with gaps."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 2, -1], len(shape))
    whole = rng.standard_normal([shape[axis] * abs(steps[axis]) for axis in order]).astype(dtype)
    return whole.transpose(np.argsort(order))[(*(slice(None, None, s) for s in steps), ...)]


@given(
    shapes=mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=9, max_dims=4),
    dtype=st.sampled_from(["float32", "float16", "bfloat16", "float8_e5m2"]),
    op=st.sampled_from(["subtract", "atan2", "tanh"]),
    seed=st.integers(0, 99),
)
def test_any_shapes_and_strides(every_exact_backend, shapes, dtype, op, seed):
    rng = np.random.default_rng(seed)
    operands = [scattered(rng, s, dtype) for s in shapes.input_shapes[: 1 + (op in BINARY)]]
    whole = np.broadcast_arrays(*operands)
    expected = rounded(op, *(x.ravel() for x in whole)).reshape(whole[0].shape)
    for backend in every_exact_backend():
        assert_same(getattr(lk, op)(*operands, backend=backend), expected)


@pytest.mark.parametrize("second", [(), (1301,), (211, 1), (211, 1301)])
def test_large_broadcasts_on_several_threads(exact_backend, second):
    rng = np.random.default_rng(0)
    x, y = np.float32(rng.standard_normal((211, 1301))), np.float32(rng.standard_normal(second))
    lk.set_num_threads(3)
    assert_same(lk.subtract(x, y, backend=exact_backend), x - y)
    assert_same(lk.divide(y, x[::-1], backend=exact_backend), y / x[::-1])


def test_channels_last_stays_channels_last(exact_backend):
    x = torch.rand(2, 3, 4, 5).to(torch.bfloat16, memory_format=torch.channels_last)
    bias, options = torch.rand(3, 1, 1).bfloat16(), {"backend": exact_backend}
    for result in (
        lk.exp(x, **options),
        lk.add(x, bias, **options),
        lk.add(bias, x, **options),
        lk.multiply(2, x, **options),
    ):
        assert (result.dtype, result.stride()) == (x.dtype, x.stride())


def test_an_expanded_input_gives_a_contiguous_result(exact_backend):
    x, options = torch.ones(3).expand(400, 3), {"backend": exact_backend}
    results = lk.exp(x, **options), lk.add(x, 1, **options), lk.cast(x, "bf16", **options)
    assert [result.stride() for result in results] == [(3, 1)] * 3


@pytest.mark.parametrize("number", [0.1, 3, True, -0.0, 1e-9, 1e9, 2**70, float("nan")])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_python_number_works_as_in_numpy(dtype, number):
    x = array([0.5, -3, 1000], dtype)
    with np.errstate(all="ignore"):
        assert_same(lk.multiply(x, number), x * number)
        assert_same(lk.divide(number, x), number / x)
        assert_same(lk.multiply(torch.from_numpy(x), number).numpy(), x * number)


def test_a_python_number_is_rounded_once():
    zero = array(0, "bfloat16")
    assert lk.add(zero, 2 + 2**-7 + 2**-35) == 2.015625
    assert lk.add(zero, 2**70 + 2**62 + 1) == 2.0**70 + 2.0**63


def test_no_axes_give_a_scalar(exact_backend):
    one = np.float32(1)
    assert type(lk.log(one, backend=exact_backend)) is np.float32
    assert type(lk.add(one, 2, backend=exact_backend)) is np.float32
    assert (repr(lk.sqrt(4)), repr(lk.add(1, 0.5))) == ("np.float64(2.0)", "np.float64(1.5)")


def test_a_tensor_beside_an_array_gives_a_tensor():
    assert torch.equal(lk.add(X, torch.ones(3)), torch.full((2, 3), 2.0))
    assert_same(lk.add(X.astype(">f4"), X), X + X)


@pytest.mark.filterwarnings("error")
def test_a_domain_error_is_no_exception(exact_backend):
    x = np.float32([-1, 0])
    with np.errstate(all="raise"):
        assert_same(lk.log(x, backend=exact_backend), np.float32([np.nan, -np.inf]))
        assert_same(lk.divide(x, 0, backend=exact_backend), np.float32([-np.inf, np.nan]))


def test_flush_to_zero_left_on_changes_nothing(exact_backend):
    x = np.float32([-100, 2.0**-140])
    expected = [rounded(op, x) for op in ("exp", "sin")] + [rounded("add", x, x)]
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor has no flush-to-zero mode")
    try:
        got = [function(x, backend=exact_backend) for function in (lk.exp, lk.sin)]
        got.append(lk.add(x, x, backend=exact_backend))
        misrounded = lk.ulp_error(expected[0], lk.reference("exp", x)).misrounded
    finally:
        torch.set_flush_denormal(False)
    assert_same(got, expected)
    assert misrounded == 0


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: lk.add(X, X.T), ValueError, r"x of shape \(2, 3\) and y of shape \(3, 2\)"),
        (lambda: lk.atan2(X, X.T), ValueError, r"y of shape \(2, 3\) and x of shape \(3, 2\)"),
        (lambda: lk.add(X, np.float64(1)), TypeError, "x is float32 and y is float64"),
        (
            lambda: lk.add(torch.ones(1), torch.ones(1).half()),
            TypeError,
            "float32 and y is float16",
        ),
        (lambda: lk.add(X, [1, 2, 3]), TypeError, "y in add must be one of.*not int64"),
        (lambda: lk.add(X, 1j), TypeError, "y in add"),
        (lambda: lk.add(X, None), TypeError, "y in add"),
        (lambda: lk.exp(np.arange(3)), TypeError, "x in exp"),
        (lambda: lk.add(torch.ones(3, requires_grad=True), None), TypeError, "y in add"),
        (lambda: lk.add(LONG, LONG.T), ValueError, "memory"),
        (lambda: lk.exp(np.ones(2), backend="cpp"), lk.UnsupportedError, "float64"),
        (lambda: lk.reference("add", X), TypeError, "add takes x and y"),
        (lambda: lk.reference("exp", X, X), TypeError, "exp takes x"),
        (lambda: lk.add(np.ones((1,) * 33, "f4"), X), ValueError, "32 axes"),
        (lambda: lk.reference("exp", X, axis=0), TypeError, "no option 'axis'"),
    ],
)
def test_a_bad_operand_is_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


@pytest.mark.parametrize("peer", ["torch", "numpy-native"])
@pytest.mark.parametrize("op", [*UNARY, *BINARY])
def test_the_peers_compute_the_same_op(peer, op):
    x = np.random.default_rng(0).random((5, 7))
    operands = (x, x[0] - 0.5) if op in BINARY else (x,)
    got = getattr(lk, op)(*operands, backend=peer)
    np.testing.assert_allclose(got, getattr(lk, op)(*operands), rtol=1e-12)


def test_numpy_native_has_the_faults_of_numpy():
    assert lk.sum(np.ones(1000, "bfloat16"), backend="numpy-native") == 256
    assert lk.sum(np.ones((3000, 2), np.float16), 0, backend="numpy-native")[0] == 2048
    assert np.isnan(lk.cast(np.float32([500]), "e4m3", backend="numpy-native")[0])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_numpy_as_a_peer_multiplies_in_float32(dtype):
    a = np.ones((2, 4096), dtype)
    got = lk.matmul(a, a.T, backend="numpy-native")
    assert (got.dtype, got.tolist()) == (a.dtype, [[4096, 4096]] * 2)
