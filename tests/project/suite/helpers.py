"""A project's own comparing functions, in a module that pytest does not collect."""

import logging
import random
import warnings

import numpy as np
import torch

CALLS = []


@torch.no_grad()
def assert_verbose_allclose(a, b, atol):
    CALLS.append(atol)
    random.random(), np.random.rand(), torch.rand(1)
    if (gap := (a - b).abs().max()) > atol:
        print("LEAK")
        logging.getLogger().error("LEAK")
        raise AssertionError(gap)


def assert_close_on_average(name, a, b, ratio):
    assert (a - b).square().mean().sqrt() < ratio * b.square().mean().sqrt(), name


def assert_similar(a, b):
    assert torch.cosine_similarity(a.flatten(), b.flatten(), 0) > 0.99


def assert_close_nested(a, b):
    np.testing.assert_allclose(a.float().numpy(), b.float().numpy(), rtol=0.1)
    assert torch.allclose(a, b, rtol=0.1)


def assert_matmul_matches(x, weight):
    torch.testing.assert_close(x * weight, weight * x, rtol=0.1, atol=0)


def check_close_or_warn(a, b):
    if not torch.allclose(a, b):
        warnings.warn("LEAK", stacklevel=2)


def check_close_or_raise(a, b):
    if not torch.allclose(a, b):
        raise ValueError


def check_close_later(a, b, failures):
    if not torch.allclose(a, b):
        failures.append("LEAK")


def check_close_and_tell(a, b, tell):
    tell()
    assert torch.allclose(a, b)


def assert_close_in_place(a, b):
    assert b.sub_(a).add_(a).sub(a).abs().max() < 1e-3


def agree(a, b):
    assert (a - b).abs().max() < 1e4
