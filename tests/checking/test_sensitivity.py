"""A pass is earned: its `sensitivity` is true, and it rests on the kernel and function alone."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import lowp_kernels as lk
from tests.checking.kit import BF16, F16, F32, cut_to_tf32, draw, failure, judged, with_backward


def scaled(y, gain):
    return (y.double() * (1 + gain)).to(y.dtype)


def few_nonzero(x):
    return x * (torch.arange(x.numel()).view(x.shape) % 1499 == 700)


FUNCTIONS = {
    "elementwise": (F.silu, [(40, 200)]),
    "softmax": (lambda x: x.softmax(-1), [(3, 5, 300)]),
    "product": (torch.matmul, [(24, 300), (300, 20)]),
    "vector": (lambda x: x.sum(-1), [(7, 100)]),
    "scalar": (lambda x: x.square().mean(), [(40, 200)]),
    "sparse": (few_nonzero, [(150, 200)]),
    "large": (torch.tanh, [(520, 520)]),
}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", [BF16, F16, F32])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_gain_of_the_sensitivity_fails_and_a_much_smaller_one_passes(name, dtype):
    function, shapes = FUNCTIONS[name]
    args = [draw(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    gain = lk.check(function, function, args).results["result"].sensitivity

    def passes(gain):
        return judged(lambda *x: scaled(function(*x), gain), function, args).passed

    assert [passes(gain * x) for x in (1, -1, 1 / 8, -1 / 8)] == [False, False, True, True]


@pytest.mark.parametrize("dtype", [BF16, F32])
@pytest.mark.parametrize("compute", [None, "bfloat16"])
def test_the_sensitivity_of_a_gradient_is_true(dtype, compute):
    def check(gain):
        tap = with_backward(torch.clone, lambda gradient, _: scaled(gradient, gain))
        args = draw(30, 96, dtype=dtype), draw(96, dtype=dtype, seed=1)
        kernels = (lambda x, w: F.rms_norm(x, [96], tap(w))), lambda x, w: F.rms_norm(x, [96], w)
        return judged(*kernels, args, grad=True, compute=compute).results["gradient of args[1]"]

    gain = check(0).sensitivity
    assert [check(gain * x).passed for x in (1, -1, 1 / 8, -1 / 8)] == [False, False, True, True]


def test_a_pass_prints_its_sensitivity():
    assert "% would have failed" in str(lk.check(F.silu, F.silu, draw(40, 200)))


def test_a_result_that_zeros_would_pass_for_is_unjudged_unless_another_is_judged():
    def mean_of_a_norm(x):
        return F.layer_norm(x, [500]).mean(-1)

    x = draw(32, 500)
    check = judged(lambda x: x.new_zeros(32), mean_of_a_norm, x)
    assert (check.status, "zeros would pass" in str(check)) == ("unjudged", True)
    both = lk.check(*[lambda x: (mean_of_a_norm(x), x * 3)] * 2, x)
    assert both.results["result[0]"].sensitivity == math.inf


def test_a_poor_reference_excuses_no_fault():
    def stalling_sum(x):
        return sum(x.T, torch.zeros(len(x), dtype=x.dtype))

    x = draw(16, 700).abs()
    check = judged(lambda x: x[:, :480].sum(-1), stalling_sum, x)
    assert (check.status, "x.float()" in str(check)) == ("unjudged", True)
    assert lk.check(lambda x: x.sum(-1), stalling_sum, x)


def test_positions_that_the_reference_rounds_excuse_no_shift():
    def rotate(x, start, dtype):
        speeds = (0.7 ** torch.arange(16.0).double()).to(dtype)
        return (x * ((torch.arange(len(x)) + start).to(dtype)[:, None] * speeds).cos()).to(x.dtype)

    x = draw(1500, 16)
    assert not judged(lambda x: rotate(x, 1, F32), lambda x: rotate(x, 0, x.dtype), x)
    assert lk.check(lambda x: rotate(x, 0, torch.float64), lambda x: rotate(x, 0, x.dtype), x)


def test_an_integer_may_be_off_only_as_far_as_rounding_moves_it():
    def steps(x):
        return (x.float() * 100).round().to(torch.int16)

    x = draw(20, 300)
    assert lk.check(lambda x: (x.double() * 100).round().to(torch.int16), steps, x)
    assert "differ by more" in failure(lambda x: steps(x).clamp(-200, 200), steps, x)


def recurrence(q, k, v, gates):
    state, rows = 0, []
    for query, key, value, gate in zip(q, k, v, gates, strict=True):
        state = state * gate.exp() + torch.outer(key, value)
        rows.append(query @ state)
    return torch.stack(rows)


def in_chunks(*args, narrow=lambda x: x):
    state, rows = torch.zeros(16, 16), []
    for q, k, v, gates in zip(*(x.split(32) for x in args), strict=True):
        total = gates.cumsum(0)[:, None]
        decays = (total - total.T).tril().exp().tril()
        rows.append(narrow(q @ k.T * decays) @ v + q * total.exp() @ state)
        state = state * total[-1].exp() + (k * (total[-1] - total).exp()).T @ v
    return torch.cat(rows)


def sequence(seed):
    *vectors, gates = draw(4, 64, 16, dtype=F32, seed=seed)
    return *(x.clone() for x in vectors), F.logsigmoid(gates[:, 0])


@pytest.mark.sampled(3)
@pytest.mark.parametrize("seed", range(3))
def test_a_chunked_recurrence_passes_in_float32_with_one_forward_verdict(seed):
    alone, with_gradients = (
        lk.check(in_chunks, recurrence, sequence(seed), grad=grad).results["result"]
        for grad in (False, True)
    )
    assert alone == with_gradients


@pytest.mark.parametrize("narrow", [lambda x: x.half().float(), cut_to_tf32])
def test_one_narrow_step_in_a_chunked_recurrence_fails(narrow):
    assert failure(lambda *x: in_chunks(*x, narrow=narrow), recurrence, sequence(0))


@pytest.mark.parametrize(("gain", "status"), [(0, "passed"), (0.03, "failed")])
def test_the_spelling_of_the_reference_changes_no_verdict(gain, status):
    spellings = (
        lambda x, t: F.cross_entropy(x.float(), t).to(x.dtype),
        lambda x, t: (x.float().logsumexp(-1) - x[range(48), t]).mean().to(x.dtype),
        lambda x, t: -x.float().softmax(-1)[range(48), t].log().mean().to(x.dtype),
    )
    args = draw(48, 400), torch.arange(48) * 7
    for kernel, spelling in itertools.product((F.cross_entropy, *spellings), spellings):
        check = judged(lambda *x, f=kernel: f(*x) * (1 + gain), spelling, args, grad=True)
        assert check.status == status, check
