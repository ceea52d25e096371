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

CONTENTS = (ROOT / "README.md").read_text().partition("## Documentation")[2]
PAGES = [ROOT / name for name in ("README.md", *re.findall(r"\((docs/.*?)\)", CONTENTS))]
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
@pytest.mark.sampled(5)
def test_the_commands_run(words, cli, monkeypatch):
    """Those that need commits, earlier results, minutes or hardware are only parsed."""
    monkeypatch.chdir(ROOT)
    is_heavy = {"--json", "--scheduler", "cuda"} & set(words)
    if words[0] in ("backends", "compare", "explain", "sweep") and not is_heavy:
        result = cli(*words)
        assert (result.returncode, bool(result.stdout)) == (0, True)
    else:
        command = typer.main.get_command(app).commands[words[0]]
        assert command.make_context(words[0], words[1:]).args == []


def steady(text):
    """Its lines, less what varies: progress, times, memory, hashes and torch's figures."""
    text = re.sub(r"^[\w ]+: [\d,]+ of [\d,]+(, about [\d:]+ left)?$", "", text, flags=re.MULTILINE)
    text = re.sub(r"[\d.]+ [nµm]?s\b|±?[\d.,]+[%×](?!\d)|[0-9a-f]{8} \(|─|(?<=Passed:).*", "", text)
    text = re.sub(r"[\d.,]+ ([KMG]i)?B\b", "", text)
    text = re.sub(r"(torch) +[\d ,.]+([a-z]*)$", r"\1 \2", text, flags=re.MULTILINE)
    text = re.sub(r"(noise|reference|worst at|the median)\b.*\d.*", r"\1", text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def shows(shown, printed):
    pattern = (r"(.*\n)*" if line == "…" else re.escape(f"{line}\n") for line in steady(shown))
    return bool(re.fullmatch("".join(pattern), "".join(f"{line}\n" for line in steady(printed))))


def test_output_is_held_to_the_page_but_for_times():
    shown = "case  time  95%  max ULP\n…\nsum 2×3  cpp  147 µs  ±3%  0.500\n"
    printed = "case time 95% max ULP\n──\nmore\nsum 2×3 cpp 1.20 ms ±17% 0.500\n"
    assert shows(shown, printed)
    assert shows(shown, f"searching: 30 of 37, about 0:00:03 left\n{printed}")
    for old, new in (("0.500", "0.501"), ("max ULP", "ULP"), ("2×3", "2×4"), ("0\n", "0\nextra")):
        assert not shows(shown, printed.replace(old, new))


GUIDES = [page for page in PAGES if "```console" in page.read_text()]


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
@pytest.mark.in_turn(seconds=15)
def test_the_guides_work_as_they_are_written(page, cli, tmp_path, monkeypatch):
    """A `py` block is a file, named in its first line. A `console` one has commands and output.

    A reader may start on any page, so each runs in a new repository of its own.
    """
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    run("git", "init", cwd=tmp_path)
    commit(tmp_path, "Start")
    commands_run = 0
    for kind, text in re.findall(r"```(py|console)\n(.*?)```", page.read_text(), re.DOTALL):
        if kind == "py":
            (tmp_path / text.split()[1]).write_text(text)
        for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            program, *words = shlex.split(line)
            if program == "lowp":
                result = cli(*words)
                assert result.returncode == ("\nFailed: " in shown), result
            else:
                result = run(
                    sys.executable if program == "python" else program, *words, cwd=tmp_path
                )
            assert not shown or shows(shown, result.stdout), f"$ {line}\n{result.stdout}"
            commands_run += 1
    assert commands_run == len(re.findall(r"^\$ ", page.read_text(), re.MULTILINE)) > 0


def test_no_output_stands_where_it_is_not_checked():
    fences = re.findall(r"^```(.*)\n(?:.*\n)*?```$", MANUAL, re.MULTILINE)
    assert fences.count("") == 1, "only the diagram of the architecture has no language"


def test_the_architecture_names_what_exists():
    page = (ROOT / "docs/architecture.md").read_text()
    source = "".join(path.read_text() for path in ROOT.glob("lowp_kernels/**/*.py"))
    paths = set(re.findall(r"[a-z][a-z_/]+/[a-z_]+\.(?:py|h|cuh)", page))
    names = re.findall(r"`(?:\w+\.)?([A-Z][a-z]\w+|\w+_\w+)`", page)
    assert min(len(paths), len(names)) > 20
    assert [
        x for x in paths if not any((ROOT / top / x).exists() for top in ("", "lowp_kernels"))
    ] == []
    assert [x for x in names if not re.search(rf"(class |def ){x}\b|{x}( = |: )", source)] == []


@pytest.mark.parametrize("text", re.findall(r"```toml\n(\[+tool.lowp.*?)```", MANUAL, re.DOTALL))
def test_the_settings_are_valid(text):
    assert parse_settings(text) != Settings()


def test_the_readme_lists_every_page():
    assert sorted(PAGES[1:]) == sorted(ROOT.glob("docs/*.md"))


def test_the_manual_has_at_most_twenty_pages():
    assert len(list(ROOT.glob("docs/**/*.md"))) <= 20


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^:#)]*)#?([^:)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            headings = re.findall("^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_no_two_headings_of_a_page_are_alike():
    for page in PAGES:
        text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        headings = re.findall("^#+ (.*)", text, re.MULTILINE)
        assert len(headings) == len(set(headings)), page.name


def test_the_pages_that_the_source_cites_exist():
    places = "lowp_kernels", "plugins", "tools", "benchmarks", "examples", "Makefile"
    cited = run("git", "grep", "-ho", r"docs/[a-z_-]*\.md", *places, cwd=ROOT).stdout
    assert [name for name in cited.split() if not (ROOT / name).exists()] == []


def test_every_public_name_is_documented():
    names = lowp_kernels.__all__ + lowp_kernels.plugin.__all__
    assert [name for name in names if not re.search(rf"[`.]{name}\b", MANUAL)] == []
