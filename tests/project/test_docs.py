import re
import shlex
import sys

import pytest

import lowp_kernels
import lowp_kernels.plugin
from tests.project.conftest import ROOT, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "".join(page.read_text() for page in PAGES)
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_the_examples_hold(code):
    assert "assert " in code
    exec(code, {})


@pytest.mark.parametrize("command", re.findall("^lowp (.*)", MANUAL, re.MULTILINE))
def test_the_commands_run(command):
    result = run(sys.executable, "-m", "lowp_kernels", *shlex.split(command), cwd=ROOT)
    assert "backend" in result.stdout


def test_every_public_name_is_documented():
    names = lowp_kernels.__all__ + lowp_kernels.plugin.__all__
    assert [name for name in names if not re.search(rf"[`.]{name}\b", MANUAL)] == []
