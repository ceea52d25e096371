"""What `lowp check` asks of a solution. Here its workers run in this process, to save imports."""

import json
import pickle
import pkgutil
import re
import sys
import textwrap
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import lowp_kernels as lk
from lowp_kernels.checking.reference import CannotJudgeError
from lowp_kernels.checking.tasks import memory, run
from lowp_kernels.checking.tasks.submissions import find_submissions
from lowp_kernels.checking.tasks.task import Task
from lowp_kernels.report.reports import read_report
from lowp_kernels.workers.worker import Worker

MODEL = """
import torch
from torch import nn
from torch.nn import functional as F

class {name}(nn.Module):
    def __init__(self):
        super().__init__()
{init}

    def forward(self, x):
{forward}
"""
INPUTS = "\nbatch_size = 16\nget_inputs = lambda: [{}]\nget_init_inputs = list\n"


class LocalWorker(Worker):
    """Answers in this process. Whatever it is sent, or gives back, is copied as a pipe would."""

    def restart(self):
        self.stop()
        answers, server = [], pkgutil.resolve_name(self.setup[0][1])()

        def send(request):
            request = pickle.loads(pickle.dumps(request))
            answer = ("ok", None) if request[0] == "serve_as" else server.answer(*request)
            answers.append(pickle.loads(pickle.dumps(answer)))

        pipe = SimpleNamespace(send=send, poll=lambda _: True, recv=lambda: answers.pop(0))
        self.process = SimpleNamespace(connection=pipe, on_core=nullcontext, stop=lambda: None)
        for request in self.setup:
            send(request)


def write(file, name, model, ending=""):
    init, forward = (textwrap.indent(text, " " * 8) for text in model)
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(MODEL.format(name=name, init=init, forward=forward) + ending)


@pytest.fixture
def local_cli(cli, monkeypatch):
    monkeypatch.setattr(run, "Worker", LocalWorker)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with torch.enable_grad(), torch.random.fork_rng(devices=[]):
        yield cli


@pytest.fixture
def check(local_cli):
    """Checks two models, each the bodies of `__init__` and `forward`. Gives the status and text."""

    def run_check(task, solution, *flags, inputs="torch.randn(batch_size, 32)"):
        write("task.py", "Model", task, INPUTS.format(inputs))
        write("solution.py", "ModelNew", solution)
        result = local_cli("check", "task.py", "solution.py", "--device=cpu", *flags)
        return result.returncode, result.stdout + result.stderr

    return run_check


def assert_verdict(outcome, status, words=""):
    assert (outcome[0], words in outcome[1]) == (status, True), outcome[1]


NORM = "self.ln = nn.LayerNorm(32)"
AFFINE = "return (F.layer_norm(x.float(), [32]) * self.g + self.b).to(x.dtype)"
LINEAR = "self.fc = nn.Linear(32, 32)"
BATCH_NORM = "self.bn = nn.BatchNorm1d(32)"
FOLD = """
scale = self.bn.weight.data / (self.bn.running_var + self.bn.eps).sqrt()
self.fc.weight.data *= scale[:, None]
self.fc.bias.data = (self.fc.bias.data - self.bn.running_mean) * scale + self.bn.bias.data"""


@pytest.mark.parametrize(
    ("solution", "status", "words"),
    [
        ((NORM, "return self.ln(x)"), 0, "also right at random values of ln.weight and ln.bias"),
        ((NORM, "return F.layer_norm(x, [32])"), 1, "right only while"),
        ((NORM, "return F.layer_norm(x, [32], self.ln.weight)"), 1, "right only while"),
        (("", "return F.layer_norm(x, [32])"), 1, "right only while"),
        (
            ("self.gb = torch.tensor([[1.0], [0]])\nself.g, self.b = self.gb", AFFINE),
            2,
            "same names",
        ),
        (("self.g, self.b = torch.ones(32), torch.zeros(32)", AFFINE), 0, ""),
        ((f"{NORM}\nself.g, self.b = self.ln.weight * 1, self.ln.bias.clone()", AFFINE), 0, ""),
        (
            (
                "ln = nn.LayerNorm(32)\nself.g, self.b = ln.weight.double(), ln.bias.double()",
                AFFINE,
            ),
            0,
            "",
        ),
        (
            (f"{NORM}\nself.g, self.b = self.ln.weight * 1, self.ln.bias * 2", AFFINE),
            1,
            "right only",
        ),
    ],
)
def test_constant_weights_are_tried_at_random_values(check, solution, status, words):
    assert_verdict(check((NORM, "return self.ln(x)"), solution, "--dtype=bf16"), status, words)


