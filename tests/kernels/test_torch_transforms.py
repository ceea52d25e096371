import itertools

import pytest
import torch
from torch._dynamo.testing import CompileCounter

import lowp_kernels as lk
from tests.kernels.test_cpp_runtime import python
from tests.kernels.test_gradients import gradients
from tests.torch_calls import IDS, SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
every_sample = pytest.mark.parametrize("sample", SAMPLES, ids=IDS)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@every_sample
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.sampled(3)
def test_a_compiled_graph_gives_the_same_bits_and_gradients(sample, dynamic):
    operands = sample.operands(torch.bfloat16)
    compiled = torch.compile(
        lambda *x: sample.ours(*x), fullgraph=True, backend="aot_eager", dynamic=dynamic
    )
    assert torch.equal(compiled(*operands), sample.ours(*operands))
    assert all(map(torch.equal, gradients(compiled, operands), gradients(sample.ours, operands)))


@every_sample
def test_a_graph_foretells_each_result(sample):
    from torch.fx.experimental.proxy_tensor import make_fx

    operands = [
        x.to(memory_format=torch.channels_last) if x.ndim == 4 else x
        for x in sample.operands(torch.float32)
    ]
    graph = make_fx(lambda *x: sample.ours(*x), tracing_mode="symbolic")(*operands)
    (result,) = graph.graph.output_node().args[:1]
    foretold, found = result.meta["val"], graph(*operands)
    assert f"lowp.{sample.op}" in graph.code
    assert (foretold.dtype, foretold.shape, foretold.stride()) == (
        found.dtype,
        found.shape,
        found.stride(),
    )


@every_sample
def test_vmap_gives_each_samples_own_bits(sample):
    many, one = sample.operands(torch.bfloat16, batch=(3,)), sample.operands(torch.bfloat16)
    for dims in itertools.product([-1, None], repeat=len(one)):
        if -1 in dims:
            given = [
                x.movedim(0, -1) if dim else y for x, y, dim in zip(many, one, dims, strict=True)
            ]
            pairs = list(zip(given, dims, strict=True))
            each = [sample.ours(*(x[..., n] if dim else x for x, dim in pairs)) for n in range(3)]
            assert torch.equal(torch.vmap(sample.ours, dims)(*given), torch.stack(each))


@every_sample
def test_gradients_of_each_sample(sample):
    many = sample.operands(torch.float32, batch=(2,))
    found = torch.vmap(torch.func.grad(lambda *x: sample.ours(*x).sum()))(*many)
    for n in range(2):
        (due, *_) = gradients(
            lambda *x: sample.ours(*x).sum(), [x[n] for x in many], torch.ones(())
        )
        assert torch.equal(found[n], due)


def _block(x, weight):
    hidden = lk.gelu(lk.linear(lk.layer_norm(x, x.shape[-1]), weight))
    return lk.mean(lk.softmax(lk.attention(hidden, hidden, hidden, is_causal=True)), 1)


def test_one_graph_serves_every_batch_size_and_length():
    counter, weight = CompileCounter(), torch.randn(8, 6)
    compiled = torch.compile(_block, fullgraph=True, backend=counter, dynamic=True)
    for x in (torch.randn(batch, batch + 7, 6) for batch in (2, 3, 17)):
        assert torch.equal(compiled(x, weight), _block(x, weight))
    assert counter.frame_count == 1


def test_vmap_within_a_graph():
    x, weight = torch.randn(3, 2, 5, 6), torch.randn(8, 6)
    mapped = torch.vmap(_block, (0, None))
    assert torch.equal(
        torch.compile(mapped, fullgraph=True, backend="aot_eager")(x, weight), mapped(x, weight)
    )


def test_a_graph_still_refuses_by_name():
    compiled = torch.compile(lambda x: lk.layer_norm(x, 2), fullgraph=True, backend="eager")
    with pytest.raises(ValueError, match="normalized_shape must be"):
        compiled(torch.ones(2, 3))


def test_a_graph_refuses_a_wrong_axis_as_it_is_traced():
    compiled = torch.compile(lambda x: lk.softmax(x, 2), fullgraph=True, backend="eager")
    with pytest.raises((ValueError, RuntimeError), match="axis must be from -2 to 1"):
        compiled(torch.ones(2, 3))


def test_an_axis_may_be_an_argument_of_a_dynamic_graph():
    x = torch.arange(24.0).reshape(2, 3, 4).requires_grad_()
    compiled = torch.compile(lk.sum, fullgraph=True, backend="aot_eager", dynamic=True)
    for axis in (2, -2):
        assert torch.equal(compiled(x, axis), x.sum(axis))


def test_pooling_has_a_gradient_with_bfloat16_samples():
    x, samples = torch.randn(1, 2, 7, 7).bfloat16(), torch.full((1, 2, 2), 0.25).bfloat16()
    pool = torch.nn.functional.fractional_max_pool2d
    expected = gradients(lambda x: pool(x, 2, 3, _random_samples=samples.float()), [x.float()])
    actual = gradients(lambda x: lk.fractional_max_pool2d(x, 2, 3, samples), [x])
    assert torch.equal(actual[0], expected[0].bfloat16())


def test_arrays_and_backend_objects_run_outside_the_graph():
    x, backend = torch.tensor([2.0**30, 1, -(2.0**30)]), lk.load_backend("numpy")
    for function in (
        lambda x: lk.sum(x, backend=backend),
        lambda x: lk.sum(x.numpy()),
        lambda x: lk.call("sum", x),
    ):
        assert torch.compile(function, backend="eager")(x) == 1


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.in_turn(seconds=7)
def test_the_first_call_may_be_a_compiled_one(backend, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))  # It may have older operators.
    code = f"""
import lowp_kernels as lk, torch
x = torch.tensor([[6.0, 0]], dtype=torch.bfloat16, requires_grad=True)
y = torch.compile(lambda x: 2 * lk.log_softmax(x + 1), fullgraph=True, backend={backend!r})(x)[0, 0]
y.backward()
print(y.item(), x.grad[0, 0].item())
"""
    assert python(code) == "-0.00494384765625 0.00494384765625"
