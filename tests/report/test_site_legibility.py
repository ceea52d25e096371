"""The site can be read: on any screen, in light and dark, and by assistive tools."""

import colorsys
import re
import sys
from itertools import combinations, pairwise
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.report.conftest import IMAGE, LAST, SIZES, everywhere, plotted
from tests.results import case, record

AXE = Path(sys.prefix, "axe/node_modules/axe-core/axe.min.js")
CUT_FIGURES = """() => [...document.querySelectorAll("td:not(.cut)")].filter((cell) => {
  if (!cell.offsetParent || !/\\d/.test(cell.textContent)) return false;
  const range = document.createRange();
  range.selectNodeContents(cell);
  const text = range.getBoundingClientRect(), box = cell.closest(".scroll") ?? document.body;
  const pinned = cell.parentNode.querySelector(".pinned");
  const edges = [box.getBoundingClientRect().left + box.clientWidth];
  if (pinned && box.scrollLeft) edges.push(pinned.getBoundingClientRect().right);
  return edges.some((edge) => text.left < edge - 1 && edge + 1 < text.right);
}).map((cell) => cell.textContent)"""


@everywhere
def test_no_figure_is_cut(wide_site, visit, screen):
    page = visit()
    box = page.locator(".scroll:has(.backends)")
    for left in (0, 45, 90, 135):
        box.evaluate("(box, left) => box.scrollTo(left, 0)", left)
        page.wait_for_function(f"({CUT_FIGURES})().length === 0", timeout=5000)
    if screen == "phone":
        assert box.evaluate("box => box.scrollWidth - box.clientWidth") == 0
        assert page.locator(".cut").count() == 0
    page.click(".backends tbody a")
    expect(page.locator("#latest")).to_contain_text("0.500")
    assert page.evaluate(CUT_FIGURES) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= SIZES[screen]["width"]


@pytest.mark.parametrize("width", [360, 820, 1024])
def test_the_conclusion_fits_the_screen(publish, visit, width):
    publish(
        record(case=case(op="interpolate_backward", layout=layout, threads=threads), **more)
        for layout in ("contiguous", "channels_last")
        for threads in (1, "all")
        for more in (
            {"backend": "numpy-native"},
            {"backend": "torch", "seconds": 1e-4, "max_ulp": 21296.0, "misrounded": 1},
        )
    )
    page = visit()
    page.set_viewport_size({"width": width, "height": 800})
    expect(page.locator(".conclusion td")).to_have_count(6)
    box = page.locator(".scroll:has(.conclusion)")
    assert box.evaluate("box => box.scrollWidth - box.clientWidth") == 0


@everywhere
def test_steps_do_not_run_together(site, visit):
    page = visit(case=case())
    expect(page.locator("#history-steps li")).to_have_count(4)
    steps = page.locator("#history-steps li").evaluate_all(
        "steps => steps.map(x => [...x.children].map(part => part.getBoundingClientRect()))"
    )
    for parts in steps:
        assert all(
            b["left"] > a["right"] + 8 or b["top"] >= a["bottom"] for a, b in pairwise(parts)
        )
    for one, other in pairwise(steps):
        within = max(b["top"] - a["bottom"] for a, b in pairwise(one))
        assert other[0]["top"] - one[-1]["bottom"] > within + 8


@pytest.mark.parametrize("engine", ["chromium", "firefox"])
def test_each_backend_has_its_own_colour_in_tables_and_plots(wide_site, visit):
    page = visit()
    named = page.locator(".backends .kernel").evaluate_all(
        "names => names.map(x => getComputedStyle(x, '::before').backgroundColor)"
    )
    drawn = plotted(page, "div.scatter").locator(".legendpoints path")
    assert drawn.evaluate_all("keys => keys.map(key => getComputedStyle(key).fill)") == named
    colours = [[int(n) / 255 for n in re.findall(r"\d+", colour)] for colour in named]
    hues = [colorsys.rgb_to_hls(*colour)[0] for colour in colours[:6]]
    assert len(set(named)) == 10
    assert min(min(abs(a - b), 1 - abs(a - b)) for a, b in combinations(hues, 2)) > 20 / 360


@pytest.mark.skipif(not AXE.exists(), reason=f"axe-core is not at {AXE}")
@pytest.mark.parametrize("screen", SIZES)
@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.sampled(4)
@pytest.mark.usefixtures("site", "checks_and_audit")
@pytest.mark.in_turn(seconds=40)
def test_an_accessibility_check_finds_nothing_serious(cli, visit, scheme, screen):
    sweep = "sweep", "exp", "--dtype", "f16", "--backend", "torch", "--json", "sweep.json"
    assert cli(*sweep).returncode == 0
    files = "sweep.json", "1.json", "2.json", "3.json", "checks.json", "audit.json"
    assert cli("report", *files, "--output", "site").returncode == 0

    def check(page):
        page.add_script_tag(path=AXE)
        found = page.evaluate("axe.run()")
        assert len(found["passes"]) > 10
        serious = [x for x in found["violations"] if x["impact"] in ("serious", "critical")]
        assert [(x["id"], x["nodes"][0]["html"]) for x in serious] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= SIZES[screen]["width"]
        paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (paper == "rgb(255, 255, 255)") == (scheme == "light")

    context = {"color_scheme": scheme}
    for state in ({"case": IMAGE}, {"case": LAST, "kernel": "mine", "step": "3.json"}, {}):
        page = visit(context=context, **state)
        plotted(page, "#history-plot" if state else "div.scatter:visible")
        check(page)
    page.click("text=Every module, with a plot")
    plotted(page, "#plot")
    check(page)
    page = visit(context=context)
    page.select_option("[name=machine]", index=1)
    check(page)
    page.click(".backends:visible tbody a")
    plotted(page, "#sweep-plot")
    check(page)
