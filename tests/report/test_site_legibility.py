"""The site can be read: on any screen, in light and dark, and by assistive tools."""

import colorsys
import math
import random
import re
import sys
from itertools import combinations, pairwise
from pathlib import Path

import pytest
from playwright.sync_api import expect

from lowp_kernels.support.names import format_bytes, format_number, format_seconds
from tests.report.conftest import IMAGE, LAST, SIZES, STATISTICS, everywhere, open_tab, plotted
from tests.results import case, record

AXE = Path(sys.prefix, "axe/node_modules/axe-core/axe.min.js")
CUT_FIGURES = """() => [...document.querySelectorAll("td")].filter((cell) => {
  const range = document.createRange();
  range.selectNodeContents(cell);
  const [text, box] = [range.getBoundingClientRect(), cell.getBoundingClientRect()];
  const edge = Math.min(box.right + 1, innerWidth);
  return text.width && (text.left < box.left - 1 || text.right > edge);
}).map((cell) => cell.textContent)"""


@pytest.mark.in_turn(seconds=3)
def test_no_edge_cuts_a_figure_at_any_width(publish, visit):
    whole = STATISTICS | {"rms_ulp": 1234.5, "bias_ulp": -0.000123, "bias_ulp_se": 0.00018}
    wide = {"max_ulp": 3.1e9, "misrounded": 123456789, "max_ratio": 21296.0, "peak_bytes": 2**29}
    wide |= {"traffic": 10**6, "copy_bandwidth": 1e10}
    long = case(op="interpolate_backward", layout="channels_last", threads="all")
    publish(
        record(case=long, backend=name, **whole | wide) for name in ("fast-image-resize", "torch")
    )
    for state in ({}, {"view": "cases"}, {"case": long}):
        page = visit(**state)
        expect(page.locator("td:visible").first).to_be_visible()
        for width in (360, 650, 820, 900, 1024, 1130, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            fits = "document.documentElement.scrollWidth <= innerWidth"
            page.wait_for_function(f"{fits} && !({CUT_FIGURES})().length")
    expect(page.locator("#latest td", has_text="-0.000123 ± 0.00018")).to_have_count(2)


@pytest.mark.parametrize("screen", ["phone"])
@pytest.mark.in_turn(seconds=3)
def test_every_view_of_the_stored_comparison_is_short_on_a_phone(cli, visit):
    stored = Path(__file__).parents[2] / "reports/default.json"
    assert cli("report", stored, "--output", "site").returncode == 0
    page = visit()
    expect(page.locator(".track .dot").first).to_be_in_viewport()
    for tab in ("Summary", "Cases"):
        open_tab(page, tab)
        assert (
            page.evaluate("document.documentElement.scrollHeight") < 10 * SIZES["phone"]["height"]
        )


def test_scripts_write_numbers_as_python_does(publish, visit):
    chance = random.Random(0)
    values = [10 ** chance.uniform(-10, 12) for _ in range(300)]
    # Ties, floats that only look like ties, and the ends of each form.
    values += [0.5625, 0.3125, 12.25, 1000.5, 2.675, 1.005, 9.996, 9.9996e-5, 999999.4, 999999.5]
    values += [999.5e-6, 1023.0, 1024.0, 1023.5 * 2**10, 1e-300, 1e300]
    publish([record()])
    page = visit()
    for script, function, numbers in (
        ("formatNumber", format_number, [0, math.inf, -2.5, *values]),
        ("formatSeconds", format_seconds, values),
        ("formatBytes", format_bytes, [0, *(float(round(x)) for x in values)]),
    ):
        written = page.evaluate(f"numbers => numbers.map({script})", numbers)
        assert written == list(map(function, numbers))


@everywhere
def test_steps_do_not_run_together(site, visit):
    page = visit(case=case(), kernel="mine", variants="all")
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
    page = visit(view="cases")
    named = (
        page.locator("#cases tbody")
        .first.locator(".named")
        .evaluate_all("names => names.map(x => getComputedStyle(x, '::before').backgroundColor)")
    )
    open_tab(page, "Plots")
    drawn = plotted(page, "#scatter").locator(".legendpoints path")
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
    for state, plot in (
        ({"case": IMAGE}, "#history-plot"),
        ({"case": LAST, "kernel": "mine", "step": "3.json"}, "#history-plot"),
        ({"view": "plots"}, "#scatter"),
    ):
        page = visit(context=context, **state)
        plotted(page, plot)
        check(page)
    for tab in ("Summary", "Cases", "Checks"):
        open_tab(page, tab)
        check(page)
    page.click("text=Every module, with a plot")
    plotted(page, "#plot")
    check(page)
    page = visit(context=context, view="sweeps")
    check(page)
    page.click("#cases tbody a")
    plotted(page, "#sweep-plot")
    check(page)
