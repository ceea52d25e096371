"""What a check says of a fault or an exception, and what it takes as a result."""

import dataclasses

import numpy as np
import pytest
import torch

import lowp_kernels as lk
from tests.checking.kit import F32, draw, failure, judged, with_backward

X = draw(2, 30, 64, dtype=F32)


@pytest.mark.parametrize(
    "kernel", [lambda x, s: x * s[:1], lambda x, s: x * s.roll(1, 1), lambda x, s: x * s.flip(2)]
)
def test_an_indexing_fault_is_not_blamed_on_a_format(kernel):
    account = failure(kernel, torch.mul, (X, 1 + draw(2, 30, 64, dtype=F32, seed=1) / 5))
    assert "indices" in account
    assert "format" not in account
    assert "each error is clipped at" in account


def test_a_step_in_float16_is_blamed_on_a_format():
    assert "too narrow a format" in failure(lambda x: x.exp().half().float(), torch.exp, X)


def innermost(x):
    return x.reshape(7, 11)


def outermost(x, *_):
    return innermost(x)


@pytest.mark.parametrize("faulty", [outermost, with_backward(torch.clone, outermost)])
@pytest.mark.parametrize("status", ["failed", "unjudged"])
def test_an_exception_shows_the_users_frames_and_no_others(faulty, status):
    functions = (faulty, torch.clone) if status == "failed" else (torch.clone, faulty)
    check = judged(*functions, X, grad=True)
    assert check.status == status
    assert check.traceback.index("in outermost") < check.traceback.index("in innermost")
    assert f"{__file__}, line {innermost.__code__.co_firstlineno + 1}: Runtime" in str(check)
    assert "lowp_kernels/" not in check.traceback
    assert "torch/" not in check.traceback


def test_the_kernels_exception_is_the_cause_of_the_assertion():
    with pytest.raises(AssertionError) as raised:
        lk.check(outermost, torch.clone, X)
    assert isinstance(raised.value.__cause__, RuntimeError)


def test_an_interrupt_is_no_verdict():
    def kernel(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        judged(kernel, torch.clone, X)


class WithArray:
    def __init__(self, data):
        self._data = data

    def __array__(self, dtype=None, copy=None):
        return self._data.numpy()


class WithDLPack:
    def __init__(self, data):
        self.__dlpack__, self.__dlpack_device__ = data.__dlpack__, data.__dlpack_device__


class WithBoth(WithArray, WithDLPack):
    """Its `__array__` refuses bfloat16."""

    def __init__(self, data):
        WithArray.__init__(self, data)
        WithDLPack.__init__(self, data)


@dataclasses.dataclass
class Output:
    hidden: object
    label: str = "text"


@pytest.mark.parametrize(
    ("kind", "x"), [(WithArray, X), (WithDLPack, X.bfloat16()), (WithBoth, X.bfloat16())]
)
def test_an_array_of_another_library_is_a_result(kind, x):
    assert lk.check(lambda x: kind(x.tanh()), torch.tanh, x)
    assert "bias" in failure(lambda x: Output(kind(x.tanh() * 1.03)), lambda x: Output(x.tanh()), x)


def test_a_numpy_reference_can_judge_an_array_with_dlpack_alone():
    assert lk.check(lambda x: WithDLPack(np.tanh(x)), np.tanh, X.numpy())
