"""The export for github-action-benchmark, whose src/extract.ts has the schema."""

import json
from pathlib import Path

from tests.results import MACHINE, case, record, write


def exported(cli, *files):
    result = cli("report", *files, "--output", "site", "--github-benchmark", "action.json")
    assert result.returncode == 0, result.stderr
    entries = json.loads(Path("action.json").read_text())
    assert all(entry.keys() <= {"name", "unit", "value", "range", "extra"} for entry in entries)
    by_name = {entry.pop("name"): entry for entry in entries}
    assert len(by_name) == len(entries)
    return by_name


def test_a_kernel_has_its_time_its_error_and_its_peak_memory(cli):
    run = write("run.json", record(2e-3, max_ulp=3.5, misrounded=7, peak_bytes=4096))
    assert exported(cli, run) == {
        # The interval runs from the third to the tenth of twelve samples: 1% × 3.5 / 5.5.
        f"mine on {case()}: time": {"unit": "µs", "value": 2000, "range": "± 0.64%"},
        f"mine on {case()}: max ULP": {"unit": "ULP", "value": 3.5},
        f"mine on {case()}: misrounded": {"unit": "results", "value": 7},
        f"mine on {case()}: peak memory": {"unit": "bytes", "value": 4096},
    }


def test_a_failure_and_an_infinite_error_are_values_that_raise_the_alert(cli):
    run = write(
        "run.json",
        record(backend="a", max_ulp="inf"),
        record(backend="b", status="crash", reason="SIGSEGV"),
        record(backend="c", status="unsupported"),
    )
    assert {name: x for name, x in exported(cli, run).items() if "max ULP" in name} == {
        f"a on {case()}: max ULP": {"unit": "ULP", "value": 1e30},
        f"b on {case()}: max ULP": {"unit": "ULP", "value": 1e30, "extra": "crash: SIGSEGV"},
    }


def test_only_the_latest_results_of_one_machine_are_written(cli):
    old = write("old.json", record(1e-3), record(case=case(9)))
    new, more = write("new.json", record(2e-3)), write("more.json", record(3e-3, case=case(10)))
    other = write("other.json", record(case=case(11)), machine=MACHINE | {"name": "two"})
    for files in ((old, new, more), (other, new, more)):
        times = [x["value"] for name, x in exported(cli, *files).items() if name.endswith("time")]
        assert times == [2000, 3000]


def test_a_results_file_is_never_replaced(cli):
    old, new = write("old.json", record()), write("new.json", record())
    before = Path(old).read_text()
    result = cli("report", "--github-benchmark", old, new)
    assert (result.returncode, "old.json is one of yours" in result.stderr) == (2, True)
    assert Path(old).read_text() == before
