"""The pictures that the site opens with."""

import math
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.report.conftest import EXACT_TEST, TEST, everywhere, open_tab, plotted, rows_of, words
from tests.results import case, record, write

INEXACT = {"max_ulp": 20.0, "misrounded": 3, "largest": 1.85, "rms": 0.6, "bias": 0.0}


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2


def value_at(page, kernel):
    """Read a dot's speed-up off the picture's logarithmic axis, as a reader would."""
    one, two = (middle(page.locator(f".axis .track :text-is('{n}×')")) for n in (1, 2))
    return 2 ** ((middle(page.locator(f".track [data-kernel={kernel}]")) - one) / (two - one))


@everywhere
def test_a_comparison_opens_with_a_picture_of_its_conclusion(publish, visit, tmp_path):
    times = {("contiguous", 1): (1, 2), ("contiguous", "all"): (1, 8), ("channels_last", 1): (3, 1)}
    publish(
        record(seconds * 1e-3, case=case(layout=layout, threads=threads), **more)
        for (layout, threads), pair in times.items()
        for seconds, more in zip(pair, ({}, {"backend": "torch", **INEXACT}), strict=True)
    )
    page = visit()
    expect(page.locator("h2:visible").first).to_have_text("Speed-up over torch, by op")
    expect(page.locator(".track .filled")).to_have_attribute("data-kernel", "mine")
    expect(page.locator(".track .filled")).to_be_in_viewport()
    assert value_at(page, "mine") == pytest.approx(math.cbrt(2 * 8 / 3), rel=0.02)
    assert value_at(page, "torch") == pytest.approx(1, rel=0.02)
    assert words(page.locator(".lead p")) == [
        "On sum, mine is the fastest, at 1.75× torch.",
        "mine is exact on every case measured. torch misrounds some results.",
    ]
    assert words(page.locator(".fastest > *")) == [
        *("1 thread", "mine at 2.00× torch"),
        *("all threads", "mine at 8.00× torch"),
        *("1 thread, channels-last", "torch at 3.00× mine; exact: mine 0.333× torch"),
    ]
    text = " ".join(page.inner_text("#summary").split())
    assert all(x in text for x in ("pools 3 cases", "within 5%", "1.85 noise"))
    assert "hard inputs" not in text
    pages = [path for path in Path("site").rglob("*") if path.is_file()]
    assert [path for path in pages if str(tmp_path) in path.read_text()] == []


@pytest.mark.parametrize(("head", "over", "speedup"), [({}, "c", 4), ({"baseline": "b"}, "b", 2)])
def test_with_no_torch_the_picture_is_over_the_baseline_or_the_slowest(
    cli, visit, head, over, speedup
):
    times = {"a": 1e-3, "b": 2e-3, "c": 4e-3}
    write("run.json", *(record(x, backend=name) for name, x in times.items()), **head)
    assert cli("report", "run.json", "--output", "site").returncode == 0
    page = visit()
    expect(page.locator("h2:visible").first).to_have_text(f"Speed-up over {over}, by op")
    assert value_at(page, "a") == pytest.approx(speedup, rel=0.02)
    for tab in ("Summary", "Cases", "Plots"):
        open_tab(page, tab)
        assert "torch" not in page.inner_text("body")


@pytest.mark.parametrize("status", ["unavailable", "unsupported", "crash"])
@pytest.mark.sampled(3)
def test_a_run_that_measured_nothing_still_opens(publish, visit, status):
    publish([record(status=status, reason="no luck")])
    page = visit()
    expect(page.locator("h2:visible").last).to_have_text("About these results")
    if status == "unavailable":
        expect(page.locator("#summary")).to_contain_text("mine is unavailable: no luck")
    else:
        open_tab(page, "Cases")
        assert rows_of(page, case())["mine"]["error"] == status
        page.click("#cases th a")
        expect(page.locator("#where-note")).to_have_text(f"{status}: no luck")


@everywhere
def test_a_history_of_tests_alone_fills_every_view(site_of_tests, visit):
    page = visit()
    assert words(page.locator(".lanes > div > .row")) == [
        "test_cast ▲ 1 worse",
        "test_rms ▲ 1 worse",
    ]
    (error_line,) = page.locator(".lanes polyline[stroke-dasharray]").all()
    heights = [int(x.partition(",")[2]) for x in error_line.get_attribute("points").split()]
    assert heights[-1] < heights[0], "the error that rose is drawn higher"
    assert words(page.locator(".times a.row > :not(.track)")) == [
        *("test_rms", "1.85 noise", "test_cast", "exact")
    ]
    open_tab(page, "Cases")
    page.select_option("[name=threads]", "all")
    assert words(page.locator("#cases tbody th")) == [
        "test_rms[64] tests/test_norm.py, all threads, channels-last"
    ]
    page.click("#clear")
    cells = {"seconds": "20.0 µs", "memory": "8.00 MiB", "error": "exact"}
    assert rows_of(page, EXACT_TEST) == {"test": cells | {"ulp": "0.500", "misrounded": "0"}}
    open_tab(page, "Plots")
    expect(plotted(page, "#scatter").locator(".ytitle")).to_contain_text("noise")
    open_tab(page, "Summary")
    page.click("[data-place='lane test_rms'] .track a")
    expect(page.locator("#case-id")).to_have_text(TEST)
    expect(page.locator("#where-title")).to_have_text("What changed at 3.json")
    assert words(page.locator("#variants tbody th")) == ["as written", "all threads, channels-last"]
