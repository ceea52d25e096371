"""`lowp continuous` on small real repositories."""

import re
import textwrap
from pathlib import Path

import pytest

from tests.history.conftest import BARELY, KERNEL, case, choose, verdicts
from tests.project.conftest import commit, run

ROWS = {
    "the same": ("", "", 0, "unchanged"),
    "0.5 to 0.54": ("", BARELY, 1, r"regressed.*max ULP 0\.\d+ → 0\.5\d.*misrounded 0 → 1"),
    "0.5 to 100": ("", "out[0] += 100 * np.spacing(out[0])", 1, r"regressed.*0\.\d+ → (99|100)"),
    "NaN": ("", "out[0] = np.nan", 1, "regressed.*special mismatches 0 → 1"),
    "infinity": ("", "out[0] = np.inf", 1, r"regressed.*max ULP 0\.\d+ → inf"),
    "skipped": ("", "raise NotImplementedError", 1, "regressed.*unsupported"),
    "an exception": ("", "raise KeyError('oops')", 1, "regressed.*error: KeyError"),
    "a crash": ("", "os.abort()", 1, "regressed.*crash"),
    "only the base fails": ("os.abort()", "", 0, "improved.*no longer fails"),
    "more accurate": (BARELY, "", 0, "improved.*misrounded 1 → 0"),
    "slower": ("", "cost *= 1.15", 1, "regressed.*1[456]% slower"),
    "faster": ("", "cost /= 2", 0, r"improved.*(1\.9|2\.0)\d× as fast"),
    "varying": (
        *["out += np.random.default_rng().normal(0, 1e-3, 50).astype('f4')"] * 2,
        0,
        "unchanged.*bits vary",
    ),
}


def test_each_kind_of_change_gets_its_verdict_beside_the_others(cli, change):
    for side in (0, 1):
        bodies = (textwrap.indent(row[side] or "pass", "    ") for row in ROWS.values())
        change("\n".join(f"if len(x) == {40 + i}:\n{body}" for i, body in enumerate(bodies)))
    result = cli("continuous", "HEAD~1", *choose(*range(40, 40 + len(ROWS))), "--junit", "gate.xml")
    assert result.returncode == 1
    found = verdicts()
    for i, (name, row) in enumerate(ROWS.items()):
        assert re.match(row[3], found[case(40 + i)][1], re.DOTALL), name
    assert "Failed: 8 regressed, 3 improved, 2 unchanged." in result.stdout


QUICK = ("0.5 to 0.54", "only the base fails")


@pytest.mark.parametrize(
    "row", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in ROWS]
)
def test_each_kind_of_change_gets_its_status(cli, change, row):
    before, after, status, pattern = ROWS[row]
    change(before), change(after)
    assert (
        cli("continuous", "HEAD~1", "HEAD", *choose(), "--junit", "gate.xml").returncode == status
    )
    assert re.match(pattern, verdicts()[case()][1], re.DOTALL)


def test_the_working_tree_is_the_head_and_is_left_as_it_was(cli, change, tmp_path):
    change()
    change("from helper import out", message=None)
    Path("helper.py").write_text("import numpy; out = numpy.zeros(50, 'f4')")
    before = run("git", "status", "--porcelain", cwd=tmp_path).stdout
    result = cli("continuous", "HEAD", *choose())
    assert (result.returncode, "misrounded 0 → 50" in result.stdout) == (1, True)
    assert run("git", "status", "--porcelain", cwd=tmp_path).stdout == before
    committed = cli("continuous", "HEAD", "HEAD", *choose())
    assert (committed.returncode, "Uncommitted changes" in committed.stdout) == (0, True)


def test_bits_that_differ_only_between_processes_are_seen_to_vary(cli, change):
    body = "out += np.random.default_rng(os.getpid()).normal(0, {}, 50).astype('f4')"
    change(body.format(1e-4)), change(body.format(1e-1))
    result = cli("continuous", "HEAD~1", *choose())
    assert (result.returncode, "bits vary" in result.stdout) == (1, True)


