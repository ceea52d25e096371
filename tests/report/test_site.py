"""What the site says, in a real browser."""

import functools
import http.server
import re
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from benchmarks.synthetic import write_history
from tests.harness.conftest import SMALL
from tests.report.conftest import CAST, SIZES, everywhere, plotted
from tests.results import MACHINE, NASTY, case, record, write

SHOWN = NASTY.replace("\x1b", "\\x1b")


def test_changes_come_first_with_their_place(site, visit):
    page = visit()
    headings = page.locator("h2:visible").all_inner_texts()
    assert headings[:3] == ["Failing", "▲ Regressed", "▼ Improved"]
    newest, older = page.locator("[data-effect=worse] details").all_inner_texts()
    assert ("3.json" in newest, "max ULP 0.500 → 3.00; misrounded 0 → 7" in newest) == (True, True)
    assert ("2.json" in older, "2.00× as slow" in older) == (True, True)
    expect(page.locator("[data-effect=better] li")).to_contain_text("10.0× as fast")


def test_a_regression_says_if_it_improved_again(publish, visit):
    publish(
        *(
            [record(max_ulp=mended), record(case=CAST, max_ulp=lasting)]
            for mended, lasting in ((0.5, 0.5), (1.0, 0.5), (3.0, 3.0), (1.0, 3.0))
        )
    )
    page = visit()
    expect(page.locator(".lead")).to_contain_text("in 2 results. 1 of them improved again later.")
    marked = page.locator("[data-effect=worse] li", has_text="improved again")
    expect(marked).to_have_text([re.compile(r"max ULP 1.00 → 3.00.*again at 4.json", re.DOTALL)])
    expect(marked).to_have_attribute("data-case", case())


def starred(page, case_id):
    return page.locator(f"tr[data-case='{case_id}'] td", has_text="★").evaluate_all(
        "cells => cells.map(cell => cell.dataset.kernel)"
    )


@everywhere
def test_the_star_counts_misrounded_results(publish, visit):
    ties = {"max_ulp": 0.5, "misrounded": 5623}
    publish(
        [
            record(1e-4, backend="torch", **ties),
            record(2e-4, backend="mine"),
            record(3e-4, backend="slow"),
            record(2.2e-4, scatter=0.3, backend="noisy"),
            record(1e-4, case=case(9), backend="torch", **ties),
            record(2e-4, case=case(9), backend="mine", misrounded=2),
            record(3e-4, case=case(9), backend="slow", misrounded=3),
        ]
    )
    page = visit()
    assert starred(page, case()) == ["mine", "noisy"]
    assert starred(page, case(9)) == ["torch", "mine"]


@everywhere
def test_the_scatter_says_what_torch_lacks_and_can_draw_it(publish, visit):
    publish([record(2e-3), record(4e-3, backend="torch"), record(9e-3, case=CAST)])
    page = visit()
    speeds = "box => box.data.flatMap(trace => trace.x).filter(Boolean)"
    assert plotted(page, "div.scatter").evaluate(speeds) == pytest.approx([2, 1])
    expect(page.locator(".left-out")).to_contain_text("Not drawn: 1 case that torch did not run.")
    page.click("text=Draw every case by its time")
    expect(page.locator("div.scatter .scatterlayer .point")).to_have_count(3)
    assert page.locator("div.scatter").evaluate(speeds) == pytest.approx([2e-3, 9e-3, 4e-3])
    expect(page.locator(".left-out")).not_to_contain_text("Not drawn")


@everywhere
def test_a_comparison_opens_with_its_conclusion(publish, visit, screen, tmp_path):
    times = {
        ("contiguous", 1): (1, 2),
        ("contiguous", "all"): (1, 8),
        ("channels_last", 1): (3, 1),
    }
    publish(
        record(seconds * 1e-3, case=case(layout=layout, threads=threads), **more)
        for (layout, threads), pair in times.items()
        for seconds, more in zip(
            pair, ({}, {"backend": "torch", "max_ulp": 20.0, "misrounded": 3}), strict=True
        )
    )
    page = visit()
    assert page.locator(".lead p").all_inner_texts() == [
        "On sum, mine is the fastest, at 1.75× torch.",  # The cube root of 2 · 8 / 3.
        "mine is exact on every case measured. torch misrounds some results.",
    ]
    cells = page.locator(".conclusion td").evaluate_all(
        "cells => cells.map(cell => [cell.dataset.label, cell.textContent])"
    )
    assert dict([" ".join(text.split()) for text in cell] for cell in cells) == {
        "1 thread": "mine 2.00×",
        "all threads": "mine 8.00×",
        "1 thread channels-last": "torch 3.00× mine exact: mine 0.333×",
        "exact": "mine",
        "not exact, with max ULP": "torch 20.0",
    }
    box = page.locator(".conclusion").bounding_box()
    assert box["y"] + box["height"] < SIZES[screen]["height"]
    pages = [path for path in Path("site").rglob("*") if path.is_file()]
    assert [path for path in pages if str(tmp_path) in path.read_text()] == []


@everywhere
def test_a_comparison_and_a_sweep_are_no_history(cli, visit):
    assert cli("compare", *SMALL, "--backend", "numpy", "--json", "compare.json").returncode == 0
    sweep = "sweep", "exp", "--dtype", "e4m3", "--backend", "numpy", "--json", "sweep.json"
    assert cli(*sweep).returncode == 0
    assert cli("report", "compare.json", "sweep.json", "--output", "site").returncode == 0
    page = visit()
    expect(page.locator(".shown")).to_contain_text("2 of 2")
    assert ".json" not in page.inner_text(".backends")
    assert page.locator(".changes").count() == 0
    page.click(".backends tbody a")
    expect(page.locator("#latest h3")).to_have_text("Results")
    expect(page.locator("#history")).to_be_hidden()


