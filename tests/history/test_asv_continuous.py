"""`asv continuous` with our plugin, in a repository that `lowp init` has set up."""

import json
import os
import re
import sys
import textwrap
from pathlib import Path

import asv.main
import pytest
from asv.commands.continuous import Continuous

import lowp_kernels as lk
from tests.history.conftest import BARELY, case
from tests.project.conftest import asv_command, commit, run

RANGE = "continuous", "HEAD~1", "HEAD"


def configure(**changes):
    path = Path("asv.conf.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def asv_(cli, change, monkeypatch):
    """Runs asv in this process. The project's commits are the test's to make."""
    change(message=None)
    assert cli("init", "--backend", "mine.py").returncode == 0
    Path("benchmarks/cases.txt").write_text(f"# Two small ones\n{case(40)}\n{case(41)}  # odd\n")
    Path(".gitignore").write_text(".asv\n__pycache__\n")
    configure(environment_type="existing")
    monkeypatch.setattr(Continuous, "run_from_conf_args", vars(Continuous)["run_from_conf_args"])
    monkeypatch.setattr("asv.console.log.enable", lambda verbose: None)

    def call(*arguments):
        sys.modules.pop("_lowp_asv", None)
        sys.path_importer_cache.pop(".", None)
        return cli(*arguments, program=asv.main.main)

    return call


def test_it_passes_the_same_code_fails_one_result_and_stores_every_commit(asv_, change, tmp_path):
    commits = [change(), change("# A comment")]
    same = asv_(*RANGE)
    assert (same.returncode, "Passed: 2 unchanged." in same.stdout) == (0, True), same
    assert "note" not in same.stdout
    commits.append(change(f"if len(x) == 41:{textwrap.indent(BARELY, ' ')}"))
    worse = asv_("continuous", "HEAD")
    assert worse.returncode == 1
    assert re.search(rf"mine  {case(41)}\n.*0\.500 → 0\.5\d", worse.stdout)

    table = lk.load_results().query(f"case == {case(41)!r}")
    assert (table["commit"].tolist(), table["misrounded"].tolist()) == (commits, [0, 0, 1])
    assert table["seconds"].tolist() == pytest.approx([1e-3] * 3, rel=0.02)
    run(*asv_command(sys.executable, tmp_path / ".git"), "publish", cwd=tmp_path)
    (graph,) = Path(".asv/html/graphs").glob("arch*/**/kernels.Kernels.track_misrounded.json")
    assert [values for _, values in json.loads(graph.read_text())] == [[0, 0], [0, 0], [0, 1]]


def test_after_bench_the_graphs_of_asvs_site_open_on_what_was_measured(asv_, change, tmp_path):
    """A graph opens on the first kernel and the first eight cases."""
    Path("benchmarks/cases.txt").write_text("".join(f"{case(n)}\n" for n in range(40, 50)))
    change(), change("# A comment")
    assert asv_(*RANGE, "--bench", "/49x").returncode == 0
    run(*asv_command(sys.executable, tmp_path / ".git"), "publish", cwd=tmp_path)
    listed = json.loads(Path(".asv/html/index.json").read_text())["benchmarks"]
    assert len(listed) == 3
    for name, benchmark in listed.items():
        assert [values[0] for values in benchmark["params"]] == [repr(case(49)), "'mine'"]
        (graph,) = Path(".asv/html/graphs").glob(f"arch*/**/{name}.json")
        assert [values[0] is not None for _, values in json.loads(graph.read_text())] == [True] * 2


@pytest.mark.in_turn(seconds=12)
def test_bench_factor_and_quick_keep_their_meaning(asv_, change):
    change(), change("cost *= 1.08 if len(x) == 41 else 1")
    quick = asv_(*RANGE, "--quick")
    assert (quick.returncode, "Times were not compared" in quick.stdout) == (0, True)
    assert not Path(".asv/results").exists()
    for flags, status, text in (
        ("", 1, r"(7\.[5-9]|8\.[0-5])% slower"),
        ("--factor 1.1", 0, "Passed: 2"),
        (r"--bench time_call\('sum/float32/40x.*'mine'\)$", 0, "Passed: 1 unchanged"),
        ("--bench track_ --no-only-changed", 0, case(40)),
    ):
        result = asv_(*RANGE, *flags.split())
        assert result.returncode == status, (flags, result)
        assert re.search(text, result.stdout), (flags, result)
    assert lk.load_results()["seconds"].notna().sum() == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("HEAD~1 HEAD --bench nothing", "no benchmark in"),
        ("HEAD~1 HEAD --bench (", "no regular expression"),
        ("mian HEAD", "unknown commit 'mian'"),
        ("HEAD~1 HEAD -E none:2", "unknown environment"),
        ("HEAD~1 HEAD -a timeout=0", "-a timeout must be"),
        ("HEAD~1 HEAD --factor 1", "--factor must be above 1"),
    ],
)
def test_a_mistake_is_no_regression(asv_, change, arguments, message):
    change(), change()
    result = asv_("continuous", *arguments.split())
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result
    assert message in result.stderr


