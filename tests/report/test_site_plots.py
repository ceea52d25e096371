"""The plots of the site: what they draw, and how they answer the mouse and a finger."""

import re

import pytest
from playwright.sync_api import expect

from tests.report.conftest import CAST, EXACT_TEST, SIZES, everywhere, plotted
from tests.results import case, record

POINTS = "box => box.data.filter(x => x.hovertext).flatMap(x => x.%s)"


@everywhere
def test_the_scatter_says_what_torch_lacks_and_can_draw_it(publish, visit):
    publish([record(2e-3), record(4e-3, backend="torch"), record(9e-3, case=CAST)])
    page = visit(view="plots")
    assert plotted(page, "#scatter").evaluate(POINTS % "x") == pytest.approx([2, 1])
    expect(page.locator("#left-out")).to_contain_text("1 result whose case torch did not run.")
    page.click("text=Draw by time")
    expect(page.locator("#scatter .scatterlayer .point")).to_have_count(3)
    assert page.locator("#scatter").evaluate(POINTS % "x") == pytest.approx([2e-3, 9e-3, 4e-3])
    expect(page.locator("#left-out")).not_to_contain_text("Not drawn")
    page.locator("#scatter .legendtoggle").last.click()
    expect(page.locator("#scatter .scatterlayer .point")).to_have_count(2)
    page.reload()
    expect(plotted(page, "#scatter").locator(".scatterlayer .point")).to_have_count(2)


def test_speed_is_plotted_against_size_in_bytes_and_in_operations(publish, visit):
    publish(
        [
            record(1e-3, case=case(8, "matmul"), traffic=2 * 10**6, flops=5 * 10**7),
            record(4e-3, case=case(16, "matmul"), traffic=4 * 10**6, flops=4 * 10**8),
            record(1e-4, traffic=3 * 10**6),
        ]
    )
    page = visit(view="plots")
    bandwidth = plotted(page, "#bandwidth")
    assert bandwidth.evaluate(POINTS % "x") == [2e6, 4e6]
    assert bandwidth.evaluate(POINTS % "y") == pytest.approx([2, 1])
    assert plotted(page, "#flops").evaluate(POINTS % "y") == pytest.approx([50, 100])
    page.select_option("[name=sized]", "sum")
    expect(bandwidth.locator(".scatterlayer .point")).to_have_count(1)
    assert bandwidth.evaluate(POINTS % "y") == pytest.approx([30])
    expect(page.locator("#flops")).to_be_hidden()


def test_a_history_has_time_and_error_on_one_axis_for_every_thread_count_and_layout(site, visit):
    page = visit(case=case(), kernel="mine")
    page.click("text=Draw mine with every thread count and layout")
    expect(plotted(page, "#history-plot").locator(".legendtext")).to_have_text(
        ["1 thread", "all threads", "1 thread, channels-last"]
    )
    traces = page.evaluate("document.getElementById('history-plot').data")
    assert traces[0]["y"] == [1e-3, 2e-3, 2e-3]
    assert (traces[1]["x"], traces[1]["y"], traces[1]["yaxis"]) == ([0, 1, 2], [0.5] * 3, "y2")
    steps = {(t["x"][0], t["yaxis"], t["marker"]["symbol"]) for t in traces if t.get("meta")}
    assert steps == {(1, "y", "triangle-up"), (2, "y2", "triangle-up"), (2, "y", "triangle-down")}
    page.click("#history-values summary")
    rows = page.locator("#history-values tbody tr")
    expect(rows).to_have_count(9)
    assert rows.nth(2).locator("td").all_inner_texts()[1:] == ["100 µs", "3.00", "7"]


@pytest.mark.in_turn(seconds=2)
def test_a_history_has_peak_memory_beside_time_and_error(site_of_tests, visit):
    plot = plotted(visit(case=EXACT_TEST), "#history-plot")
    expect(plot.locator(".y3title")).to_have_text("peak memory")
    assert plot.evaluate("box => box.data[2].y") == [2**20] * 3 + [2**23]


@pytest.mark.parametrize("screen", SIZES)
@pytest.mark.sampled(2)
def test_a_step_marker_has_its_commits_label_and_takes_a_click(publish, visit, screen):
    publish(*([record(max_ulp=0.5 + (n >= 4) + (n >= 5) + (n >= 9))] for n in range(1, 21)))
    is_phone = screen == "phone"
    page = visit(context={"has_touch": is_phone, "is_mobile": is_phone}, case=case())
    plot = plotted(page, "#history-plot")
    labels = "".join(plot.locator(".xtick").all_text_contents())
    assert {"4", "5", "9"} <= set(re.findall(r"(\d+)\.json", labels))
    box = plot.locator(".scatterlayer .point").last.bounding_box()
    press = page.touchscreen.tap if is_phone else page.mouse.click
    press(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page.locator("#where-title")).to_have_text("What changed at 9.json: mine")
    expect(page.locator("#where-title")).to_be_in_viewport()


@pytest.mark.in_turn(seconds=3)
def test_a_zoomed_sweep_keeps_its_ticks(publish, visit):
    bins = [[sign * 2.0**e, 128, 0.5, 0] for sign in (-1, 1) for e in range(-126, 128)]
    worst = {"inputs": ["1"], "exact": "1", "rounded": "1", "got": "1", "ulp": 0.5}
    swept = "exp/bfloat16/65536/every/contiguous/threads=all"
    publish([record(case=swept, samples=[], sweep={"axis": "x", "bins": bins, "worst": worst})])
    page = visit(case=swept)
    plot = plotted(page, "#sweep-plot")
    whole = plot.locator(".xtick").all_text_contents()
    box = plot.locator(".nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + 0.80 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.83 * box["width"], box["y"] + 50, steps=3)
    page.mouse.up()
    expect(plot.locator(".xtick").nth(4)).not_to_have_text(whole[4])
    zoomed = plot.locator(".xtick").all_text_contents()
    assert len(set(zoomed) - set(whole)) >= 5
    page.reload()
    expect(plotted(page, "#sweep-plot").locator(".xtick")).to_have_text(zoomed)
