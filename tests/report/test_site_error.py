"""Where the site says that the error is."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.report.conftest import IMAGE, STATISTICS, everywhere
from tests.results import NASTY, case, record, write

ADD = "add/float16/64x96/normal/contiguous/threads=1"
KERNEL = """\
import numpy as np
from lowp_kernels.plugin import Backend
backend = Backend("mine")
@backend.kernel("add", dtypes=["float16"])
def add(x, y):
    out = (x.astype(np.float64) + y).astype(x.dtype)
    out[{}] += 64
    return out
"""


@pytest.fixture
def faulty_runs(cli):
    """Right, then wrong in the last three columns, then wrong in one element alone."""
    for number, place in enumerate((":0", ":, -3:", "5, 7"), 1):
        Path(f"mine{number}.py").write_text(KERNEL.format(place))
        flags = "--case", ADD, "--backend", f"mine{number}.py", "--json", f"{number}.json"
        assert cli("compare", *flags).returncode == 0
    assert cli("report", "1.json", "2.json", "3.json", "--output", "site").returncode == 0


def bad_cells(picture):
    """Rows and columns of the 32 by 32."""
    expect(picture.locator(".cells span")).to_have_count(32 * 32)
    styles = picture.locator(".cells span").evaluate_all("all => all.map(x => x.style.background)")
    return {divmod(index, 32) for index, style in enumerate(styles) if "--fine" not in style}


@everywhere
def test_a_step_shows_its_own_error_beside_that_before_it(faulty_runs, visit):
    page = visit()
    page.locator("[data-effect=worse] details", has_text="2.json").locator("a").click()
    expect(page.locator("#where-title")).to_contain_text("What changed at 2.json")
    expect(page.locator("#where-title")).to_be_in_viewport()
    expect(page.locator(".side")).to_have_text(["Before: 1.json", "After: 2.json"])
    expect(page.locator("#before-evidence .figures")).to_contain_text("misrounded 0")
    expect(page.locator("#evidence .figures")).to_contain_text(f"misrounded {64 * 3}")
    expect(page.locator("#worst dd").first).to_have_text(re.compile(r"^\[\d+, 9[345]\]"))
    assert bad_cells(page.locator("#picture")) == {(row, 31) for row in range(32)}
    assert page.locator("#before-picture .map").count() == 0

    latest = visit(case=ADD)
    expect(latest.locator("#worst dd").first).to_contain_text("[5, 7]")
    assert bad_cells(latest.locator("#picture")) == {(5 // 2, 7 // 3)}
    counts = latest.locator("#picture .histogram th + td").all_inner_texts()
    assert (sum(int(n.replace(",", "")) for n in counts), counts[-2:]) == (64 * 96, ["0", "1"])
    assert max(bar.bounding_box()["width"] for bar in latest.locator("#picture .bar").all()) > 100


@pytest.mark.in_turn(seconds=5)
def test_the_page_and_the_terminal_show_the_same_worst_element(site, visit, cli):
    page = visit(case=IMAGE)
    expect(page.locator("#picture .map")).to_be_visible()
    printed = cli("explain", IMAGE, "--backend", "torch").stdout
    facts = page.locator("#worst dd").all_inner_texts()
    assert len(facts) == 5
    rows = map("{} {}".format, page.locator("#worst dt").all_text_contents(), facts)
    assert set(rows) <= {" ".join(line.split()) for line in printed.splitlines()}
    assert page.inner_text("#snippet").splitlines()[-3:] == printed.strip().splitlines()[-3:]


def test_a_case_shows_the_figures_of_each_result(publish, visit):
    bad = {"max_ulp": 3.0, "misrounded": 7, **STATISTICS}
    publish([record(**bad, results={"y": record(max_ulp=0.25), NASTY: record(**bad)})])
    page = visit(case=case())
    rows = [r"^yexact0\.2500$", r"^=</script>.*6\.00× rounding3\.0071\.25-0\.750 ± 0\.010$"]
    expect(page.locator("#latest .result")).to_have_text(list(map(re.compile, rows)))


@pytest.mark.in_turn(seconds=12)
def test_checks_and_audits_are_published(checks_and_audit, cli, visit, tmp_path):
    assert cli("report", "checks.json", "audit.json", "--output", "site").returncode == 0
    assert str(tmp_path) not in Path("site/index.html").read_text()
    page = visit()
    expect(page.locator(".checks h2")).to_contain_text("Checks in bfloat16: 1 passed, 1 failed")
    expect(page.locator(".checks tbody .text")).to_have_text(
        ["edge.py", "failed", "right.py", "passed"]
    )
    assert bad_cells(page.locator(".checks details")) == {(row, 31) for row in range(32)}
    expect(page.locator(".audit .worst li").first).to_contain_text("0 (Linear)")
    page.click("text=Every module, with a plot")
    expect(page.locator("tbody th")).to_have_count(3)
    expect(page.locator("#plot .scatterlayer .point").first).to_be_visible()
    page.click("text=← Checks")
    expect(page.locator(".checks")).to_be_visible()


def test_two_audits_or_check_files_are_told_apart_by_their_names(cli, visit, tmp_path):
    whole = {"module": "", "own_error": 0.1, "total_error": 0.1, "type": "Net", "is_leaf": True}
    documents = {
        "audit.json": {"audit": [whole | {"calls": 1}], "notes": []},
        "checks.json": {"checks": [], "dtype": "bfloat16", "set": {}},
    }
    paths = [tmp_path / folder / name for name in documents for folder in ("old", "new")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"format": 1} | documents[path.name]))
    assert cli("report", *paths, "--output", "site").returncode == 0
    page = visit()
    names = ["old/checks.json", "new/checks.json", "old/audit.json", "new/audit.json"]
    expect(page.locator("#checks h2 small")).to_have_text(names)
    page.locator("text=Every module, with a plot").last.click()
    expect(page).to_have_title("Where Net in new/audit.json loses accuracy")


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"format": 1, "checks": 3, "dtype": "bfloat16", "set": {}}, "$.checks"),
        ({"format": 1, "audit": [{}]}, "$.audit[0]"),
        ({"format": 1, "audit": []}, "$.audit"),
        ({"format": 99, "checks": []}, "format"),
    ],
)
def test_a_damaged_check_or_audit_is_named_with_its_cause(cli, document, cause):
    Path("bad.json").write_text(json.dumps(document))
    result = cli("report", write("run.json", record()), "bad.json", "--output", "site")
    assert (result.returncode, Path("site").exists()) == (2, False)
    assert ("cannot read bad.json" in result.stderr, cause in result.stderr) == (True, True)