def test_a_norm_may_be_folded_into_the_layer_before_it(check):
    init = f"{LINEAR}\n{BATCH_NORM}.eval()"
    outcome = check((init, "return self.bn(self.fc(x))"), (init + FOLD, "return self.fc(x)"))
    assert_verdict(outcome, 0, "also right at random values")


def test_a_transposed_copy_of_a_weight_gets_the_format(check):
    init = f"{LINEAR}\nself.wt = self.fc.weight.data.T.contiguous()"
    solution = init, "return torch.addmm(self.fc.bias, x, self.wt)"
    assert_verdict(check((LINEAR, "return self.fc(x)"), solution, "--dtype=bf16"), 0)


def test_a_weight_that_is_declared_fixed_keeps_its_value(check):
    models = (NORM, "return self.ln(x)"), ("", "return F.layer_norm(x, [32])")
    assert_verdict(check(*models, "--fixed=ln"), 0)
    assert_verdict(check(*models, "--fixed=ln.wieght"), 2, "Did you mean 'ln.weight'?")


def test_plain_attributes_get_the_tasks_values_and_format(check):
    task = "self.w = torch.randn(32, 32)", "return x @ self.w"
    assert_verdict(check(task, ("self.w = torch.zeros(32, 32)", task[1]), "--dtype=bf16"), 0)


@pytest.mark.parametrize("name", ["drop", "renamed"])
def test_each_submodule_has_the_mode_that_it_has_in_the_task(check, name):
    task = f"self.drop = nn.Dropout().eval()\n{BATCH_NORM}", "return self.bn(self.drop(x))"
    solution = f"self.{name} = nn.Dropout()\n{BATCH_NORM}", f"return self.bn(self.{name}(x))"
    assert_verdict(check(task, solution), 0, "bn.running_var: ok")


BY_HAND = "return F.batch_norm(x, {}, self.bn.weight, self.bn.bias, True)"
RECURRENT = "self.h = torch.randn(16, 32)", "self.h = (self.h + x).tanh()\nreturn self.h * 2"


@pytest.mark.parametrize(
    ("task", "forward", "status", "words"),
    [
        (("", "x.mul_(3)"), "x += x + x", 0, "args[0]: ok"),
        (("", "x.mul_(3)"), "pass", 1, "args[0]: "),
        (("", "return x.mul_(3) + 1"), "return x * 3 + 1", 1, "args[0]: "),
        (
            (BATCH_NORM, "return self.bn(x)"),
            BY_HAND.format("self.bn.running_mean, self.bn.running_var"),
            0,
            "",
        ),
        ((BATCH_NORM, "return self.bn(x)"), BY_HAND.format("None, None"), 1, "bn.running_mean"),
        (RECURRENT, "return self.h.add_(x).tanh_() * 2", 0, "h: ok"),
        (RECURRENT, "return (self.h + x).tanh() * 2", 1, "  h: "),
        ((RECURRENT[0], "self.h += x"), "self.h = self.h + x", 0, "h: ok"),
    ],
)
def test_what_the_task_writes_in_place_is_judged(check, task, forward, status, words):
    assert_verdict(check(task, (task[0], forward)), status, words)


def test_a_solution_that_lacks_the_tasks_state_is_unjudged(check):
    solution = "", "return F.batch_norm(x, None, None, training=True)"
    task = "self.bn = nn.BatchNorm1d(32, affine=False)", "return self.bn(x)"
    assert_verdict(check(task, solution), 2, "the task changes its bn.running_")


def test_only_a_flag_lets_a_solution_destroy_its_input(check):
    models = ("", "return x.relu()"), ("", "return x.relu_()")
    assert_verdict(check(*models), 1, "pass --may-write")
    assert_verdict(check(*models, "--may-write", "--grad"), 0)
    assert_verdict(check(("", "return x.mul_(3) + 1"), ("", "return x * 3 + 1"), "--may-write"), 1)


