"""A suite for `--lowp-tolerances` to examine. A comment names each line that a test looks up."""

import inspect
import random
import unittest
from functools import partial
from unittest import mock

import helpers
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import allclose
from torch.testing import assert_close as same

import lowp_kernels as lk

X = torch.linspace(1, 2, 64).reshape(8, 8)
Y = X.clone()
A, B = X.numpy().copy(), X.numpy().copy()
roughly = partial(same, rtol=0.1, atol=0)


def test_each_way_to_compare():
    roughly(X, Y)  # tenth: alias
    assert allclose(X, Y, rtol=0.1)  # tenth: imported
    assert X.allclose(other=Y, rtol=0.1)  # tenth: method
    assert torch.isclose(X, Y, rtol=0.1).all()  # tenth: isclose
    assert np.allclose(A, B, rtol=0.1)  # tenth: numpy
    assert_allclose(desired=B, rtol=0.1, actual=A)  # tenth: keywords
    assert_allclose([1.0, 2.0], [1, 2], rtol=0.1)  # tenth: lists
    roughly({"y": (X, 1)}, {"y": (Y, 1)})  # tenth: trees
    roughly(X * 1j, Y * 1j)  # tenth: complex
    assert pytest.approx(1.5, rel=0.1) == 1.5  # tenth: approx
    helpers.assert_close_nested(X, Y)  # tenth: nested
    helpers.assert_matmul_matches(X, -Y)  # tenth: runs a kernel
    with torch.device("cpu"), torch.inference_mode():
        assert torch.allclose(X, Y, rtol=0.1)  # tenth: modes
    masked = X.where(X < 1.5, -torch.inf)
    roughly(masked, masked.clone())  # tenth: masked
    large = torch.linspace(1, 2, 100_000).reshape(100, -1)
    roughly(large, large.clone())  # tenth: large


class TestCase(unittest.TestCase):
    def assert_near(self, a, b):
        with self.subTest():
            assert torch.allclose(a, b)

    def test_methods(self):
        self.assertAlmostEqual(1.0, 1.0, delta=0.105)  # noqa: PT009  # tenth: unittest
        self.assert_near(X, Y)  # unexamined: subtest


def test_distances():
    half = X.bfloat16()
    same(half, (half.view(torch.int16) + 3).view(half.dtype), atol=1, rtol=0)  # three ulps
    assert torch.equal(X, Y)  # equal
    same(X * 0, Y * 0)  # expects zeros


def test_blind_lines():
    same(X, Y, atol=1e4, rtol=0)  # zeros: atol
    assert torch.allclose(X, Y, rtol=1.5)  # zeros: on one side only
    helpers.agree(X, Y)  # zeros: by the setting
    torch.allclose(X, Y)  # never: no assert
    helpers.check_close_or_warn(X, Y)  # never: warns
    same(X, X.detach().view(8, 8))  # one array
    helpers.assert_similar(X, Y)  # cosine
    tall = torch.ones(10_000, 2)
    helpers.assert_close_on_average("y", tall, tall.clone(), 0.02)  # average


@pytest.mark.parametrize("part", range(2))
def test_many_calls(part):
    for number in range(1000):
        scale = 1e-6 if (part, number) == (1, 777) else 1
        assert np.allclose(A * scale, B * scale, atol=1e-3)  # many


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_bad_input():
    assert not torch.allclose(X, -Y)  # unexamined: negated
    helpers.check_close_or_raise(X, Y)  # unexamined: ValueError
    same(X.to_sparse(), Y.to_sparse())  # unexamined: sparse
    same(X[:0], Y[:0])  # unexamined: empty
    assert_allclose(A * np.nan, B * np.nan)  # unexamined: NaN
    nested = torch.nested.nested_tensor([X, X[:2]])
    with pytest.raises((RuntimeError, NotImplementedError)):
        torch.allclose(nested, nested)  # unexamined: nested


@pytest.mark.filterwarnings("error")
def test_nothing_is_disturbed(capsys, caplog):
    def draws(compare):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        compare(x, y, 0.1)
        return random.random(), np.random.rand(), torch.rand(1).item()

    x, y = X.clone().requires_grad_() * 1, Y.clone()
    draw_once = lambda *_: (random.random(), np.random.rand(), torch.rand(1))  # noqa: E731
    assert [str(draws(helpers.assert_verbose_allclose))] == [str(draws(draw_once))]
    assert (len(helpers.CALLS), x._version, y._version) == (1, 0, 0)
    helpers.assert_close_in_place(X, y)
    assert y._version == 2
    helpers.check_close_later(X, Y, failures := [])  # unexamined: collects
    helpers.check_close_and_tell(X, Y, tell := mock.Mock())  # unexamined: mock
    assert (failures, tell.call_count, capsys.readouterr().out, caplog.text) == ([], 1, "", "")
    assert inspect.isbuiltin(torch.allclose)
    assert "rtol" in inspect.signature(assert_allclose).parameters


def test_compiled_code():
    def function(x):
        y = x.sin()
        return y + 1 if torch.allclose(y, y) else y

    graphs = []
    compiled = torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)
    assert compiled(X).tolist() == (X.sin() + 1).tolist()
    assert len(graphs) == 2
    whole = torch.compile(lambda x: torch.isclose(x, x + 1), backend="eager", fullgraph=True)
    assert not whole(X).any()


def test_with_our_own_check():
    lk.assert_ulp(A, A.astype(float))


def test_of_integers():
    assert torch.equal(X.int(), Y.int())


def test_that_fails():
    same(X, -Y)  # unexamined: fails
