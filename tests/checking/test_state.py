"""Whatever a reference holds or writes to is judged, and the caller gets it back as it was."""

import copy
import dataclasses
import functools
import unittest
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import lowp_kernels as lk
from tests.checking.kit import BF16, F32, draw, failure, judged, with_backward

X = draw(8, 64)


class Plain:
    def __init__(self, keys):
        self.keys = keys


class Slotted:
    __slots__ = ("keys",)

    def __init__(self, keys):
        self.keys = keys


@dataclasses.dataclass
class Fields:
    keys: object


def in_place(cache, new):
    cache.keys[2:10] = new


def rebound(cache, new):
    cache.keys = new


def grown(cache, new):
    cache.keys = torch.cat([cache.keys, new])


def lazily_made(cache, new):
    cache.keys = new if cache.keys is None else torch.cat([cache.keys, new])


def appended(cache, new):
    cache.keys.append(new)


def keyed(cache, new):
    cache.keys[len(cache.keys)] = new


UPDATES = {
    in_place: lambda: draw(12, 64, seed=1),
    rebound: lambda: draw(12, 64, seed=1),
    grown: lambda: draw(12, 64, seed=1),
    lazily_made: lambda: None,
    appended: list,
    keyed: dict,
}


def assert_same(now, before):
    torch.testing.assert_close(now, before, rtol=0, atol=0)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("is_argument", [True, False])
@pytest.mark.parametrize("kind", [Plain, Slotted, Fields, SimpleNamespace])
@pytest.mark.parametrize("update", UPDATES)
def test_a_cache_is_judged_and_put_back(update, kind, is_argument):
    cache = kind(keys=(keys := UPDATES[update]()))

    def step(factor):
        def with_cache(x, cache):
            update(cache, x * factor)
            return x + 1

        return with_cache if is_argument else lambda x: with_cache(x, cache)

    args = (X, cache) if is_argument else X
    assert len(lk.check(step(3), step(3), args).results) == 2
    assert "keys" in failure(step(3.2), step(3), args)
    assert not judged(lambda x, cache=None: x + 1, step(3), args)
    assert cache.keys is keys
    assert_same(keys, UPDATES[update]())


@pytest.mark.parametrize("guilty", ["kernel", "reference", "float64"])
def test_everything_is_put_back_after_an_exception(guilty):
    cache, norm = Plain(draw(12, 64, seed=1)), nn.BatchNorm1d(64).to(BF16)
    before = copy.deepcopy((cache.keys, norm.state_dict()))

    def step(name):
        def call(x, cache):
            in_place(cache, norm(x))
            cache.extra = x
            if guilty in (name, f"float{8 * x.element_size()}"):
                raise ValueError("on purpose")

        return call

    assert "on purpose" in str(judged(step("kernel"), step("reference"), (X, cache)))
    assert_same((cache.keys, norm.state_dict()), before)
    assert not hasattr(cache, "extra")


def test_a_modules_own_buffers_are_judged_and_put_back():
    reference, kernel, hasty = (nn.BatchNorm1d(64, momentum=x).to(BF16) for x in (0.1, 0.1, 0.2))
    assert "running_var" in lk.check(kernel, reference, X).results
    assert "running_mean: bias" in failure(hasty, reference, X)
    for module in (reference, kernel, hasty):
        assert_same(module.state_dict(), nn.BatchNorm1d(64).to(BF16).state_dict())


def test_state_that_the_kernel_lacks_makes_the_check_unjudged():
    check = judged(
        lambda x: F.batch_norm(x, None, None, training=True),
        nn.BatchNorm1d(64, affine=False).to(BF16),
        X,
    )
    assert (check.status, "running_mean" in check.problem) == ("unjudged", True)


def test_a_position_that_an_argument_counts_is_judged():
    def step(by):
        def call(x, cache):
            cache.position += by
            return x * cache.position

        return call

    cache = SimpleNamespace(position=4)
    assert "args[1].position" in lk.check(step(8), step(8), (X, cache)).results
    assert failure(lambda x, cache: x * 12, step(8), (X, cache))
    assert cache.position == 4


TOTAL = torch.zeros(64)
HISTORY = np.zeros(64, np.float32)


@pytest.mark.parametrize("is_numpy", [False, True])
def test_a_global_is_judged_and_put_back(is_numpy):
    def step(x, rate=0.5):
        (HISTORY if is_numpy else TOTAL)[:] += rate * x.sum(0)
        return x * 2

    x = X.float().numpy() if is_numpy else X.float()
    assert len(lk.check(step, step, x).results) == 2
    assert failure(functools.partial(step, rate=0.501), step, x)
    assert (TOTAL.any(), HISTORY.any(), HISTORY.dtype) == (False, False, np.float32)