@pytest.mark.slow
def test_an_accepted_slowdown_serves_once(cli, change):
    change()
    trade = '[[tool.lowp.accept]]\ncase = "*"\nslowdown_percent = 120\nreason = "Worth it"\n'
    Path("pyproject.toml").write_text(trade)
    change("cost *= 2")
    assert "Passed: 1 accepted" in cli("continuous", "HEAD~1", *choose()).stdout
    change("cost *= 4")
    again = cli("continuous", "HEAD~1", *choose())
    assert (again.returncode, "not accepted again" in again.stdout) == (1, True)


def test_a_backend_that_no_longer_loads_fails(cli, change):
    Path("pyproject.toml").write_bytes(b'\xef\xbb\xbf[tool.lowp]\r\nbackends = ["mine.py"]\r\n')
    change(), change("def (")
    result = cli("continuous", "HEAD~1", "--case", case())
    assert result.returncode == 1
    assert re.search(r"(?s)mine .*unavailable:.*line\s+\d+:\s+SyntaxError", result.stdout)


def test_a_shallow_clone_serves_if_it_has_both_commits(cli, change, tmp_path, monkeypatch):
    change(), change(), change()
    run("git", "clone", "--depth", 2, tmp_path.as_uri(), "shallow", cwd=tmp_path)
    monkeypatch.chdir("shallow")
    result = cli("continuous", "HEAD~2", *choose())
    assert (result.returncode, "git fetch --unshallow" in result.stderr) == (2, True)
    Path("new.txt").write_text("An untracked file makes the head a commit on no branch.")
    assert "working tree\n\nPassed: 1 unchanged" in cli("continuous", "HEAD~1", *choose()).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("continuous mian", "unknown commit 'mian': check the name"),
        ("continuous HEAD~1..HEAD", "not a range"),
        ("continuous -- --all", "unknown commit"),
        ("continuous HEAD --op summ", "Did you mean 'sum'?"),
        ("continuous HEAD --backend nunpy", "Did you mean 'numpy'?"),
        ("continuous HEAD --backend absent.py", "does not exist"),
        ("continuous HEAD HEAD --backend untracked.py", "defines 0 backends"),
        ("continuous HEAD HEAD", "name one with --backend"),
        ("continuous HEAD --case sum", "an id such as"),
        (f"continuous HEAD --case {case()} --op sum", "no other choice"),
        ("continuous HEAD --backend mine.py --environment x", "unknown environment"),
        ("run HEAD..HEAD~1", "older one first"),
        ("bisect HEAD HEAD~1", "older commit first"),
        ("bisect HEAD", "both ends"),
        ("bisect HEAD~1 --metric sped", "Did you mean 'speed'?"),
        ("report", "measure some with `lowp run`"),
    ],
)
def test_a_mistake_says_what_to_do(cli, change, arguments, message):
    change(), change()
    Path("untracked.py").write_text("pass")
    result = cli(*arguments.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_outside_a_repository(cli):
    result = cli("continuous", "HEAD~1")
    assert (result.returncode, "inside a git repository" in result.stderr) == (2, True)


def test_a_commit_that_does_not_build_is_named_with_its_log(cli, change, tmp_path):
    change()
    Path("pyproject.toml").write_text('[build-system]\nrequires = []\nbuild-backend = "absent"\n')
    commit(tmp_path, "Break the build")
    result = cli("continuous", "HEAD~1", *choose(), "--junit", "gate.xml")
    assert (result.returncode, result.stdout) == (2, "")
    assert "(Break the build) does not build" in result.stderr
    assert "absent" in Path(re.search(r"output is in (\S+)\)", result.stderr)[1]).read_text()
    assert 'errors="1"' in Path("gate.xml").read_text()


def test_a_backend_that_is_renamed_or_dropped_is_still_compared(cli, change):
    settings = "[tool.lowp]\nbackends = {}\n"
    Path("pyproject.toml").write_text(settings.format(["mine.py", "numpy"]))
    change(), change(BARELY, message=None)
    Path("mine.py").rename("moved.py")
    Path("pyproject.toml").write_text(settings.format(["moved.py"]))
    result = cli("continuous", "HEAD", "--case", case())
    assert result.returncode == 1
    assert re.search(r"mine .*misrounded 0 → 1.*numpy .*gone", result.stdout, re.DOTALL)
    Path("pyproject.toml").write_text(settings.format(["mvoed.py"]))
    assert "pyproject.toml lists the backend 'mvoed.py'" in cli("continuous", "HEAD").stderr


def test_code_from_the_working_tree_is_refused(cli, change, tmp_path):
    """As an editable installation would bring it in."""
    change()
    Path("shim.py").write_text(
        f"import sys; sys.path.insert(0, {str(tmp_path)!r})\nfrom mine import *"
    )
    result = cli("continuous", "HEAD", "--backend", "shim.py", "--case", case())
    assert (result.returncode, "mine.py from the working tree" in result.stderr) == (2, True)


@pytest.mark.slow
def test_a_package_in_a_subfolder_is_built(cli, change, tmp_path, monkeypatch):
    Path("python").mkdir()
    Path("python/pyproject.toml").write_text(
        '[project]\nname = "mono"\nversion = "1"\n'
        'entry-points."lowp_kernels.backends".mine = "mine:backend"\n'
    )
    for body in ("", BARELY):
        change(body, message=None)
        Path("mine.py").rename("python/mine.py")
        commit(tmp_path, "Change")
    monkeypatch.chdir("python")
    result = cli("continuous", "HEAD~1", "--case", case())
    assert (result.returncode, "misrounded 0 → 1" in result.stdout) == (1, True), result.stderr


@pytest.mark.in_turn(seconds=8)
def test_a_submodule_is_measured_as_committed_and_edits_in_it_are_refused(cli, change, tmp_path):
    def put(body):
        Path("lib/mine.py").write_text(KERNEL.format(body=textwrap.indent(body, "    ")))

    run("git", "init", "lib", cwd=tmp_path)
    put(""), commit(tmp_path / "lib", "Start")
    run("git", "submodule", "add", "./lib", "lib", cwd=tmp_path)
    commit(tmp_path, "Add a submodule")
    put(BARELY)
    arguments = "continuous", "HEAD", "--backend", "lib/mine.py", "--case", case()
    assert "changes in the submodule lib cannot be measured" in cli(*arguments).stderr
    commit(tmp_path / "lib", "Misround")
    assert "misrounded 0 → 1" in cli(*arguments).stdout


@pytest.mark.slow
def test_an_error_that_leaves_zero_fails(cli, change):
    change(), change("out[0] += np.spacing(out[0])")
    result = cli("continuous", "HEAD~1", *choose(1))
    assert (result.returncode, "max ULP 0 → 1" in result.stdout) == (1, True)


@pytest.mark.slow
def test_a_kernel_that_disappears_fails(cli, change):
    change()
    Path("mine.py").write_text(Path("mine.py").read_text().replace('"sum"', '"mean"'))
    result = cli("continuous", "HEAD", *choose())
    assert (result.returncode, "has no sum kernel" in result.stdout) == (1, True)


def test_past_the_budget_error_and_a_gross_slowdown_are_still_settled(cli, change):
    change()
    change(
        f"cost *= {{40: 1.2, 41: 2}}.get(len(x), 1)\nif len(x) == 42:{textwrap.indent(BARELY, ' ')}"
    )
    result = cli("continuous", "HEAD~1", *choose(40, 41, 42), "--budget", 0, "--junit", "gate.xml")
    assert [verdicts()[case(n)][0] for n in (40, 41, 42)] == ["inconclusive", *["regressed"] * 2]
    assert (result.returncode, "times left open" in result.stdout) == (1, True)


def test_a_run_in_which_every_case_is_unsupported_is_no_success(cli, change):
    change("raise NotImplementedError('not yet')"), change("raise NotImplementedError('not yet')")
    for command in ("continuous HEAD~1", "run", "run", f"explain {case()}"):
        result = cli(*command.split(), *choose()[: 2 if "explain" in command else None])
        assert (result.returncode, "nothing was measured: not yet" in result.stderr) == (2, True), (
            result
        )
