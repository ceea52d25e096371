"""`compute`, `may_write`, `where` and `fixed`: what each allows, its hint, and what still fails."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import lowp_kernels as lk
from tests.checking.kit import BF16, F16, F32, cut_to_tf32, draw, failure, judged, with_backward

A, B = draw(40, 256, dtype=F32), draw(256, 48, dtype=F32, seed=1)
QKV = [draw(2, 2, 48, 32, seed=seed) for seed in range(3)]


def tf32_product(a, b):
    return cut_to_tf32(a) @ cut_to_tf32(b)


def attention(q, k, v, narrow=F32, scale=32**-0.5):
    scores = q.float() @ k.float().mT * scale
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return (weights.to(narrow).float() @ v.float() / weights.sum(-1, keepdim=True)).to(q.dtype)


def float8_attention(*qkv, **options):
    return attention(*qkv, narrow=torch.float8_e4m3fn, **options)


@pytest.mark.parametrize(
    ("kernel", "reference", "args", "compute"),
    [
        (tf32_product, torch.matmul, (A, B), "tf32"),
        (lambda a, b: a.to(BF16).float() @ b.to(BF16).float(), torch.matmul, (A, B), "bfloat16"),
        (lambda x: F.silu(x.to(BF16)).half(), F.silu, A.half(), "bfloat16"),
        (float8_attention, attention, QKV, "float8_e4m3fn"),
    ],
)
def test_a_narrower_format_is_named_and_can_be_allowed(kernel, reference, args, compute):
    assert f"pass compute={compute!r}" in failure(kernel, reference, args)
    assert lk.check(kernel, reference, args, compute=compute)


@pytest.mark.parametrize(
    ("kernel", "reference", "args", "compute"),
    [
        (lambda a, b: tf32_product(a[:, 1:], b[1:]), torch.matmul, (A, B), "tf32"),
        (lambda a, b: tf32_product(a, b) * 1.01, torch.matmul, (A, B), "tf32"),
        (lambda a, b: (a.to(BF16) @ b.to(BF16)).float(), torch.matmul, (A, B), "tf32"),
        (lambda *x: float8_attention(*x, scale=0.25), attention, QKV, "float8_e4m3fn"),
        (lambda *x: float8_attention(*x) * 1.06, attention, QKV, "float8_e4m3fn"),
    ],
)
def test_compute_allows_no_other_fault(kernel, reference, args, compute):
    assert failure(kernel, reference, args, compute=compute)


@pytest.mark.parametrize(
    ("kernel", "reference", "args"),
    [
        (lambda a, b: a @ b * 1.01, torch.matmul, (A, B)),
        (lambda a, b: a @ b * 1.0005, torch.matmul, (A, B)),
        (lambda a, b: a[:, 1:] @ b[1:], torch.matmul, (A, B)),
        (lambda a, b: a[:, 1:] @ b[1:], torch.matmul, (A.to(BF16), B.to(BF16))),
        (lambda a, b: (a @ b).roll(1, 0), torch.matmul, (A, B)),
        (lambda x: F.gelu(x, approximate="tanh"), F.gelu, A),
        (lambda x: F.rms_norm(x, [256], eps=1e-3), lambda x: F.rms_norm(x, [256], eps=1e-6), A),
        (lambda *x: attention(*x, scale=0.2), attention, QKV),
        (lambda x, i: x[i.clamp(max=37)], lambda x, i: x[i], (A, torch.arange(40))),
    ],
)
def test_a_real_fault_gets_no_advice_to_allow_it(kernel, reference, args):
    account = failure(kernel, reference, args)
    assert "compute=" not in account
    assert "where=" not in account


def test_a_rounded_constant_is_a_bias_that_compute_allows():
    def mean(x):
        return x.float().mean(1).to(x.dtype)

    def kernel(share):
        rounded = torch.tensor(share, dtype=BF16)
        return with_backward(mean, lambda g, x: (g * rounded)[:, None].expand_as(x))

    given = mean, draw(64, 30, 64)
    assert "compute='bfloat16'" in failure(kernel(1 / 30), *given, grad=True)
    assert lk.check(kernel(1 / 30), *given, grad=True, compute="bfloat16")
    assert "compute=" not in failure(kernel(1 / 29), *given, grad=True, compute="bfloat16")


@pytest.mark.parametrize("compute", [F16, np.float16, "float16"])
def test_compute_may_be_a_dtype(compute):
    assert lk.check(lambda x: x.half().float().exp(), torch.exp, A, compute=compute)


IS_TOKEN = torch.arange(48) >= torch.tensor([0, 11])[:, None]
COUNTED = IS_TOKEN[:, None, :, None]


def is_visible(is_token):
    return is_token[:, None, None] & torch.ones(48, 48, dtype=torch.bool).tril()


def eager_attention(q, k, v, is_token):
    scores = (q.float() @ k.float().mT / 32**0.5).masked_fill(~is_visible(is_token), -1e9)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


def fused_attention(q, k, v, is_token):
    return F.scaled_dot_product_attention(q, k, v, is_visible(is_token))


@pytest.mark.parametrize("where", [COUNTED, COUNTED.numpy(), lambda *x: x[3][:, None, :, None]])
def test_padding_is_named_and_can_be_left_out(where):
    given = eager_attention, (*QKV, IS_TOKEN)
    assert "where=" in failure(fused_attention, *given)
    assert lk.check(fused_attention, *given, where=where, grad=True)
    assert failure(lambda *x: fused_attention(*x[:3], x[3] | True), *given, where=where)


def test_each_result_may_have_its_own_mask_and_junk_outside_it():
    def reference(x):
        return x * 2, x.argmax(-1), x + 1

    def kernel(x, first=0):
        doubled, top, plus = reference(x)
        doubled[:5], top[:5], plus[:first] = torch.nan, -1, 0
        return doubled, top, plus

    where = torch.arange(40)[:, None] >= 5, torch.arange(40) >= 5, None
    assert lk.check(kernel, reference, A, where=where)
    assert failure(lambda x: kernel(x, 1), reference, A, where=where)


def test_a_mask_that_leaves_nothing_is_no_pass():
    assert judged(torch.exp, torch.exp, A, where=torch.tensor(False)).status == "unjudged"


def add(x, residual):
    return x + residual


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("may_write", [[1], [-1], ["residual"], "residual", 1])
def test_may_write_allows_the_argument_that_it_names_and_no_other(may_write, grad):
    given, options = (add, (A, A.flip(0))), {"may_write": may_write, "grad": grad}
    assert lk.check(lambda x, residual: residual.add_(x), *given, **options)
    assert "may_write=[0]" in failure(lambda x, r: x + r + 0 * x.data.zero_(), *given, **options)
    assert failure(lambda x, residual: residual.add_(x, alpha=1.001), *given, **options)


def test_the_advice_for_a_keyword_argument_works():
    given = (lambda x, residual: residual.add_(x)), add, A, {"residual": A.flip(0)}
    assert "may_write=['residual']" in failure(*given)
    assert lk.check(*given, may_write=["residual"])


def test_may_write_of_the_only_output_is_no_pass():
    def double(x):
        x.mul_(2)

    assert "nothing to judge" in judged(double, double, A, may_write=[0]).problem


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"compute": "tf23"}, ValueError, "tf32"),
        ({"compute": torch.int8}, ValueError, "bfloat16"),
        ({"compute": 16}, (TypeError, ValueError), "compute"),
        ({"compute": ["tf32"]}, (TypeError, ValueError), "compute"),
        ({"may_write": [2]}, ValueError, "args has 2"),
        ({"may_write": ["residul"]}, ValueError, "residual"),
        ({"may_write": True}, TypeError, "by position or keyword"),
        ({"may_write": [A]}, TypeError, "by position or keyword"),
        ({"may_write": A}, TypeError, "by position or keyword"),
        ({"fixed": ["grad_output"]}, ValueError, "no argument"),
        ({"fixed": 0.5}, TypeError, "by position or keyword"),
        ({"where": A}, ValueError, "Booleans"),
        ({"where": "rows"}, ValueError, "Booleans"),
        ({"where": A[:, 0] > 0}, ValueError, r"mask\[..., None\]"),
        ({"where": (A > 0, A > 0)}, ValueError, "there is only result"),
        ({"where": lambda x: x > 0}, ValueError, "where.*arguments"),
    ],
)
@pytest.mark.parametrize("grad", [False, True])
def test_a_bad_declaration_is_refused(options, error, words, grad):
    with pytest.raises(error, match=words):
        judged(add, add, (A, A.flip(0)), grad=grad, **options)


class Norm(nn.Module):
    def __init__(self, spoil=lambda weight: weight):
        super().__init__()
        self.gamma, self.spoil = nn.Parameter(torch.ones(256)), spoil

    def forward(self, x):
        return F.rms_norm(x, [256]) * self.spoil(self.gamma)


@pytest.mark.parametrize("spoil", [lambda w: 1, lambda w: w[0], lambda w: w.flip(0)])
def test_a_constant_weight_is_also_tried_at_random_values(spoil):
    kernel, reference = Norm(spoil), nn.RMSNorm(256)
    assert "right only while weight" in failure(kernel, reference, A)
    assert lk.check(kernel, reference, A, fixed=["weight"])
    assert "also right at random values" in str(lk.check(Norm(), reference, A, grad=True))
    assert (kernel.gamma == 1).all()
    assert (reference.weight == 1).all()


def test_constant_buffers_are_tried_too():
    reference = nn.BatchNorm1d(256, affine=False).eval()
    ignoring = copy.deepcopy(reference)
    ignoring.forward = lambda x: x / (1 + 1e-5) ** 0.5
    assert "running_mean" in failure(ignoring, reference, A)
    assert lk.check(copy.deepcopy(reference), reference, A)


def test_a_kernel_that_lacks_a_constant_weight_is_unjudged():
    check = judged(lambda x: F.rms_norm(x, [256]), nn.RMSNorm(256), A)
    assert (check.status, "fixed=" in str(check)) == ("unjudged", True)


@pytest.mark.parametrize(
    "ones", [torch.ones(256), torch.ones(1).expand(256), np.ones(256, np.float32)]
)
def test_a_constant_vector_among_the_arguments_counts_as_a_weight(ones):
    args = (A if isinstance(ones, torch.Tensor) else A.numpy()), ones
    assert "args[1]" in failure(lambda x, w: x * w[0], lambda x, w: x * w, args)
    assert lk.check(lambda x, w: x * w[0], lambda x, w: x * w, args, fixed=["w"])
    assert lk.check(lambda x, w: w * x, lambda x, w: x * w, args)


def test_an_expanded_buffer_is_left_as_it_was():
    module = Norm()
    module.gamma = nn.Parameter(torch.ones(1).expand(256))
    assert lk.check(module, module, A)
    assert (module.gamma.stride(), module.gamma.sum()) == ((0,), 256)
