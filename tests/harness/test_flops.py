"""The count of floating-point operations that a record carries."""

import math

import numpy as np
import pytest

import lowp_kernels as lk
from lowp_kernels.cases.case import Case
from lowp_kernels.plugin import define_op


def count(op, shape, **options):
    return Case.create(op, "float32", shape, options).count_flops()


@pytest.mark.parametrize(
    ("op", "shape", "options", "multiplications"),
    [
        ("matmul", (3, 5), {"b.shape": (5, 7)}, 3 * 5 * 7),
        ("matmul", (2, 1, 3, 5), {"b.shape": (4, 5, 7)}, 2 * 4 * 3 * 5 * 7),
        ("matmul", (5,), {"b.shape": (5,)}, 5),
        ("linear", (2, 3, 5), {"weight.shape": (7, 5)}, 2 * 3 * 5 * 7),
    ],
)
def test_a_product_has_two_operations_for_each_term(op, shape, options, multiplications):
    assert count(op, shape, **options) == 2 * multiplications


@pytest.mark.parametrize(("queries", "keys"), [(4, 4), (3, 7), (7, 3)])
def test_attention_counts_the_scores_that_are_not_hidden(queries, keys):
    shapes = {"key.shape": (2, keys, 5), "value.shape": (2, keys, 6)}
    for is_causal, seen in ((False, queries * keys), (True, np.tri(queries, keys).sum())):
        flops = count("attention", (2, queries, 5), is_causal=is_causal, **shapes)
        assert flops == 2 * 2 * seen * (5 + 6)


def test_a_users_op_counts_from_its_shapes_and_options():
    case = {"shape": (3, 4), "operands": {"w": {"shape": (4,)}}}
    settings = {"dtypes": ["f32"], "cases": [case], "arrays": "torch", "grad": True}

    @define_op("powers", **settings, flops=lambda x, w, times: times * math.prod(x) + w[0])
    def powers(x, w, times=2):
        return x**times * w

    assert count("powers", (3, 4), times=5, **{"w.shape": (4,)}) == 64
    assert count("powers", (3, 4), grad=True) is None
    assert count("sum", (3, 4)) is None


@pytest.mark.parametrize(
    ("flops", "message"),
    [
        (lambda x: x[2], "failed: .*out of range"),
        (lambda x: -1, "must give a count, not -1"),
        (lambda x: math.nan, "must give a count, not nan"),
        (lambda x: x, r"must give a count, not \(3, 4\)"),
        (24, "flops must be a function"),
    ],
)
def test_a_faulty_count_is_reported(flops, message):
    def define_and_count():
        define_op("twice", dtypes=["f32"], cases=[{"shape": 4}], flops=flops)(lambda x: 2 * x)
        Case.create("twice", "float32", (3, 4), {})

    with pytest.raises((TypeError, ValueError), match=message):
        define_and_count()


def test_the_count_is_stored_and_loaded(compare):
    case = "matmul/float32/3x5/normal/contiguous/threads=1"
    (record,) = compare("--case", case, "--backend", "numpy").records
    assert record["flops"] == 2 * 3 * 5 * 5
    table = lk.load_results("out/run.json")
    assert table.loc[0, ["flops", "traffic"]].tolist() == [150, 4 * (15 + 25 + 15)]
