"""The classic faults: the default catalogue catches each, and `lowp explain` points at it."""

import math
import re

import numpy as np
import pytest
import torch

import lowp_kernels as lk
from benchmarks import CASES
from lowp_kernels.measure.suite import Benchmark
from lowp_kernels.report.detail import explain
from tests.harness.conftest import SMALL
from tests.project.conftest import ROOT


def got_and_exact(detail):
    return float(detail["got"]), float(detail["exact"])


def is_truncated(detail):
    got, exact = got_and_exact(detail)
    return abs(got) < abs(exact) and 0.99 < detail["ulp"] < 1


def is_near_a_diagonal(detail):
    (y, x), (got, exact) = map(float, detail["inputs"]), got_and_exact(detail)
    return abs(abs(y / x) - 1) < 0.02 and abs(got / exact - 1) == pytest.approx(0.008, abs=1e-3)


FAULTS = {
    "an index in bfloat16": (
        "interpolate/bfloat16/1x1x540x540/",
        lambda d: d["map"][-1][-1] > "m" and d["ulp"] > 1000,
    ),
    "a backward pass in bfloat16": (
        "interpolate_backward/bfloat16/1x3x640x640/input_size=1,3,20,20/normal",
        lambda d: d["source_count"] == 1024 and d["ulp"] > 100,
    ),
    "a uint8 buffer between bicubic passes": (
        "interpolate/uint8/1x1x8x8/",
        lambda d: d["ulp"] > 10,
    ),
    "a bfloat16 accumulator": (
        "sum/bfloat16/16x4096/",
        lambda d: d["source"].endswith(", 0:4096]") and float(d["got"]) < float(d["exact"]) / 2,
    ),
    "a cast that truncates": (
        "cast/float32/1024x1024/dtype=bfloat16/normal/contiguous/threads=1",
        is_truncated,
    ),
    "an atan2 that is 0.8% off near 45°": ("atan2/float32/257x65", is_near_a_diagonal),
    "an approximate exp": (
        "exp/float32/1024x1024/normal/contiguous/threads=1",
        lambda d: abs(float(d["inputs"][0])) > 2 and d["ulp"] > 2,
    ),
    "a sum of squares in a random order": ("sum_of_squares/float32", lambda d: d["ulp"] > 2),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_default_catalogue_catches_it_and_the_explanation_points_at_it(fault):
    start, is_telling = FAULTS[fault]
    (case,) = (case for case in CASES if case.startswith(start))
    record = Benchmark(case, "faulty").measure()
    assert record.problem.startswith("broken promise")
    assert is_telling(record.detail), record.detail
    assert "backend='faulty'" in explain(record).snippet
    assert (record.least is not None) == ("random" in fault)


def test_explain_shows_the_diagonal(cli):
    result = cli(
        "explain", "atan2/float32/257x65/normal/contiguous/threads=1", "--backend", "faulty"
    )
    y, x = map(float, re.search(r"\] = (\S+), (\S+)", result.stdout).groups())
    assert (result.returncode, round(math.degrees(math.atan2(abs(y), x)))) == (1, 45)


def test_it_runs_only_by_name(compare, cli):
    assert "faulty" not in {record["backend"] for record in compare(*SMALL).records}
    assert "Wrong on purpose" in cli("backends", "--backend", "faulty").stdout
    assert "faulty" not in lk.get_default_backends()


CALLS = {
    "an index in bfloat16": (
        "interpolate",
        "bfloat16",
        (1, 3, 8, 8),
        {"size": 16, "mode": "bilinear"},
    ),
    "a backward pass in bfloat16": (
        "interpolate_backward",
        "bfloat16",
        (1, 3, 16, 16),
        {"input_size": (1, 3, 8, 8)},
    ),
    "a uint8 buffer between bicubic passes": (
        "interpolate",
        "uint8",
        (1, 3, 8, 8),
        {"size": 16, "mode": "bicubic"},
    ),
    "a bfloat16 accumulator": ("sum", "bfloat16", (8, 8), {"axis": 1}),
    "a cast that truncates": ("cast", "float32", (8, 8), {"dtype": "bfloat16"}),
    "an atan2 that is 0.8% off near 45°": ("atan2", "float32", (8, 8), {}),
    "an approximate exp": ("exp", "float32", (8, 8), {}),
    "a sum of squares in a random order": ("sum_of_squares", "float32", (8, 8), {"axis": 1}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_manual_says_how_often_assert_close_lets_it_through(fault):
    op, dtype, shape, options = CALLS[fault]
    passes = 0
    for seed in range(100):
        data = np.random.default_rng(seed).standard_normal((1 + (op == "atan2"), *shape))
        operands = lk.cast(torch.from_numpy(128 + 32 * data if dtype == "uint8" else data), dtype)
        got, right = (lk.call(op, *operands, **options, backend=b) for b in ("faulty", "numpy"))
        try:
            torch.testing.assert_close(got, right)
            passes += 1
        except AssertionError:
            pass
    row = re.search(rf"\| {fault} \|.* (\d+) \|$", (ROOT / "docs/backends.md").read_text(), re.M)
    assert int(row[1]) == passes
