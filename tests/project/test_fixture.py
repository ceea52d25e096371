"""The `lowp` fixture, in pytest runs inside this process."""

import json
import re
import sys
from importlib import import_module

import pytest

import lowp_kernels as lk

pytestmark = pytest.mark.filterwarnings("ignore::pytest_benchmark.logger.PytestBenchmarkWarning")
TEST = """
import time, numpy as np, lowp_kernels as lk, pytest
X = np.ones((3000, 2), np.float16)
EXACT = lk.reference("sum", X, 0)

def test_total({fixture}):
    {call}
"""
RIGHT, WRONG = (f"lowp({name}.sum, X, exact=EXACT, axis=0, max_ulp=500)" for name in ("lk", "np"))
PLAIN = "benchmark(np.sum, X, axis=0)"
SAVE, COMPARE = "--benchmark-autosave", "--benchmark-compare"


def source(call):
    return TEST.format(fixture=re.match(r"\w+", call)[0], call=call)


@pytest.fixture(scope="module", autouse=True)
def _imported():
    """pytester undoes the imports of a test. That is slow, and it breaks torch and asv."""
    for name in ("lowp_kernels.integrations.pytest_gate", "lowp_backends.numpy", "asv"):
        import_module(name)
    if "torch" in sys.modules:
        import_module("torch._dynamo")


