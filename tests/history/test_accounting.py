"""The gate passes only what it compared: whatever goes missing on the way makes the status 2."""

import json
import random
from itertools import count
from pathlib import Path

import pytest

import lowp_kernels as lk
from lowp_kernels.workers.worker import Worker, WorkerError
from tests.history.conftest import BARELY, case, choose, verdicts
from tests.project.conftest import commit

GATE = "continuous", "HEAD~1", "HEAD"
SETTINGS = '[tool.lowp]\nbackends = ["mine.py"]\n'
ACCEPT = '[[tool.lowp.accept]]\ncase = "*"\nreason = "Meant"\n'


@pytest.fixture
def listed(change):
    """A project with settings and a list of one case, in which nothing is committed yet."""
    Path("pyproject.toml").write_text(SETTINGS)
    Path("benchmarks").mkdir()
    (path := Path("benchmarks/cases.txt")).write_text(f"{case()}\n")
    return path


@pytest.mark.parametrize("most", [6, pytest.param(None, marks=pytest.mark.slow)])
def test_no_answer_of_any_worker_can_be_lost_in_a_run_that_passes(
    cli, change, listed, monkeypatch, most
):
    change(), change("# A comment")
    receive, chance = Worker._receive, random.Random(0)

    def run_losing(lost):
        numbers = count()

        def lose_one(worker, seconds):
            if next(numbers) != lost:
                return receive(worker, seconds)
            worker.stop()
            raise WorkerError(chance.choice(["crash", "timeout", "error"]), "the planted fault")

        monkeypatch.setattr(Worker, "_receive", lose_one)
        return cli(*GATE), next(numbers)

    clean, answers = run_losing(None)
    assert (clean.returncode, answers > 30) == (0, True), clean
    for lost in chance.sample(range(answers), most or answers):
        result, reached = run_losing(lost)
        if reached <= lost:
            continue  # The number of rounds varies a little.
        assert result.returncode in (1, 2), (lost, result)
        assert "the planted fault" in result.stdout + result.stderr, (lost, result)


BUILD = {"version": 1, "repo": ".", "environment_type": "existing", "env_dir": ".asv/env"}
BREAKS = {
    "a syntax error": ("mine.py", "def (", "SyntaxError"),
    "a missing module": ("mine.py", "import no_such_module", "no_such_module"),
    "a missing library": ("mine.py", "import ctypes; ctypes.CDLL('libnone.so')", "libnone.so"),
    "a crash at import": ("mine.py", "import os; os.abort()", "Abort"),
    "a refusal": ("mine.py", "raise ImportError('no GPU')", "no GPU"),
    "the settings": ("pyproject.toml", "[tool.lowp", "pyproject.toml"),
    "the list": ("benchmarks/cases.txt", "\udcff", "cases.txt"),
    "the build": ("build.sh", "echo 'k.c:3: error: no such type'; exit 1", "no such type"),
}


@pytest.mark.sampled(3)
@pytest.mark.parametrize("side", ["base", "head"])
@pytest.mark.parametrize("fault", BREAKS)
def test_a_broken_file_in_either_commit_is_no_pass(cli, change, listed, tmp_path, fault, side):
    name, text, cause = BREAKS[fault]
    Path("asv.conf.json").write_text(json.dumps(BUILD | {"build_command": ["sh build.sh"]}))
    Path("build.sh").touch()
    change(message=None)
    sound = Path(name).read_bytes()
    for each in ("base", "head"):
        Path(name).write_bytes(text.encode(errors="surrogateescape") if each == side else sound)
        commit(tmp_path, each)
    result = cli(*GATE)
    assert result.returncode in (1, 2), result
    assert cause in result.stdout + result.stderr


def test_a_base_that_is_too_slow_is_not_compared_until_that_is_accepted(cli, change):
    change("time.sleep(9)"), change(BARELY)
    arguments = *GATE, *choose(), "--timeout", 0.3, "--junit", "gate.xml"
    result = cli(*arguments)
    assert (result.returncode, verdicts()[case()][0]) == (2, "not compared")
    assert "raise --timeout" in result.stderr
    assert result.stdout.endswith("Not complete: 1 not compared.\n")
    assert 'errors="1"' in Path("gate.xml").read_text()
    Path("pyproject.toml").write_text(f"{ACCEPT}not_compared = true")
    assert "Passed: 1 accepted" in cli(*arguments).stdout


def test_a_base_that_fails_only_once_was_not_mended(cli, change, tmp_path):
    once = str(tmp_path / ".git/once")
    change(f"if not os.path.exists({once!r}): os.mkdir({once!r}); os.abort()"), change(BARELY)
    result = cli(*GATE, *choose())
    assert (result.returncode, "but not every time" in result.stdout) == (2, True)


def test_an_interrupted_run_accounts_for_the_cases_that_it_did_not_reach(cli, change, monkeypatch):
    change(), change()
    send = Worker.send

    def interrupt(worker, *request):
        if request[:2] == ("start", case(41)):
            raise KeyboardInterrupt
        return send(worker, *request)

    monkeypatch.setattr(Worker, "send", interrupt)
    assert cli(*GATE, *choose(40, 41, 42), "--junit", "gate.xml").returncode == 130
    assert [verdicts()[case(n)][0] for n in (41, 42)] == ["not compared"] * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sum/float32/40x50", "an id such as"),
        (case().replace("sum", "summ"), "Did you mean 'sum'?"),
        (case().replace("normal", "nromal"), "Did you mean 'normal'?"),
        (case().replace("float32", "float16"), "has no sum kernel for float16"),
    ],
)
def test_a_mistyped_line_is_named(cli, change, listed, line, message):
    listed.write_text(f"{case()}\n# A comment\n{line}\n")
    change(), change()
    result = cli(*GATE)
    assert (result.returncode, result.stdout) == (2, "")
    assert "benchmarks/cases.txt, line 3: " in result.stderr
    assert message in result.stderr


