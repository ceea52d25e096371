import pytest
import torch
from torch.nn import functional as f
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_upper_left

import lowp_kernels as lk
from examples.transformer import Transformer

X, MATRIX, ROW = (
    torch.randn(shape, generator=torch.Generator().manual_seed(0))
    for shape in ((2, 4, 3, 5), (5, 5), 5)
)

needs_torch_2_5 = pytest.mark.skipif(torch.__version__ < (2, 5), reason="needs torch 2.5")
needs_redispatch = pytest.mark.skipif(
    not hasattr(torch.overrides, "redispatch_function"),
    reason="in this torch, lk.exact() cannot see inside torch's Python functions",
)

CALLS = [
    lambda x, m, r: torch.softmax(x, 1),
    lambda x, m, r: x.bfloat16().log_softmax(dim=-1, dtype=x.dtype),
    lambda x, m, r: torch.nn.Softmax(2)(x),
    pytest.param(lambda x, m, r: f.softmin(x, 0), marks=needs_redispatch),
    lambda x, m, r: torch.special.logsumexp(x, [1, 2], keepdim=True),
    lambda x, m, r: x.sum(),
    lambda x, m, r: torch.sum(x, dim=[]),
    lambda x, m, r: x.mean((0, -1), True),
    lambda x, m, r: x.var(),
    lambda x, m, r: x.var(False),
    lambda x, m, r: torch.var(x, 1, correction=2, keepdim=True),
    lambda x, m, r: f.layer_norm(x, [5], r, bias=m[0], eps=0.1),
    lambda x, m, r: torch.layer_norm(x, (3, 5), None, None, 0.1, False),
    lambda x, m, r: f.rms_norm(x, (5,), r, 0.1),
    lambda x, m, r: f.group_norm(x, 2, r[:4]),
    lambda x, m, r: torch.nn.GELU("tanh")(x),
    lambda x, m, r: f.silu(x * 1, inplace=True),
    lambda x, m, r: x @ m,
    lambda x, m, r: torch.mm(m, mat2=m),
    lambda x, m, r: x[0].bmm(x[1].mT),
    lambda x, m, r: torch.addmm(r, x[0, 0], m),
    lambda x, m, r: f.linear(x, m, r),
    pytest.param(
        lambda x, m, r: f.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True),
        marks=needs_torch_2_5,
    ),
    lambda x, m, r: f.scaled_dot_product_attention(x, x, x, attn_mask=m[:3, :3], scale=2),
    lambda x, m, r: f.interpolate(x, scale_factor=2, mode="bicubic"),
    lambda x, m, r: f.tanh(x),
    lambda x, m, r: torch.rsqrt(x.abs()),
    lambda x, m, r: x.abs().rsqrt(),
    lambda x, m, r: torch.linalg.matmul(x, m),
    lambda x, m, r: torch.atan2(x, r),
    lambda x, m, r: torch.arctan2(x1=x, x2=r.bfloat16()),
    lambda x, m, r: torch.special.expit(x),
    lambda x, m, r: x.sum(axis=1, keepdims=True),
    lambda x, m, r: torch.mean(a=x, axis=(0, 2)),
    lambda x, m, r: x.var(axis=-1, keepdims=True),
    lambda x, m, r: x.softmax(axis=1),
    lambda x, m, r: torch.logsumexp(x, axis=0, keepdims=True, out=None),
    lambda x, m, r: f.linear(x, torch.nn.Parameter(m)),
]


@pytest.mark.parametrize("call", CALLS, ids=range(len(CALLS)))
def test_torchs_calls_get_the_exact_result(call):
    with lk.exact() as calls:
        found = call(X, MATRIX, ROW)
    assert calls.replaced.total() == 1
    assert torch.equal(found, call(X.double(), MATRIX.double(), ROW.double()).float())


def _cut(x):
    """Give the same values in every other element of a larger tensor."""
    return torch.stack([x, x], -1)[..., 0]


LAYOUTS = {
    "contiguous": torch.clone,
    "reversed": lambda x: (
        x.permute(*range(x.ndim)[::-1]).contiguous().permute(*range(x.ndim)[::-1])
    ),
    "channels last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1) if x.ndim > 1 else x,
    "heads": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2) if x.ndim == 4 else x,
    "cut": _cut,
    "expanded": lambda x: x[:1].expand(x.shape),
}


