import codecs
import json
import random
from pathlib import Path

import pytest

from tests.project.conftest import ROOT
from tests.results import MACHINE, case, record, write

OTHER = record(case=case(9))
EXACT = {"accuracy": "exact", "promise": {"exact": True}}


def varying(low, high):
    least = {"max_ulp": low, "scaled_ulp": 0.25, "misrounded": 900, "special_mismatches": 0}
    return {"max_ulp": high, "misrounded": 950, "least": least}


@pytest.fixture
def diff(cli):
    def run(old, new, **head):
        before, after = ([] if x is None else [record(**x)] for x in (old, new))
        return cli(
            "diff", write("old.json", OTHER, *before), write("new.json", *after, OTHER, **head)
        )

    return run


@pytest.mark.parametrize(
    ("old", "new", "status", "text"),
    [
        ({}, {}, 0, "Passed: 2 unchanged"),
        ({"max_ulp": 0.0}, {}, 1, "max ULP 0 → 0.500"),
        ({}, {"max_ulp": 100.0}, 1, "max ULP 0.500 → 100"),
        ({}, {"max_ulp": 0.54}, 1, "max ULP 0.500 → 0.540"),
        ({}, {"max_ulp": 0.500002}, 1, "max ULP 0.500000 → 0.500002"),
        ({}, {"max_ulp": 0.5000001}, 0, "2 unchanged"),
        ({}, {"scaled_ulp": 0.3}, 1, "scaled ULP 0.250 → 0.300"),
        ({"misrounded": 10**6}, {"misrounded": 10**6 + 1}, 1, "1,000,000 → 1,000,001"),
        ({}, {"max_ulp": "inf", "special_mismatches": 1}, 1, "max ULP 0.500 → inf"),
        ({"max_ulp": "inf"}, {"max_ulp": "inf", "special_mismatches": 1}, 1, "mismatches 0 → 1"),
        ({"max_ulp": "inf"}, {"max_ulp": "inf"}, 0, "2 unchanged"),
        ({}, {"max_ulp": float("nan")}, 1, "missing or NaN"),
        ({}, {"max_ulp": None}, 1, "missing or NaN"),
        ({"max_ulp": 3.0}, {"misrounded": 1}, 1, "misrounded 0 → 1"),
        ({"max_ulp": 3.0}, {}, 0, "1 improved"),
        ({}, None, 1, "gone"),
        (None, {}, 0, "1 new"),
        ({}, {"status": "unsupported", "accuracy": None}, 1, "unsupported"),
        ({}, {"status": "unavailable", "accuracy": None}, 1, "unavailable"),
        ({"status": "unsupported", "accuracy": None}, {}, 0, "1 new"),
        ({"status": "unsupported"}, None, 0, "Passed: 1 unchanged"),
        *(({}, {"status": name}, 1, name) for name in ("error", "crash", "timeout", "invalid")),
        (None, {"status": "crash"}, 1, "crash"),
        ({"status": "crash"}, {"status": "crash"}, 1, "still fails"),
        ({"status": "crash"}, None, 1, "gone"),
        ({"status": "crash"}, {}, 0, "no longer fails"),
        (EXACT | {"misrounded": 2}, EXACT | {"misrounded": 1}, 1, "broken promise"),
        (EXACT, {}, 1, "accuracy class exact → unspecified"),
        ({}, EXACT, 0, "1 improved"),
        ({}, {"fingerprint": "bbbb"}, 1, "fingerprint aaaa → bbbb"),
        ({"max_ulp": 3.0}, {"fingerprint": "bbbb"}, 1, "input or reference changed"),
        ({}, {"fingerprint": None}, 1, "input or reference changed"),
        (varying(10, 14), varying(11, 16), 0, "bits vary from run to run: max ULP 11.0 to 16.0"),
        (varying(10, 14), varying(19, 22), 1, "max ULP 14.0 → 22.0"),
        (varying(10, 14), varying(10, 90), 1, "max ULP 14.0 → 90.0"),
        ({"max_ulp": 10, "misrounded": 950}, varying(10, 11), 1, "max ULP 10.0 → 11.0"),
        ({}, {"seconds": 1.5e-3}, 1, "50% slower"),
        ({}, {"seconds": 1.03e-3}, 0, "2 unchanged"),
        ({}, {"seconds": 0.5e-3}, 0, "2.00× as fast"),
        ({"scatter": 0.6}, {"seconds": 1.3e-3, "scatter": 0.6}, 0, "1 inconclusive"),
        ({}, {"samples": [1.5e-3]}, 0, "1 inconclusive, 1 unchanged. Times left open: 1 of 2."),
        ({}, {"samples": [2e-3]}, 2, "too much to pass"),
        ({"scatter": 0.99}, {"seconds": 3.99e-3, "scatter": 0.99}, 1, "3.99× as slow"),
        ({"control": [1, 1]}, {"seconds": 1.5e-3, "control": [2, 2]}, 0, "% is ruled out"),
        ({"control": [1, 1]}, {"seconds": 2e-3, "control": [2, 2]}, 2, "1 not compared"),
        ({"control": [1, 1]}, {"seconds": 3e-3, "control": [2, 2]}, 1, "3.00× as slow"),
        ({"control": [1, 1]}, {"seconds": 9e-3, "control": [9, 9]}, 1, "9.00× as slow"),
        ({"samples": [1e-3]}, {"samples": [3e-3]}, 1, "3.00× as slow"),
        ({"scatter": 0.99}, {"seconds": 5e-3, "scatter": 0.99}, 1, "5.00× as slow"),
    ],
)
def test_verdicts(diff, old, new, status, text):
    result = diff(old, new)
    assert result.returncode == status
    assert text in result.stdout


