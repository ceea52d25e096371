import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lowp_kernels as lk
from lowp_kernels.cases.case import Case
from lowp_kernels.cases.inputs import make_input
from lowp_kernels.cases.kinds import KINDS
from tests import oracle
from tests.oracle import FLOATS, REDUCTIONS, array, assert_same
from tests.samples import matrices

SEVEN_TENTHS = float(np.float32(0.7))
TRAPS = {
    "bfloat16 accumulator": ("sum", "bfloat16", np.ones(1000), None, 1000),
    "float16 accumulator": ("sum", "float16", np.ones((3000, 2)), 0, [3000] * 2),
    "drifting mean": ("mean", "float32", np.full((2**20, 2), 0.7), 0, [SEVEN_TENTHS] * 2),
    "drifting norm": ("norm", "float32", np.full(2**20, 0.7), None, 716.79998779296875),
    "split by threads": ("sum", "bfloat16", [256, 1, *[0] * 2**18, -256], None, 1),
    "partial sums overflow": ("sum", "float16", [4] * 32768 + [-4] * 32768, None, 0),
    "cancellation": ("sum", "bfloat16", [2.0**100, 1, -(2.0**100)], None, 1),
    "tie broken far below": ("sum", "bfloat16", [256, 1, 2.0**-100], None, 258),
    "squares overflow": ("norm", "float32", [3 * 2.0**70, 4 * 2.0**70], None, 5 * 2.0**70),
    "float64 sum overflows": ("mean", "float64", [1.5 * 2.0**1023] * 3, None, 1.5 * 2.0**1023),
    "float64 squares vanish": ("norm", "float64", [3 * 5e-324, 4 * 5e-324], None, 5 * 5e-324),
    "negative zeros": ("sum", "float32", [-0.0, -0.0], None, 0.0),
    "underflow keeps its sign": ("mean", "float16", [-(2.0**-24), 0, 0], None, -0.0),
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("trap", TRAPS)
def test_known_traps(exact_backend, trap, threads):
    op, dtype, values, axis, expected = TRAPS[trap]
    lk.set_num_threads(threads)
    got = getattr(lk, op)(array(values, dtype), axis, backend=exact_backend)
    assert_same(got, array(expected, dtype))


@pytest.mark.parametrize("op", REDUCTIONS)
@settings(max_examples=150)
@given(x=matrices(), dtype=st.sampled_from([None, None, None, *FLOATS]))
def test_agrees_with_fractions(exact_backend, op, x, dtype):
    expected = oracle.reduce_rows(op, x, dtype or x.dtype.name)
    assert_same(getattr(lk, op)(x, 1, dtype=dtype, backend=exact_backend), expected)
    assert_same(getattr(lk, op)(x.T.copy(), 0, dtype=dtype, backend=exact_backend), expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.heavy
@pytest.mark.sampled(3)
def test_every_kind_of_input_on_every_walk(compiled, dtype, kind):
    """Long rows, columns, interleaved channels and short rows, shared among threads."""
    for shape, op in [
        ((270001,), "sum"),  # A second thread needs 2^18 bytes.
        ((3, 30011), "mean"),
        ((150, 700), "sum"),
        ((900, 5), "norm"),
    ]:
        x = make_input(Case.create(op, dtype, shape, {"axis": -1}, kind), 0)[0]
        exact = lk.reference(op, x, axis=-1)
        expected = getattr(lk, op)(x, -1, backend="numpy")
        assert lk.ulp_error(expected, exact).misrounded == 0
        for threads, order in itertools.product([1, 3], "CF"):
            lk.set_num_threads(threads)
            assert_same(getattr(lk, op)(x.copy(order), -1, backend=compiled), expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(2**19 + 5,), (20000, 19), (9000, 131), (70, 2100), (80000, 6)])
@pytest.mark.heavy
def test_large_sums_that_cancel_over_the_whole_range(compiled, dtype, shape):
    rng = np.random.default_rng(2)
    half = array(np.ldexp(rng.uniform(-2, 2, shape), rng.integers(-130, 127, shape)), dtype)
    rest = array(rng.standard_normal((1, *shape[1:])), dtype)
    x = rng.permutation(np.concatenate([half, rest, -half]))
    for threads in (1, 2, 7):
        lk.set_num_threads(threads)
        assert_same(lk.sum(x, 0, backend=compiled), rest[0])


@settings(max_examples=200)
@given(data=st.data())
def test_any_axes_and_strides(exact_backend, data):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 5, 17, 40, 300]), min_size=1, max_size=4))
    shape = shape if math.prod(shape) < 400_000 else shape[:2]
    rng = np.random.default_rng(0)
    x = rng.integers(-9, 10, shape).astype(data.draw(st.sampled_from(["bfloat16", "f4", "f8"])))
    x = x[tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 1, -1, 2]))) for _ in shape)]
    if data.draw(st.integers(0, 4)) == 0:
        x = np.broadcast_to(x, (3, *x.shape))
    x = x.transpose(data.draw(st.permutations(range(x.ndim))))
    axis = tuple(data.draw(st.sets(st.integers(0, x.ndim - 1))))
    keepdims = data.draw(st.booleans())
    lk.set_num_threads(data.draw(st.sampled_from([1, 4])))
    got = lk.sum(x, axis, keepdims=keepdims, dtype="float64", backend=exact_backend)
    assert_same(got, oracle.wide(x).sum(axis, keepdims=keepdims))


@pytest.mark.parametrize("op", REDUCTIONS)
@given(x=matrices().filter(lambda x: x.dtype == np.float64))
def test_fast_float64_keeps_its_bound(cpp, op, x):
    for view, axis in ((x, 1), (x.T.copy(), 0)):
        got = getattr(lk, op)(view, axis, backend=cpp, accuracy="fast")
        assert lk.ulp_error(got, lk.reference(op, view, axis)).scaled_ulp <= 4


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("op", REDUCTIONS)
def test_fast_float64_keeps_its_bound_on_long_sums(cpp, op, kind):
    x = make_input(Case.create(op, "float64", (20, 1500), {"axis": 1}, kind), 0)[0]
    assert lk.load_backend(cpp)._kernels[op, "float64", "fast"].promise == {"scaled_ulp": 4}
    exact = lk.reference(op, x, 1)
    for order in "CF":
        got = getattr(lk, op)(x.copy(order), 1, backend=cpp, accuracy="fast")
        assert lk.ulp_error(got, exact).scaled_ulp <= 4