@pytest.mark.parametrize("call", CALLS, ids=range(len(CALLS)))
def test_a_result_has_torchs_strides_and_can_be_resized(call):
    for name, layout in LAYOUTS.items():
        operands = [layout(x) for x in (X, MATRIX, ROW)]
        expected = call(*operands)
        with lk.exact() as calls:
            actual = call(*operands)
        assert calls.replaced.total() == 1
        assert (actual.shape, actual.stride()) == (expected.shape, expected.stride()), name
        assert torch.equal(actual, call(*(x.double() for x in operands)).float()), name
        assert actual.detach().resize_(1000).shape == (1000,)


def test_attention_has_the_strides_of_the_kernel_that_torch_would_pick():
    x, bias = LAYOUTS["heads"](X), torch.nn.Parameter(MATRIX[:3, :3])

    def strides():
        found = [f.scaled_dot_product_attention(x, x, x, mask) for mask in (bias.detach(), bias)]
        with sdpa_kernel(SDPBackend.MATH):
            found.append(f.scaled_dot_product_attention(x, x, x, bias.detach()))
        return [result.stride() for result in found]

    expected = strides()
    assert len(set(expected)) == 2
    with lk.exact():
        assert strides() == expected


@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("call", CALLS, ids=range(len(CALLS)))
def test_under_autocast_a_call_is_exact_in_the_format_that_torch_picks(call, narrow):
    with torch.autocast("cpu", narrow):
        dtype = call(X, MATRIX, ROW).dtype
        with lk.exact() as calls:
            actual = call(X, MATRIX, ROW)
    assert (calls.replaced.total(), actual.dtype) == (1, dtype)
    exact = call(*(x.to(dtype).double() for x in (X, MATRIX, ROW)))
    assert torch.equal(actual, exact.to(dtype))


@pytest.mark.parametrize(
    "overwrite",
    [
        lambda x: x.mul_(x.sigmoid()),
        lambda x: x.add_(9).mul_(x.rsqrt()),
        lambda x: x.add_(torch.special.softmax(x, -1)),
        lambda x: x.add_(f.linear(x, MATRIX.to(x.dtype))),
        lambda x: f.silu(x, inplace=True),
        lambda x: f.gelu(x).relu_(),
    ],
)
def test_a_tensor_may_be_overwritten_where_torch_allows_it(overwrite):
    def gradient(dtype):
        x = X.to(dtype, copy=True).requires_grad_()
        return torch.autograd.grad(overwrite(x * 1).square().sum(), x)[0]

    with lk.exact():
        actual = gradient(torch.float32)
    torch.testing.assert_close(actual, gradient(torch.float64).float())


class Subclass(torch.Tensor):
    pass


class PackedWeight(torch.nn.Parameter):
    pass


def _nested(layout):
    return torch.nested.nested_tensor([MATRIX, MATRIX[:2]], layout=layout)


FOREIGN = {
    "CausalBias": lambda: f.scaled_dot_product_attention(X, X, X, causal_upper_left(3, 3)),
    "Subclass": lambda: f.softmin(X.as_subclass(Subclass), 0),
    "PackedWeight": lambda: f.linear(X, weight=PackedWeight(MATRIX)),
    "NestedTensor": lambda: f.linear(_nested(torch.jagged), MATRIX).values(),
    "nested tensor": lambda: f.gelu(_nested(torch.strided)).to_padded_tensor(0),
    "dense tensor": lambda: MATRIX.to_sparse() @ MATRIX,
    "out=": lambda: torch.exp(X, out=torch.empty(0)),
}


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize(("reason", "call"), FOREIGN.items(), ids=FOREIGN)
def test_what_is_not_a_plain_call_is_left_to_torch(reason, call):
    expected = call()
    with pytest.warns(UserWarning, match=reason), lk.exact() as calls:
        actual = call()
    assert not calls.replaced
    assert type(actual) is type(expected)
    assert torch.equal(actual, expected)


def test_a_sum_in_integers_wraps_as_in_torch():
    with lk.exact():
        assert torch.full((3,), 100.0).sum(dtype=torch.uint8) == 300 - 256


def test_our_own_function_refuses_a_tensor_that_is_no_array():
    with pytest.raises(TypeError, match="is_causal=True"):
        lk.attention(X, X, X, mask=causal_upper_left(3, 3))
    with pytest.raises(TypeError, match="nested"):
        lk.exp(_nested(torch.jagged))


def test_it_warns_once_at_the_callers_line_and_only_of_functions_that_we_have():
    with pytest.warns(UserWarning, match="softmax to torch .float64") as record, lk.exact():
        [torch.nn.Softmax(0)(x.double()).cumsum(0).long().sum() for x in (X, ROW)]
    assert [warning.filename for warning in record] == [__file__]