def test_no_flag_of_asvs_turns_the_gate_off(asv_, change):
    change(), change(BARELY)
    flags = "--no-stats --append-samples --no-interleave-rounds -a rounds=1"
    result = asv_(*RANGE, "--quick", *flags.split())
    assert (result.returncode, "it ignores --no-stats, --app" in result.stdout) == (1, True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can pin a process")
def test_cpu_affinity_holds_for_the_workers(asv_, change):
    cores = os.sched_getaffinity(0)
    change(), change(f"raise KeyError(os.sched_getaffinity(0) == {{{max(cores)}}})")
    result = asv_(*RANGE, "--quick", "--cpu-affinity", max(cores))
    assert (result.returncode, "KeyError: True" in result.stdout) == (1, True)
    assert os.sched_getaffinity(0) == cores


def test_what_ran_on_the_other_commits_inputs_is_not_stored(asv_, change, tmp_path):
    op = (
        "from lowp_kernels.plugin import Backend, define_op\nbackend = Backend('mine')\n"
        "define_op('twice', dtypes=['f16'], cases=[{{'shape': (9,)}}])(lambda x: {} * x)\n"
        "backend.kernel('twice', dtypes=['f16'])(lambda x: x + x)\n"
    )
    Path("benchmarks/cases.txt").write_text("twice/float16/9/normal/contiguous/threads=1")
    for factor in (2, 3):
        Path("mine.py").write_text(op.format(factor))
        commit(tmp_path, f"Times {factor}")
    result = asv_(*RANGE, "--bench", "track")
    assert (result.returncode, "fingerprint" in result.stdout) == (1, True), result
    assert lk.load_results()["subject"].tolist() == ["Times 2"]


def test_a_configurations_own_plugins_are_loaded(cli, asv_, change):
    Path("their_plugin.py").write_text(
        "from asv.plugins.virtualenv import Virtualenv\n"
        "class Theirs(Virtualenv):\n    tool_name = 'theirs'\n"
        "    def create(self): raise OSError('it is their environment')\n"
    )
    configure(plugins=[".their_plugin"], environment_type="theirs")
    change()
    assert "it is their environment" in cli("run", "--case", case()).stderr


@pytest.mark.slow
def test_a_suite_that_was_there_before_still_runs_and_counts(cli, change, tmp_path):
    """Its configuration is in benchmarks/, and its environment has nothing of ours."""
    suite = tmp_path / "benchmarks/suite"
    suite.mkdir(parents=True)
    (suite / "__init__.py").touch()
    (suite / "kernels.py").write_text(
        "import os\ndef track_size():\n"
        "    return int(open(os.environ['ASV_ENV_DIR'] + '/project/size').read())\n"
    )
    conf = {"version": 1, "repo": "..", "branches": ["HEAD"], "benchmark_dir": "suite"}
    conf |= {f"{step}_command": [] for step in ("build", "install", "uninstall")}
    suite.with_name("asv.conf.json").write_text(
        json.dumps(conf | {"environment_type": "virtualenv"})
    )
    Path(".gitignore").write_text("env\nresults\n__pycache__\n")
    Path("size").write_text("1")
    change(message=None)
    assert cli("init", "--backend", "mine.py").returncode == 0
    (suite / "cases.txt").write_text(case())
    change(), change()

    def asv_(*arguments):
        command = asv_command(sys.executable, tmp_path / ".git")
        return run(*command, *arguments, cwd=suite.parent, check=False)

    assert "No problems found" in asv_("check").stdout
    same = asv_(*RANGE)
    assert (same.returncode, "Passed: 1 unchanged" in same.stdout) == (0, True), same.stdout
    Path("size").write_text("2")
    change()
    larger = asv_(*RANGE)
    assert (larger.returncode, "asv shows above, regressed" in larger.stdout) == (1, True)
    assert asv_("publish").returncode == 0
    published = json.loads((suite.parent / "html/index.json").read_text())["benchmarks"]
    assert {"kernels.track_size", "lowp_suite.Kernels.track_max_ulp"} <= published.keys()
    assert lk.load_results()["misrounded"].tolist() == [0, 0, 0]


def test_asv_works_where_its_python_lacks_our_package(asv_, change, tmp_path):
    configure(environment_type="lowp")
    program = (
        "import sys; sys.modules['lowp_kernels'] = None\n"
        "import _lowp_asv, asv.environment, benchmarks.kernels as ours, benchmarks.test_kernels\n"
        "_lowp_asv.setup(); asv.environment.get_environment_class_by_name('lowp')\n"
        "print(ours.Kernels.params[1], ours.Kernels.track_max_ulp.unit)\n"
        "import asv.main; asv.main.main()"
    )
    shown = run(sys.executable, "-c", program, *RANGE, cwd=tmp_path, check=False)
    assert (shown.returncode, "['mine'] ULP" in shown.stdout) == (2, True)
    assert "ULP error cannot be gated" in shown.stdout


def test_editing_the_suite_hides_no_regression(asv_, change, tmp_path):
    change(), change(f"if len(x) == 41:{textwrap.indent(BARELY, ' ')}", message=None)
    Path("mine.py").rename("moved.py")
    for path in map(Path, ("pyproject.toml", "benchmarks/kernels.py")):
        path.write_text(path.read_text().replace("mine.py", "moved.py"))
    Path("benchmarks/cases.txt").write_text(case(40))
    commit(tmp_path, "Tidy up")
    result = asv_(*RANGE, "--quick")
    assert (result.returncode, "Failed: 1 regressed, 1 unchanged" in result.stdout) == (1, True)


@pytest.mark.in_turn(seconds=12)
def test_a_poorer_run_takes_nothing_from_the_store(asv_, change, monkeypatch):
    change("if os.environ.get('BUSY'): time.sleep(9)"), change("pass")
    assert asv_(*RANGE).returncode == 0
    before = lk.load_results()[["seconds", "max_ulp"]]
    for path in Path(".asv/results").glob("*/*.lowp"):
        path.unlink()  # What is left is what `asv run` stores.
    assert asv_(*RANGE, "--bench", "track").returncode == 0
    monkeypatch.setenv("BUSY", "1")
    busy = asv_(*RANGE, "-b", "track", "-a", "timeout=0.5")
    assert (busy.returncode, "raise -a timeout=SECONDS" in busy.stdout) == (2, True)
    assert lk.load_results()[["seconds", "max_ulp"]].equals(before)


def test_a_backend_for_other_machines_is_a_note_and_one_of_the_settings_is_needed(asv_, change):
    Path("gpu.py").write_text("raise ImportError('no GPU')")
    suite = Path("benchmarks/kernels.py")
    suite.write_text(suite.read_text().replace("KERNELS = {", "KERNELS = {'gpu': 'gpu.py', "))
    change(), change()
    result = asv_(*RANGE, "--quick")
    assert (result.returncode, "no GPU" in result.stdout) == (0, True)
    Path("pyproject.toml").write_text('[tool.lowp]\nbackends = ["mine.py", "gpu.py"]')
    change()
    assert asv_(*RANGE, "--quick").returncode == 2
