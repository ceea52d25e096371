import pytest
import torch
from torch.nn import functional as f

import lowp_kernels as lk
from examples.transformer import Transformer

X, MATRIX, ROW = (
    torch.randn(shape, generator=torch.Generator().manual_seed(0))
    for shape in ((2, 4, 3, 5), (5, 5), 5)
)

CALLS = [
    lambda x, m, r: torch.softmax(x, 1),
    lambda x, m, r: x.bfloat16().log_softmax(dim=-1, dtype=x.dtype),
    lambda x, m, r: torch.nn.Softmax(2)(x),
    lambda x, m, r: f.softmin(x, 0),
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
    lambda x, m, r: f.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True),
    lambda x, m, r: f.scaled_dot_product_attention(x, x, x, attn_mask=m[:3, :3], scale=2),
    lambda x, m, r: f.interpolate(x, scale_factor=2, mode="bicubic"),
    lambda x, m, r: f.tanh(x),
    lambda x, m, r: torch.atan2(x, r),
]


@pytest.mark.parametrize("call", CALLS, ids=range(len(CALLS)))
def test_torchs_calls_get_the_exact_result(call):
    with lk.exact() as calls:
        found = call(X, MATRIX, ROW)
    assert calls.replaced.total() == 1
    assert torch.equal(found, call(X.double(), MATRIX.double(), ROW.double()).float())


def test_it_lists_what_it_left_alone_and_why():
    ones = torch.ones(2, 2)
    with lk.exact() as calls:
        ones.T.contiguous().view(4)[1:].cumsum(0).relu_()
        torch.arange(3).sum()
        ones.double() @ torch.ones(2, dtype=torch.float64)
        f.scaled_dot_product_attention(ones, ones, ones, dropout_p=0.5)
        with torch.autocast("cpu"):
            assert torch.mm(ones, ones).dtype == torch.bfloat16
    assert not calls.replaced
    assert set(calls.left_alone) == {
        "torch.Tensor.cumsum",
        "torch.Tensor.relu_",
        "torch.Tensor.matmul: float64",
        "torch.nn.functional.scaled_dot_product_attention: it has dropout",
        "torch.mm: under autocast",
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