def test_a_fast_kernel_that_is_gone_does_not_hide_behind_the_exact_one(cli):
    exact, fast = record(**EXACT), record(accuracy="fast", promise={"max_ulp": 1})
    result = cli("diff", write("old.json", exact, fast), write("new.json", exact))
    assert (result.returncode, "mine fast" in result.stdout) == (1, True)
    assert cli("diff", "new.json", "old.json").returncode == 0


@pytest.mark.parametrize("other", [{"cpu": "Another"}, {"cores": 2}, {"name": "two"}, {"gpu": "x"}])
def test_times_from_different_machines_are_not_compared_but_errors_are(diff, other):
    result = diff({}, {"seconds": 9.0}, machine=MACHINE | other)
    assert (result.returncode, "different machines" in result.stdout) == (0, True)
    assert diff({}, {"misrounded": 1}, machine=MACHINE | other).returncode == 1


def test_new_software_does_not_make_another_machine(diff):
    machine = MACHINE | {"python": "3.14", "memory_bytes": 2**34 - 4096}
    assert diff({}, {"seconds": 9.0}, machine=machine).returncode == 1


def test_drift_between_runs_is_no_alarm_and_a_slowdown_beyond_it_is(cli):
    chance = random.Random(1)

    def run(name, first):
        times = [first, *(chance.lognormvariate(0, 0.08) for _ in range(99))]
        return write(name, *(record(1e-3 * time, case=case(i)) for i, time in enumerate(times)))

    assert cli("diff", run("old.json", 1), run("new.json", 1)).returncode == 0
    assert "Failed: 1 regressed" in cli("diff", "old.json", run("new.json", 2.5)).stdout


@pytest.mark.parametrize(
    "ratios",
    [
        [1] * 9 + [3400] * 9,
        [1] * 9 + [1.2] * 9,
        [1] * 3 + [1.2 + i / 9 for i in range(15)],
        [1.2] * 18,
        [100 * 1.3**i for i in range(18)],
    ],
)
def test_slowdowns_are_not_taken_for_noise(cli, ratios):
    chance = random.Random(2)

    def run(name, times):
        seconds = (1e-5 * time * chance.lognormvariate(0, 0.01) for time in times)
        return write(name, *(record(time, case=case(i)) for i, time in enumerate(seconds)))

    slowed = sum(ratio > 1 for ratio in ratios)
    result = cli("diff", run("old.json", [1] * 18), run("new.json", ratios))
    assert (result.returncode, f"Failed: {slowed} regressed" in result.stdout) == (1, True)
    assert cli("report", "old.json", "new.json", "--output", "site").returncode == 0
    assert f'<span class="count">{slowed}</span>' in Path("site/index.html").read_text()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-20], "cut short"),
        (lambda text: "", "empty"),
        (lambda text: "case,seconds\n", "not JSON"),
        (lambda text: "[" * 10**5, "not a results file"),
        (lambda text: "[]", "not a results file"),
        (lambda text: '{"name": "some-package"}', "not a results file"),
        (lambda text: '{"result_columns": []}', "asv reads"),
        (lambda text: '{"benchmarks": [], "machine_info": {}}', "no benchmarks"),
        (lambda text: '{"benchmarks": [1], "machine_info": {}}', "pytest-benchmark"),
        (lambda text: text.replace('"format": 1', '"format": 7'), "format 7"),
        (
            lambda text: text.replace('"misrounded"', '"x"'),
            "field `misrounded` - at `$.records[0]`",
        ),
        (lambda text: text.replace('"max_ulp": 0.5', '"max_ulp": "0"'), "records[0].max_ulp"),
        (lambda text: text.replace('"ok"', '"fine"'), "records[0].status"),
        (lambda text: text.replace('"samples": [', '"samples": [0, '), "samples[0]"),
        (lambda text: text.replace('"samples": [', '"samples": [1, NaN, '), "samples[1]"),
        (lambda text: text.replace(case(9), case()), "twice"),
        (lambda text: text.replace('"format": 1', '"format": 1, "complete": false'), "interrupted"),
    ],
)
def test_a_damaged_file_is_named_and_kept_and_never_passes(cli, damage, message):
    text = damage(Path(write("good.json", record(), OTHER)).read_text())
    Path("bad.json").write_text(text)
    for names in (("good.json", "bad.json"), ("bad.json", "good.json")):
        Path("gate.md").write_text("passed earlier")
        result = cli("diff", *names, "--markdown", "gate.md")
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert "bad.json" in result.stderr
        assert message in result.stderr
        assert "not complete" in Path("gate.md").read_text()
    assert Path("bad.json").read_text() == text


def test_a_file_with_no_results_or_no_file_never_passes(cli):
    write("good.json", record())
    assert cli("diff", write("none.json"), "good.json").returncode == 2
    assert cli("diff", "good.json", "none.json").returncode == 1
    absent = cli("diff", "good.json", "absent.json")
    assert (absent.returncode, "No such file" in absent.stderr) == (2, True)
    assert (
        "another use" in cli("diff", write("run", record()), "good.json", "--junit", "run").stderr
    )
    assert cli("diff", "good.json", "good.json", "--junit", "good.json").returncode == 2
    assert json.loads(Path("good.json").read_text())["format"] == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(cli, encoding):
    text = json.dumps(json.loads(Path(write("old.json", record())).read_text()), indent=1)
    Path("new.json").write_bytes(codecs.encode(text.replace("\n", "\r\n"), encoding))
    assert "Passed: 1 unchanged" in cli("diff", "old.json", "new.json").stdout


def test_the_kept_run_opens(cli):
    path = ROOT / "reports/default.json"
    count = sum(r["status"] == "ok" for r in json.loads(path.read_text())["records"])
    assert f"Passed: {count} unchanged" in cli("diff", path, path).stdout