def test_a_tensor_that_no_variable_leads_to_is_judged_too():
    class Registry:
        total = torch.zeros(8, 64)

    def step(x, rate=1):
        Registry.total.add_(x, alpha=rate)
        return x * 2

    assert lk.check(step, step, X)
    assert not judged(lambda x: step(x, 2), step, X)
    assert not Registry.total.any()


@pytest.mark.parametrize("name", ["args", "kwargs", "result"])
def test_a_weight_may_have_the_name_of_the_arguments_or_the_result(name):
    def build():
        module = nn.Module()
        setattr(module, name, nn.ParameterList([draw(64, seed=1)]))
        module.forward = lambda x: x * getattr(module, name)[0]
        return module

    assert len(lk.check(build(), build(), X, grad=True).results) == 3


def test_a_closure_may_call_its_variable_args():
    args = (draw(64, seed=1).requires_grad_(),)
    kernel = with_backward(torch.mul, lambda g, x, w: (g * w * 2, (g * x).sum(0)))
    assert failure(lambda x: kernel(x, *args), lambda x: torch.mul(x, *args), X, grad=True)


@pytest.mark.parametrize("steps_before", [0, 2])
def test_an_optimizers_parameters_and_moments_are_judged_and_put_back(steps_before):
    def build(**options):
        weight = nn.Parameter(draw(8, 64, dtype=F32, seed=1))
        optimizer = torch.optim.Adam([weight], lr=0.1, **options)

        def step(gradient):
            weight.grad = gradient
            optimizer.step()

        for _ in range(steps_before):
            step(draw(8, 64, dtype=F32, seed=2))
        return step, lambda: (weight, weight.grad, optimizer.state_dict()["state"])

    (reference, state), (kernel, kernels_state) = build(), build(foreach=True)
    before = copy.deepcopy(state())
    assert any("exp_avg_sq" in name for name in lk.check(kernel, reference, X.float()).results)
    assert failure(build(betas=(0.9, 0.99))[0], reference, X.float())
    assert_same(state(), before)
    assert_same(kernels_state(), before)


def test_a_memo_table_is_no_state():
    tables = {}

    def reference(x):
        if len(x) not in tables:
            tables[len(x)] = torch.arange(len(x)).to(x.dtype).cos()[:, None]
        return x * tables[len(x)]

    assert lk.check(lambda x: (x * torch.arange(8).cos()[:, None]).to(x.dtype), reference, X)
    assert lk.check(reference, reference, X)
    assert not tables


def test_an_entry_that_the_kernel_forgets_to_store_is_no_memo():
    cache = {}

    def reference(x):
        cache["keys"] = x * 3
        return x + 1

    assert "cache['keys']" in judged(lambda x: x + 1 + len(cache), reference, X).problem


def test_a_kernel_keeps_its_own_memo_table_between_calls():
    tables, built = {}, []

    def kernel(x):
        if not tables:
            built.append(None)
            tables["two"] = torch.tensor(2)
        return x * tables["two"]

    assert lk.check(kernel, lambda x: x * 2, X)
    assert len(built) == 1


def linear_with_slope(factor):
    return with_backward(F.linear, lambda g, x, w: (g @ w, factor * g.T @ x))


class Owner:
    def __init__(self, layer):
        self.layer = layer

    def apply(self, x):
        return self.layer(x)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: layer,
        lambda layer: layer.forward,
        lambda layer: layer.__call__,
        lambda layer: lambda x: layer(x),
        lambda layer: lambda x, weight=layer.weight: F.linear(x, weight),
        lambda layer: functools.partial(F.linear, weight=layer.weight),
        lambda layer: Owner(layer).apply,
    ],
)
def test_a_weights_gradient_is_judged_however_the_reference_holds_it(wrap):
    torch.manual_seed(0)
    layer = nn.Linear(64, 32, bias=False).to(BF16)
    right, wrong = (lambda x, k=k: linear_with_slope(k)(x, layer.weight) for k in (1, -5))
    assert len(lk.check(right, wrap(layer), X, grad=True).results) == 3
    assert "weight: noise: it has the wrong sign" in failure(wrong, wrap(layer), X, grad=True)
    assert failure(lambda x: F.linear(x, layer.weight.detach()), wrap(layer), X, grad=True)
    assert (layer.weight.grad, layer.weight.dtype) == (None, BF16)


