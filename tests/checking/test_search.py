import pytest
import torch
import torch.nn.functional as F

import lowp_kernels as lk
from tests.checking.test_check import draw, judged, softmax


def norm(x):
    return F.layer_norm(x, x.shape[-1:])


def normed(x, variance):
    wide = x.float()
    return ((wide - wide.mean(-1, keepdim=True)) * variance(wide).rsqrt()).to(x.dtype)


def unshifted(x):
    powers = x.float().exp()
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


def one_pass(x):
    return normed(
        x, lambda x: (x * x).mean(-1, keepdim=True) - x.mean(-1, keepdim=True) ** 2 + 1e-5
    )


def no_epsilon(x):
    return normed(x, lambda x: x.var(-1, correction=0, keepdim=True))


def whole_blocks(x):
    y = torch.zeros_like(x)
    end = x.shape[-1] // 32 * 32
    y[:, :end] = softmax(x)[:, :end]
    return y


def ignores_strides(x):
    return softmax(x.as_strided(x.shape, (x.shape[1], 1)))


@pytest.mark.parametrize(
    ("kernel", "reference", "line"),
    [
        (unshifted, softmax, "* 64"),
        (no_epsilon, norm, "/ 1024"),
        (one_pass, norm, "+ 1000"),
        (whole_blocks, softmax, "contiguous()"),
        (ignores_strides, softmax, "swapaxes"),
    ],
)
def test_a_hidden_fault_is_found_shrunk_and_reproduced(kernel, reference, line):
    args = (draw(24, 128, dtype=torch.float16),)
    assert lk.check(kernel, reference, args)
    found = judged(kernel, reference, args, search=True)
    assert (found.status, line in found.reproduction) == ("failed", True)
    assert found.counterexample[0][0].numel() <= args[0].numel() // 8
    names = {"lk": lk, "kernel": kernel, "reference": reference, "args": args}
    with pytest.raises(AssertionError, match="Failed"):
        exec(found.reproduction, names)
    assert names["args"][0].equal(found.counterexample[0][0])


def test_an_input_that_breaks_the_reference_too_is_no_fault():
    check = lk.check(unshifted, unshifted, draw(8, 64), search=True)
    assert "the search judged" in str(check)


def test_a_kernel_may_refuse_other_shapes_aloud():
    def kernel(x):
        assert (x.shape, x.is_contiguous()) == ((8, 64), True)
        return softmax(x)

    assert "the kernel refused" in str(lk.check(kernel, softmax, draw(8, 64), search=True))


def test_a_module_keeps_the_sizes_that_its_weights_fix():
    layer = torch.nn.Linear(64, 16).bfloat16()
    assert lk.check(layer, layer, draw(8, 64), search=True, grad=True)
