"""The programs in the latest release's user docs still run, or CHANGELOG.md says what to do.

Their wording and figures may change, so a command is held only to its exit status.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from lowp_kernels.cli import app
from lowp_kernels.regression.settings import Settings, parse_settings
from tests.project.conftest import ROOT, commit, run
from tests.releases.kept import LATEST

BROKEN = {'worst["numpy"] == 0': "keep a bound and are not always correctly rounded"}
"""A text in each program that no longer runs, and words of the row that has its upgrade step."""

PROGRAMS = (LATEST / "programs.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PROGRAMS, re.DOTALL | re.MULTILINE)


def blocks(language):
    return [text for kind, text in BLOCKS if kind == language]


COMMANDS = re.findall("^lowp (.*)", "".join(blocks("sh")), re.MULTILINE)


def is_broken(program):
    return any(text in program for text in BROKEN)


def test_each_program_that_broke_has_an_upgrade_step():
    rows = [line for line in (ROOT / "CHANGELOG.md").read_text().splitlines() if line[:1] == "|"]
    assert min(len(blocks("python")), len(blocks("console")), len(COMMANDS)) > 10
    for text, words in BROKEN.items():
        assert text in PROGRAMS
        assert any(words in row for row in rows), words


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """The current folder, with the files of the release's clone that its docs name."""
    monkeypatch.chdir(tmp_path)
    for folder in ("examples", "reports"):
        Path(folder).mkdir()
    for example in LATEST.glob("examples/*.txt"):
        shutil.copy(example, Path("examples", example.stem))
    shutil.copy(ROOT / "reports/default.json", "reports")


@pytest.mark.slow
@pytest.mark.parametrize("code", blocks("python"), ids=range(len(blocks("python"))))
def test_a_python_block_runs(code, clone):
    if is_broken(code):
        with pytest.raises(Exception):  # noqa: B017, PT011 (any fault shows that it broke)
            exec(code, {})
    else:
        exec(code, {})


@pytest.mark.slow
@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_runs(line, cli, clone):
    """Those that need commits, earlier results, minutes or hardware are only parsed."""
    words = shlex.split(line, comments=True)
    is_heavy = {"--json", "--scheduler", "cuda"} & set(words)
    if words[0] in ("backends", "compare", "explain", "sweep") and not is_heavy:
        result = cli(*words)
        assert (result.returncode == 0 and bool(result.stdout)) != is_broken(line), result
    else:
        command = typer.main.get_command(app).commands[words[0]]
        assert command.make_context(words[0], words[1:]).args == []


@pytest.mark.slow
def test_the_guides_run(cli, clone, tmp_path, monkeypatch):
    """A `py` block is a file, named in its first line. A `console` one has commands and output."""
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    run("git", "init", cwd=tmp_path)
    commit(tmp_path, "Start")
    surprises = []
    for kind, text in BLOCKS:
        if kind == "py":
            Path(text.split()[1]).write_text(text)
        for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            result = run_line(line, cli)
            expected = 1 if line.startswith("lowp ") and "\nFailed: " in shown else 0
            if (result.returncode == expected) == is_broken(line):
                surprises.append(f"$ {line}\n{result.stdout}{result.stderr or ''}")
    assert not surprises, "\n".join(surprises)


def run_line(line, cli) -> subprocess.CompletedProcess:
    program, *words = shlex.split(line)
    if program == "lowp":
        return cli(*words)
    return run(sys.executable if program == "python" else program, *words, cwd=".", check=False)


@pytest.mark.parametrize("text", [text for text in blocks("toml") if "[tool.lowp" in text])
def test_the_settings_are_valid(text):
    assert parse_settings(text) != Settings()
