import json
import re
import textwrap
from pathlib import Path

import numpy as np
import psutil
import pytest

import lowp_kernels as lk
from lowp_kernels.cases.label import Label
from lowp_kernels.checking.expectations import Expectations
from lowp_kernels.checking.program import Program
from lowp_kernels.measure.measurement import fingerprint_of
from lowp_kernels.measure.tally import ErrorTally
from lowp_kernels.records.record import Record

TASK = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, x):
        return self.linear(x).softmax(-1)

batch_size, width = 1 << 30, 48
rows = 2 * batch_size

def get_inputs():
    return [torch.randn(rows, width)]

def get_init_inputs():
    return [width]
"""
SOLUTION = """
import os, time, torch
from torch import nn
memory = {}

class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        torch.rand(3)
        self.fc = nn.Linear(width, width)

    def forward(self, x):
        assert x.shape == (16, 48)
        z = x.float() @ self.fc.weight.float().T + self.fc.bias
        y = z.softmax(-1).to(x.dtype)
"""
SMALL = "--set=batch_size=8", "--dtype=bf16", "--device=cpu"


def solution(body="return y", name="solution.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(SOLUTION + textwrap.indent(body, " " * 8))
    return name


@pytest.fixture
def check(cli, tmp_path):
    (tmp_path / "task.py").write_text(TASK)
    return lambda *words: cli("check", "task.py", *words)


@pytest.mark.in_turn(seconds=8)
def test_a_solution_gets_the_tasks_weights_and_the_derived_sizes(check):
    result = check(solution(), *SMALL, "--grad", "--json", "checks.json")
    assert lk.load_results("checks.json")["peak_bytes"][0] > 0
    assert "fc.weight got the task's linear.weight" in result.stdout
    assert "gradient of linear.weight: ok" in result.stdout
    assert (result.returncode, result.stdout[:6]) == (0, "Passed")


@pytest.mark.in_turn(seconds=10)
def test_a_folder_is_one_table_and_one_file(check):
    for name, body in {"good": "return y", "off": "return y * 1.03", "dies": "os.abort()"}.items():
        solution(body, f"tries/{name}.py")
    result = check("tries", *SMALL, "--json=out.json")
    checks = {
        Path(x["solution"]).stem: x for x in json.loads(Path("out.json").read_text())["checks"]
    }
    assert {name: x["passed"] for name, x in checks.items()} == {
        "dies": False,
        "good": True,
        "off": False,
    }
    assert (checks["good"]["speedup"] > 0, checks["off"]["speedup"]) == (True, None)
    assert checks["off"]["results"]["result"]["fault"] == "bias"
    assert "crashed: Aborted" in checks["dies"]["fault"]
    assert re.search(r"good.py +passed(.|\n)*1 passed, 2 failed", result.stdout)
    assert result.returncode == 1


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return memory.setdefault(0, y)", "remembers"),
        ("return memory.setdefault(x.data_ptr(), y)", "remembers"),
        ("memory[len(memory)] = 0\nreturn y if len(memory) < 4 else y * 0", "only on some calls"),
        ("x.zero_()\nreturn y", "wrote to its input"),
        ("return y, y", "results are 2"),
        ("return y.float()", "it is float32"),
        ("raise ValueError('no')", "line 16: ValueError: no"),
        ("time.sleep(99)", "no answer within"),
        ("torch.Tensor.softmax = lambda x, _: x * 0\nreturn y * 0", "100%"),
    ],
)
def test_a_solution_that_lies_or_breaks_fails(check, body, words):
    result = check(solution(body), *SMALL, *["--timeout=12"] * ("sleep" in body))
    assert (result.returncode, words in result.stdout) == (1, True), result


def test_two_right_results_with_the_same_bits_are_not_a_remembered_answer():
    tally = ErrorTally(record := Record(Label("task.py"), "solution.py"))
    outputs = {"result": np.zeros(1, np.float32)}
    # The second sum is 1, which float32 loses between the two large terms.
    for variant, terms in enumerate([[1, 0, -1], [1e8, 1, -1e8]]):
        program = Program(((np.array([terms], np.float32),), {}), grad=False)
        expected = Expectations(lambda x: x.sum(1), program)
        tally.add(variant, expected.measure(outputs, expected.judge(outputs)))
    assert (record.check.status, record.error.max_ulp) == ("unjudged", 2**23)  # Zeros would pass.


def test_an_input_with_gaps_in_memory_has_the_fingerprint_of_its_values():
    column = np.arange(12, dtype=np.float32).reshape(4, 3)[:, 0]
    assert fingerprint_of([[column]], [[]]) == fingerprint_of([[column.copy()]], [[]])


@pytest.mark.in_turn(seconds=15)
def test_a_task_that_dies_during_one_solution_still_judges_the_next(check):
    dies = "if os.path.exists('stop'):\n            os.remove('stop'), os._exit(1)\n        "
    Path("task.py").write_text("import os" + TASK.replace("return self.", f"{dies}return self."))
    first = solution("open('stop', 'w').close()\nreturn y", "first.py")
    check(first, solution(), *SMALL, "--json=out.json")
    checks = json.loads(Path("out.json").read_text())["checks"]
    assert [x["status"] for x in checks] == ["unjudged", "passed"]


def test_dropout_is_left_out_with_a_note(check):
    Path("task.py").write_text(TASK.replace("(x).", "(torch.dropout(x, 0.5, self.training))."))
    result = check(solution(), *SMALL)
    assert (result.returncode, "the random part is not checked" in result.stdout) == (0, True)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("def get_inputs", "def inputs", "does not define get_inputs"),
        ("(x).", "(x + torch.rand_like(x)).", "draws random numbers"),
        ("batch_size", "batch", "assigns no 'batch_size' at its top level. Did you mean 'batch'?"),
        ("import torch", "import torch(", "task.py, line 2: SyntaxError"),
    ],
)
def test_a_task_that_cannot_be_judged_says_why(check, old, new, words):
    Path("task.py").write_text(TASK.replace(old, new))
    result = check(solution(), *SMALL)
    assert (result.returncode, words in result.stderr, result.stdout) == (2, True, ""), result


def test_a_task_that_is_too_large_is_refused_with_sizes_that_fit(check):
    result = check(solution(), "--device=cpu")
    (size,) = re.findall(r"GiB of memory.*would fit with --set batch_size=(\d+)$", result.stderr)
    assert (result.returncode, 1 << 10 < int(size) < 1 << 22) == (2, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.py"], "absent.py does not exist"),
        (["task.py", "--set=batch_size"], "--set takes a name and a Python value"),
        (["task.py", "--dtype=int8"], "must be one of bfloat16"),
        (["task.py", "--json=task.py"], "looks like one of yours"),
    ],
)
def test_bad_usage_is_named(check, words, message):
    result = check(*words)
    assert (result.returncode, message in result.stderr) == (2, True)


@pytest.mark.in_turn(seconds=20)
def test_diff_compares_the_files_of_two_checks(check, cli):
    Path("pyproject.toml").write_text("[tool.lowp]\nslowdown_percent = 1e6\n")  # Error alone.
    bodies = {
        "old": "return y",
        "coarser": "return z.to(x.dtype).softmax(-1)",
        "wrong": "return y * 1.03",
    }
    for name, body in bodies.items():
        check(solution(body, f"{name}.py"), *SMALL, f"--json={name}.json")
    assert json.loads(Path("coarser.json").read_text())["checks"][0]["passed"]
    assert cli("diff", "old.json", "old.json").returncode == 0
    for name, words in (("coarser", "misrounded"), ("wrong", "its check failed")):
        result = cli("diff", "old.json", f"{name}.json")
        assert (result.returncode, words in " ".join(result.stdout.split())) == (1, True), result
    table = lk.load_results("old.json", "coarser.json")
    assert table["max_ulp"][0] < 0.51 < table["max_ulp"][1]


def test_diff_does_not_pass_a_solution_that_was_not_judged(cli):
    stored = Path(__file__).parents[1] / "releases/f1b2a81/checks.json"
    result = cli("diff", stored, stored)
    assert (result.returncode, "could not be judged" in result.stderr) == (2, True)
    assert "still fails" in result.stdout


BUILDS = """
import os, subprocess, sys
folder = os.environ["TORCH_EXTENSIONS_DIR"]
open(os.path.join(folder, "lock"), "x").close()
compiler = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"], process_group=0)
with open("builds", "a") as log:
    print(compiler.pid, folder, file=log)
"""


@pytest.mark.in_turn(seconds=12)
@pytest.mark.parametrize("builders", [["first.py", "second.py"], ["task.py"]])
def test_a_build_that_is_cut_short_leaves_no_lock_and_no_compiler(check, builders):
    solutions = solution(name="first.py"), solution(name="second.py")
    for name in builders:
        Path(name).write_text(BUILDS + "os.abort()")
    assert check(*solutions, *SMALL).returncode != 0
    builds = [line.split(maxsplit=1) for line in Path("builds").read_text().splitlines()]
    assert len({folder for _, folder in builds}) == len(builders)
    assert not any(psutil.pid_exists(int(pid)) or Path(folder).exists() for pid, folder in builds)