@pytest.fixture
def bench(pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    pytester.makeconftest("def pytest_benchmark_generate_machine_info(): return {'node': 'box'}")

    def run(call, *flags):
        pytester.makepyfile(test_it=source(call))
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


def saved_runs(pytester):
    return len(list(pytester.path.glob(".benchmarks/*/*.json")))


@pytest.mark.parametrize("save", ["--benchmark-autosave", "--benchmark-save=mine"])
def test_only_the_first_run_is_saved_without_passing(bench, pytester, save):
    status, text = bench(RIGHT, COMPARE, save)
    assert (status, "No error was compared: there is no saved run." in text) == (2, True)
    for _ in range(2):
        status, text = bench(WRONG, COMPARE, save)
        assert (status, "This run is not saved" in text, saved_runs(pytester)) == (1, True, 1)
    assert (bench(RIGHT, COMPARE, save)[0], saved_runs(pytester)) == (0, 2)


def test_a_run_that_is_too_slow_is_not_saved(bench, pytester):
    bench(RIGHT, SAVE)
    slow = "lowp(lambda: time.sleep(0.01) or lk.sum(X, 0), exact=EXACT)"
    _, text = bench(slow, COMPARE, SAVE, "--benchmark-compare-fail=min:0.005")
    assert (text.count("Field 'min' has failed"), "This run is not saved" in text) == (1, True)
    assert saved_runs(pytester) == 1


def test_a_run_of_another_python_is_offered_and_is_no_pass(bench, pytester):
    bench(RIGHT, SAVE)
    (folder,) = pytester.path.glob(".benchmarks/*")
    folder.rename(folder.with_name("other"))
    status, text = bench(WRONG, COMPARE, SAVE)
    assert (status, "Passed" in text, saved_runs(pytester)) == (2, False, 1)
    (flag,) = re.findall(r"No error was compared.* (--benchmark-compare=\S+)", text)
    assert bench(WRONG, flag)[0] == 1


def test_a_baseline_from_before_the_fixture_is_no_pass(bench):
    bench(PLAIN, SAVE)
    status, text = bench(WRONG, COMPARE)
    assert (status, "holds times alone, so its error is unknown" in text) == (2, True)
    assert re.search(r"test_total error unknown \(0001_\w+\) +[\d,.]+", text)


@pytest.mark.parametrize(
    ("call", "flags", "cause"),
    [
        (RIGHT, "--benchmark-skip", "--benchmark-skip skips"),
        ("lowp; pytest.skip()", "", "every test that uses the lowp fixture failed, was skipped"),
        (PLAIN, "", "no test here uses the lowp fixture any more"),
        pytest.param(PLAIN, "-n 1", "no test here uses the lowp fixture", marks=pytest.mark.slow),
    ],
)
def test_a_run_that_records_no_error_is_no_pass(bench, call, flags, cause):
    bench(RIGHT, SAVE)
    status, text = bench(call, COMPARE, *flags.split())
    assert (status, cause in text) == (2, True)


def test_a_fixture_that_is_asked_for_late_is_gated(bench):
    assert bench(f"request.getfixturevalue('lowp'){RIGHT[4:]}", COMPARE, SAVE)[0] == 2
    assert bench(f"request.getfixturevalue('lowp'){WRONG[4:]}", COMPARE)[0] == 1


def test_a_test_that_has_moved_is_no_pass(bench, pytester):
    bench(RIGHT, SAVE)
    moved = pytester.makepyfile(test_moved=source(WRONG))
    status, text = bench(RIGHT, moved, COMPARE)
    assert (status, "has none of these tests" in text) == (2, True)


@pytest.mark.parametrize("flags", ["-k other", "test_other.py", "--ignore test_it.py", "--co"])
def test_a_run_that_owes_no_error_passes(bench, pytester, flags):
    pytester.makepyfile(test_other="def test_other(): pass")
    bench(RIGHT, SAVE)
    assert bench(WRONG, *flags.split(), COMPARE)[0] == 0


@pytest.mark.parametrize(
    "flags",
    ["-k test_it", "test_it.py", pytest.param("--ignore-glob *other.py", marks=pytest.mark.slow)],
)
def test_a_test_that_the_latest_run_left_out_keeps_its_baseline(bench, pytester, flags):
    other = pytester.makepyfile(test_other=source(RIGHT))
    bench(RIGHT, "--benchmark-save=all")
    bench(RIGHT, "--benchmark-save=some", *flags.split())
    other.write_text(source(WRONG))
    status, text = bench(RIGHT, COMPARE)
    assert (status, "0002_some.json + 0001_all.json" in text) == (1, True)
    other.unlink()
    status, text = bench(RIGHT, COMPARE, "--ignore=docs")
    assert (status, bool(re.search(r"test_other.py::test_total\s+gone", text))) == (1, True)
    bench(RIGHT, "--benchmark-save=without")
    assert bench(RIGHT, COMPARE)[0] == 0


def test_a_mistake_in_a_case_fails_and_only_what_is_declined_is_skipped(pytester):
    case = "sum/float32/4x3/axis=1/normal/contiguous/threads=1"
    outcomes = {
        (case, "numpy:Exact"): "PASSED",
        (case, "nmupy"): "unknown backend 'nmupy'",
        (case, "numpy:fsat"): "unknown accuracy 'fsat'",
        (case, "absent.py"): "'absent.py' does not exist",
        (case, "syntax.py"): "syntax.py, line 1: SyntaxError",
        (case, "typo.py"): "No module named 'nmupy'",
        (case.replace("normal", "nromal"), "numpy"): "unknown input 'nromal'",
        (case.replace("sum", "smu"), "numpy"): "unknown op 'smu'",
        (case, "gpu.py"): "SKIPPED",
        (case, "empty.py"): "SKIPPED",
        (case, "numpy:fast"): "SKIPPED",
        (case, "picky.py"): "SKIPPED",
    }
    pytester.makepyfile(
        syntax="def f(:",
        typo="import nmupy",
        gpu="raise ImportError('no GPU')",
        empty=(empty := "from lowp_kernels.plugin import Backend\nmine = Backend('mine')"),
        picky=f"{empty}\n@mine.kernel('sum', dtypes='f32')\n"
        "def total(x, axis, keepdims, dtype): raise NotImplementedError",
        test_cases=f"import pytest\n@pytest.mark.parametrize('given', {list(outcomes)})\n"
        "def test_case(lowp, given): lowp.case(*given)",
    )
    reports = pytester.inline_run("--benchmark-disable").getreports("pytest_runtest_logreport")
    calls = (report for report in reports if report.when == "call")
    for report, expected in zip(calls, outcomes.values(), strict=True):
        assert expected in (report.longreprtext if report.failed else report.outcome.upper())


def test_a_backend_is_skipped_for_an_op_that_only_a_later_one_defines(pytester):
    pytester.makepyfile(
        later="""
        from lowp_kernels.plugin import Backend, define_op
        define_op("halved", dtypes=["float32"], cases=[{"shape": (4,)}])(lambda x: x / 2)
        backend = Backend("later")
        """,
        test_cases="""
        import pytest
        @pytest.mark.parametrize("kernel", ["numpy", "later.py"])
        def test_case(lowp, kernel):
            lowp.case("halved/float32/4/normal/contiguous/threads=1", kernel)
        """,
    )
    # A process of its own, so that the op is not defined for other tests.
    pytester.runpytest_subprocess("-k", "numpy").assert_outcomes(skipped=1)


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
        ("lowp(lambda max_ulp: lk.sum(X, max_ulp), exact=EXACT, max_ulp=0)", None),
        ("lowp(np.sum, X, 0, exact=EXACT)", "plainly wrong: its RMS error is 32%"),
        ("lowp.pedantic(np.sum, setup=lambda: ((X, 0), {}), exact=EXACT)", "plainly wrong"),
        ("lowp.pedantic(np.sum, (X, 0), exact=EXACT, scaled_ulp=1)", "scaled_ulp is 476"),
        ("lowp(np.add, X, X, out=X, exact=np.full(X.shape, 2.0))", "wrote to its input"),
        ("lowp.pedantic(np.add, (X, X, X), exact=np.full(X.shape, 2.0))", "wrote to its input"),
    ],
)
def test_a_bound_or_a_changed_input_fails_the_test(bench, call, failure):
    status, text = bench(call)
    assert (status, (failure or "1 passed") in text) == (bool(failure), True)


def test_a_rise_in_memory_fails_the_comparison(bench):
    call = "lowp(lambda x: (np.ones({}), lk.sum(x, 0))[1], X, exact=EXACT)"
    bench(call.format(1), SAVE)
    status, text = bench(call.format(1 << 20), COMPARE)
    assert (status, bool(re.search(r"peak memory .* → 8.\d+ MiB", text))) == (1, True)


def test_pedantic_takes_its_rounds_and_records_the_error(bench, pytester):
    call = "lowp.pedantic(np.sum, setup=lambda: ((X, 0), {}), rounds=3, exact=EXACT, max_ulp=500)"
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
