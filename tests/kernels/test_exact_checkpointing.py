"""Checkpointing under `lk.exact()` gives the bits of the same program without checkpoints."""

import gc
import weakref
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils import checkpoint as checkpointing

import lowp_kernels as lk


class Recomputed(torch.autograd.Function):
    """Checkpointing as training libraries write it for themselves."""

    @staticmethod
    def forward(ctx, function, x):
        ctx.function = function
        ctx.save_for_backward(x)
        return function(x)

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            ctx.function(x).backward(grad)
        return None, x.grad


def plainly(function, x):
    return function(x)


def selective(function, x):
    contexts = partial(
        checkpointing.create_selective_checkpoint_contexts, [torch.ops.aten.add.Tensor]
    )
    return checkpointing.checkpoint(function, x, use_reentrant=False, context_fn=contexts)


WAYS = {
    "reentrant": partial(checkpointing.checkpoint, use_reentrant=True),
    "non-reentrant": partial(checkpointing.checkpoint, use_reentrant=False),
    "selective": selective,
    "own function": Recomputed.apply,
}
every_way = pytest.mark.parametrize("checkpoint", WAYS.values(), ids=WAYS)


def gradients(forward, forward_block=lk.exact, backward_block=nullcontext, around=nullcontext):
    """Run `forward(layer, x)` and its backward pass, and return every gradient."""
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 24, dropout=0.0, activation="gelu").bfloat16()
    x = torch.randn(5, 3, 16).bfloat16().requires_grad_()
    cotangent = torch.randn_like(x)
    with around():
        with forward_block():
            result = forward(layer, x)
        with backward_block():
            result.backward(cotangent)
    return torch.cat([leaf.grad.flatten() for leaf in (x, *layer.parameters())])


@every_way
def test_a_checkpoint_is_recomputed_as_it_first_ran(checkpoint):
    exact, in_torch = gradients(plainly), gradients(plainly, nullcontext)
    assert not torch.equal(exact, in_torch)
    assert torch.equal(gradients(checkpoint), exact)
    assert torch.equal(gradients(checkpoint, nullcontext, around=lk.exact), exact)
    assert torch.equal(gradients(checkpoint, lk.exact, lk.exact), exact)
    assert torch.equal(gradients(checkpoint, nullcontext, lk.exact), in_torch)


@every_way
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("inner", ["reentrant", "non-reentrant"])
def test_nested_checkpoints(checkpoint, inner):
    def forward(outer, inner, layer, x):
        return outer(lambda x: inner(layer, x.sin()).square(), x)

    expected = gradients(partial(forward, plainly, plainly))
    assert torch.equal(gradients(partial(forward, checkpoint, WAYS[inner])), expected)


@every_way
def test_a_block_within_a_checkpoint_covers_only_its_own_part(checkpoint):
    def forward(outer, layer, x):
        def partly_exact(x):
            hidden = layer(x)
            with lk.exact():
                return Recomputed.apply(torch.tanh, hidden)

        return outer(partly_exact, x)

    expected = gradients(partial(forward, plainly), nullcontext)
    assert torch.equal(gradients(partial(forward, checkpoint), nullcontext), expected)


@every_way
def test_a_checkpoint_under_autocast(checkpoint):
    def forward(outer, layer, x):
        def mixed(x):
            with torch.autocast("cpu", torch.float16):
                return layer.linear2(layer.linear1(x)).bfloat16()

        return layer(outer(mixed, x))

    assert torch.equal(
        gradients(partial(forward, checkpoint)), gradients(partial(forward, plainly))
    )


@every_way
def test_a_checkpoint_keeps_nothing_alive_and_leaves_torch_as_it_was(checkpoint):
    classes = torch.autograd.function.BackwardCFunction, checkpointing._CheckpointFrame
    attributes = [set(vars(owner)) for owner in classes]
    x = torch.ones(3, requires_grad=True)
    gc.disable()
    try:
        with lk.exact():
            result = checkpoint(torch.exp, x)
        reference = weakref.ref(x)
        del x, result
        assert reference() is None
    finally:
        gc.enable()
    assert [set(vars(owner)) for owner in classes] == attributes
