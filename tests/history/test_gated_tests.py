"""pytest tests as benchmarks, in a repository that has no backend."""

import json
import re
import sys
import textwrap
from pathlib import Path

import asv.main
import numpy as np
import pytest
from asv.commands.continuous import Continuous

import lowp_kernels as lk
from lowp_kernels.commits.gated_tests.files import files_at
from tests.history.conftest import KERNEL, verdicts
from tests.project.conftest import asv_command, commit, run

LIBRARY = """
import os, random, time
import numpy as np

# Time passes only as the kernel says, so no test depends on the machine's speed.
clock, jitter = 0.0, random.SystemRandom()
time.perf_counter = lambda: clock

def spend(seconds):
    global clock
    clock += seconds * jitter.uniform(0.99, 1.01)

def total(x):
    cost, out = 1e-3, x.sum(-1, dtype="f8").astype(x.dtype)
{body}
    spend(cost)
    return out
"""
HEADER = """
import numpy as np, pytest, lowp_kernels as lk, lib
X = np.random.default_rng(0).normal(size=(64, 300)).astype("f2")
eager = lambda x: x.sum(-1, dtype="f4").astype(x.dtype)
"""
FIXTURE = 'def test_a(lowp): lowp(lib.total, X, exact=X.sum(-1, dtype="f8"))'
CHECK = "def test_b(): lk.check(lib.total, eager, X)"
HALVES = "out = sum(part.sum(-1, dtype='f8').astype(x.dtype) for part in np.split(x, 2, -1))"
"""It rounds twice. That is worse than before, and still passes a check."""
A, B = "tests/test_sum.py::test_a", "tests/test_sum.py::test_b"
X = np.random.default_rng(0).normal(size=(64, 300)).astype("f2")


@pytest.fixture
def change(tmp_path, monkeypatch):
    """Writes lib.py with these lines in its kernel, and any tests given. Returns the commit."""
    run("git", "init", cwd=tmp_path)
    (tmp_path / "tests").mkdir()
    (tmp_path / "pyproject.toml").write_text('[tool.lowp]\ntests = ["tests"]\n')
    (tmp_path / ".gitignore").write_text(".asv\n__pycache__\n*.xml\n")
    machines = str(tmp_path / ".git/machines.json")
    monkeypatch.setattr("asv.machine.MachineCollection.get_machine_file_path", lambda: machines)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)

    def write(body="", *tests, message="Change"):
        (tmp_path / "lib.py").write_text(LIBRARY.format(body=textwrap.indent(body, "    ")))
        if tests:
            text = HEADER + "\n".join(map(textwrap.dedent, tests)) + "\n"
            (tmp_path / "tests/test_sum.py").write_text(text)
        if message:
            commit(tmp_path, message)
        return run("git", "rev-parse", "HEAD", cwd=tmp_path, check=False).stdout.strip()

    return write


@pytest.fixture
def gate(cli):
    """Gives the status, each case's outcome and text, and the output."""

    def compare(*flags):
        result = cli("continuous", "HEAD~1", "HEAD", "--junit", "gate.xml", *flags)
        found = verdicts() if Path("gate.xml").exists() else {}
        return result.returncode, found, result.stdout + result.stderr

    return compare


def outcomes(found):
    return {name.partition("::")[2] or name: outcome for name, (outcome, _) in found.items()}


def misrounded(kernel):
    return int((kernel(X) != X.sum(-1, dtype="f8").astype("f2")).sum())


