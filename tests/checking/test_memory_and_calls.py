"""Faults of memory, of strides, and of calls after the first."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import as_strided

import lowp_kernels as lk
from lowp_kernels.checking.allocations import BandedAllocations
from tests.checking.kit import F32, draw, failure, judged, with_backward

X = draw(8, 96, dtype=F32)


def causal_convolution(x, taps):
    padded = F.pad(x.float(), (0, 0, 2, 0))
    return sum(padded[:, i : i + x.shape[1]] * taps[i] for i in range(3)).to(x.dtype)


def convolution_that_reads(read):
    def backward(gradient, *inputs):
        with torch.enable_grad():
            inputs = [x.detach().requires_grad_() for x in inputs]
            return torch.autograd.grad(causal_convolution(*inputs), inputs, read(gradient))

    return with_backward(causal_convolution, backward)


@pytest.mark.parametrize(
    ("read", "words"),
    [
        (lambda g: g.as_strided(g.shape, (24 * 32, 32, 1)), "a slice of a wider array"),
        (lambda g: g.as_strided(g.shape, (*g.stride()[:2], 1)), "transposed or has gaps"),
    ],
)
def test_a_backward_pass_must_heed_the_strides_of_its_gradient(read, words):
    args = draw(2, 24, 32), draw(3, 32, seed=1)
    assert words in failure(convolution_that_reads(read), causal_convolution, args, grad=True)
    mended = convolution_that_reads(lambda g: read(g.contiguous()))
    assert not lk.check(mended, causal_convolution, args, grad=True).notes


def rms_norm(x):
    return F.rms_norm(x.float(), [128], eps=1e-6).to(x.dtype)


def rms_norm_slope(gradient, x):
    g, unit = gradient.float(), rms_norm(x.float())
    scale = (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    return (scale * (g - unit * (g * unit).mean(-1, keepdim=True))).to(x.dtype)


def test_a_backward_pass_may_write_to_its_gradient_only_if_that_is_declared():
    def in_place(factor):
        return with_backward(rms_norm, lambda g, x: g.copy_(rms_norm_slope(g, x) * factor))

    given, allowed = (rms_norm, draw(32, 128)), {"grad": True, "may_write": ["grad_output"]}
    assert "may_write=['grad_output']" in failure(in_place(1), *given, grad=True)
    assert lk.check(with_backward(rms_norm, rms_norm_slope), *given, grad=True)
    assert lk.check(in_place(1), *given, **allowed)
    assert "may_write" not in failure(in_place(1.03), *given, **allowed)


def grouped_product(a, b, sizes):
    return torch.stack([x.T @ y for x, y in zip(a.split(sizes), b.split(sizes), strict=True)])


@pytest.mark.parametrize(("allocate", "passes"), [(torch.empty, False), (torch.zeros, True)])
def test_an_empty_group_must_be_written_too(allocate, passes):
    def kernel(a, b, sizes):
        out = allocate(len(sizes), 16, 24, dtype=a.dtype)
        for block, x, y in zip(out, a.split(sizes), b.split(sizes), strict=True):
            if len(x):
                block.copy_(x.T @ y)
        return out

    args = draw(64, 16), draw(64, 24, seed=1), [10, 0, 32, 22]
    assert judged(kernel, grouped_product, args).passed == passes


@pytest.mark.parametrize("size", [3, 100, 5000, 300_000])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32])
def test_fresh_memory_is_never_zero(size, dtype):
    def kernel(x):
        return np.positive(x, out=np.empty_like(x), where=x > 0)

    x = (np.arange(size) % 7 - 1).astype(dtype)
    assert failure(kernel, lambda x: np.maximum(x, 0), x)


def test_junk_that_a_maximum_passes_over_is_followed_by_other_junk():
    assert failure(lambda x: torch.fmax(torch.empty_like(x), x.abs()), torch.abs, X)


def test_the_eager_result_does_not_come_back_as_fresh_memory():
    """A GPU's allocator hands out the last block that was freed, as it was left."""
    blocks = [torch.full_like(X, torch.nan).numpy() for _ in range(40)]
    uses, handed_out = {}, []

    def empty():
        free = (i for i in range(len(blocks)) if i not in uses or uses[i].expired())
        tensor = torch.from_numpy(blocks[number := next(free)])
        uses[number] = torch.multiprocessing.reductions.StorageWeakRef(tensor.untyped_storage())
        handed_out.append(number)
        return tensor

    # A class keeps the pool out of the check's sight, as a real allocator's is.
    class Pool:
        allocate = staticmethod(empty)

    def reference(x):
        return Pool.allocate().copy_(x * 2) if x.dtype == F32 else x * 2

    def kernel(x):
        out = Pool.allocate()
        out[:-1] = x[:-1] * 2
        return out

    assert "96 of 768 elements" in failure(kernel, reference, X)
    assert handed_out[0] not in handed_out[1:]


def beyond(x, offset):
    """View the element this far from an array's first, with no check of bounds."""
    flat = x.numpy() if isinstance(x, torch.Tensor) else x
    view = as_strided(flat, (2,), (offset * flat.itemsize,))
    return view[1:]


