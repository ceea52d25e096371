"""The calls that the `lowp` fixture's `check` times, which must all be alike."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from tests.checking.kit import F32, cut_to_tf32, draw, with_backward

pytestmark = pytest.mark.benchmark(max_time=0.002, min_rounds=5)
X = draw(8, 64, dtype=F32)


def test_the_fixture_takes_each_declaration(lowp):
    def kernel(x, weight):
        y = cut_to_tf32(x) * weight[0]
        y[0] = torch.nan
        return x.copy_(y)

    where = torch.arange(8)[:, None] > 0
    options = {"compute": "tf32", "may_write": [0], "where": where, "fixed": [1]}
    assert lowp.check(kernel, torch.mul, (X, torch.ones(64)), **options)


@pytest.mark.parametrize("grad", [False, True])
def test_each_timed_call_gets_an_input_that_is_not_destroyed(lowp, grad):
    inputs, gradients = set(), set()

    def backward(gradient, _):
        gradients.add(gradient[0, 0].item())
        return gradient.mul_(2)

    def kernel(x):
        inputs.add(x[0, 0].item())
        y = with_backward(lambda x: x * 2, backward)(x.clone())
        x.data.zero_()
        return y

    lowp.check(kernel, lambda x: x * 2, X, grad=grad, may_write=[0, "grad_output"])
    assert (inputs, len(gradients)) == ({X[0, 0].item()}, grad)


def test_code_that_works_in_place_is_timed_with_its_gradient(lowp):
    assert lowp.check(*[lambda x: F.silu(x, inplace=True)] * 2, X, grad=True)


def test_a_cache_does_not_grow_while_it_is_timed(lowp):
    cache, lengths = SimpleNamespace(keys=X), set()

    def step(x, cache):
        lengths.add(len(cache.keys))
        cache.keys = torch.cat([cache.keys, x * 2])

    lowp.check(step, step, (X.flip(0), cache))
    assert (lengths, cache.keys is X) == ({8}, True)
