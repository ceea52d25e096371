"""The check's verdict in `lowp compare`, on kernels that promise nothing."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import lowp_kernels as lk
from lowp_kernels.accuracy.bias import chance_limit
from lowp_kernels.accuracy.rule import status_of
from lowp_kernels.measure.truth import CaseTruth
from lowp_kernels.plugin import define_op
from tests.harness.conftest import SMALL

END = "normal/contiguous/threads=1"


def serial_sum(x, dtype):
    total = torch.zeros(len(x), dtype=dtype)
    for column in x.T:
        total += column.to(dtype)
    return total.to(x.dtype)


def with_last_row(y, factor):
    return torch.cat([y[:-1], y[-1:] * factor])


def row_sum(x):
    return x.sum(1)


def softmax(x):
    return x.softmax(-1)


def tf32(x):
    return (x.view(torch.int32) & -(1 << 13)).view(torch.float32)


@pytest.mark.parametrize(
    ("case", "eager", "kernel", "verdict"),
    [
        ("sum/float32/200x512/axis=1", row_sum, lambda x: serial_sum(x, x.dtype), "passed"),
        ("sum/bfloat16/200x512/axis=1", row_sum, lambda x: serial_sum(x, x.dtype), "failed"),
        ("sum/bfloat16/200x512/axis=1", row_sum, lambda x: x[:, 1:].sum(1), "failed"),
        ("sum/float32/200x512/axis=1", row_sum, lambda x: 0 * x.sum(1), "failed"),
        ("softmax/float16/64x300", softmax, lambda x: x.exp() / x.exp().sum(1)[:, None], "passed"),
        ("softmax/bfloat16/64x300", softmax, lambda x: softmax(x) * 1.02, "failed"),
        ("softmax/float32/64x300", softmax, lambda x: with_last_row(softmax(x), 1.0001), "failed"),
        ("exp/float32/64x300", torch.exp, lambda x: torch.exp2(x * math.log2(math.e)), "passed"),
        ("exp/float32/64x300", torch.exp, lambda x: tf32(x).exp(), "failed"),
    ],
)
def test_a_case_and_lk_check_give_the_same_verdict(case, eager, kernel, verdict):
    array, truth = lk.case_input(f"{case}/{END}"), CaseTruth()
    x = torch.from_numpy(array.astype(np.float32)).to(getattr(torch, array.dtype.name))
    truth.prepare(f"{case}/{END}")
    output = kernel(x).float().numpy().astype(array.dtype)
    assert status_of(truth.measure(0, [output], judge=True).checks) == verdict
    assert lk.check(kernel, eager, x, raise_exception=False).status == verdict


def test_a_plainly_wrong_kernel_is_not_summed_up_as_a_kept_promise(compare, plugin):
    wrong = plugin("return right(x, axis) * np.float32(1.5)", name="wrong")
    honest = plugin("return x.sum(axis)", name="honest")
    result = compare(*SMALL, *wrong, *honest, "--backend=numpy", "--no-table")
    checks = {record["backend"]: record.get("check") for record in result.records}
    assert (checks["numpy"], checks["honest"]["status"]) == (None, "passed")
    assert checks["wrong"]["status"] == "failed"
    assert "too large throughout, by 50%" in checks["wrong"]["reason"]
    assert re.search(r"wrong .* 1 failed\n.*honest .* passed", result.stdout)
    assert "wrong fails the check" in " ".join(result.stdout.split())
    assert "Every promise was kept" not in result.stdout
    assert (
        "Every promise was kept" in compare(*SMALL, *honest, "--backend=numpy", "--no-table").stdout
    )


def test_a_kernel_that_is_wrong_on_one_input_alone_fails(compare, plugin):
    body = "return right(x, axis) * np.float32(1 + (x[0, 0] != memory.setdefault(0, x[0, 0])) / 99)"
    (record,) = compare(*SMALL, *plugin(body)).records
    assert (record["status"], record["check"]["status"]) == ("ok", "failed")


def test_a_result_in_float64_passes_only_if_it_is_exact():
    case, truth = f"sum/float64/50x300/axis=1/{END}", CaseTruth()
    x = lk.case_input(case)
    truth.prepare(case)
    outputs = np.array([math.fsum(row) for row in x]), 2 * x.sum(1)
    verdicts = [status_of(truth.measure(0, [y], judge=True).checks) for y in outputs]
    assert verdicts == ["passed", "unjudged"]


def test_a_kernel_that_is_as_good_as_an_ops_eager_code_passes(compare):
    Path("cancel.py").write_text(
        "from lowp_kernels.plugin import Backend, define_op\n"
        "@define_op('cancel', dtypes=['bf16'], cases=[{'shape': (64, 64)}], arrays='torch')\n"
        "def cancel(x):\n    return (x + 16) - 16\n"
        "backend = Backend('same', arrays='torch')\n"
        "backend.kernel('cancel', dtypes=['bf16'])(cancel)\n"
    )
    records = compare("--backend=cancel.py", "--op=cancel", "--input=normal").records
    assert {record["check"]["status"] for record in records} == {"passed"}
    assert min(record["rms"] for record in records) > 8


@pytest.mark.parametrize("refuses", [False, True])
def test_a_reference_that_moved_inputs_upset_still_gives_a_verdict(refuses):
    name = f"thirds_of_twos_{refuses:d}"

    @define_op(name, dtypes=["float32"], cases=[{"shape": 64}])
    def thirds_of_twos(x):
        if refuses and (x != 2).any():
            raise ValueError("x must be all twos")
        return x[x >= 2] / 3

    truth = CaseTruth()
    truth.prepare(f"{name}/float32/64/{END}", [[np.full(64, 2, np.float32)]] * 2)
    output = np.full(64, 0.7, np.float32)
    assert status_of(truth.measure(0, [output], judge=True).checks) == "failed"


@pytest.mark.parametrize("chance", [0.5, 0.001])
def test_an_unbiased_mean_seldom_passes_the_limit_of_chance(chance):
    count, trials = 1000, 200_000
    means = np.random.default_rng(0).binomial(count, chance, trials) / count - chance
    limit = chance_limit(math.sqrt(chance * (1 - chance) / count), 5, largest_term=1 / count)
    assert math.exp(-5) / 100 < np.mean(means > limit) < math.exp(-5)


def test_a_result_that_cancellation_hides_does_not_pass():
    truth = CaseTruth()
    truth.prepare("sum/bfloat16/64x300/axis=1/remainder/contiguous/threads=1")
    (check,) = truth.measure(0, [np.zeros(64, "bfloat16")], judge=True).checks
    assert (check.fault, "zeros would pass" in check.message) == ("unjudged", True)
