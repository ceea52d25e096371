import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lowp_kernels as lk
from tests import oracle
from tests.oracle import FLOATS, INTEGERS, REDUCTIONS, array
from tests.samples import POLICIES, hard_floats, hard_integers, matrices


def assert_right(expected, exact, limit):
    error = lk.ulp_error(expected, exact)
    assert (error.misrounded, error.special_mismatches) == (0, 0)
    assert error.max_ulp <= limit


@pytest.mark.parametrize("target", [*FLOATS, "uint8"])
@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS])
def test_casts_agree_with_gfloat_and_fractions(source, target):
    is_float = source in FLOATS
    x = hard_floats(source, target) if is_float else hard_integers(source)
    for policy in POLICIES:
        expected = (oracle.cast_floats if is_float else oracle.cast_integers)(x, target, **policy)
        limit = 0.5 if policy["rounding"] == "nearest_even" else math.nextafter(1, 0)
        assert_right(expected, lk.reference("cast", x, target, **policy), limit)


@pytest.mark.parametrize("op", REDUCTIONS)
@settings(max_examples=250)
@given(x=matrices(), dtype=st.sampled_from([None, None, None, *FLOATS]))
def test_reductions_agree_with_fractions_and_mpfr(op, x, dtype):
    expected = oracle.reduce_rows(op, x, dtype or x.dtype.name)
    assert_right(expected, lk.reference(op, x, axis=1, dtype=dtype), 0.5)


@pytest.mark.parametrize("op", REDUCTIONS)
@settings(max_examples=200)
@given(x=matrices(), steps=st.integers(0, 3))
def test_error_figures_agree_with_fractions(op, x, steps):
    dtype, row = x.dtype.name, oracle.wide(x[0]).tolist()
    right = oracle.reduce_rows(op, x[:1], dtype)
    result = (right.view(f"u{right.itemsize}") + steps).view(dtype)
    error = lk.ulp_error(result, lk.reference(op, x[:1], axis=1))
    got, due = oracle.wide(result)[0], oracle.wide(right)[0]
    if not (math.isfinite(got) and math.isfinite(due)):
        same = got == due or (math.isnan(got) and math.isnan(due))
        assert (error.max_ulp, error.special_mismatches) == ((0, 0) if same else (math.inf, 1))
        return
    value, scale = oracle.reduce_row(op, row), oracle.reduce_row(op, [abs(v) for v in row])
    distance = abs(Fraction(got) - value)
    assert error.max_ulp == pytest.approx(distance / oracle.spacing(value, dtype), abs=1e-6)
    assert error.scaled_ulp == pytest.approx(distance / oracle.spacing(scale, dtype), abs=1e-6)
    assert error.misrounded == (steps != 0)


def test_a_tie_rounded_the_wrong_way_is_misrounded():
    error = lk.ulp_error(array([1, 258], "bfloat16"), np.array([1.0, 257.0]))
    assert (error.max_ulp, error.misrounded, error.worst_index) == (0.5, 1, (1,))


def test_spacing_is_taken_at_the_exact_value():
    assert lk.ulp_error(array(2, "float16"), 2 - 2.0**-10).max_ulp == 1
    assert lk.ulp_error(array(2 - 2.0**-10, "float16"), 2.0).max_ulp == 0.5
    assert lk.ulp_error(array(2.0**-22, "float16"), 0.0).max_ulp == 4


def test_uint8_is_clamped_first():
    error = lk.ulp_error(np.uint8([255, 0, 92]), np.array([278.5, -23.5, 90.25]))
    assert (error.max_ulp, error.misrounded) == (1.75, 1)


def test_the_sign_of_zero_counts_for_casts_only():
    zero = np.float32([0.0])
    assert lk.ulp_error(-zero, lk.reference("cast", zero, "float32")).misrounded == 1
    assert lk.ulp_error(-zero, lk.reference("sum", zero, ())).misrounded == 0


def test_a_due_overflow_value_scores_zero():
    exact = lk.reference("cast", np.float32([500]), "float8_e4m3fn", saturate=True)
    assert lk.ulp_error(array([448], "float8_e4m3fn"), exact).max_ulp == 0
    assert lk.ulp_error(array([416], "float8_e4m3fn"), exact).max_ulp == 84 / 32
    assert lk.ulp_error(array([np.nan], "float8_e4m3fn"), exact).special_mismatches == 1


def test_the_worst_element_is_found_in_a_large_result():
    result = np.ones((300, 400), np.float32)
    result[250, 7], result[3, 3] = 1 + 2.0**-20, 1 + 2.0**-22
    error = lk.ulp_error(result, np.ones((300, 400)))
    assert (error.max_ulp, error.misrounded, error.worst_index) == (8, 2, (250, 7))


def test_an_empty_result_has_no_error():
    error = lk.ulp_error(np.ones(0, "f2"), lk.reference("sum", np.ones((0, 3), "f2"), 1))
    assert (error.max_ulp, error.misrounded, error.worst_index) == (0, 0, None)


def test_a_result_that_does_not_fit_its_reference_is_refused():
    exact = lk.reference("sum", np.ones((2, 3), "f2"), 0)
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        lk.ulp_error(np.ones(2, "f2"), exact)
    with pytest.raises(TypeError, match=r"float32.*float16"):
        lk.ulp_error(np.ones(3, "f4"), exact)


def test_a_due_nan_hides_no_other_error():
    error = lk.ulp_error(np.float16([np.nan, 1, 3]), np.array([np.nan, 1, 2]))
    assert (error.max_ulp, error.scaled_ulp, error.worst_index) == (512, 512, (2,))
