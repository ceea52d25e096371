"""RMS and bias, and the gate that lets a kernel reorder its sums."""

import json
from pathlib import Path

import numpy as np
import pytest

import lowp_kernels as lk
from lowp_kernels.cases.kinds import KINDS
from lowp_kernels.records.record import Figures
from lowp_kernels.regression.error import result_findings
from tests.results import record, write


def figures(got, exact):
    return Figures(error=lk.ulp_error(got, exact))


def effects(old, new, exact, rule="significant"):
    found = result_findings(figures(old, exact), figures(new, exact), rule)
    return {finding.effect for finding in found} - {"note"}


def toward_zero(x, dtype="float16"):
    return lk.cast(x, dtype, rounding="toward_zero")


@pytest.mark.parametrize("size", [1, 50, 100_000, 1_200_000])
def test_rms_and_bias_are_those_of_their_definitions(size):
    exact = np.random.default_rng(0).standard_normal(size)
    got = toward_zero(exact)
    errors = (np.abs(got) - np.abs(exact)) / np.spacing(np.abs(got))
    found = figures(got, exact).error
    due = np.sqrt(np.mean(errors**2)), errors.mean()
    assert (found.rms_ulp, found.bias_ulp) == pytest.approx(due, rel=1e-5)
    if size > 50:
        assert (found.rms_ratio, found.max_ratio) == pytest.approx((2, 2), rel=0.02)
        assert found.bias_ulp_se == pytest.approx((12 * size) ** -0.5, rel=0.4)


def test_special_values_are_left_out_of_them():
    exact = np.array([np.nan, np.inf, 1e9, 1, 1 + 2.0**-12])
    found = figures(np.array([np.nan, 1, np.inf, np.nan, 1], "f2"), exact).error
    assert (found.rms_ulp, found.bias_ulp, found.elements) == (0.25, -0.25, 1)


def in_blocks(x, size):
    """Each row's sum in float32: term by term in each block, and then over the blocks."""
    blocks = x.astype(np.float32).reshape(len(x), -1, size)
    return blocks.cumsum(-1)[..., -1].cumsum(-1)[:, -1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_another_order_of_a_sum_passes(kind, dtype):
    x = lk.case_input(f"sum/{dtype}/600x512/axis=1/{kind}/contiguous/threads=1")
    with np.errstate(all="ignore"):
        old, new = (in_blocks(y, 16).astype(dtype) for y in (x, np.flip(x.reshape(600, 32, 16), 2)))
    special = {figures(y, lk.reference("sum", x, 1)).error.special_mismatches for y in (old, new)}
    is_worse = "worse" in effects(old, new, lk.reference("sum", x, 1))
    assert not is_worse or len(special) > 1


A, B = (np.random.default_rng(n).standard_normal((96, 512)).astype("f2") for n in (0, 1))
PRODUCT = A.astype("f8") @ B.astype("f8").T


def product(block, total="f4"):
    parts = (A[:, n : n + block] @ B[:, n : n + block].T.astype("f4") for n in range(0, 512, block))
    return sum(part.astype(total) for part in parts)


def with_one_wrong(y):
    y[40, 7] *= 1.1
    return y


def test_a_reordered_product_passes_only_where_that_is_asked_for():
    pairs = [(product(a), product(b)) for a, b in ((16, 32), (32, 16))]
    assert any("worse" in effects(*pair, PRODUCT, "any") for pair in pairs)
    assert not any("worse" in effects(*pair, PRODUCT) for pair in pairs)


@pytest.mark.parametrize(
    "lossy",
    [
        product(128, "f2"),
        toward_zero(product(64)),
        with_one_wrong(product(64)).astype("f2"),
        (product(64) * 1.0003).astype("f2"),
    ],
)
def test_a_real_loss_fails_and_its_repair_is_an_improvement(lossy):
    good = product(64).astype("f2")
    assert effects(good, lossy, PRODUCT) == {"worse"}
    assert "better" in effects(lossy, good, PRODUCT)


def test_one_stored_result_cannot_be_shown_to_be_chance():
    exact, (right, near, far) = np.array([1.0]), np.array([[1], [1.002], [1.1]], "f2")
    for y, text in ((near, "this may be a loss"), (far, "this is a loss")):
        last = result_findings(figures(right, exact), figures(y, exact), "significant")[-1]
        assert (last.fails, last.text.startswith(text)) == (True, True)


def stored(rms=0.3, bias=0.0, **changes):
    errors = dict.fromkeys(("rms_ulp_se", "bias_ulp_se", "rms_ratio_se"), 0.01)
    ratios = {"rms_ratio": rms / 0.3, "max_ratio": 4, "elements": 5000}
    plain = {"max_ulp": 2, "scaled_ulp": 2, "misrounded": 99}
    return record(rms_ulp=rms, bias_ulp=bias, **(errors | ratios | plain | changes))


ACCEPT = "[[tool.lowp.accept]]\ncase = '*'\nreason = 'faster'\n"
SIGNIFICANT = "error = 'significant'\n"


@pytest.mark.parametrize(
    ("new", "settings", "status", "text"),
    [
        (stored(0.34, 0.04), "", 0, "1 unchanged"),
        (stored(0.4), "", 1, "RMS ULP 0.300 → 0.400"),
        (stored(bias=-0.1), "", 1, "bias_ulp = 0.1"),
        (stored(0.4), ACCEPT + "rms_ulp = 0.4", 0, "1 accepted"),
        (stored(0.4), ACCEPT + "rms_ulp = 0.39", 1, "1 regressed"),
        (stored(0.4, misrounded=200), ACCEPT + "misrounded = 200", 0, "1 accepted"),
        (stored(max_ulp=9), "", 1, "max ULP 2.00 → 9.00"),
        (stored(max_ulp=9), SIGNIFICANT, 0, "no significant loss: max ULP 2.00 → 9.00"),
        (stored(0.4), SIGNIFICANT, 1, "RMS error 1.00 → 1.33 times rounding's"),
        (stored(special_mismatches=1), SIGNIFICANT, 1, "special mismatches 0 → 1"),
        (record(max_ulp=9), SIGNIFICANT, 1, "any rise counts"),
        (stored(), "error = 'some'", 2, '"any" or "significant"'),
    ],
)
def test_verdicts(cli, new, settings, status, text):
    Path("pyproject.toml").write_text(f"[tool.lowp]\n{settings}")
    result = cli("diff", write("old.json", stored()), write("new.json", new))
    assert (result.returncode, text in result.stdout + result.stderr) == (status, True), result


@pytest.mark.parametrize(("settings", "steps"), [("", 2), (SIGNIFICANT, 1)])
def test_the_report_marks_the_steps_that_the_gate_would_fail(cli, settings, steps):
    Path("pyproject.toml").write_text(f"[tool.lowp]\n{settings}")
    runs = stored(), stored(max_ulp=9), stored(0.6, max_ulp=9)
    files = [write(f"{n}.json", x) for n, x in enumerate(runs)]
    assert cli("report", *files, "--output=site").returncode == 0
    (data,) = (x.read_text().partition(")(")[2][:-3] for x in Path("site/cases").iterdir())
    assert [x["effect"] for x in json.loads(data)["series"][0]["steps"]] == ["worse"] * steps
    assert lk.load_results(*files)["rms_ulp"].tolist() == [0.3, 0.3, 0.6]
