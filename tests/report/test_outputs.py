"""Markdown, JUnit XML and CSV, each read back by a parser of its own."""

import csv
from pathlib import Path
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from tests.results import NASTY, case, record, write

SHOWN = NASTY.replace("\x1b", "\\x1b")


def diff(cli, old, new):
    files = write("old.json", *old), write("new.json", *new)
    return cli("diff", *files, "--markdown", "gate.md", "--junit", "gate.xml")


def test_names_stay_text(cli):
    names = {"backend": NASTY, "case": NASTY}
    result = diff(cli, [record(**names)], [record(**names, status="error", reason=f"a\n{NASTY}")])
    assert SHOWN in result.stdout
    assert "\x1b" not in result.stdout

    tokens = MarkdownIt("commonmark").enable("table").parse(Path("gate.md").read_text())
    cells = [tokens[i + 1].children for i, token in enumerate(tokens) if token.type == "td_open"]
    assert len(cells) == 5
    assert [(part.type, part.content) for cell in cells[:3] for part in cell] == [
        ("code_inline", text) for text in (SHOWN, SHOWN, f"error: a\\n{SHOWN}")
    ]
    test = ElementTree.parse("gate.xml").find(".//testcase")
    assert (test.get("name"), test.get("classname")) == (SHOWN, SHOWN)


def test_junit_counts_each_outcome(cli):
    changes = [{}, {"misrounded": 1}, {"misrounded": 2}, {"seconds": 1.3e-3, "scatter": 0.6}]
    old = [record(case=case(i)) for i in range(4)]
    diff(cli, old, [record(case=case(i), **change) for i, change in enumerate(changes)])
    suite = ElementTree.parse("gate.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("4201")
    assert [test[0].tag for test in suite.iter("testcase")] == [
        "system-out",
        "failure",
        "failure",
        "skipped",
    ]


def test_markdown_fits_in_a_comment_and_says_what_it_left_out(cli):
    diff(cli, [record(case=case(i)) for i in range(2000)], [])
    text = Path("gate.md").read_text()
    assert len(text) < 65536
    assert f"{2000 - text.count('`gone`')} more do not fit" in text


def test_csv_has_numbers_as_numbers_and_no_formula(cli):
    write("run.json", record(backend=NASTY, max_ulp="inf"), record(status="crash", reason="-1+µ"))
    assert cli("report", "run.json", "--output", "site", "--csv", "all.csv").returncode == 0
    with Path("all.csv").open(encoding="utf-8-sig", newline="") as file:
        first, second = csv.DictReader(file)
    assert (first["backend"], first["max_ulp"], first["misrounded"]) == (f"'{SHOWN}", "inf", "0")
    assert (first["commit"], float(first["seconds"])) == ("run.json", 1e-3)
    assert (second["reason"], second["seconds"]) == ("'-1+µ", "")


def test_no_file_of_the_users_is_overwritten(cli):
    text = Path(write("old.json", record())).read_text()
    assert cli("report", "--csv", "old.json", write("new.json", record())).returncode == 2
    assert Path("old.json").read_text() == text


def test_no_settings_are_suggested_for_what_they_cannot_accept(cli):
    exact = {"accuracy": "exact", "promise": {"exact": True}}
    result = diff(cli, [record(**exact)], [record(**exact, misrounded=1)])
    assert ("broken promise" in result.stdout, "accept" in result.stdout) == (True, False)


def test_a_verdict_writes_a_figure_one_way_and_marks_what_improved(cli):
    old, new = record(max_ulp=2.0, misrounded=9), record(max_ulp=313_900.4, misrounded=3)
    printed = diff(cli, [old], [new]).stdout
    for text in (printed, Path("gate.md").read_text(), Path("gate.xml").read_text()):
        assert (text.count("2.00 → 313,900") >= 2, "e+05" in text) == (True, False)
        assert ("improved: misrounded 9 → 3" in text, "improved: max" in text) == (True, False)
    assert "improved:" not in diff(cli, [old], [record(max_ulp=2.0, misrounded=3)]).stdout

    entry = printed[printed.index("[[tool.lowp.accept]]") : printed.index('reason = ""')]
    Path("pyproject.toml").write_text(f'{entry}reason = "It is faster"\n')
    assert diff(cli, [old], [new]).returncode == 0
