"""Folders of results: our JSON files, and the runs that pytest-benchmark saved."""

import json
from pathlib import Path

import pytest

import lowp_kernels as lk
from tests.project.conftest import run
from tests.results import record, write


def test_our_files_are_in_the_order_in_which_they_were_measured(cli):
    Path("runs/deeper").mkdir(parents=True)
    write("runs/after.json", record(2e-3), started="2026-01-02T00:00:00+00:00")
    write("runs/before.json", record(1e-3), started="2026-01-02T01:00:00+02:00")
    write("runs/undated-10.json", record(4e-3))
    write("runs/undated-9.json", record(3e-3))
    write("runs/deeper/other.json", record(5e-3))
    assert lk.load_results("runs")["seconds"].tolist() == [1e-3, 2e-3, 3e-3, 4e-3]


def test_a_folder_may_have_reports_and_files_that_are_not_ours(cli):
    Path("runs").mkdir()
    write("runs/run.json", record())
    module = {"module": "", "own_error": 0.1, "total_error": 0.1, "is_leaf": True, "calls": 1}
    files = {
        "audit": {"format": 1, "audit": [module | {"type": "SmallNet"}], "notes": []},
        "checks": {"format": 1, "dtype": "float32", "set": {}, "checks": [{"solution": "s.py"}]},
        "tolerances": {"format": 1, "comparisons": [], "tests_without_comparison": ["test_x"]},
        "package": {"name": "something else"},
        "list": [],
    }
    for name, document in files.items():
        Path(f"runs/{name}.json").write_text(json.dumps(document))
    Path("runs/cut.json").write_text('{"format": 1, "rec')
    result = cli("report", "runs", "--output", "site")
    warnings = [line for line in result.stderr.splitlines() if line.startswith("warning")]
    assert (result.returncode, ["cut.json" in line for line in warnings]) == (0, [True])
    page = Path("site/index.html").read_text()
    assert [text for text in ("mine", "SmallNet", "s.py", "test_x") if text not in page] == []

    write("runs/later.json", record(), format=2)
    result = cli("report", "runs", "--output", "site")
    assert (result.returncode, "upgrade lowp-kernels" in result.stderr) == (2, True)


def save(number, commit, *, dirty=False, python="3.11.2"):
    """Save a run as pytest-benchmark does. Its time in seconds is its number."""
    document = {
        "machine_info": {"python_implementation": "CPython", "python_version": python},
        "commit_info": {"id": commit, "author_time": "2026-01-01T00:00:00Z", "dirty": dirty},
        "datetime": f"2026-02-01T00:00:{number:02}+00:00",
        "benchmarks": [{"fullname": "test_a.py::test_b", "stats": {"median": number}}],
    }
    path = Path(f".benchmarks/Linux-{python}/{number:04}_run.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def listed(*paths):
    table = lk.load_results(*paths).fillna({"subject": ""})
    return list(table[["seconds", "commit", "subject"]].itertuples(index=False, name=None))


def test_saved_runs_are_named_and_ordered_by_their_commits(cli, change):
    first, second = change(message="First"), change(message="Second")
    unversioned = save(1, "unversioned")
    newest, oldest = save(2, second), save(3, first)
    save(4, first, dirty=True), save(5, second)
    assert listed(".benchmarks") == [
        (1, str(unversioned), ""),
        (3, first, "First"),
        (4, f"{first[:8]}+edits", "First"),
        (2, second, "Second"),
        (5, second, "Second"),
    ]
    assert listed(newest, oldest) == [(2, second, "Second"), (3, first, "First")]
    assert cli("report", ".benchmarks", "--output", "site").returncode == 0
    page = Path("site/index.html").read_text()
    assert all(text in page for text in (f"{second[:8]} (", f"{first[:8]}+edits", "Second"))


def test_a_saved_run_of_another_branch_or_python_makes_no_step(cli, change, tmp_path):
    first, dropped = change(message="First"), change(message="Dropped")
    run("git", "reset", "--hard", first, cwd=tmp_path)
    save(1, first), save(20, dropped), save(40, change(message="Second"), python="3.12.0")
    assert cli("report", ".benchmarks", "--output", "site").returncode == 0
    page = Path("site/index.html").read_text()
    assert ("as slow" in page, "CPython 3.12" in page) == (False, True)


@pytest.mark.parametrize("commit", ["0123456789" * 4, "unknown"])
def test_saved_runs_open_outside_a_repository(cli, commit):
    path = save(1, commit)
    assert listed(".benchmarks") == [(1, str(path) if commit == "unknown" else commit, "")]