def test_a_case_has_time_and_error_on_one_axis_for_every_thread_count_and_layout(site, visit):
    page = visit(case=case(), backend="mine")
    expect(plotted(page, "#history-plot").locator(".legendtext")).to_have_text(
        ["mine, 1 thread", "mine, all threads", "mine, 1 thread, channels-last"]
    )
    traces = page.evaluate("document.getElementById('history-plot').data")
    assert traces[0]["y"] == [1e-3, 2e-3, 2e-3]
    assert (traces[1]["x"], traces[1]["y"], traces[1]["yaxis"]) == ([0, 1, 2], [0.5] * 3, "y2")
    steps = {(t["x"][0], t["yaxis"], t["marker"]["symbol"]) for t in traces if t.get("meta")}
    assert steps == {(1, "y", "triangle-up"), (2, "y2", "triangle-up"), (2, "y", "triangle-down")}
    page.click("#history-values summary")
    rows = page.locator("#history-values tbody tr")
    expect(rows).to_have_count(9)
    assert rows.nth(2).locator("td").all_inner_texts()[1:] == ["100 µs", "3.000", "7"]


def test_users_text_stays_text(site, visit):
    assert "<img" not in Path("site/index.html").read_text()
    page = visit()
    expect(page.locator(".failing li")).to_contain_text(f"error: {SHOWN}")
    expect(
        plotted(page, "div.scatter").locator(".legendtext", has_text="</script><img src=x")
    ).to_have_count(1)
    page.click(".failing a")
    expect(page.locator("#where-note")).to_have_text(f"error: {SHOWN}")
    linked = visit(case="<img src=x onerror=alert(1)>")
    expect(linked.locator("#case-title")).to_contain_text("no results")
    assert [one.locator("img").count() for one in (page, linked)] == [0, 0]


def test_machines_are_never_drawn_together(cli, visit):
    write("a.json", record()), write("b.json", record(9.0), machine=MACHINE | {"cpu": "Slow CPU"})
    cli("report", "a.json", "b.json", "--output", "site")
    page = visit()
    assert "slow<" not in page.content()
    expect(page.locator(".backends td:visible").first).to_contain_text("9.00 s")
    page.select_option("[name=machine]", index=1)
    expect(page.locator(".backends td:visible").first).to_contain_text("1.00 ms")


def test_a_history_is_served_from_a_subfolder_with_each_step_at_its_commit(cli, visit, tmp_path):
    planted = write_history(tmp_path / "results", 60, 24)
    assert cli("report", "results", "--output", "site").returncode == 0
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = visit(f"http://127.0.0.1:{server.server_port}/site/index.html")
        listed = page.locator(".changes li").evaluate_all(
            "items => items.map(i => [i.closest('details').querySelector('code').textContent,"
            " i.dataset.case])"
        )
        page.click(".changes li:visible a")
        expect(page.locator("#history-steps li").first).to_contain_text("Synthetic commit")
        server.shutdown()
    assert len(planted) > 5
    assert set(map(tuple, listed)) == {(name[:8], case_id) for name, case_id, _ in planted}


@pytest.mark.in_turn(seconds=5)
def test_compare_writes_the_same_site(cli, visit):
    assert (
        cli(
            "compare", *SMALL, "--backend", "numpy", "--backend", "torch", "--html", "site"
        ).returncode
        == 0
    )
    page = visit()
    expect(plotted(page, "div.scatter").locator(".scatterlayer .point")).to_have_count(2)
    assert page.locator(".changes").count() == 0


@everywhere
@pytest.mark.parametrize(
    ("op", "wrong", "place", "label"),
    [
        ("exp", "x == -4", "−2^2 to −2^3", "by binade"),
        ("atan2", "x == y[0]", "45° to 46°", "angle"),
    ],
)
@pytest.mark.sampled(4)
def test_a_sweep_is_plotted_and_listed_by_range(cli, visit, tmp_path, op, wrong, place, label):
    (tmp_path / "mine.py").write_text(
        "import lowp_kernels as lk\nfrom lowp_kernels.plugin import Backend\n"
        f"backend = Backend('mine')\n@backend.kernel({op!r}, dtypes=['e4m3'])\n"
        f"def kernel(x, *y):\n    out = lk.{op}(x, *y)\n"
        f"    out.view('u1')[({wrong}) & ((x > 0) | (not y))] += 3\n    return out\n"
    )
    flags = "--dtype", "e4m3", "--backend", "mine.py", "--backend", "numpy", "--html", "site"
    assert cli("sweep", op, *flags).returncode == 0
    page = visit()
    page.locator(".backends tbody a").click()
    expect(plotted(page, "#sweep-plot").locator(".xtitle")).to_contain_text(label)
    expect(page.locator("#worst")).to_contain_text("worst input")
    traces = page.evaluate("document.getElementById('sweep-plot').data")
    assert [trace["name"] for trace in traces] == ["mine", "mine", "numpy", "numpy"]
    assert place in max(zip(traces[0]["y"], traces[0]["hovertext"], strict=True))[1]
    assert max(traces[2]["y"]) <= 0.5
    expect(page.locator("#sweep-worst tbody th")).to_have_text([re.compile(re.escape(place))])
    page.click("#sweep-ranges summary")
    expect(page.locator("#sweep-ranges tbody tr")).to_have_count(len(traces[0]["y"]))
