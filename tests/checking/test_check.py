import copy
import random
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import lowp_kernels as lk
from lowp_kernels.accuracy import noise
from tests.checking.kit import BF16, draw, judged


def softmax(x):
    return x.softmax(-1)


def product(a, b):
    return (a.float() @ b.float()).to(a.dtype)


A, B, X = draw(48, 300), draw(300, 70, seed=1), draw(40, 200)


def test_an_honest_product_passes_though_no_ulp_bound_would_let_it():
    a, b = A.float(), B.float()
    assert lk.ulp_error(a @ b, a.double() @ b.double()).max_ulp > 1000
    check = lk.check(lambda a, b: a.flip(1) @ b.flip(0), torch.matmul, (a, b))
    assert (check.passed, bool(check), check.status) == (True, True, "passed")
    assert min(check.seconds, check.reference_seconds) > 0


def test_one_rounding_of_a_value_that_nothing_moves_is_one_unit():
    x = torch.arange(1, 20001)
    figures = lk.check(*[lambda x: x.double().sqrt().to(BF16)] * 2, x).results["result"].error
    assert (figures.rms, figures.largest) == pytest.approx((1, 3**0.5), abs=0.02)


def spoiled(y, where, factor=1.5):
    y = y.clone()
    y[where] *= factor
    return y


@pytest.mark.parametrize(
    ("spoil", "fault", "words"),
    [
        (lambda y: y * 1.03, "bias", "too large throughout, by 3"),
        (lambda y: y * 0.97, "bias", "too small"),
        (lambda y: spoiled(y, np.s_[:, -3:]), "edge", "last 3 of the 200 places along axis 1"),
        (lambda y: spoiled(y, np.s_[0]), "edge", "first 1 of the 40 places along axis 0"),
        (lambda y: spoiled(y, np.s_[17, 90]), "tail", "worst at [17, 90]"),
        (lambda y: y * (1 + draw(40, 200, seed=3) / 50), "noise", "too large throughout"),
        (lambda y: spoiled(y, np.s_[3, 4], torch.nan), "special", "on one side only"),
        (lambda y: spoiled(y, np.s_[3, 4], torch.inf), "special", "worst at [3, 4]: got inf"),
        (lambda y: y[:, :-1], "mismatch", "(40, 199), and the reference's is bfloat16 of shape"),
        (lambda y: y.float(), "mismatch", "it is float32"),
    ],
)
def test_a_failure_says_what_kind_it_is_and_where(spoil, fault, words):
    with pytest.raises(AssertionError) as raised:
        lk.check(lambda x: spoil(softmax(x)), softmax, (X,))
    assert words in str(raised.value)
    assert judged(lambda x: spoil(softmax(x)), softmax, X).results["result"].fault == fault


def test_the_exact_value_is_that_of_float64_whatever_the_reference_casts_to():
    def reference(x):
        return (x.float().exp().half() / torch.tensor(3.0)).to(x.dtype)

    result = judged(lambda x: spoiled(reference(x), np.s_[5, 6]), reference, X).results["result"]
    assert result.exact == pytest.approx(np.exp(float(X[5, 6])) / 3, rel=1e-14)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (
            lambda x: (softmax(x), x),
            "results are 2 (result[0], result[1]), and the reference's are 1",
        ),
        (lambda x: None, "results are 0 (no array)"),
        (lambda x: x.nothing(), "the kernel raised"),
        (lambda x: x.copy_(softmax(x)), "wrote to args[0]"),
    ],
)
def test_a_kernel_that_breaks_the_contract_fails(kernel, words):
    check = judged(kernel, softmax, (X,))
    assert (check.status, words in str(check)) == ("failed", True)


@pytest.mark.parametrize(
    ("reference", "x", "words"),
    [
        (lambda x: (x.view(torch.int16) | 1).view(BF16), X, "cannot run in float64"),
        (lambda x: x.nothing(), X, "the reference fails"),
        (lambda x: F.dropout(x, 0.5), X, "draws random numbers"),
        (lambda x: x * torch.nan, X, "every element is NaN"),
        (lambda x: x[:0], X, "only empty ones"),
        (lambda x: "text", X, "no array"),
        (softmax, X.double(), "no wider format"),
        (lambda x: np.array(x, np.float32), np.ones(9, "f4"), "comes out as float32"),
    ],
)
def test_a_check_that_cannot_judge_does_not_pass(reference, x, words):
    assert judged(reference, reference, (x,)).status == "unjudged"
    with pytest.raises(AssertionError, match=f"(?s)Could not judge.*{words}"):
        lk.check(reference, reference, (x,))


def test_a_nan_in_the_reference_alone_fails():
    check = judged(lambda x: x.log().nan_to_num(), torch.log, (X,))
    assert check.results["result"].fault == "special"
    assert "in the reference too" in str(lk.check(torch.log, torch.log, (X,)))


