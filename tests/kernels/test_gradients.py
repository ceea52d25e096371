import numpy as np
import pytest
import torch

import lowp_kernels as lk
from lowp_kernels.numbers.arrays import tensor_to_numpy
from lowp_kernels.ops import BUILT_IN
from tests.oracle import array
from tests.torch_calls import IDS, SAMPLES

INF = float("inf")


def gradients(function, operands, cotangent=None, **options):
    leaves = [x.detach().requires_grad_() for x in operands]
    result = function(*leaves)
    if cotangent is None:
        cotangent = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
    return torch.autograd.grad(result, leaves, cotangent.bfloat16().to(result.dtype), **options)


def test_every_op_has_a_sample():
    assert set(IDS) == {name for name, op in BUILT_IN.items() if not (op.quantized or op.steps)}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("sample", SAMPLES, ids=IDS)
def test_gradients_are_those_of_float64_rounded(sample, dtype):
    operands = sample.operands(getattr(torch, dtype))
    exact = gradients(sample.theirs, [x.double() for x in operands])
    for found, due in zip(gradients(sample.ours, operands), exact, strict=True):
        found, due = tensor_to_numpy(found), due.numpy()
        assert (found.dtype.name, found.shape) == (dtype, due.shape)
        # No term of these sums is much above the largest result, or 1.
        slack = max(np.abs(due).max(), 1) * (2.0**-45 if sample.is_exact else 2.0**-21)
        lowest, highest = (array(due + side, dtype) for side in (-slack, slack))
        assert ((lowest <= found) & (found <= highest)).all()


def test_an_exact_gradient_keeps_what_cancels():
    big = torch.tensor([2.0**40, 1, -(2.0**40)], dtype=torch.bfloat16)
    ones = torch.ones(3, 1, 1, dtype=torch.bfloat16)
    for function, shape in (
        (lk.add, ()),
        (lk.multiply, (1,)),
        (lk.matmul, (1, 1)),
        (lk.linear, (1, 1)),
    ):
        second = torch.ones(shape, dtype=torch.bfloat16)
        assert gradients(function, [ones, second], big.reshape(3, 1, 1))[1].item() == 1


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (lk.tanh, 20, 4 * np.exp(-40)),
        (lk.sigmoid, 50, np.exp(-50)),
        (lk.erf, 9, 2 / np.sqrt(np.pi) * np.exp(-81)),
        (lk.gelu, -10, 7.619853024160527e-24 - 10 * np.exp(-50) / np.sqrt(2 * np.pi)),
        (lk.gelu, 0, 0.5),
        *(
            (function, x, x > 0)
            for function in (lk.gelu, lk.silu, lambda x: lk.gelu(x, "tanh"))
            for x in (INF, -INF)
        ),
        (lk.norm, 0, 0),
    ],
)
def test_slopes_where_the_usual_formula_cancels(function, x, slope):
    (found,) = gradients(function, [torch.tensor(float(x))], torch.ones(()))
    assert found.item() == pytest.approx(float(slope), rel=2.0**-21, abs=0)


def test_a_query_with_no_key_has_no_gradient():
    operands, mask = (
        SAMPLES[IDS.index("attention")].operands(torch.float32)[:3],
        torch.ones(4, 6).bool(),
    )
    mask[2], mask[:, 1] = False, False
    query, key, value = gradients(lambda *x: lk.attention(*x, mask=mask), operands)
    assert all(x.isfinite().all() and x.any() for x in (query, key, value))
    assert not any(x.any() for x in (query[..., 2, :], key[:, 1], value[:, 1]))


def _attend_in_float64(query, key, value, mask=None):
    return torch.softmax(query @ key.mT / 2 + (0 if mask is None else mask), -1) @ value


def _attention_operands():
    generator = torch.Generator().manual_seed(2)
    return [x.bfloat16().float() for x in torch.randn(4, 6, 4, generator=generator)]


@pytest.mark.parametrize("special", [np.nan, INF, 3e38])
@pytest.mark.parametrize("is_boolean", [True, False])
def test_padding_takes_no_part_in_a_gradient_or_a_second_derivative(special, is_boolean):
    *operands, cotangent = _attention_operands()
    is_real = torch.arange(6) < 4
    mask = is_real & is_real[:, None]
    mask = mask if is_boolean else torch.where(mask, 0, -INF)

    def derivatives(function, operands, cotangent):
        leaves = [x.requires_grad_() for x in operands]
        first = torch.autograd.grad(function(*leaves), leaves, cotangent, create_graph=True)
        return first + torch.autograd.grad(sum(x.square().sum() for x in first), leaves)

    real = [x[:4].double() for x in operands]
    expected = derivatives(_attend_in_float64, real, cotangent[:4].double())
    for x in (*operands, cotangent):
        x[4:] = special
    actual = derivatives(lambda *x: lk.attention(*x, mask=mask), operands, cotangent)
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours[:4], theirs.float())
        assert not ours[4:].any()