def test_init_and_asv_gate_both_kinds_of_test_and_store_them(cli, change, tmp_path, monkeypatch):
    change("", FIXTURE, CHECK, "def test_plain(): assert lib.total(X).size", message=None)
    Path("pyproject.toml").unlink()
    Path("tests/test_other.py").write_text("raise SystemExit('this file is never loaded')")
    assert "measures the tests in tests that" in cli("init").stdout
    assert Path("pyproject.toml").read_text() == '[tool.lowp]\ntests = ["tests"]\n'
    assert "pytest-benchmark" in Path(".github/workflows/lowp.yml").read_text()
    conf = Path("asv.conf.json")
    conf.write_text(json.dumps(json.loads(conf.read_text()) | {"environment_type": "existing"}))
    monkeypatch.setattr(Continuous, "run_from_conf_args", vars(Continuous)["run_from_conf_args"])
    monkeypatch.setattr("asv.console.log.enable", lambda verbose: None)

    def continuous(*flags):
        sys.modules.pop("_lowp_asv", None)
        sys.path_importer_cache.pop(".", None)
        return cli("continuous", "HEAD~1", "HEAD", *flags, program=asv.main.main)

    commits = [change(), change(HALVES)]
    worse = continuous()
    assert (worse.returncode, "Failed: 2 regressed." in worse.stdout) == (1, True), worse
    assert re.search(r"this is a loss: .* on \d+ inputs", worse.stdout)

    halves = lambda x: sum(y.sum(-1, dtype="f8").astype("f2") for y in np.split(x, 2, -1))  # noqa: E731
    table = lk.load_results()
    assert table[["commit", "case", "misrounded"]].to_numpy().tolist() == [
        [name, test, count]
        for name, count in zip(commits, (0, misrounded(halves)), strict=True)
        for test in (A, B)
    ]
    assert table["seconds"].tolist() == pytest.approx([1e-3] * 4, rel=0.02)
    assert (table["peak_bytes"] > 0).all()
    run(*asv_command(sys.executable, tmp_path / ".git"), "publish", cwd=tmp_path)
    (graph,) = Path(".asv/html/graphs").glob("arch*/**/kernels.Kernels.track_misrounded.json")
    assert [x for _, x in json.loads(graph.read_text())] == [[0, 0], [misrounded(halves)] * 2]

    one = continuous("--bench", "track_.*test_a")
    assert "Failed: 1 regressed." in one.stdout
    assert "Times were not compared" in one.stdout
    none = continuous("--bench", "nothing")
    assert (none.returncode, "no benchmark" in none.stderr) == (2, True)


@pytest.mark.in_turn(seconds=7)
def test_the_same_code_passes_with_unseeded_inputs_and_a_slowdown_fails(change, gate):
    unseeded = """
        SHARED = np.random.default_rng()
        @pytest.fixture(scope="module")
        def x(): return np.random.normal(size=(8, 40)).astype("f2")
        def test_a(x): lk.check(lib.total, eager, x + SHARED.normal(size=40).astype("f2"))
        def test_b(x):
            for rows in (2, 3):
                lk.check(lib.total, eager, (x + SHARED.normal(size=40).astype("f2"))[:rows])
            assert not lk.check(lambda x: 2 * lib.total(x), eager, x, raise_exception=False)
    """
    change("", unseeded), change("cost *= 1.2 if len(x) == 3 else 1")
    status, found, _ = gate()
    expected = {"test_a": "unchanged", "test_b": "unchanged", "test_b#2": "regressed"}
    assert (status, outcomes(found)) == (1, expected)
    assert re.search(r"(19|20|21)% slower", found[f"{B}#2"][1])


def test_every_test_that_fails_is_skipped_or_is_gone_is_accounted_for(change, gate):
    def tests(**bodies):
        return [f"def test_{name}():\n {body}" for name, body in bodies.items()]

    good = "lk.check(lib.total, eager, X[:4])"
    names = "wrong", "raises", "early", "late", "skips", "gone", "unchecked", "crashes", "same"
    change("", *tests(**dict.fromkeys(names, good), mended="1 / 0", never="pytest.skip('no GPU')"))
    Path("tests/test_broken.py").write_text("from lowp_kernels import check; import no_such_module")
    change(
        "",
        *tests(
            wrong="lk.check(lambda x: lib.total(x) * 1.1, eager, X[:4])",
            raises="lk.check(lambda x: x[99], eager, X[:4])",
            early=f"assert 1 == 2; {good}",
            late=f"{good}; assert 1 == 2",
            skips="pytest.skip('too slow')",
            unchecked="pass",
            crashes="import os; os.abort()",
            same=good,
            mended=good,
            never="pytest.skip('no GPU')",
        ),
    )
    status, found, output = gate()
    assert status == 1, output
    assert outcomes(found) == {f"test_{name}": "regressed" for name in names} | {
        "test_same": "unchanged",
        "test_mended": "improved",
        "test_never": "skipped",
        "tests/test_broken.py": "regressed",
    }
    assert "pytest skips 1 test: tests/test_sum.py::test_never." in output
    texts = {name.rpartition("test_")[2]: text for name, (_, text) in found.items()}
    for name, words in {
        "wrong": "the test fails: AssertionError: Failed.*max ULP",
        "raises": "IndexError",
        "early": "assert 1 == 2",
        "late": "assert 1 == 2",
        "skips": "the test is skipped: too slow",
        "gone": "gone",
        "crashes": "crash: Abort",
        "broken.py": "No module named 'no_such_module'",
    }.items():
        assert re.search(words, texts[name], re.DOTALL), texts[name]


