"""Large results are judged after fewer runs, and kept in fewer bits. No verdict may suffer."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import lowp_kernels as lk
from tests.checking.test_check import draw, judged, softmax

X, Y = draw(520, 520), draw(520, 520, seed=1)


def counted(function, calls):
    return lambda *operands: calls.append(operands[0].dtype) or function(*operands)


def difference(x, y):
    return (x.float() * 0.7 - y.float() * 0.3).to(x.dtype)


@pytest.mark.parametrize(
    ("kernel", "runs"),
    [(difference, 1), (lambda x, y: x * 0.7 - y * 0.3, 3)],
    ids=["once", "thrice"],
)
def test_a_kernel_passes_on_few_moved_runs_however_often_it_rounds(kernel, runs):
    calls = []
    lk.check(kernel, counted(difference, calls), (X, Y))
    assert [x for x in calls if x != X.dtype] == [torch.float64, *[torch.float32] * runs]


def test_a_wrong_row_fails_on_three_moved_runs():
    def kernel(x, weight):
        result = F.layer_norm(x, [520], weight)
        result[77] *= 1.5
        return result

    calls = []
    reference = counted(lambda x, weight: F.layer_norm(x, [520], weight), calls)
    check = judged(kernel, reference, (X, Y[0]), grad=True)
    assert (check.results["result"].worst_index[0], calls.count(torch.float32)) == (77, 3)


@pytest.mark.parametrize("reference", [softmax, F.gelu, lambda x: x @ Y])
def test_the_figures_of_one_run_are_near_those_of_a_part_with_all_runs(reference):
    whole, part = (lk.check(reference, reference, x).results["result"] for x in (X, X[:100]))
    assert whole.error.rms == pytest.approx(part.error.rms, rel=0.35)
    assert whole.sensitivity == pytest.approx(part.sensitivity, rel=0.5)


def test_small_elements_are_not_excused_by_the_noise_of_large_ones():
    def kernel(x):
        return F.threshold(softmax(x), 1e-7, 0)

    assert judged(kernel, softmax, 2 * X).results["result"].fault == "tail"


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_values_whose_squares_leave_float32_are_judged(scale):
    x, y = X * scale, Y * scale
    assert judged(lambda x, y: x * 0.7 - y * 0.3, difference, (x, y)).passed
    assert judged(lambda x, y: difference(x, y) * 1.02, difference, (x, y)).status == "failed"


def test_a_reference_that_works_in_place_on_its_float32_copy_has_its_usual_noise():
    def reference(x):
        return (x.float().mul_(3) + x).to(x.dtype)

    assert lk.check(lambda x: 4 * x, reference, X).results["result"].sensitivity < 0.005


def test_numpy_arrays_may_be_large_too():
    x = X.float().numpy().astype(np.float16)
    assert lk.check(np.tanh, np.tanh, x).passed
    assert judged(lambda x: np.tanh(x) * np.float16(1.002), np.tanh, x).status == "failed"
