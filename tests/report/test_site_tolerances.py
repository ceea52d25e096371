"""The findings of `pytest --lowp-tolerances`, on the site."""

import json
from pathlib import Path

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>.py:7"
LINE = {"calls": 2, "max_ulp": "inf", "sensitivity": None, "same_array": False}
FILE = {
    "format": 1,
    "comparisons": [
        LINE | {"site": MARKUP, "passes_zeros": True, "blind": True},
        LINE | {"site": "a.py:1", "passes_zeros": False, "sensitivity": 0.001},
    ],
    "not_examined": [{"site": MARKUP, "calls": 1, "reason": MARKUP}],
    "tests": 3,
    "tests_without_comparison": [MARKUP],
}


def test_blind_lines_are_in_sight_and_their_names_stay_text(cli, visit):
    Path("found.json").write_text(json.dumps(FILE))
    assert cli("report", "found.json", "--output", "site").returncode == 0
    section = visit().locator(".tolerances")
    expect(section.locator("h2")).to_contain_text("2 lines examined: 1 blind, 0 loose")
    expect(section.locator("tbody th:visible")).to_have_text([MARKUP])
    expect(section.locator("img")).to_have_count(0)


def test_a_damaged_file_is_named(cli):
    Path("found.json").write_text(json.dumps(FILE | {"comparisons": [LINE]}))
    result = cli("report", "found.json", "--output", "site")
    assert (result.returncode, "cannot read found.json" in result.stderr) == (2, True)
