"""What the tests of `lk.check` share."""

import torch

import lowp_kernels as lk

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


def draw(*shape, dtype=BF16, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def judged(*arguments, **options):
    return lk.check(*arguments, raise_exception=False, **options)


def failure(*arguments, **options):
    """Give the account of a check that must fail."""
    check = judged(*arguments, **options)
    assert check.status == "failed", check
    return str(check)


def with_backward(forward, backward):
    """Make a kernel whose `backward` gets the gradient as autograd gives it, and the inputs."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, *given):
            context.save_for_backward(*given)
            return forward(*given)

        @staticmethod
        def backward(context, gradient):
            return backward(gradient, *context.saved_tensors)

    return Function.apply


def cut_to_tf32(x):
    return (x.view(torch.int32) & ~0x1FFF).view(F32)
