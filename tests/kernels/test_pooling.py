import numpy as np
import pytest
import torch

import lowp_kernels as lk
from tests import oracle, resampling
from tests.oracle import array, assert_same


def test_windows_are_not_placed_in_bfloat16(exact_backend):
    x, samples = np.zeros((1, 1, 2, 540), "bfloat16"), np.full((1, 1, 2), 0.5, "bfloat16")
    _, indices = lk.fractional_max_pool2d(
        x, 2, (1, 300), samples, return_indices=True, backend=exact_backend
    )
    assert (indices.dtype, indices[0, 0, 0, [24, 298]].tolist()) == (np.int64, [44, 537])


@pytest.mark.parametrize("dtype", resampling.FORMATS)
@pytest.mark.parametrize("kind", ["normal", "ties", "edges"])
def test_agrees_with_torch_in_float64(exact_backend, dtype, kind):
    rng = np.random.default_rng(0)
    x, samples = resampling.data(rng, (2, 3, 23, 301), dtype, kind), rng.random((2, 3, 2))
    values, indices = torch.nn.functional.fractional_max_pool2d(
        torch.tensor(oracle.wide(x)), (3, 2), (9, 140), None, True, torch.tensor(samples)
    )
    expected, arguments = array(values.numpy(), dtype), ((3, 2), (9, 140), samples)
    assert lk.ulp_error(expected, lk.reference("fractional_max_pool2d", x, *arguments)).max_ulp == 0
    for view in (x, x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)):
        got = lk.fractional_max_pool2d(view, *arguments, return_indices=True, backend=exact_backend)
        assert_same(got[0], expected)
        assert_same(got[1], indices.numpy())
        assert got[0].flags.c_contiguous == (view is x)


@pytest.mark.parametrize(
    ("row", "winner"),
    [([np.inf, np.nan, np.nan], 1), ([-0.0, 0.0, -1], 0), ([-np.inf] * 3, 0), ([-2, -1, -1], 1)],
)
def test_nan_wins_and_then_the_first(exact_backend, row, winner):
    x = torch.tensor([[[row]]], dtype=torch.float16)
    value, index = lk.fractional_max_pool2d(
        x, (1, 3), 1, torch.zeros(1, 1, 2), return_indices=True, backend=exact_backend
    )
    assert index.item() == winner
    assert_same(value.numpy().ravel(), array([row[winner]], "float16"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((2, 4, 0.5), "output_size .* must not pass"),
        ((0, 2, 0.5), "kernel_size"),
        ((2, 2, 1.0), "samples must be at least 0"),
        ((2, 2, np.nan), "samples must be at least 0"),
        ((2, 2, np.zeros((1, 1, 2))), r"samples must be numbers of shape \(1, 2, 2\)"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        lk.fractional_max_pool2d(np.ones((1, 2, 4, 4)), *arguments)
