"""Results of asv and pytest-benchmark as people have them, written out by hand."""

import json
from pathlib import Path

import pytest

import lowp_kernels as lk
from tests.history.conftest import case, choose
from tests.results import record

MACHINE = {"machine": "box", "cpu": "Some CPU", "arch": "x86_64", "num_cpu": "4"}
COLUMNS = ["result", "params", "version", "stats_q_25", "stats_q_75", "stats_repeat"]
OWN = "kernels.Kernels.time_call"
"""A user's benchmark, with the name and the number of parameters that ours has."""
PARAMS = [["10", "1000"], ["'fast'"]]


def asv_file(number, results, version=2, folder="results"):
    path = Path(folder, f"box/{number:08}-env.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("machine.json").write_text(json.dumps(MACHINE | {"version": 1}))
    head = {"commit_hash": f"{number:08}" * 5, "date": 10**12 + 10**8 * number, "params": MACHINE}
    head |= {"python": "3.6", "requirements": {}, "env_name": "env", "version": version}
    columns = {"result_columns": COLUMNS} if version == 2 else {}
    path.write_text(json.dumps(head | columns | {"results": results}))
    return path


def timed(seconds, version="v1"):
    quartiles = [[1e-3 * share, seconds * share] for share in (0.99, 1.01)]
    return {OWN: [[1e-3, seconds], PARAMS, version, *quartiles, [10, 10]], "a.mem_b": [[5], []]}


def contents():
    return {path: path.read_bytes() for path in Path("results").rglob("*") if path.is_file()}


def test_asvs_first_format_is_read_and_left_as_it_is(cli):
    for number in range(12):
        seconds = 1e-3 if number < 7 else 3e-3
        results = {"a.time_plain": seconds, "a.track_size": 4, "a.time_failed": None}
        asv_file(number, results | {OWN: {"params": PARAMS, "result": [2e-3, None]}}, version=1)
    Path("results/benchmarks.json").write_text('{"version": 1}')
    Path("results/box/cut.json").write_text("{")
    before = contents()
    result = cli("report", "results", "--output", "site")
    assert (result.returncode, contents()) == (0, before)
    assert "error is unknown for 24 results" in result.stderr
    page = Path("site/index.html").read_text()
    assert all(text in page for text in ("3.00× as slow", "00000007", "error is unknown"))
    with pytest.warns(UserWarning, match="cut.json"):
        table = lk.load_results("results")
    assert set(table["case"]) == {"a.time_plain", f"{OWN}(10, 'fast')"}
    assert table.query("case == 'a.time_plain'")["seconds"].tolist() == [1e-3] * 7 + [3e-3] * 5
    assert table["max_ulp"].isna().all()
    assert set(table["reason"]) == {"its error is unknown"}


@pytest.mark.parametrize(
    ("new", "status", "text"),
    [
        (timed(1.01e-3), 0, "Passed: 2 unchanged"),
        (timed(1.3e-3), 1, "30% slower"),
        (timed(0.5e-3), 0, "2.00× as fast"),
        (timed(9e-3, "v2"), 2, "the benchmark's code changed"),
    ],
)
def test_diff_compares_asvs_times(cli, new, status, text):
    result = cli("diff", asv_file(1, timed(1e-3)), asv_file(2, new))
    assert (result.returncode, text in result.stdout) == (status, True), result
    assert "The error is unknown for 2 of 2" in result.stdout


def saved_run(name, seconds, /, **figures):
    stats = {"median": seconds, "q1": seconds * 0.99, "q3": seconds * 1.01, "rounds": 99}
    benchmarks = [{"fullname": "test_a.py::test_b", "stats": stats, "extra_info": figures}]
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(json.dumps({"machine_info": {"node": "box"}, "benchmarks": benchmarks}))
    return name


def test_pytest_benchmarks_times_are_compared_and_reported(cli):
    old = saved_run(".benchmarks/py/0001_old.json", 1e-3, case="the user's own word")
    new = saved_run(".benchmarks/py/0002_new.json", 2e-3)
    result = cli("diff", old, new)
    assert (result.returncode, "max ULP unknown" in result.stdout) == (1, True)
    assert lk.load_results(".benchmarks")["seconds"].tolist() == [1e-3, 2e-3]
    assert cli("report", ".benchmarks").returncode == 0

    ours = saved_run("ours.json", 2e-3, **record(2e-3))
    assert "2.00× as slow" in cli("diff", old, ours).stdout
    assert cli("diff", ours, new).returncode == 1


def test_what_asv_left_out_is_no_failure_and_is_measured(cli, change):
    change()
    assert cli("run", *choose(40)).returncode == 0
    (path,) = Path(".asv/results").glob("*/*-*.json")
    saved = json.loads(path.read_text())
    for row in saved["results"].values():  # As `asv run --bench` leaves it.
        row[:] = [row[0][0], None, 1], [[repr(case(n)) for n in (40, 41, 42)], ["'mine'"]], "1"
    path.write_text(json.dumps(saved))
    assert lk.load_results()[["case", "status"]].to_numpy().tolist() == [
        [case(40), "ok"],
        [case(42), "ok"],
    ]
    assert "1 measured" in cli("run", *choose(41)).stdout


def test_a_benchmark_that_failed_throughout_is_a_failure(cli):
    asv_file(1, {"a.B.track_max_ulp": [None, [[repr(case())], ["'mine'"]]]})
    assert lk.load_results("results")["status"].tolist() == ["error"]


def test_the_users_own_time_call_is_not_taken_for_ours(cli, change):
    change()
    theirs = {"name": OWN, "params": PARAMS, "param_names": ["case", "kernel"], "version": "x"}
    listing = Path(".asv/results/benchmarks.json")
    listing.parent.mkdir(parents=True)
    listing.write_text(json.dumps({OWN: theirs, "version": 2}))
    assert cli("run", *choose()).returncode == 0
    assert json.loads(listing.read_text())[OWN] == theirs


def test_a_suite_that_lists_a_file_keeps_its_series(cli, change):
    change()
    assert cli("run", *choose()).returncode == 0
    Path("benchmarks").mkdir()
    Path("benchmarks/kernels.py").write_text('KERNELS = ["mine.py"]\nlk.asv_suite(CASES, KERNELS)')
    assert "1 stored already" in cli("run", *choose()).stdout
    listed = json.loads(Path(".asv/results/benchmarks.json").read_text())
    assert listed["kernels.Kernels.time_call"]["params"][1] == ["'mine'", "'mine.py'"]
    assert lk.load_results()["kernel"].tolist() == ["mine"]


def test_nothing_that_asv_run_stored_is_lost_by_our_writing(cli, change):
    change()
    assert cli("run", *choose(40)).returncode == 0
    (path,) = Path(".asv/results").glob("*/*-*.json")
    saved = json.loads(path.read_text())
    # asv has timed our case again and one more, with its samples, under a version of its own.
    ours = [[repr(case(40)), repr(case(42))], ["'mine'"]]
    row = {"result": [7.0, 8.0], "params": ours, "version": "2", "samples": [[7.0], [8.0]]}
    saved["results"][OWN] = [row.get(column) for column in saved["result_columns"]]
    saved["results"]["a.time_other"] = [[9.0], []]
    path.write_text(json.dumps(saved))

    def stored_times():
        results = json.loads(path.read_text())["results"]
        assert results["a.time_other"] == [[9.0], []]
        return dict(zip(saved["result_columns"], results[OWN], strict=False))

    assert "1 measured" in cli("run", *choose(41)).stdout
    assert stored_times()["result"] == pytest.approx([7, 8, 1e-3], rel=0.02)
    assert stored_times()["samples"][:2] == [[7], [8]]
    seconds = lk.load_results().set_index("case")["seconds"]
    expected = {case(40): 1e-3, case(41): 1e-3, case(42): 8, "a.time_other": 9}
    assert seconds.to_dict() == pytest.approx(expected, rel=0.02)

    assert "1 measured" in cli("run", *choose(40), "--again").stdout
    assert stored_times()["result"] == pytest.approx([1e-3, 8, 1e-3], rel=0.02)


def test_asvs_files_are_written_from_ours_and_only_if_they_lack_something(cli, change):
    change()
    assert cli("run", *choose()).returncode == 0
    paths = sorted(Path(".asv/results").rglob("*.json"))
    before = [path.stat().st_ino for path in paths]
    assert "0 measured" in cli("run", *choose()).stdout
    assert [path.stat().st_ino for path in paths] == before
    for path in paths:
        path.unlink()
    assert "0 measured" in cli("run", *choose()).stdout
    assert sorted(Path(".asv/results").rglob("*.json")) == paths
    (results,) = Path(".asv/results").glob("*/*-*.json")
    assert json.loads(results.read_text())["results"]["kernels.Kernels.track_misrounded"][0] == [0]
