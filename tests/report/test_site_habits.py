"""The site behaves as readers expect of any."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from tests.report.conftest import (
    CAST,
    IMAGE,
    LAST,
    THREADED,
    everywhere,
    plotted,
    shown_cases,
    sort_by,
)
from tests.results import case


def state_of(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


def wait_for_scroll(page, y):
    page.wait_for_function("y => Math.abs(scrollY - y) < 2", arg=y)


@everywhere
def test_filters_and_order_live_in_the_address_and_survive_links(site, visit):
    page = visit()
    page.select_option("[name=op]", "sum")
    expect(page.locator(".shown")).to_contain_text("3 of 6")
    sort_by(page, "seconds mine")
    assert shown_cases(page) == [LAST, THREADED, case()]
    sort_by(page, "-seconds mine")
    page.select_option("[name=layout]", "contiguous")
    expect(page.locator("[data-effect=better] .none")).to_be_visible()
    assert shown_cases(page) == [case(), THREADED]

    page.click(".backends tbody tr:visible a")
    expect(page.locator("#case-id")).to_have_text(case())
    shared = visit(**state_of(page))
    shared.click("text=← All cases")
    expect(shared.locator(".shown")).to_contain_text("2 of 6")
    assert shown_cases(shared) == [case(), THREADED]
    assert shown_cases(visit(dtype="bfloat16")) == [CAST]
    assert shown_cases(visit(threads="all")) == [THREADED]


@everywhere
def test_back_and_reload_bring_back_the_view_that_the_title_names(wide_site, visit):
    page = visit(op="sum")
    expect(page).to_have_title("sum · Speed and ULP error")
    page.click("text=Each backend on each op")
    link = page.locator(f"tr[data-case='{case(30)}'] a")
    link.evaluate("link => link.scrollIntoView({block: 'center'})")
    y = page.evaluate("scrollY")
    assert y > 0
    link.click()
    expect(page).to_have_title(re.compile(r"^sum float32 30×4×4.* · torch"))
    page.click("#latest a:has-text('backend-c')")
    page.evaluate("location.reload()")
    expect(page).to_have_title(re.compile(r"^sum float32 30×4×4.* · backend-c"))
    expect(page.locator("#where-title")).to_contain_text("backend-c")

    page.evaluate("history.go(-2)")
    expect(page).to_have_title("sum · Speed and ULP error")
    expect(page.locator("table.summary")).to_be_visible()
    wait_for_scroll(page, y)
    expect(link).to_be_in_viewport()


@everywhere
def test_a_command_has_a_copy_button(site, visit):
    page = visit(case=IMAGE)
    page.click("#command + button")
    expect(page.locator("#command + button")).to_have_text("Copied")
    page.click("text=← All cases")
    page.focus("[name=text]")
    page.keyboard.press("ControlOrMeta+V")
    expect(page.locator("[name=text]")).to_have_value(f"lowp explain {IMAGE} --backend torch")


@everywhere
def test_the_case_stays_in_sight_beside_the_last_backend(wide_site, visit):
    page = visit()
    row = page.locator(".backends tbody tr").first
    row.locator("td").last.evaluate("cell => cell.scrollIntoView({block: 'end'})")
    expect(row.locator("td").last).to_be_in_viewport(ratio=0.9)
    expect(row.locator("th")).to_be_in_viewport(ratio=0.9)


@everywhere
def test_sorting_returns_to_the_top_and_keeps_the_focus(wide_site, visit):
    page = visit(sort="seconds torch")
    page.locator(".backends tbody tr").last.evaluate("row => row.scrollIntoView()")
    expect(sort_by(page, "-seconds torch")).to_be_focused()
    assert shown_cases(page)[0] == case(40)
    expect(page.locator(".backends tbody tr").first).to_be_in_viewport()


@everywhere
def test_the_filter_matches_any_word_that_is_shown(site, visit):
    page = visit()
    for words, cases in {
        "channels-last": [LAST],
        "all threads": [THREADED],
        "8×8 BICUBIC": [IMAGE],
        "1x1x8x8 torch": [IMAGE],
        "9.00 ms": [CAST],
        "bf16": [CAST],
        "constructor": [],
    }.items():
        page.fill("[name=text]", words)
        assert shown_cases(page) == cases, words
    page.fill("[name=text]", "as slow")
    expect(page.locator(".changes li:visible")).to_have_text([re.compile("2.00× as slow")])


@pytest.mark.parametrize("screen", ["phone"])
@pytest.mark.parametrize(
    ("state", "plot"), [({}, "div.scatter"), ({"case": LAST}, "#history-plot")]
)
def test_a_finger_on_a_plot_scrolls_the_page(site, visit, state, plot):
    page = visit(context={"has_touch": True, "is_mobile": True}, **state)
    box = plotted(page, plot).locator(".nsewdrag").first.bounding_box()
    start, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    x, y = box["x"] + box["width"] / 2, box["y"] + 20
    for kind, moved in (("Start", 0), *(("Move", 20 * n) for n in range(1, 8)), ("End", None)):
        points = [] if moved is None else [{"x": x, "y": y + moved}]
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    page.wait_for_function("start => scrollY < start - 80", arg=start)
    assert "zoom" not in state_of(page)