def test_nested_results_and_keywords_are_each_judged():
    def reference(pair, *, rows, eps):
        total = pair[0] + pair[1]
        return {"y": [F.rms_norm(total, [200], eps=eps)[rows]], "top": total.argmax(-1)}

    def kernel(pair, **options):
        found = reference(pair, **options)
        return found | {"top": found["top"].roll(1)}

    given = [(X, draw(40, 200, seed=1))], {"rows": torch.tensor([3, 1]), "eps": 1e-5}
    assert lk.check(reference, reference, *given)
    found = {name: x.passed for name, x in judged(kernel, reference, *given).results.items()}
    assert found == {"result['y'][0]": True, "result['top']": False}


def test_an_argument_that_the_reference_writes_to_is_judged():
    def step(p, g, rate=0.5):
        p.sub_(g * rate)

    given = X, draw(40, 200, seed=1)
    assert list(lk.check(step, step, given).results) == ["args[0]"]
    assert not judged(lambda p, g: step(p, g, 0.53), step, given)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32])
def test_numpy_code_is_judged_too(dtype):
    def reference(x):
        powers = np.exp(x.astype(np.float32) - x.max(-1, keepdims=True))
        return (powers / powers.sum(-1, keepdims=True, dtype=np.float32)).astype(x.dtype)

    x = np.random.default_rng(0).standard_normal((30, 200)).astype(dtype)
    assert lk.check(lambda x: reference(x[:, ::-1])[:, ::-1], reference, (x,), search=True)
    wrong = judged(lambda x: (reference(x) * 1.03).astype(dtype), reference, (x,))
    result = wrong.results["result"]
    powers = np.exp(x.astype(np.float64))
    exact = (powers / powers.sum(-1, keepdims=True))[result.worst_index]
    assert (result.fault, result.exact) == ("bias", pytest.approx(exact, rel=1e-13))


class WrongSlope(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: gradient * 1.03)


def test_a_wrong_gradient_is_named():
    def kernel(a, b):
        return product(a, WrongSlope.apply(b))

    assert lk.check(kernel, torch.matmul, (A, B))
    found = judged(kernel, torch.matmul, (A, B), grad=True).results
    faults = {"result": None, "gradient of args[0]": None, "gradient of args[1]": "bias"}
    assert {name: x.fault for name, x in found.items()} == faults
    assert lk.check(kernel, torch.matmul, (A.clone().requires_grad_(), B), grad=True)


def test_a_kernel_with_no_backward_pass_fails_a_check_of_gradients():
    assert "no result of the kernel has a gradient" in str(
        judged(lambda x: softmax(x).detach(), softmax, (X,), grad=True)
    )


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU()).to(BF16)


def test_the_gradients_of_a_modules_parameters_are_judged():
    reference, images = network(), draw(4, 3, 12, 12)
    kernel = copy.deepcopy(reference)
    assert "gradient of 0.weight" in lk.check(kernel, reference, images, grad=True).results
    kernel[1].weight.register_hook(lambda gradient: gradient * 1.2)
    found = judged(kernel, reference, images, grad=True).results
    assert [name for name, x in found.items() if not x.passed] == ["gradient of 1.weight"]


def test_the_caller_is_not_disturbed():
    reference, images = network(), draw(4, 3, 12, 12).requires_grad_()
    state, before = copy.deepcopy(reference.state_dict()), images.detach().clone()

    def kernel(x):
        random.random(), np.random.rand(), torch.rand(1)
        return reference(x)

    def generators():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    seeds = generators()
    lk.check(kernel, reference, images, grad=True)
    lk.check(lambda x: x.relu_(), lambda x: x.relu_(), [images.detach()])
    assert generators() == seeds
    assert (images.equal(before), images.grad, reference.training) == (True, None, True)
    torch.testing.assert_close(reference.state_dict(), state, rtol=0, atol=0)
    assert [x.grad for x in reference.parameters()] == [None] * 4


def test_the_kernel_meets_the_callers_layout():
    seen = []
    lk.check(lambda x: seen.append(x.stride()) or x.exp(), torch.exp, (X.T[::2],))
    assert set(seen) == {(2, 200)}


def test_a_large_result_with_one_wrong_element_fails():
    x = draw(600, 600)
    assert lk.check(softmax, softmax, x)
    result = judged(lambda x: spoiled(softmax(x), np.s_[300, 7], 1.2), softmax, x).results["result"]
    assert (result.fault, result.worst_index) == ("tail", (300, 7))


