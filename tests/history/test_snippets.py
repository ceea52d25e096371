"""A snippet of the history gives its own commit's value, whatever is checked out."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lowp_kernels as lk
from lowp_kernels.cases.label import Label
from lowp_kernels.measure.suite import Benchmark
from lowp_kernels.report.detail import explain
from tests.history.conftest import case
from tests.project.conftest import commit

BACKEND = """
from pathlib import Path
import numpy as np
from lowp_kernels.plugin import Backend, checkout

backend = Backend("mine")

@backend.kernel("sum", dtypes=["float32"])
def total(x, *, axis):
    return np.full(50, float(({folder} / "answer.txt").read_text()), "f4")
"""


def evidence_around_steps():
    """What the case's page holds for each commit beside a step, oldest first."""
    (page,) = Path("site/cases").glob("*.js")
    (series,) = json.loads(page.read_text().partition(")(")[2].removesuffix(");\n"))["series"]
    return [record["where"] for _, record in sorted(series["aroundSteps"].items())]


@pytest.fixture
def history(cli, change, tmp_path):
    """Three commits, each with another answer. Only the last two have the backend."""
    np.save("it's ignored.npy", np.ones((40, 50), "f4"))
    Path(".gitignore").write_text("*.npy\n.asv\nsite\n")
    for answer in (100, 200, 40):
        Path("answer.txt").write_text(str(answer))
        commit(tmp_path, f"Answer {answer}")
        Path("mine.py").write_text(BACKEND.format(folder="checkout()"))
    # The first commit gets this one, whose relative path must find that commit's file.
    Path("mine.py").write_text(BACKEND.format(folder="Path()"))
    on_file = case().replace("normal", "file:it%27s%20ignored.npy")
    result = cli("run", "..HEAD", "--backend", "mine.py", "--case", on_file)
    assert result.returncode == 0, result.stderr
    assert cli("report", "--output", "site").returncode == 0
    return evidence_around_steps()


@pytest.mark.slow
def test_the_snippet_and_the_command_give_their_commits_value(cli, history, capfd):
    for where, answer in zip(history[:2], (100, 200), strict=True):
        exec(where["snippet"], {})
        assert capfd.readouterr().out.startswith(f"{answer}.0 ")
        result = cli(*shlex.split(where["command"])[1:])
        assert result.returncode == 0, result.stderr
        assert re.search(rf"got +{answer}\.0, .*lk\.run_at", result.stdout, re.DOTALL)
    assert Path("answer.txt").read_text() == "40"


def test_a_mistake_in_run_at_is_named(cli, change):
    change()
    for name, program, backend, message in (
        ("nowhere", "", "mine.py", "unknown commit 'nowhere'"),
        ("HEAD", "", "other.py", "'other.py' does not exist"),
        ("HEAD", "1 / 0", "mine.py", "ZeroDivisionError"),
    ):
        with pytest.raises(ValueError, match=message):
            lk.run_at(name, program, backend=backend)


def test_a_test_has_its_worst_element_and_no_snippet():
    measured = Benchmark(case(), "numpy").measure()
    name = "test_a.py::test_b"
    explanation = explain(replace(measured, case=Label(name), backend="test", test=name), "0123abc")
    assert (explanation.snippet, explanation.command) == ("", "")
    assert dict(explanation.worst)["got"].startswith(measured.detail["got"])
