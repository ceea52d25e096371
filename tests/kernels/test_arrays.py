"""What goes in and what comes out, whatever the op."""

import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import lowp_kernels as lk
from lowp_kernels.plugin import define_op
from tests.oracle import FLOATS, REDUCTIONS, array, assert_same


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0), (2, 0, 40)])
def test_empty_and_0d_arrays_behave_as_in_numpy(exact_backend, shape):
    x = np.full(shape, 3, np.float32)
    assert_same(lk.cast(x, "float16", backend=exact_backend), x.astype(np.float16))
    for axis in (None, (), *range(len(shape))):
        for keepdims in (False, True):
            got = lk.sum(x, axis, keepdims=keepdims, backend=exact_backend)
            expected = x.sum(axis, keepdims=keepdims)
            assert type(got) is type(expected)
            assert_same(got, expected)


def test_mean_of_nothing_is_nan_and_norm_is_zero(exact_backend):
    x = np.ones((0, 2), np.float16)
    assert_same(lk.mean(x, 0, backend=exact_backend), array([np.nan] * 2, "float16"))
    assert_same(lk.norm(x, 0, backend=exact_backend), array([0, 0], "float16"))


def test_awkward_memory(exact_backend):
    values = np.arange(300, dtype=np.float64)
    read_only = np.frombuffer(values.tobytes())
    unaligned = np.frombuffer(b"\0" + values.tobytes(), offset=1)
    record = np.zeros(300, [("tag", "u1"), ("value", "f8")])
    record["value"] = values
    for x in (read_only, unaligned, record["value"], values.astype(">f8"), values.tolist()):
        for backend in (exact_backend, "torch"):
            assert lk.sum(x, backend=backend) == 299 * 150
            assert_same(lk.cast(x, "f32", backend=backend), values.astype(np.float32))


@pytest.mark.parametrize("dtype", FLOATS)
def test_tensor_in_tensor_out(exact_backend, dtype):
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).to(getattr(torch, dtype))
    columns = lk.sum(x.T, 1, backend=exact_backend)
    assert (columns.dtype, columns.tolist()) == (x.dtype, [4, 6])
    total = lk.sum(x, backend=exact_backend)
    assert (total.dtype, total.shape, total.item()) == (x.dtype, (), 10)
    assert lk.cast(x, torch.bfloat16, backend=exact_backend).dtype == torch.bfloat16


@pytest.mark.parametrize("dtype", [*FLOATS, "uint8", "int8", "int16", "int32", "int64", "uint16"])
def test_a_tensor_is_read_through_its_offset_and_strides(cpp, dtype):
    values = torch.arange(8.0).repeat(3).reshape(2, 3, 4)
    x = values.to(getattr(torch, dtype))
    for view in (
        lambda t: t[1:, ::2, 1:],
        lambda t: t.permute(2, 0, 1),
        lambda t: t[1, :1].expand(5, 4),
        lambda t: t[1, 2, 3],
        lambda t: t[:, :0],
    ):
        assert torch.equal(lk.cast(view(x), "float32", backend=cpp), view(values))


def test_tensors_that_are_more_than_their_memory(cpp):
    x = torch.tensor([1.0, 2.0])
    assert lk.sum(torch.complex(x, x).conj().imag, backend=cpp) == -3
    assert lk.sum(torch.nn.Parameter(x, requires_grad=False), backend=cpp) == 3
    with torch.inference_mode():
        assert lk.sum(x + 1, backend=cpp) == 5
    with forward_ad.dual_level(), pytest.raises(ValueError, match="needs a gradient"):
        lk.sum(forward_ad.make_dual(x, x), backend=cpp)
    with pytest.raises(TypeError, match="dense"):
        lk.sum(x.to_sparse(), backend=cpp)


def test_a_tensor_result_owns_its_memory_and_holds_no_operand(cpp):
    x = torch.ones(100_000)
    operand = weakref.ref(x)
    tracemalloc.start()
    try:
        part = lk.add(x, x, backend=cpp)[5:]
        del x
        assert operand() is None
        assert part.add_(1).sum() == 3 * 99_995
        held = tracemalloc.get_traced_memory()[0]
        del part
        assert held - tracemalloc.get_traced_memory()[0] >= 400_000
    finally:
        tracemalloc.stop()


def test_channels_last_stays_channels_last(exact_backend):
    x = torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
    for result in (
        lk.cast(x, "bf16", backend=exact_backend),
        lk.sum(x, 0, keepdims=True, backend=exact_backend),
        lk.mean(x, 2, keepdims=True, backend=exact_backend),
    ):
        assert result.is_contiguous(memory_format=torch.channels_last)


def test_a_gradient_is_never_dropped_in_silence():
    x = torch.ones(3, requires_grad=True)
    assert lk.sum(x).requires_grad
    assert lk.call("sum", x).requires_grad
    define_op("twice", dtypes=["float32"], cases=[{"shape": (3,)}])(lambda x: 2 * x)
    with pytest.raises(ValueError, match=r"x\.detach"):
        lk.call("twice", x)
    with torch.no_grad():
        assert lk.sum(x) == 3


@pytest.mark.parametrize("peer", ["torch", "numpy-native"])
@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("axis", [None, 0, (), (0, 1)])
def test_the_peer_computes_the_same_op(op, axis, peer):
    x = np.random.default_rng(0).standard_normal((5, 7))[::-1]
    got = getattr(lk, op)(x, axis, keepdims=True, backend=peer)
    np.testing.assert_allclose(got, getattr(lk, op)(x, axis, keepdims=True), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_numkong_computes_the_same_sum(dtype):
    x = array(np.arange(24).reshape(2, 3, 4) - 9, dtype).T
    for axis in (None, 0, (0, 2)):
        got = lk.sum(x, axis, backend="numkong")
        assert_same(got, x.astype(float).sum(axis).astype(dtype))
    with pytest.raises(NotImplementedError):
        lk.sum(x[:0], 0, backend="numkong")


def test_flush_to_zero_left_on_changes_nothing(exact_backend):
    tiny = np.full(300_000, 2.0**-140, np.float32)
    total, cast = array(300_000 * 2.0**-140, "float32"), array([2.0**-128], "bfloat16")
    small, smallest = np.float32([2.0**-128]), np.array([5e-324] * 3)
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor has no flush-to-zero mode")
    try:
        got = [lk.sum(tiny, backend=exact_backend), lk.cast(small, "bf16", backend=exact_backend)]
        got.append(lk.sum(smallest, backend=exact_backend))
        misrounded = lk.ulp_error(total, lk.reference("sum", tiny)).misrounded
        assert small * 2 == 0, "the caller's mode must be restored"
    finally:
        torch.set_flush_denormal(False)
    for result, expected in zip(got, [total, cast, np.float64(15e-324)], strict=True):
        assert_same(result, expected)
    assert misrounded == 0