def test_a_kernel_in_the_tests_own_file_is_each_commits_own(change, gate):
    def inline(dtype):
        kernel = f"lambda x: lib.spend(1e-3) or x.cumsum(-1, dtype='{dtype}')[:, -1].astype('f2')"
        return f"def test_a(lowp): lowp({kernel}, X, exact=X.sum(-1, dtype='f8'))"

    change("", inline("f8")), change("", inline("f2"))
    status, found, _ = gate()
    count = misrounded(lambda x: x.cumsum(-1, dtype="f2")[:, -1])
    assert (status, f"misrounded 0 → {count}" in found[A][1]) == (1, True)


def test_a_test_that_takes_up_the_check_is_compared_with_the_base(change, gate):
    change("", "def test_b(): assert np.allclose(lib.total(X), eager(X), atol=1)")
    newer = "def test_c(): lk.check(lib.newer, eager, X)"
    change(f"{HALVES}\n", CHECK, newer, message=None)
    Path("lib.py").write_text(Path("lib.py").read_text() + "newer = total\n")
    commit(Path.cwd(), "Check")
    status, found, output = gate()
    assert (status, outcomes(found)) == (1, {"test_b": "regressed", "test_c": "new"})
    assert f"ran today's {B}" in output
    assert re.search(r"test_c cannot run on \w+: .*no attribute 'newer'", output)


@pytest.mark.in_turn(seconds=10)
def test_a_change_of_input_or_reference_cannot_pass_by_itself(change, gate):
    unsteady = """
        def test_c():
            x = np.frombuffer(lib.os.urandom(512), "u1").reshape(2, -1).astype("f2") / 64
            lk.check(lib.total, eager, x)
    """
    change("", CHECK, unsteady), change("", CHECK.replace("X)", "X[:2])"), unsteady)
    status, found, _ = gate()
    assert (status, outcomes(found)) == (2, {"test_b": "regressed", "test_c": "not compared"})
    assert "give what it draws a seed" in found["tests/test_sum.py::test_c"][1]
    _, _, output = gate("--case", B)
    entry = output[output.index("[[tool.lowp.accept]]") : output.index("Failed: ")]
    settings = Path("pyproject.toml")
    settings.write_text(settings.read_text() + re.sub('reason = ".*"', 'reason = "Small"', entry))
    status, found, _ = gate("--case", B)
    assert (status, outcomes(found)) == (0, {"test_b": "accepted"})


@pytest.mark.in_turn(seconds=12)
def test_todays_tests_give_earlier_commits_a_history_and_bisect_it(cli, change):
    commits = [change(), change("# A comment"), change(HALVES), change(f"{HALVES}  # Again")]
    change(f"{HALVES}  # Again", CHECK, message=None)
    first = cli("run", "..HEAD")
    assert (first.returncode, "4 measured" in first.stdout) == (0, True), first
    table = lk.load_results()
    assert table["commit"].tolist() == commits
    assert (table["misrounded"] > 0).tolist() == [False, False, True, True]
    assert table["fingerprint"].nunique() == 1
    assert "0 measured, 4 stored already" in cli("run", "..HEAD").stdout
    assert f"The change is in {commits[2]}" in cli("bisect", commits[0]).stdout
    assert cli("report", "--output", ".asv/site").returncode == 0


def test_a_failing_test_keeps_its_figures_in_the_history(cli, change):
    change("out = x.cumsum(-1)[:, -1]", CHECK)
    result = cli("run")
    assert (result.returncode, "the test fails: AssertionError" in result.stdout) == (1, True)
    stored = lk.load_results()[["status", "misrounded"]].to_numpy().tolist()
    assert stored == [["error", misrounded(lambda x: x.cumsum(-1)[:, -1])]]