@pytest.mark.parametrize("spoiled", range(4), ids=["query", "key", "value", "cotangent"])
def test_a_nan_spoils_the_gradients_of_its_own_document_and_no_other(spoiled):
    """Two documents of three tokens are packed into one causal sequence."""
    *operands, cotangent = everything = _attention_operands()
    is_second = torch.arange(6) >= 3
    mask, causal = is_second == is_second[:, None], torch.full((3, 3), -INF).triu(1)
    everything[spoiled][2, 0] = np.nan
    expected = gradients(
        lambda *x: _attend_in_float64(*x, causal), [x[3:].double() for x in operands], cotangent[3:]
    )
    actual = gradients(lambda *x: lk.attention(*x, mask=mask, is_causal=True), operands, cotangent)
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours[3:], theirs.float())
    assert actual[0][:2].isfinite().all()
    assert actual[0][2].isnan().all()
    assert actual[2][:3].isnan().any() == (spoiled != 2)  # No value is in the values' gradient.


def test_a_key_whose_score_is_minus_infinity_takes_no_part_in_a_gradient():
    query, key, value, cotangent = _attention_operands()
    query[:, 0], key[5, 0], value[5] = 1, -INF, np.nan
    real = [query.double(), key[:5].double(), value[:5].double()]
    expected = gradients(_attend_in_float64, real, cotangent)
    actual = gradients(lk.attention, [query, key, value], cotangent)
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours[: len(theirs)], theirs.float())
        assert not ours[len(theirs) :].any()


@pytest.mark.parametrize(
    "sample", [s for s in SAMPLES if s.op not in ("cast", "attention")], ids=lambda s: s.op
)
def test_second_derivatives(sample):
    def curvature(function, dtype):
        leaves = [x.to(dtype).requires_grad_() for x in sample.operands(torch.float32)]
        first = torch.autograd.grad((function(*leaves) ** 2).sum(), leaves, create_graph=True)
        return torch.autograd.grad(sum((x * x).sum() for x in first), leaves)

    both = curvature(sample.ours, torch.float32), curvature(sample.theirs, torch.float64)
    for found, due in zip(*both, strict=True):
        torch.testing.assert_close(
            found.double(), due, rtol=0, atol=1e-4 * (1 + due.abs().max().item())
        )


@pytest.mark.parametrize(
    "op", ["softmax", "layer_norm", "group_norm", "linear", "attention", "gelu"]
)
def test_a_gradient_is_the_same_on_every_backend_and_thread_count(op):
    sample = SAMPLES[IDS.index(op)]
    operands = sample.operands(torch.float32)
    expected = gradients(sample.ours, operands)
    lk.set_default_backends(["numpy"])
    lk.set_num_threads(1)
    assert all(map(torch.equal, gradients(sample.ours, operands), expected))


def test_empty_operands_have_empty_or_zero_gradients():
    none, some = torch.ones(0, 3), torch.ones(2, 3)
    for function, operands in (
        (lk.logsumexp, [none]),
        (lk.softmax, [none]),
        (lambda x, w: lk.layer_norm(x, 3, w), [none, some[0]]),
        (lambda x: lk.group_norm(x, 3), [none]),
        (lk.linear, [none, some]),
        (lk.attention, [some, none, none]),
    ):
        for found, x in zip(gradients(function, operands), operands, strict=True):
            assert torch.equal(found, torch.zeros_like(x))


def test_a_result_and_a_float32_weight_may_be_used_as_in_a_model():
    x = torch.ones(2, 3, dtype=torch.bfloat16, requires_grad=True)
    weight = torch.nn.Parameter(torch.ones(4, 3))
    lk.linear(x, weight).relu_().sum().backward()
    assert (x.grad.dtype, weight.grad.dtype) == (torch.bfloat16, torch.float32)
    assert (x.grad.unique().item(), weight.grad.unique().item()) == (4, 2)
    assert not lk.cast(x, "uint8").requires_grad
