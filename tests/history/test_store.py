"""`lowp run`, and the results that it keeps."""

import json
import math
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import lowp_kernels as lk
from lowp_kernels.records.machine import describe_machine
from tests.harness.conftest import LOWP
from tests.history.conftest import BARELY, case, choose
from tests.project.conftest import run
from tests.results import NASTY


def stored(pattern):
    return sorted(Path(".asv/results").glob(pattern))


@pytest.mark.in_turn(seconds=10)
def test_a_range_is_stored_in_order_and_asv_publishes_it(cli, change, tmp_path):
    conf = {"version": 1, "repo": ".", "branches": ["HEAD"], "environment_type": "existing"}
    conf |= {"env_dir": ".asv/env", "results_dir": ".asv/results"}
    Path("asv.conf.json").write_text("// A comment, as asv allows.\n" + json.dumps(conf))
    bodies = "", BARELY, "out[0] = np.nan", "os.abort()"
    commits = [change(body, NASTY.replace("\x1b", "")) for body in bodies]
    result = cli("run", "..HEAD", *choose())
    assert (result.returncode, "4 measured, 0 stored" in result.stdout) == (1, True)

    table = lk.load_results()
    assert table["commit"].tolist() == commits
    assert table["status"].tolist() == ["ok", "ok", "ok", "crash"]
    assert table["misrounded"].dropna().tolist() == [0, 1, 1]
    assert table["max_ulp"][2] == math.inf
    assert table["seconds"][0] == pytest.approx(1e-3, rel=0.02)
    assert table.loc[0, ["op", "shape", "options", "threads"]].tolist() == [
        "sum",
        "40x50",
        "axis=0",
        "1",
    ]
    assert str(table["date"].dt.tz) == "UTC"

    run(sys.executable, "-m", "asv", "publish", cwd=tmp_path)
    (graph,) = Path("html/graphs").glob("arch*/**/*.track_max_ulp.json")
    assert [values[0] for _, values in json.loads(graph.read_text())[::2]] == [0.5, 1e30]

    # With our files gone, asv's hold the same figures.
    for path in stored("*/*.lowp"):
        path.unlink()
    columns = ["commit", "subject", "case", "kernel", "max_ulp", "misrounded"]
    assert lk.load_results()[columns].equals(table[columns])


@pytest.mark.in_turn(seconds=10)
def test_a_killed_run_loses_nothing_and_the_next_carries_on(cli, change, tmp_path):
    note = "open('.git/calls', 'a').write(f'{len(x)} ')\n"
    change(note + "if len(x) == 41 and not os.path.exists('.git/go'): time.sleep(600)")
    process = subprocess.Popen([*LOWP, "run", *choose(40, 41)], start_new_session=True)
    calls = Path(".git/calls")
    while not calls.exists() or "41" not in calls.read_text():
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert lk.load_results()["case"].tolist() == [case(40)]

    calls.rename(".git/go")
    assert cli("run", *choose(40, 41)).returncode == 0
    assert set(calls.read_text().split()) == {"41"}
    assert lk.load_results()["case"].tolist() == [case(40), case(41)]
    assert case(40) in stored("*/*-*.json")[0].read_text()


@pytest.mark.in_turn(seconds=12)
def test_two_runs_at_once_both_keep_their_results(cli, change):
    change()
    processes = [subprocess.Popen([*LOWP, "run", *choose(rows)]) for rows in (40, 41)]
    assert [process.wait() for process in processes] == [0, 0]
    assert sorted(lk.load_results()["case"]) == [case(40), case(41)]
    (ours,) = stored("*/*.lowp")
    ours.unlink()
    assert sorted(lk.load_results()["case"]) == [case(40), case(41)]


def test_damaged_files_are_set_aside_and_newer_ones_refused(cli, change):
    change()
    assert cli("run", *choose()).returncode == 0
    paths = stored("**/*.*")
    whole = {path: path.read_text() for path in paths}
    assert len(paths) == 4

    for path, old, new in (
        (stored("*/*.lowp")[0], '"format": 1', '"format": 2'),
        (stored("*/*-*.json")[0], '"version": 2', '"version": 3'),
    ):
        path.write_text(whole[path].replace(old, new))
        for command in (("run", *choose()), ("report",)):
            result = cli(*command)
            assert (result.returncode, f"{path.name}: it has" in result.stderr) == (2, True)
        assert stored("**/*.*") == paths
        path.write_text(whole[path])

    for path, text in whole.items():
        path.write_text(text[:50])
    with pytest.warns(UserWarning, match="cut short"):
        assert lk.load_results().empty
    result = cli("run", *choose())
    assert (result.returncode, "1 measured" in result.stdout) == (0, True)
    for path, text in whole.items():
        assert f"{path.name}: it is cut short" in result.stderr
        assert Path(f"{path}.unreadable-1").read_text() == text[:50]
        assert json.loads(path.read_text())

    stored("*/*.lowp")[0].write_text("{")
    assert "1 measured" in cli("run", *choose()).stdout

    foreign = paths[-1].with_name("notes.json")
    foreign.write_text('{"version": 99}')
    result = cli("report")
    assert (result.returncode, "notes.json: it is not" in result.stderr) == (0, True)
    assert cli("run", *choose(41)).returncode == 0
    assert foreign.read_text() == '{"version": 99}'


def test_other_hardware_under_the_same_name_gets_a_history_of_its_own(cli, change, monkeypatch):
    change()
    assert cli("run", *choose()).returncode == 0
    assert "0 measured" in cli("run", *choose()).stdout
    assert "1 measured" in cli("run", *choose(), "--again").stdout
    monkeypatch.setitem(describe_machine(), "cpu_model", "another")
    assert "1 measured" in cli("run", *choose()).stdout
    assert lk.load_results()["machine"].value_counts().tolist() == [1, 1]


def test_a_folder_that_is_no_store_is_left_alone(cli):
    other = Path("web/package.json")
    other.parent.mkdir()
    other.write_text("{")
    result = cli("report", ".")
    assert (result.returncode, "no results in ." in result.stderr) == (2, True)
    assert (other.read_text(), other.name in result.stderr) == ("{", False)


def test_commits_follow_the_branch_whatever_their_dates(cli, change, tmp_path, monkeypatch):
    commits = []
    for year, body in ((2030, ""), (2020, BARELY), (2025, "os.abort()")):
        monkeypatch.setenv("GIT_AUTHOR_DATE", f"{year}-01-01T00:00:00Z")
        commits.append(change(body, NASTY.replace("\x1b", "") if body == BARELY else "Change"))
    cli("run", "..HEAD", *choose())
    run("git", "reset", "--hard", "HEAD~1", cwd=tmp_path)
    assert cli("report", "--output", "site").returncode == 0
    page = Path("site/index.html").read_text()
    assert re.search(rf'effect="worse".*{commits[1][:8]}.*misrounded 0 → 1', page, re.DOTALL)
    assert ("left out: 1" in page, "crash" in page, "<img" in page) == (True, False, False)
    assert set(lk.load_results()["commit"]) == set(commits)