def test_a_listed_case_that_the_kernel_declines_is_named(cli, change, listed):
    listed.write_text(f"{case(40)}\n{case(41)}")
    change(body := "if len(x) == 41: raise NotImplementedError"), change(body)
    assert f"No kernel runs 1 of the listed cases: {case(41)}." in cli(*GATE).stdout


@pytest.mark.in_turn(seconds=12)
def test_every_command_reads_the_list_however_it_is_saved(cli, change, listed):
    spellings = case(67), case(67), case(67).replace("float32", "f32")
    listed.write_text("\r\n".join(spellings), encoding="utf-16")
    change(), (head := change(BARELY))
    for flags in ((), ("--threads", "1", "--dtype", "f32", "--budget", 0)):
        assert cli(*GATE, *flags, "--junit", "gate.xml").returncode == 1
        assert verdicts()[case(67)][0] == "regressed"
        assert flags or len(verdicts()) == 1
    assert head in cli("bisect", "HEAD~1", "--metric", "error").stdout
    assert cli("run").returncode == 0
    assert lk.load_results()["case"].tolist() == [case(67)]


MORE = """
@backend.kernel("silu", dtypes=["float16"])
def silu(x):
    global clock
    clock += 1e-3
    if x.shape != {shape}:
        raise NotImplementedError
    return x * np.float16({gain})
"""


def add_silu(folder, **fields):
    with Path("mine.py").open("a") as file:
        file.write(MORE.format(**fields))
    commit(folder, "Change silu")


def test_a_kernel_that_the_list_lacks_gets_a_case_and_is_named(cli, change, listed, tmp_path):
    for gain in (1, 9):
        change(message=None), add_silu(tmp_path, shape=(257, 65), gain=gain)
    result = cli(*GATE, "--budget", 0)
    assert "this is a loss" in result.stdout
    assert (result.returncode, "no case for silu in float16 of 'mine'" in result.stdout) == (
        1,
        True,
    )


def test_a_kernel_that_takes_no_case_is_not_compared(cli, change, listed, tmp_path):
    change(message=None), add_silu(tmp_path, shape=(7, 7), gain=1), commit(tmp_path, "Nothing")
    assert cli(*GATE, "--junit", "gate.xml").returncode == 2
    assert verdicts()["silu/float16"][0] == "not compared"


def test_init_lists_each_format_and_only_what_runs(cli, change, tmp_path):
    change(message=None), add_silu(tmp_path, shape=(257, 65), gain=1)
    Path(".gitignore").write_bytes(b"*.o\r\n__pycache__")
    assert cli("init", "--backend", "mine.py").returncode == 0
    cases = Path("benchmarks/cases.txt").read_text().split()
    assert {tuple(x.split("/")[:2]) for x in cases} == {("sum", "float32"), ("silu", "float16")}
    assert {x.split("/")[2] for x in cases if x.startswith("silu")} == {"257x65"}
    assert Path(".gitignore").read_bytes() == b"*.o\r\n__pycache__\r\n.asv/\r\n"


@pytest.mark.parametrize(
    "setting",
    ["slowdown_percent = 1000", "[[tool.lowp.threshold]]\ncase = '*'\nslowdown_percent = 1000"],
)
def test_what_a_changes_own_threshold_lets_pass_is_shown(cli, change, listed, setting):
    change()
    Path("pyproject.toml").write_text(f"{SETTINGS}budget_seconds = 0\n{setting}")
    change("cost *= 1.2")
    result = cli(*GATE)
    assert "slower (accepted: this change sets slowdown_percent = 1000)" in result.stdout
    assert (result.returncode, "Passed: 1 accepted" in result.stdout) == (0, True)


def test_an_accepted_error_serves_for_one_change(cli, change, listed):
    change()
    Path("pyproject.toml").write_text(f"{SETTINGS}{ACCEPT}max_ulp = 9\nmisrounded = 9")
    change(BARELY)
    assert "Passed: 1 accepted" in cli(*GATE).stdout
    change("out[:9] += 8 * np.spacing(out[:9])")
    again = cli(*GATE)
    assert (again.returncode, "not accepted again" in again.stdout) == (1, True)


def test_a_second_run_takes_its_figures_from_the_first_until_the_bits_change(
    cli, change, listed, monkeypatch
):
    change(), change()
    requests, send = [], Worker.send
    monkeypatch.setattr(Worker, "send", lambda *given: (requests.append(given[1]), send(*given)))

    def run():
        requests.clear()
        return cli(*GATE).returncode, requests.count("measure"), "prepare" in requests

    # Both commits give the same bits, so each of the case's two inputs is measured once.
    assert [run(), run()] == [(0, 2, True), (0, 0, False)]
    for path in Path(".asv/env/lowp-references").glob("*/*"):
        path.write_bytes(path.read_bytes()[:9])
    assert run() == (0, 2, True)
    change(BARELY)
    assert run()[::2] == (1, True)