def test_a_narrower_format_is_named_and_can_be_allowed(check):
    task = LINEAR, "return self.fc(x)"
    solution = LINEAR, "return self.fc(x.bfloat16().float())"
    assert_verdict(check(task, solution), 1, "pass --compute bfloat16")
    assert_verdict(check(task, solution, "--compute=bf16", "--grad"), 0)
    assert_verdict(check(task, solution, "--compute=tf33"), 2, "compute")


def test_memory_that_a_solution_never_fills_holds_junk(check):
    task = "", "return torch.cat([x[:-1], x[-1:] * 0])"
    assert_verdict(check(task, ("", "y = torch.empty_like(x)\ny[:-1] = x[:-1]\nreturn y")), 1)


@pytest.mark.parametrize("result", ["x.exp()", "x / x.norm()"])
def test_inputs_that_never_change_do_not_let_a_remembered_answer_pass(check, result):
    task, inputs = ("", f"return {result}"), "torch.linspace(0, 1, 64)"
    remembers = "self.seen = {}", f"return self.seen.setdefault(0, {result})"
    assert_verdict(check(task, remembers, inputs=inputs), 1)
    assert_verdict(check(task, task, inputs=inputs), 0, "the second input is a draw")


@pytest.mark.parametrize(
    ("forward", "value", "words"),
    [
        ("return F.layer_norm(x, [32]).mean(-1)", 0, "zeros would pass"),
        ("return x.softmax(-1).sum(-1)", 1, "the same answer on every input"),
    ],
)
def test_a_task_that_a_constant_would_pass_is_unjudged(check, forward, value, words):
    solution = "", f"return x.new_full([16], {value})"
    assert_verdict(check(("", forward), solution, "--dtype=bf16"), 2, words)


def test_kernelbenchs_names_pair_with_their_tasks(tmp_path):
    tasks = "level1/19_ReLU.py", "level1/1_Product.py", "level2/19_Conv.py"
    names = [f"run/level_{x}_problem_{y}_sample_0_kernel.py" for x, y in ((1, 19), (2, 19), (3, 1))]
    for name in (*tasks, *names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def paired(task):
        found = find_submissions(tmp_path / task, [tmp_path / "run"])
        return [x.task and x.task.name for x in sorted(found, key=lambda x: x.solution)]

    assert paired(".") == ["19_ReLU.py", "19_Conv.py", None]
    assert paired("level1") == ["19_ReLU.py", None, None]
    assert paired("level2/19_Conv.py") == ["19_Conv.py"]


def test_samples_have_a_sensitivity_and_pair_up_in_a_diff(local_cli):
    model = "", "return x.exp()"
    for level in (1, 2):
        write(f"tasks/level{level}/7_Exp.py", "Model", model, INPUTS.format("torch.randn(16, 32)"))
    for level, sample in ((1, 0), (1, 1), (2, 0)):
        write(f"run/level_{level}_problem_7_sample_{sample}_kernel.py", "ModelNew", model)
    result = local_cli("check", "tasks", "run", "--dtype=bf16", "--device=cpu", "--json=out.json")
    assert re.search(r"sensitivity(.|\n)* passed .* [\d.]+% ", result.stdout), result
    gains = [x["sensitivity"] for x in json.loads(Path("out.json").read_text())["checks"]]
    assert all(2**-12 < gain < 2**-5 for gain in gains)  # Near the 2**-8 of bfloat16's rounding.
    assert [x.sensitivity for x in read_report(Path("out.json")).checks] == gains
    assert len(lk.load_results("out.json").drop_duplicates(["case", "backend"])) == 3
    assert local_cli("diff", "out.json", "out.json").returncode == 0


def test_a_task_that_is_too_large_for_the_gpu_is_refused_with_sizes_that_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (1 << 24, 1 << 25))
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = str(tmp_path / "task.py")
    write(path, "Model", ("", "return x.exp()"), INPUTS.format("torch.randn(batch_size, 1024)"))
    task = Task(path, {"batch_size": 2048}, "float32", None)
    memory.require_room(task, "cpu")
    with pytest.raises(CannotJudgeError, match="the GPU's memory") as refusal:
        memory.require_room(task, "cuda")
    size = int(str(refusal.value).rpartition("batch_size=")[2])
    memory.require_room(Task(path, {"batch_size": size}, "float32", None), "cuda")
