"""The `lowp` fixture, in pytest runs inside this process."""

import json
import re

import pytest

import lowp_kernels as lk

TEST = """
import numpy as np, lowp_kernels as lk
X = np.ones((3000, 2), np.float16)
EXACT = lk.reference("sum", X, 0)

def test_total({fixture}):
    {call}
"""
RIGHT, WRONG = (f"lowp({name}.sum, X, exact=EXACT, axis=0)" for name in ("lk", "np"))


@pytest.fixture
def bench(pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    pytester.makeconftest("def pytest_benchmark_generate_machine_info(): return {'node': 'box'}")

    def run(call, *flags):
        pytester.makepyfile(test_it=TEST.format(fixture=re.match(r"\w+", call)[0], call=call))
        result = pytester.runpytest("--benchmark-max-time=0.001", "-p", "no:cacheprovider", *flags)
        return result.ret, f"{result.stdout}\n{result.stderr}"

    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return run


@pytest.mark.parametrize("flags", ["", "-n 1", "--benchmark-disable", "--benchmark-only"])
def test_error_is_gated_with_or_without_timing(bench, flags):
    assert re.search(
        r"test_total +0 ULP +0 misrounded +[\d,.]+", bench(RIGHT, "--benchmark-autosave")[1]
    )
    status, text = bench(WRONG, "--benchmark-compare", *flags.split())
    assert (status, "max ULP 0 → 476" in text) == (1, True)


def test_the_summary_says_when_nothing_was_compared(bench, pytester):
    assert "No error was compared: there is no saved run." in bench(WRONG, "--benchmark-compare")[1]
    bench(RIGHT, "--benchmark-save=old")
    assert "No error was compared" in bench(WRONG, "--benchmark-compare", "--benchmark-skip")[1]
    (folder,) = pytester.path.glob(".benchmarks/*")
    folder.rename(folder.with_name("other"))
    status, text = bench(WRONG, "--benchmark-compare")
    assert (status, "Passed" in text) == (0, False)
    (flag,) = re.findall(r"No error was compared.* (--benchmark-compare=\S+)", text)
    assert bench(WRONG, flag)[0] == 1


def test_a_baseline_from_before_the_fixture_compares_on_time(bench, pytester):
    bench("benchmark(np.sum, X, axis=0)", "--benchmark-autosave")
    status, text = bench(WRONG, "--benchmark-compare")
    assert (status, "holds times alone, so its error is unknown" in text) == (0, True)
    assert re.search(r"test_total error unknown \(0001_\w+\) +[\d,.]+", text)


@pytest.mark.parametrize("flags", ["", "-n 1"])
def test_a_baseline_that_cannot_be_read_is_no_pass(bench, pytester, flags):
    bench(RIGHT, "--benchmark-autosave")
    (path,) = pytester.path.glob(".benchmarks/*/*.json")
    path.with_name("0002_cut.json").write_text(path.read_text()[:99])
    status, text = bench(RIGHT, "--benchmark-compare", *flags.split())
    assert (status, "0002_cut.json: it is cut short" in text) == (pytest.ExitCode.USAGE_ERROR, True)


@pytest.mark.parametrize(
    ("call", "failure"),
    [
        ("lowp(np.sum, X, 0, exact=EXACT, max_ulp=476)", None),
        ("lowp(np.sum, X, 0, exact=EXACT, max_ulp=475)", "max_ulp is 476, above 475"),
        ("lowp(lambda max_ulp: np.sum(X, max_ulp), exact=EXACT, max_ulp=0)", None),
        ("lowp.pedantic(np.sum, (X, 0), exact=EXACT, scaled_ulp=1)", "scaled_ulp is 476"),
        ("lowp(np.add, X, X, out=X, exact=np.full(X.shape, 2.0))", "wrote to its input"),
        ("lowp.pedantic(np.add, (X, X, X), exact=np.full(X.shape, 2.0))", "wrote to its input"),
    ],
)
def test_a_bound_or_a_changed_input_fails_the_test(bench, call, failure):
    status, text = bench(call)
    assert (status, (failure or "1 passed") in text) == (bool(failure), True)


def test_pedantic_takes_its_rounds_and_records_the_error(bench, pytester):
    call = "lowp.pedantic(np.sum, setup=lambda: ((X,), {'axis': 0}), rounds=3, exact=EXACT)"
    assert bench(call, "--benchmark-json=out.json")[0] == 0
    (saved,) = json.loads((pytester.path / "out.json").read_text())["benchmarks"]
    assert (saved["stats"]["rounds"], saved["extra_info"]["max_ulp"]) == (3, 476)


def test_a_check_is_recorded_and_gated(bench, pytester):
    def call(kernel):
        x = "np.linspace(1, 9, 4000, dtype='f2')"
        return f"lowp.check(lambda x: {kernel}, lambda x: x * x * x, {x})"

    assert bench(call("(x.astype('f4') ** 3).astype('f2')"), "--benchmark-autosave")[0] == 0
    saved = lk.load_results(pytester.path / ".benchmarks").iloc[0]
    assert (saved["max_ulp"] <= 0.5, 0.27 < saved["rms_ulp"] < 0.31) == (True, True)
    assert bench(call("x * x * x"))[0] == 0
    status, text = bench(call("x * x * x"), "--benchmark-compare")
    assert (status, "RMS ULP 0.2" in text) == (1, True)
    status, text = bench(call("x * x * x * 1.01"), "--benchmark-compare")
    assert (status, "result: bias" in text, "gone" in text) == (1, True, False)