needs_bands = pytest.mark.skipif(not BandedAllocations.is_supported(), reason="an old torch")


def doubled(x, allocate, stored):
    """Double x into a new tensor, and store as far as a kernel with this many lanes would."""
    result = allocate(x).copy_(2 * x)
    result.untyped_storage().copy_(result.untyped_storage().clone())  # As Triton's interpreter does
    beyond(result, stored - 1)[:] = result[-1, -1].item()
    return result


@needs_bands
@pytest.mark.parametrize("allocate", [torch.empty_like, lambda x: x.new_zeros(x.shape)])
def test_a_store_past_the_end_of_the_kernels_own_result_fails(allocate):
    assert lk.check(lambda x: doubled(x, allocate, 768), lambda x: 2 * x, X)
    text = failure(lambda x: doubled(x, allocate, 1024), lambda x: 2 * x, X)
    assert "past the end of a tensor of shape (8, 96) that it allocated" in text


@needs_bands
def test_so_does_one_in_the_backward_pass():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: 2 * x)
        backward = staticmethod(lambda context, given: doubled(given, torch.empty_like, 1024))

    assert "that it allocated" in failure(Double.apply, lambda x: 2 * x, X, grad=True)


def test_a_kernel_may_resize_what_it_allocates():
    assert lk.check(lambda x: torch.empty(5).resize_(8, 96).copy_(2 * x), lambda x: 2 * x, X)


def test_a_compiled_kernel_runs_compiled_in_every_call():
    def wrong_backend(graph, _):
        return lambda *operands: [1.01 * y for y in graph(*operands)]

    kernel = torch.compile(lambda x: x.exp(), backend=wrong_backend)
    assert failure(kernel, torch.exp, X).startswith("Failed (")


@pytest.mark.parametrize("convert", [torch.clone, lambda x: x.numpy().copy()])
@pytest.mark.parametrize(("offset", "words"), [(768, "past the end"), (-1, "before the start")])
def test_a_write_outside_an_operand_fails(convert, offset, words):
    def kernel(x):
        beyond(x, offset)[:] = 0
        return x * 2

    assert f"wrote {words} of args[0]" in failure(kernel, lambda x: x * 2, convert(X))


@pytest.mark.parametrize("x", [X.clone()[:, :90], X.numpy().copy()[:, :90]])
def test_a_write_between_the_rows_of_a_slice_fails_whatever_is_declared(x):
    def kernel(x):
        beyond(x, 90)[:] = 0
        return x * 2

    assert "between the elements" in failure(kernel, lambda x: x * 2, x, may_write=[0])


@pytest.mark.parametrize("offset", [768, -1])
def test_a_read_outside_an_operand_fails_even_if_it_is_multiplied_by_zero(offset):
    assert "NaN" in failure(lambda x: x * 2 + 0 * beyond(x, offset).item(), lambda x: x * 2, X)


@pytest.mark.parametrize(
    "x", [X[0].expand(4, 96), X.T, X[2:, 5:], X[0, 0], X[0, 0].numpy()[()], X.numpy()[::-1]]
)
def test_any_layout_of_an_operand_can_be_guarded(x):
    assert lk.check(lambda x: x + x, lambda x: x * 2, x, grad=isinstance(x, torch.Tensor))


def test_an_accumulator_that_is_never_cleared_fails():
    workspace = torch.zeros_like(X)
    assert "call 2 is wrong" in failure(lambda x: workspace.add_(x) * 2, lambda x: x * 2, X)
    assert lk.check(lambda x: workspace.zero_().add_(x) * 2, lambda x: x * 2, X)


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("bad_call", [2, 3])
def test_one_wrong_call_among_right_ones_fails(bad_call, grad):
    calls = []

    def kernel(x):
        calls.append(None)
        return x * (3 if len(calls) == bad_call else 2)

    assert f"call {bad_call} is wrong" in failure(kernel, lambda x: x * 2, X, grad=grad)


def test_the_calls_that_are_only_there_to_be_timed_are_judged(monkeypatch):
    monkeypatch.setattr("lowp_kernels.checking.program._TIMING_SECONDS", 60)
    factors = iter([2] * 6 + [3] * 9)
    assert "call 7 is wrong" in failure(lambda x: x * next(factors), lambda x: x * 2, X)


def test_bits_that_vary_within_rounding_pass_with_a_note():
    shifts = iter(range(99))
    check = lk.check(lambda x: x.roll(next(shifts), 1).sum(-1), lambda x: x.sum(-1), X)
    assert "bits vary" in str(check)


def test_a_kernel_may_return_one_buffer_from_every_call():
    out = torch.empty_like(X)
    assert lk.check(lambda x: torch.mul(x, 2, out=out), lambda x: x * 2, X)


def test_an_empty_out_may_be_resized():
    assert lk.check(*[lambda x, out: torch.mul(x, 2, out=out)] * 2, (X, torch.empty(0)))