@pytest.mark.filterwarnings("ignore:lk.exact")
def test_it_lists_what_it_left_alone_and_why():
    ones = torch.ones(2, 2)
    with lk.exact() as calls:
        ones.T.contiguous().view(4)[1:].cumsum(0).relu_()
        torch.arange(3).sum()
        ones.double() @ torch.ones(2, dtype=torch.float64)
        f.scaled_dot_product_attention(ones, ones, ones, dropout_p=0.5)
    assert not calls.replaced
    assert set(calls.left_alone) == {
        "torch.Tensor.cumsum",
        "torch.Tensor.relu_",
        "torch.Tensor.matmul: float64",
        "torch.nn.functional.scaled_dot_product_attention: it has dropout",
    }
    assert "      1  torch.Tensor.cumsum" in str(calls).splitlines()


def test_a_wrong_call_fails_as_in_torch_and_the_mode_ends():
    x = torch.tensor([2.0**30, 1, -(2.0**30)], dtype=torch.bfloat16)
    with pytest.raises(RuntimeError, match="must be a matrix"), lk.exact():
        torch.mm(x, x)
    assert x @ torch.ones_like(x) != 1
    with lk.exact():
        assert x @ torch.ones_like(x) == 1
    with pytest.raises(ValueError, match="cpp"), lk.exact("cp"):
        pass


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@needs_redispatch
def test_a_transformer_gives_the_same_logits_however_it_is_run(dtype):
    torch.manual_seed(0)
    model, tokens = Transformer(width=64).to(dtype).eval(), torch.randint(100, (17, 9))
    with torch.no_grad(), lk.exact() as calls:
        batch = model(tokens)
        lk.set_num_threads(1)
        assert torch.equal(model(tokens[5:6])[0], batch[5])
    with torch.no_grad(), lk.exact("numpy"):
        assert torch.equal(model(tokens[4:6]), batch[4:6])
    assert "torch.nn.functional.scaled_dot_product_attention" in calls.replaced
    assert set(calls.left_alone) == {
        "torch.Tensor.add",
        "torch.Tensor.masked_fill_",
        "torch.nn.functional.embedding",
    }


def test_a_model_trains_under_it():
    torch.manual_seed(0)
    model, tokens = Transformer(width=32), torch.randint(100, (2, 9))
    due = torch.autograd.grad(model(tokens).log_softmax(-1).mean(), list(model.parameters()))
    with lk.exact():
        model(tokens).log_softmax(-1).mean().backward()
    torch.testing.assert_close([x.grad for x in model.parameters()], list(due))


@pytest.mark.filterwarnings("error:lk.exact")
@pytest.mark.parametrize("autocast", [False, True])
@needs_redispatch
def test_torchs_transformer_trains_as_in_float64(autocast):
    torch.manual_seed(0)
    model = torch.nn.Transformer(16, 2, 1, 1, 24, dropout=0.0, activation="gelu", batch_first=True)
    source, target, cotangent = torch.randn(3, 2, 5, 16)
    is_padding = torch.arange(5) >= torch.tensor([[5], [3]])
    masks = {
        "tgt_mask": torch.ones(5, 5, dtype=torch.bool).triu(1),
        **dict.fromkeys(["src_key_padding_mask", "memory_key_padding_mask"], is_padding),
    }

    def gradient(dtype):
        result = model.to(dtype)(source.to(dtype), target.to(dtype), **masks)
        parts = torch.autograd.grad(result, list(model.parameters()), cotangent.to(result.dtype))
        return torch.cat([part.flatten() for part in parts])

    with torch.autocast("cpu", enabled=autocast), lk.exact() as calls:
        actual = gradient(torch.float32)
    expected = gradient(torch.float64)
    assert calls.replaced["torch.nn.functional.scaled_dot_product_attention"] == 3
    assert (actual - expected).norm() < expected.norm() * (2.0**-6 if autocast else 2.0**-22)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@needs_torch_2_5
def test_a_compiled_exported_or_mapped_model_is_exact_too():
    class Model(torch.nn.Module):
        def forward(self, x):
            return (x.mT @ x).mT.softmax(-1)

    model, x = Model(), X.bfloat16()
    expected = (x.double().mT @ x.double()).bfloat16().mT.double().softmax(-1).bfloat16()
    compiled = torch.compile(model, backend="eager")
    assert torch.equal(compiled(x), model(x))
    with lk.exact() as calls:
        results = [compiled(x), torch.vmap(model)(x)]
        assert calls.replaced.total() == 4
        exported = torch.export.export(model, (x,), strict=False)
    assert "lowp.softmax" in exported.graph_module.code
    assert all(torch.equal(result, expected) for result in (*results, exported.module()(x)))