def test_a_test_that_uses_nothing_of_a_commit_gives_it_no_figures(cli, change):
    change()
    Path("tests/test_alone.py").write_text(
        "import numpy as np, lowp_kernels as lk\n"
        "def test_a(): lk.check(np.exp, np.exp, np.linspace(0, 1, 99, dtype='f2'))\n"
    )
    result = cli("run")
    assert (result.returncode, "uses nothing from that commit" in result.stderr) == (2, True)
    assert lk.load_results().empty


def test_a_test_that_imports_the_working_tree_is_refused(change, gate, tmp_path):
    reaching = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); del sys.modules['lib']"
    change("", f"{reaching}; import lib", CHECK), change(HALVES)
    status, _, output = gate()
    assert (status, "lib.py from the working tree" in output) == (2, True)


@pytest.mark.in_turn(seconds=11)
def test_the_marker_gives_configurations_and_the_flags_choose_among_them(change, gate):
    marked = """
        @pytest.mark.lowp
        def test_a(): lk.check(lib.total, eager, X[:24].reshape(2, 3, 4, 300))
    """
    change("", marked), change("cost *= 1 if x.strides[1] > x.strides[3] else 2")
    status, found, _ = gate()
    assert status == 1
    assert outcomes(found) == {
        "test_a": "unchanged",
        "test_a[threads=all]": "unchanged",
        "test_a[channels_last]": "regressed",
    }
    status, found, _ = gate("--threads", "all")
    assert (status, list(outcomes(found))) == (0, ["test_a[threads=all]"])


@pytest.mark.in_turn(seconds=8)
def test_calls_that_write_or_need_their_fixtures_are_measured_inside_their_test(change, gate):
    Path("pytest.ini").write_text("[pytest]\naddopts = -n 2 -x --benchmark-skip\n")
    tests = """
        import unittest
        def doubled(x):
            assert abs(x).max() < 8, "the input was not put back"
            x *= 4
            return lib.total(x)
        def in_place(x):
            x *= 4
            return eager(x)
        def test_state(): lk.check(doubled, in_place, X)
        def test_setup(lowp):
            exact = 4 * X.sum(-1, dtype="f8")
            lowp.pedantic(doubled, setup=lambda: ((X.copy(),), {}), exact=exact)
        def test_fixture(lowp, monkeypatch):
            monkeypatch.setattr(lib, "patched", lib.total, raising=False)
            lowp.check(lambda x: lib.patched(x), eager, X)
        def test_case(lowp):
            lowp.case("sum/bfloat16/8x9/axis=1/normal/contiguous/threads=1", "mine.py")
        class Old(unittest.TestCase):
            def test_method(self): lk.check(lib.total, eager, X)
    """
    Path("mine.py").write_text(
        "import lib\nfrom lowp_kernels.plugin import Backend\nbackend = Backend('mine')\n"
        "backend.kernel('sum', dtypes=['bfloat16'])(lambda x, *, axis: lib.total(x))\n"
    )
    change("", tests), change("cost /= 2")
    status, found, output = gate()
    names = "test_state", "test_setup", "test_fixture", "test_case", "Old::test_method"
    assert (status, outcomes(found)) == (0, dict.fromkeys(names, "improved")), output


@pytest.mark.in_turn(seconds=25)
def test_a_loss_in_the_gradient_of_an_unseeded_torch_module_fails(change, gate):
    module = """
import torch
class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        spend(1e-3)
        return (x.float() ** 2 / 3).to(x.dtype)
    @staticmethod
    def backward(context, gradient):
        return (context.saved_tensors[0]{} * gradient * (2 / 3)).to(gradient.dtype)
"""
    test = """
        import torch
        Y = torch.randn(32, 64).bfloat16()
        def test_b():
            reference = lambda x: (x.float() ** 2 / 3).to(x.dtype)
            lk.check(lib.Square.apply, reference, Y + torch.randn(64).bfloat16(), grad=True)
    """
    for widening in (".float()", ""):
        change("", test, message=None)
        Path("lib.py").write_text(Path("lib.py").read_text() + module.format(widening))
        commit(Path.cwd(), "Change")
    status, found, _ = gate()
    assert status == 1
    assert re.search(r"misrounded .* in gradient of args\[0\]", found[B][1])
    assert " in result" not in found[B][1]


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("setting", "flags", "message"),
    [
        ('"tets"', (), "lists 'tets' under `tests`, which does not exist"),
        ('"../tests"', (), "which is outside its folder"),
        (f'"{B}", "{A}"', (), f"no test that `tests` lists at {A} calls"),
        ('"tests"', ("--case", A), f"no test that `tests` lists at {A} calls"),
        ('"tests"', ("--op", "sum"), "these flags choose no test"),
        ('"tests"', ("--case", B, "--backend", "cpp"), "is a test, which the other flags leave"),
    ],
)
def test_a_choice_of_nothing_does_not_pass(change, gate, setting, flags, message):
    change("", CHECK), change()
    Path("pyproject.toml").write_text(f"[tool.lowp]\ntests = [{setting}]\n")
    status, _, output = gate(*flags)
    assert (status, message in " ".join(output.split())) == (2, True), output


