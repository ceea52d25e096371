"""What the `lowp` fixture makes of a result when the test gives no bound."""

from unittest import mock

import numpy as np
import pytest
import torch

import lowp_kernels as lk
from lowp_kernels.integrations.pytest_fixture import Recorder

A, B = np.random.default_rng(0).normal(size=(2, 96, 96))
FORMATS = "float32", "float16", "bfloat16"


def call_once(function, *args, **kwargs):
    return function(*args, **kwargs)


@pytest.fixture
def judge():
    """The fixture, with no timing and nothing recorded in this run."""
    return Recorder(mock.MagicMock(nodeid="test"), mock.Mock(side_effect=call_once), [])


def product(a, b):
    return (a.astype("f4") @ b.astype("f4")).astype(a.dtype)


def with_element(y, index, value):
    y[index] = value
    return y


@pytest.mark.parametrize("dtype", [*FORMATS, "float8_e5m2"])
@pytest.mark.parametrize("scales", [1, np.logspace(-2, 2, 96)[:, None]], ids=["even", "uneven"])
def test_a_matmul_passes_though_its_terms_cancel(judge, dtype, scales):
    a, b = (A * scales).astype(dtype), B.astype(dtype)
    judge(product, a, b, exact=a.astype(float) @ b.astype(float))


def test_steps_in_a_narrower_format_pass(judge):
    a, b = A.astype("f4"), B.astype("f4")
    exact = a.astype(float) @ b.astype(float)
    judge(lambda a, b: product(a.astype("bfloat16"), b).astype("f4"), a, b, exact=exact)


@pytest.mark.parametrize("library", [np.asarray, torch.tensor])
@pytest.mark.parametrize("dtype", FORMATS[:2])
def test_a_sum_that_cancels_altogether_passes(judge, dtype, library):
    x = (A - A.mean()).astype(dtype)
    judge(lambda x: x.sum(0).sum(), library(x), exact=x.astype(float).sum())


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_residual_passes_though_it_is_all_rounding(judge, dtype):
    def residual(x):
        return (x - x.astype("f4").mean(1, keepdims=True)).astype(x.dtype).sum(1)

    judge(residual, A.astype(dtype), exact=np.zeros(len(A)))


def test_a_reference_knows_what_cancelled_where_the_inputs_are_hidden(judge):
    x = (A - A.mean()).astype("f4")
    judge(lambda: x.sum(), exact=lk.reference("sum", x))


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize(
    "spoil",
    [
        np.zeros_like,
        np.transpose,
        lambda y: y * y.dtype.type(1.1),
        lambda y: with_element(y, -1, 0),
        lambda y: with_element(y, (3, 5), 100),
        lambda y: with_element(y, (3, 5), np.nan),
        lambda y: np.random.default_rng().permutation(y),
    ],
    ids=["zeros", "transposed", "gain", "last row", "one element", "NaN", "garbage"],
)
def test_a_plainly_wrong_result_fails(judge, dtype, spoil):
    a, b = A.astype(dtype), B.astype(dtype)
    with pytest.raises(AssertionError, match="plainly wrong"):
        judge(lambda a, b: spoil(product(a, b)), a, b, exact=a.astype(float) @ b.astype(float))


def test_wrong_indices_fail(judge):
    with pytest.raises(AssertionError, match="100% of its elements are wrong"):
        judge(lambda x: x.argmin(0), A, exact=A.argmax(0))
