"""The `lowp` marker, under plain pytest."""

import os

import pytest

HEADER = """
import numpy as np, pytest, torch, lowp_kernels as lk
X = torch.randn(2, 3, 4, 5).bfloat16()
SEEN = set()
def kernel(x, name):
    SEEN.add((name, x.stride()[1], torch.get_num_threads(), lk.get_num_threads()))
    return x.float().exp().bfloat16()
"""


def test_each_configuration_reaches_the_kernel_and_ends_with_its_test(pytester):
    cores = len(os.sched_getaffinity(0))
    pytester.makepyfile(
        HEADER
        + f"""
BEFORE = torch.get_num_threads(), lk.get_num_threads()

@pytest.mark.lowp
def test_usual(request): lk.check(kernel, lambda x, _: x.exp(), (X, request.node.name))

@pytest.mark.lowp(threads=[1, 3], layouts="channels_last")
def test_chosen(lowp, request): lowp(kernel, X, request.node.name, exact=X.double().exp())

@pytest.mark.lowp
def test_flat(): lk.check(np.exp, np.exp, np.linspace(0, 1, 99, dtype="f2"))

def test_afterwards():
    assert (torch.get_num_threads(), lk.get_num_threads()) == BEFORE
    assert SEEN == {{
        ("test_usual", 20, 1, 1),
        ("test_usual[threads=all]", 20, {cores}, {cores}),
        ("test_usual[channels_last]", 1, 1, 1),
        ("test_chosen[channels_last]", 1, 1, 1),
        ("test_chosen[channels_last-threads=3]", 1, 3, 3),
    }}
"""
    )
    result = pytester.runpytest_subprocess("--strict-markers", "--benchmark-disable", "-rs")
    result.assert_outcomes(passed=8, skipped=1)
    result.stdout.fnmatch_lines(["*channels_last needs an argument with at least*"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("threads=0", "threads must be 'all' or from 1"),
        ("layouts='channel_last'", "channels_last"),
        ("thread=1", "it takes threads= and layouts="),
        ("threads=[]", "an empty list"),
    ],
)
def test_a_mistake_in_the_marker_is_an_error(pytester, arguments, message):
    pytester.makepyfile(f"import pytest\n@pytest.mark.lowp({arguments})\ndef test_a(): pass")
    result = pytester.runpytest_inprocess()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines([f"*the lowp marker of test_a: *{message}*"])