def test_memory_does_not_grow_with_the_runs(monkeypatch):
    def peak(runs):
        monkeypatch.setattr(noise, "USUAL_RUNS", runs)
        tracemalloc.start()
        try:
            lk.check(np.exp, np.exp, (x,))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    x = np.linspace(-3, 3, 1 << 17, dtype=np.float32)
    peak(2)
    assert peak(32) < peak(2) + 8 * x.size


def test_what_is_not_callable_is_refused():
    with pytest.raises(TypeError, match="reference must be a function or a module, not Tensor"):
        lk.check(softmax, softmax(X), (X,))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [BF16, torch.float32])
def test_a_compiled_transformer_block_passes_forward_and_backward(dtype):
    torch.manual_seed(0)
    block = nn.TransformerEncoderLayer(64, 4, 128, 0.0, "gelu", batch_first=True).to(dtype)
    check = lk.check(torch.compile(block), block, draw(2, 33, 64, dtype=dtype), grad=True)
    assert len(check.results) == 2 + len(list(block.parameters()))


PADDING = torch.arange(200) >= 80


@pytest.mark.parametrize("dtype", [BF16, torch.float32])
@pytest.mark.parametrize(
    "low", [lambda x: -1e4, lambda x: -1e9, lambda x: torch.finfo(x.dtype).min]
)
@pytest.mark.parametrize("is_added", [False, True])
def test_a_mask_hides_no_fault_in_the_other_elements(dtype, low, is_added):
    def masked(x):
        return (
            x + (PADDING.double() * low(x)).to(x.dtype)
            if is_added
            else x.masked_fill(PADDING, low(x))
        )

    x = X.to(dtype)
    assert judged(masked, masked, x).passed
    assert (
        judged(lambda x: masked(x * (1.03 if dtype == BF16 else 1.0001)), masked, x).status
        == "failed"
    )


@pytest.mark.parametrize(
    ("reference", "kernel"),
    [
        (lambda x: F.rms_norm(x, [200]), lambda x, eps: F.rms_norm(x, [200], eps=eps)),
        (nn.RMSNorm(200, elementwise_affine=False), lambda x, eps: F.rms_norm(x, [200], eps=eps)),
        (lambda x: x.abs() + torch.finfo(x.dtype).eps, lambda x, eps: x.abs() + eps),
    ],
)
def test_an_epsilon_that_the_format_gives_is_kept_in_float64(reference, kernel):
    x = draw(40, 200, dtype=torch.float32) / 1000
    right, wrong = (judged(lambda x, e=eps: kernel(x, e), reference, x) for eps in (2.0**-23, 0.0))
    assert (right.status, wrong.status) == ("passed", "failed")
    assert right.results["result"].error.rms < 2


@pytest.mark.parametrize("wrong", [(7.0, 200), (float(X.max()), 201), (float(X.max()),)])
def test_a_python_number_among_the_results_is_judged(wrong):
    def reference(x):
        return x + 1, x.max().item(), x.shape[1]

    assert judged(reference, reference, X).passed
    assert judged(lambda x: (x + 1, *wrong), reference, X).status == "failed"


def test_a_complex_result_is_judged_in_both_parts():
    x = X.float()
    assert judged(torch.fft.rfft, torch.fft.rfft, x, grad=True).passed
    assert judged(lambda x: torch.fft.rfft(x).conj(), torch.fft.rfft, x).status == "failed"


def test_code_that_works_in_place_has_its_gradient_judged():
    def reference(x):
        return F.silu(x, inplace=True)

    check = lk.check(reference, reference, X, grad=True)
    assert check.results["gradient of args[0]"].error.rms > 0.1
    wrong = judged(lambda x: x.mul_(x.detach().float().sigmoid()), reference, X, grad=True)
    assert not wrong.results["gradient of args[0]"].passed


def test_gradients_are_judged_in_inference_mode_too():
    with torch.inference_mode():
        assert "gradient of args[0]" in lk.check(torch.exp, torch.exp, X, grad=True).results


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_module_can_be_the_kernel():
    module = nn.Sequential(nn.Linear(200, 8), nn.BatchNorm1d(8))
    assert lk.check(torch.jit.script(module), module, X.float()).passed
    assert not module[1].running_mean.any()


def test_mistakes_of_use_are_named():
    with pytest.raises(TypeError, match="in one tuple"):
        lk.check(torch.add, torch.add, X, X)
    check = judged(nn.Linear(200, 8), nn.Linear(200, 8), X.float())
    assert (check.results["result"].fault, "load_state_dict" in check.notes[0]) == ("noise", True)
    assert "by 100% at" in str(judged(lambda x: 2 * x, torch.clone, X))


def test_a_large_result_may_be_as_far_off_as_its_reference():
    def shifted(x):
        return (x + 16) - 16

    x = torch.randn(600, 512, generator=torch.Generator().manual_seed(0)).bfloat16()
    assert "which widened the limits" in str(lk.check(shifted, shifted, x))
