"""The site behaves as readers expect of any."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from tests.report.conftest import (
    IMAGE,
    LAST,
    SIZES,
    THREADED,
    everywhere,
    open_tab,
    plotted,
    shown_cases,
)
from tests.results import case, record


def state_of(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


def cases_on_screen(page):
    """The cases whose rows can be seen below the table's headings."""
    return page.evaluate(
        """() => [...document.querySelectorAll("#cases tbody")].filter((body) => {
            const { top, bottom } = body.getBoundingClientRect();
            const headings = document.querySelector("#cases thead").getBoundingClientRect();
            return bottom > headings.bottom + 24 && top < innerHeight - 24;
        }).map((body) => body.dataset.place)"""
    )


def scroll_to_case(page, case_id):
    page.locator(f"tbody[data-place='{case_id}']").evaluate("body => body.scrollIntoView()")
    page.wait_for_function("id => new URLSearchParams(location.hash).get('at') === id", arg=case_id)


@everywhere
def test_filters_and_order_live_in_the_address_and_survive_links(site, visit):
    page = visit(view="cases")
    page.select_option("[name=op]", "sum")
    expect(page.locator("#shown")).to_have_text("3 of 6 cases.")
    page.click("th.seconds button")
    page.select_option("[name=sort]", label="mine")
    assert shown_cases(page) == [LAST, THREADED, case()]
    page.click("th.seconds button")
    page.select_option("[name=layout]", "contiguous")
    assert shown_cases(page) == [case(), THREADED]
    open_tab(page, "Summary")
    expect(page.locator("[data-effect=better] .none")).to_be_visible()
    open_tab(page, "Cases")

    page.click("#cases tbody a")
    expect(page.locator("#case-id")).to_have_text(case())
    shared = visit(**state_of(page))
    shared.click("text=← Cases")
    expect(shared.locator("#shown")).to_have_text("2 of 6 cases.")
    assert shown_cases(shared) == [case(), THREADED]


@pytest.mark.parametrize("screen", SIZES)
def test_a_copied_address_shows_the_rows_that_were_on_screen(wide_site, visit, screen):
    page = visit(view="cases", sort="-seconds")
    page.click("text=Next →")
    scroll_to_case(page, case(7))
    sent = cases_on_screen(page)
    assert sent[0] == case(7)
    assert cases_on_screen(visit(**state_of(page))) == sent
    other = visit(size=next(name for name in SIZES if name != screen), **state_of(page))
    assert cases_on_screen(other)[:2] == sent[:2]
    for heading in ("nav", "#cases thead"):
        expect(other.locator(heading)).to_be_in_viewport(ratio=0.9)


@everywhere
def test_focus_follows_the_view_and_back_returns_it(wide_site, visit):
    page = visit(op="sum")
    open_tab(page, "Cases")
    expect(page).to_have_title("Cases, sum · Speed and ULP error")
    expect(page.locator("#table-title")).to_be_focused()
    scroll_to_case(page, case(20))
    y = page.evaluate("scrollY")
    link = page.locator(f"tbody[data-place='{case(20)}'] th a")
    link.press("Enter")
    expect(page).to_have_title(re.compile(r"^sum float32 20×4×4.* · torch"))
    expect(page.locator("#case-title")).to_be_focused()
    page.click("#latest a:has-text('backend-c')")
    expect(page.locator("#where-title")).to_be_focused()
    page.evaluate("location.reload()")
    expect(page).to_have_title(re.compile(r"^sum float32 20×4×4.* · backend-c"))
    expect(page.locator("#where-title")).to_be_in_viewport()

    page.evaluate("history.go(-2)")
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == pytest.approx(y, abs=2)
    page.evaluate("history.back()")
    expect(page.locator("[data-tab=cases]")).to_be_focused()
    expect(page.locator("#summary")).to_be_visible()


@everywhere
def test_the_way_back_from_a_shared_case_leads_to_its_row(wide_site, visit):
    page = visit(case=case(33))
    page.click("text=← Cases")
    link = page.locator(f"tbody[data-place='{case(33)}'] th a")
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()


@everywhere
def test_a_command_has_a_copy_button(site, visit):
    page = visit(case=IMAGE)
    page.click("#command + button")
    expect(page.locator("#command + button")).to_have_text("Copied")
    page.click("text=← Cases")
    page.focus("[name=text]")
    page.keyboard.press("ControlOrMeta+V")
    expect(page.locator("[name=text]")).to_have_value(f"lowp explain {IMAGE} --backend torch")


@everywhere
def test_sorting_returns_to_the_top_and_keeps_the_focus(wide_site, visit):
    page = visit(view="cases", sort="seconds torch")
    scroll_to_case(page, case(20))
    page.click("th.seconds button")
    expect(page.locator("th.seconds button")).to_be_focused()
    assert cases_on_screen(page)[0] == case(40)


def test_find_matches_what_readers_mean(publish, visit):
    half, brain = case(dtype="float16"), case(dtype="bfloat16", threads="all")
    many, norm = case(rows=1, threads=16), case(op="layer_norm", layout="channels_last")
    nearest = IMAGE.replace("mode=bicubic/", "")
    sweep = "exp/float8_e4m3fn/256/every/contiguous/threads=all"
    test = "tests/test_a.py::test_a[fp16]/threads=1"
    ids = half, brain, many, norm, IMAGE, nearest, test, sweep
    publish([*(record(case=x) for x in ids), record(9e-3, case=half, backend="torch")])
    page = visit(view="cases")
    for text, cases in {
        "f16": {half, test},
        "BF16": {brain},
        "e4m3": {sweep},
        "1 thread": {half, norm, IMAGE, nearest, test},
        "threads=16": {many},
        "2 threads": set(),
        "normal, all threads": {brain},
        "nearest": {nearest},
        "sweep": {sweep},
        "norm": {norm},
        "bicu": {IMAGE},
        "channels_last": {norm},
        "8×8 bicubic": {IMAGE},
        "8x4x4 torch": {half},
        "9.00 ms": {half},
        "test_a[": {test},
        "constructor": set(),
    }.items():
        page.fill("[name=text]", text)
        assert set(shown_cases(page)) == cases, text


def test_find_serves_the_lists_of_changes(site, visit):
    page = visit()
    page.fill("[name=text]", "as slow")
    expect(page.locator(".changes li:visible")).to_have_text([re.compile("2.00× as slow")])
    page.fill("[name=text]", "3.json")
    expect(page.locator(".changes li:visible")).to_have_count(2)


@pytest.mark.parametrize("screen", ["phone"])
@pytest.mark.parametrize(
    ("state", "plot"), [({"view": "plots"}, "#scatter"), ({"case": LAST}, "#history-plot")]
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
