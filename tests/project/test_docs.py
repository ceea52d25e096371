import re
import shlex
import sys

import pytest
import typer

import lowp_kernels
import lowp_kernels.plugin
from lowp_kernels.cli import app
from lowp_kernels.regression.settings import Settings, parse_settings
from tests.project.conftest import ROOT, commit, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "".join(page.read_text() for page in PAGES)
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_the_examples_hold(code, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "assert " in code
    exec(code, {})


COMMANDS = [
    shlex.split(line, comments=True) for line in re.findall("^lowp (.*)", MANUAL, re.MULTILINE)
]


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
@pytest.mark.sampled(3)
def test_the_commands_run(words, cli, monkeypatch):
    """Those that need commits earlier results, minutes or hardware are only parsed."""
    monkeypatch.chdir(ROOT)
    is_heavy = {"--json", "--scheduler", "cuda"} & set(words)
    if words[0] in ("backends", "compare", "explain", "sweep") and not is_heavy:
        result = cli(*words)
        assert (result.returncode, bool(result.stdout)) == (0, True)
    else:
        command = typer.main.get_command(app).commands[words[0]]
        assert command.make_context(words[0], words[1:]).args == []


def test_the_guides_work_as_they_are_written(cli, tmp_path, monkeypatch):
    """A `py` block is a file, named in its first line, and a `console` block has its commands."""
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    run("git", "init", cwd=tmp_path)
    commit(tmp_path, "Start")
    blocks = re.findall(r"```(py|console)\n(.*?)```", MANUAL, re.DOTALL)
    assert len(blocks) > 8
    for kind, text in blocks:
        if kind == "py":
            (tmp_path / text.split()[1]).write_text(text)
            continue
        for _, program, *words in map(shlex.split, text.splitlines()):
            if program == "lowp":
                result = cli(*words)
                assert (result.returncode, bool(result.stdout)) == (0, True), result
            else:
                run(sys.executable if program == "python" else program, *words, cwd=tmp_path)


@pytest.mark.parametrize("text", re.findall(r"```toml\n(\[+tool.lowp.*?)```", MANUAL, re.DOTALL))
def test_the_settings_are_valid(text):
    assert parse_settings(text) != Settings()


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^:#)]*)#?([^:)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            headings = re.findall("^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_every_public_name_is_documented():
    names = lowp_kernels.__all__ + lowp_kernels.plugin.__all__
    assert [name for name in names if not re.search(rf"[`.]{name}\b", MANUAL)] == []