def test_tied_weights_have_one_gradient():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64, bias=False), nn.Linear(64, 64, bias=False)).to(BF16)
    model[1].weight = weight = model[0].weight
    assert len(lk.check(copy.deepcopy(model), model, X, grad=True).results) == 3
    assert failure(lambda x: model[0](x) @ weight.detach().T, model, X, grad=True)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "convert",
    [
        torch.jit.script,
        lambda module: torch.jit.trace(module, X.float()),
        lambda module: torch.compile(module, backend="eager"),
    ],
)
def test_a_scripted_or_compiled_copy_has_its_state_and_gradients_judged(convert):
    def build(momentum):
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(64, 8, bias=False), nn.BatchNorm1d(8, momentum=momentum))

    reference, kernel, hasty = build(0.1), convert(build(0.1)), convert(build(0.2))
    for module in (kernel, hasty):  # Tracing has run it.
        getattr(module, "_orig_mod", module).load_state_dict(reference.state_dict())
    names = lk.check(kernel, reference, X.float(), grad=True).results
    assert {"1.running_mean", "gradient of 0.weight"} <= names.keys()
    assert "1.running_mean: bias" in failure(hasty, reference, X.float())
    assert_same([*kernel.state_dict().values()], [*reference.state_dict().values()])


def test_state_that_was_made_in_inference_mode_is_judged():
    with torch.inference_mode():
        norm, hasty, x = nn.BatchNorm1d(64), nn.BatchNorm1d(64, momentum=0.2), X.float()
        assert lk.check(copy.deepcopy(norm), norm, x)
        assert failure(hasty, norm, x)
    assert not norm.running_mean.any()


def test_a_tests_own_spies_are_left_alone():
    seen, counts, calls = [], {"kernel": 0, "reference": 0}, 0
    norm = nn.BatchNorm1d(64).to(BF16)

    def spied(name):
        def call(x):
            nonlocal calls
            calls += 1
            counts[name] += 1
            seen.append(x)
            return norm(x)

        return call

    assert len(lk.check(spied("kernel"), spied("reference"), X).results) == 4
    assert len(seen) == calls == sum(counts.values())
    assert min(counts.values()) >= 3


def test_a_spy_object_around_the_kernel_keeps_its_count():
    class Spy:
        def __init__(self, function):
            self.function, self.calls = function, 0

        def __call__(self, x):
            self.calls += 1
            return self.function(x)

    assert lk.check(spy := Spy(torch.exp), torch.exp, X)
    assert spy.calls >= 3


class TestWithSelf(unittest.TestCase):
    def test_the_attributes_of_a_test_are_its_variables(self):
        self.weight, self.seen, self.calls = draw(64, seed=1).requires_grad_(), [], 0

        def reference(x):
            self.calls += 1
            self.seen.append(x)
            return x * self.weight

        check = lk.check(lambda x: self.weight * x, reference, X, grad=True)
        assert "gradient of self.weight" in check.results
        assert len(self.seen) == self.calls > 1


def test_fixtures_in_a_closure_do_no_harm(request, tmp_path, monkeypatch, capsys):
    def reference(x):
        assert all((request, tmp_path, monkeypatch, capsys))
        return x * 2

    assert list(lk.check(reference, reference, X).results) == ["result"]


def test_an_array_that_is_replaced_in_a_list_is_state():
    states = [first := torch.zeros(8, 64)]

    def step(x, rate=1):
        states[0] = states[0] + rate * x
        return x * 2

    assert lk.check(step, step, X.float())
    assert "states[0]" in failure(lambda x: step(x, 2), step, X.float())
    assert states[0] is first


def test_a_held_weight_that_is_no_leaf_of_autograd_is_not_passed_over():
    weight = torch.rand(64, requires_grad=True).to(BF16)
    functions = lambda x: x * weight.detach(), lambda x: x * weight
    assert "weight was computed from" in judged(*functions, X, grad=True).problem
    assert lk.check(*functions, X)


def test_a_compiled_module_that_has_no_length_can_be_checked():
    layer = nn.Linear(64, 8)
    assert lk.check(torch.compile(layer, backend="eager"), layer, X.float(), grad=True)


def growing():
    keys = []
    return lambda x: keys.append(x) or torch.cat(keys).sum(0)


def counting():
    steps = 100

    def reference(x):
        nonlocal steps
        steps += 1
        return x * steps

    return reference


def drawing():
    generator = torch.Generator().manual_seed(0)
    return lambda x: x + torch.rand(x.shape, generator=generator, dtype=x.dtype) / 10


@pytest.mark.parametrize("build", [growing, counting, drawing])
def test_a_reference_that_cannot_be_repeated_is_unjudged(build):
    check = judged(build(), build(), X.float())
    assert (check.status, "second call" in str(check)) == ("unjudged", True)
