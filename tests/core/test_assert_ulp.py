import numpy as np
import pytest
import torch

import lowp_kernels as lk

EXACT = np.array([[1, 1000.25], [3, 0]])


def test_a_failure_shows_the_worst_element():
    with pytest.raises(AssertionError) as failure:
        lk.assert_ulp(torch.tensor([[1, 1002], [3, 0]]).half(), EXACT, 2)
    assert str(failure.value).splitlines() == [
        "max_ulp is 3.50, above 2",
        "1 of 4 float16 elements are misrounded, with 0 special mismatches. "
        "The worst is at [0, 1]:",
        "  exact    1000.25",
        "  rounded  1000.0",
        "  got      1002.0, which is 3.50 ULP from exact",
    ]


def test_with_no_bound_even_a_tie_must_go_to_even():
    lk.assert_ulp(np.float16([[1, 1000], [3, 0]]), EXACT)
    odd = np.float16([[1, 1000.5], [3, 0]])
    lk.assert_ulp(odd, EXACT, 0.5)
    with pytest.raises(AssertionError, match="not correctly rounded"):
        lk.assert_ulp(odd, EXACT)


def test_a_scaled_bound_forgives_cancellation_but_no_nan():
    exact = lk.reference("sum", np.float16([2048, 1, -2048]))
    lk.assert_ulp(np.float16(0), exact, scaled_ulp=0.25)
    with pytest.raises(AssertionError, match="scaled_ulp is inf"):
        lk.assert_ulp(np.float16(np.nan), exact, scaled_ulp=1e9)
    with pytest.raises(ValueError, match="max_ulp must be"):
        lk.assert_ulp(np.float16(0), exact, float("nan"))


@pytest.mark.parametrize("function", [lk.assert_ulp, lk.ulp_error])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_an_exact_value_that_is_no_wider_than_the_result_gets_a_warning(function, dtype, recwarn):
    y = lk.cast(np.arange(9.0) / 7, dtype)
    function(y, y.astype(np.float64))
    assert not recwarn
    function(y, y)
    (warning,) = recwarn
    assert ("lk.check" in str(warning.message), warning.filename) == (True, __file__)
