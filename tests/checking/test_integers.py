"""Results that are integers: counts, rounded values and indices."""

import numpy as np
import pytest
import torch

import lowp_kernels as lk

SEEDS = range(3)


def draw(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).bfloat16()


def expect(status, *arguments, **options):
    check = lk.check(*arguments, raise_exception=False, **options)
    assert check.status == status, str(check)


def spoiled(function, place, change):
    def kernel(*args):
        result = function(*args)
        result[place] = change(result)
        return result

    return kernel


def test_a_count_may_not_be_off_by_one():
    def count(x):
        return (x > 0.3).sum(-1)

    x = draw(32, 200)
    expect("passed", lambda x: 200 - (x <= 0.3).sum(-1), count, x)
    expect("failed", lambda x: count(x) + 1, count, x)
    expect("failed", lambda x: count(x[:, 1:]), count, x)


@pytest.mark.parametrize("step", [torch.round, torch.floor, torch.ceil, torch.trunc])
def test_a_rounded_value_may_flip_only_at_its_boundary(step):
    def reference(x):
        return step(x.float() / 0.01).int()

    x = draw(32, 200)
    x[0, :3] = torch.tensor([0.125, 0.25, 0.3])  # 12.5, 25 and 30.08 hundredths
    expect("passed", lambda x: step(x.float() * 100).int(), reference, x)
    expect("failed", spoiled(reference, (0, 2), lambda y: y[0, 2] + 1), reference, x)
    expect("failed", spoiled(reference, (0, 0), lambda y: 15), reference, x)


def test_an_input_that_is_a_tie_has_one_right_rounding():
    x = draw(32, 200) * 16
    expect("failed", lambda x: (x.float() + 0.5).floor().int(), lambda x: x.round().int(), x)


def with_ties():
    """Give rows whose largest values are at 10 and 50: equal in one, and one ULP apart in one."""
    x = draw(16, 100)
    x[:2, 10], x[0, 50], x[1, 50] = 8, 8, 8.0625
    return x


def in_numpy(x):
    return x.float().numpy().astype(np.float16)


ARGMAXES = {
    "torch": (lambda x: x.argmax(-1), torch.clone),
    "torch.max": (lambda x: x.max(1).indices, torch.clone),
    "numpy's method": (lambda x: x.argmax(-1), in_numpy),
    "numpy's function": (lambda x: np.argmin(-x, axis=1), in_numpy),
}


@pytest.mark.parametrize("name", ARGMAXES)
def test_an_argmax_may_take_either_side_of_a_tie_and_nothing_between(name):
    reference, convert = ARGMAXES[name]
    x = convert(with_ties())
    expect("passed", spoiled(reference, 0, lambda y: 50), reference, x)
    for row, index in ((0, 30), (1, 30), (1, 49), (0, 110), (0, -50)):
        expect("failed", spoiled(reference, row, lambda y, index=index: index), reference, x)


TOPS = {
    "topk": (lambda x: x.topk(4).indices, torch.clone),
    "argsort": (lambda x: x.argsort(dim=-1, descending=True)[:, :4].int(), torch.clone),
    "numpy's first": (lambda x: np.argsort(-x)[:, :4], in_numpy),
    "numpy's last": (lambda x: x.argsort(axis=1)[:, ::-1][:, :4], in_numpy),
}


@pytest.mark.parametrize("name", TOPS)
def test_a_top_k_may_swap_a_tie_but_not_repeat_an_index(name):
    reference, convert = TOPS[name]
    x = convert(with_ties())
    expect("passed", spoiled(reference, (0, [0, 1]), lambda y: y[0, [1, 0]]), reference, x)
    expect("failed", spoiled(reference, (0, 1), lambda y: y[0, 0]), reference, x)
    expect("failed", spoiled(reference, (0, 1), lambda y: 30), reference, x)
    expect("failed", lambda x: (reference(x) + 1) % 100, reference, x)


def test_a_whole_sort_of_rounded_values_passes():
    def reference(x, y):
        return (x.float() * y.float()).argsort(-1)

    for seed in SEEDS:
        args = draw(32, 500, seed=seed), draw(32, 500, seed=seed + 10)
        expect("passed", lambda x, y: 499 - (x * y).flip(-1).argsort(-1), reference, args)


def test_equal_integers_may_come_in_any_order_unless_the_sort_is_stable():
    def backwards(ids):
        return 63 - ids.flip(0).argsort(stable=True)

    ids = torch.arange(64) * 7 % 5
    expect("passed", backwards, torch.argsort, ids)
    expect("failed", backwards, lambda ids: ids.argsort(stable=True), ids)


def test_routing_may_choose_another_expert_at_a_near_tie():
    def reference(x, gate):
        weights, experts = (x @ gate).float().softmax(-1).topk(2)
        return weights / weights.sum(-1, keepdim=True), experts, experts.flatten().bincount()

    def kernel(x, gate, first=0):
        logits, experts = (x.float() @ gate.float()).topk(first + 2)
        logits, experts = logits[:, first:], experts[:, first:]
        return logits.softmax(-1), experts, experts.flatten().bincount()

    for seed in SEEDS:
        args = draw(256, 64, seed=seed), draw(64, 16, seed=seed + 10) / 8
        expect("passed", kernel, reference, args)
    expect("failed", lambda x, gate: kernel(x, gate, 1), reference, args)
