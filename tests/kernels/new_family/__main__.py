"""Adds the family, and holds its ops to plain torch. An operator cannot be unregistered."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import lowp_kernels as lk
from lowp_kernels.ops import add_family
from lowp_kernels.plugin import Backend
from tests.kernels.new_family.definition import KERNELS, flip, peaks, roll

add_family(__package__)
backend = Backend("new_family")
for name, kernel in KERNELS.items():
    backend.kernel(name, dtypes=["float32"], exact=True)(kernel)
lk.set_default_backends([backend, "numpy"])


def ours(x):
    return peaks(x, 0.25)


def in_torch(x):
    return x.clamp_min(0.25), x.amax(-1)


def loss(function, x):
    raised, largest = function(x)
    return raised.square().sum() + 3 * largest.sum()


def gradient(function, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(loss(function, x), x)[0]


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


torch.manual_seed(0)
x = torch.randn(3, 4, 5)
assert_equal(gradient(ours, x), gradient(in_torch, x))
assert_equal(torch.vmap(ours, 2)(x), torch.vmap(in_torch, 2)(x))
assert_equal(torch.vmap(torch.func.grad(lambda x: loss(ours, x)))(x), gradient(in_torch, x))

counter = CompileCounterWithBackend("aot_eager")
compiled = torch.compile(ours, fullgraph=True, backend=counter, dynamic=True)
for sample in (x, torch.randn(6, 2, 7)):
    assert_equal(gradient(compiled, sample), gradient(in_torch, sample))
    assert_equal(compiled(sample.clone().requires_grad_()), in_torch(sample))
assert counter.frame_count == 1

with lk.exact() as calls:
    raised = torch.clamp_min(x, 0.25)
assert calls.replaced == {"torch.clamp_min": 1}
assert_equal(raised, in_torch(x)[0])

# Without rules, an op gets what is right for every op, or an error.
assert_equal(torch.vmap(flip)(x), x.mT)
assert_equal(torch.vmap(lambda x: roll(x, 2))(x), x.roll(2, 1))
multiplied = torch.compile(lambda x: flip(x)[:, 1] * x[1], fullgraph=True, backend="aot_eager")
assert_equal(multiplied(x[0]), x[0, 1] * x[0, 1])
assert_equal(torch.compile(roll, backend="eager")(x), x.roll(1, 0))
with pytest.raises(ValueError, match="needs a gradient, and flip has none"):
    flip(x.clone().requires_grad_())
with pytest.raises(NotImplementedError, match="no type for its option 'name'"):
    torch.fx.experimental.proxy_tensor.make_fx(lambda x: roll(x), tracing_mode="fake")(x)
print("passed")