def test_helpers_skips_and_odd_ids_neither_hide_a_test_nor_fail_one(change, gate):
    calls = "import no_such_module\ndef test_gpu(lowp): ..."
    Path("tests/gpu").mkdir()
    for name, text in {
        "helper.py": HEADER + "def judge(): lk.check(lib.total, eager, X[:2])",
        "test_helped.py": "from helper import judge\ndef test_helped(): judge()",
        "conftest.py": "collect_ignore = ['test_ignored.py']",
        "test_ignored.py": calls,
        "gpu/conftest.py": "import pytest; pytest.importorskip('no_such_module')",
        "gpu/test_gpu.py": calls,
    }.items():
        Path("tests", name).write_text(text)
    tests = """
        @pytest.mark.parametrize("given", [__file__, lambda: 1, lambda: 2], ids=str)
        def test_odd(given): lk.check(lib.total, eager, X[:2])
        def test_half(): lk.check(lib.total, eager, X[:2]); pytest.skip("no GPU")
    """
    change("", tests), change("# A comment")
    status, found, output = gate()
    odd = "[tests/test_sum.py]", "[<function <lambda>>]", "[<function <lambda>>][2]"
    measured = "test_helped", "test_half", *(f"test_odd{x}" for x in odd)
    expected = dict.fromkeys(measured, "unchanged") | {"tests/gpu": "skipped"}
    assert (status, outcomes(found)) == (0, expected), output


def test_an_installed_copy_of_the_repositorys_package_is_refused(change, gate):
    """gfloat is installed here, so it stands for a package that its developer has installed."""
    Path("python/gfloat").mkdir(parents=True)
    Path("python/gfloat/__init__.py").touch(), Path("python/setup.py").touch()
    change("", "import gfloat", CHECK), change()
    status, _, output = gate()
    assert (status, "uses the installed" in output, '"python"' in output) == (2, True, True)


def test_init_with_a_backend_takes_the_tests_too_but_not_its_own(cli, change):
    change("", CHECK, message=None)
    Path("pyproject.toml").unlink()
    Path("mine.py").write_text(KERNEL.format(body=""))
    assert cli("init", "--backend", "mine.py").returncode == 0
    settings = '[tool.lowp]\nbackends = ["mine.py"]\ntests = ["tests"]\n'
    assert Path("pyproject.toml").read_text() == settings
    assert files_at(["."], Path.cwd()) == ["tests/test_sum.py"]


def test_a_conftest_that_fails_is_named(change, gate):
    change("", CHECK)
    Path("tests/conftest.py").write_text("import no_such_module")
    change()
    status, found, _ = gate()
    assert (status, "No module named 'no_such_module'" in found[B][1]) == (1, True)


def test_init_says_what_to_do_with_no_backend_and_no_test(cli, change):
    change("", "def test_plain(): pass", message=None)
    Path("pyproject.toml").write_text('[tool.lowp]  # Ours\r\nerror = "significant"\r\n')
    refused = cli("init")
    assert (refused.returncode, "no test here calls lk.check" in refused.stderr) == (2, True)
    assert not Path("asv.conf.json").exists()
    Path("test_top.py").write_text("def test_a(tmp_path,\n lowp): ...")
    Path(".gitignore").write_text("*.json")
    assert "git ignores asv.conf.json: add it with" in cli("init").stderr
    assert Path("pyproject.toml").read_bytes() == (
        b'[tool.lowp]  # Ours\r\ntests = ["."]\r\nerror = "significant"\r\n'
    )
