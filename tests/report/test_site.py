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
from tests.report.conftest import (
    CAST,
    LAST,
    STATISTICS,
    THREADED,
    everywhere,
    open_tab,
    plotted,
    rows_of,
    shown_cases,
)
from tests.results import MACHINE, NASTY, case, record, write

SHOWN = NASTY.replace("\x1b", "\\x1b")
REASON = "error: " + re.sub(r"\b\d\b|2", "…", SHOWN)
"""A case that is not the catalogue's may hold the user's data, so its numbers are masked."""


def test_changes_come_first_with_their_place(site, visit):
    page = visit()
    headings = page.locator("h2:visible").all_inner_texts()
    assert headings[:4] == ["History, by benchmark or op", "Failing", "▲ Regressed", "▼ Improved"]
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
    expect(page.locator(".lanes .lead")).to_contain_text(
        "in 2 results. 1 of them improved again later."
    )
    marked = page.locator("[data-effect=worse] li", has_text="improved again")
    expect(marked).to_have_text([re.compile(r"max ULP 1.00 → 3.00.*again at 4.json", re.DOTALL)])
    expect(marked).to_have_attribute("data-case", case())


def starred(page, case_id):
    return [kernel for kernel, cells in rows_of(page, case_id).items() if "★" in cells["seconds"]]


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
    page = visit(view="cases")
    assert starred(page, case()) == ["mine", "noisy"]
    assert starred(page, case(9)) == ["torch", "mine"]


def test_the_table_names_the_baseline_of_each_speed_up(publish, visit):
    quantize = case(op="quantize")
    publish(
        [
            *(record(1e-3), record(2e-3, backend="torch"), record(case=CAST)),
            *(record(1e-3, case=quantize), record(3e-3, case=quantize, backend="torchao")),
        ]
    )
    page = visit(view="cases")
    heading = page.locator("th.speedup")
    expect(heading).to_have_text("speed-up")
    assert rows_of(page, case())["mine"]["speedup"] == "2.00× vs torch"
    assert rows_of(page, quantize)["mine"]["speedup"] == "3.00× vs torchao"
    page.select_option("[name=op]", "quantize")
    expect(heading).to_have_text("vs torchao")
    page.select_option("[name=op]", "cast")
    expect(heading).to_be_hidden()


def test_an_inexact_kernel_leads_with_the_best_measure_of_its_error(publish, visit):
    cancels = {"max_ulp": 16568.0, "misrounded": 9}
    whole = STATISTICS | {"max_ratio": 1.02}
    noise = {"largest": 1.85, "rms": 0.58, "bias": 0.01}
    publish(
        [
            record(backend="exact", peak_bytes=3 * 2**19),
            record(backend="sound", **cancels, **whole, **noise, check={"status": "passed"}),
            record(backend="biased", **cancels, **noise, check={"status": "failed"}),
            record(backend="unchecked", **cancels, **whole),
            record(backend="old", **cancels),
            record(backend="nan", **noise, max_ulp="inf", misrounded=1, special_mismatches=1),
        ]
    )
    rows = rows_of(visit(view="cases"), case())
    assert {kernel: cells["error"] for kernel, cells in rows.items()} == {
        "exact": "exact",
        "sound": "1.85 noise",
        "biased": "1.85 noise fails the check",
        "unchecked": "1.02× rounding",
        "old": "16,568 ULP",
        "nan": "wrong NaN or ∞",
    }
    assert (rows["sound"]["ulp"], rows["exact"]["memory"]) == ("16,568", "1.50 MiB")


@everywhere
def test_a_comparison_and_a_sweep_are_no_history(cli, visit):
    assert cli("compare", *SMALL, "--backend", "numpy", "--json", "compare.json").returncode == 0
    sweep = "sweep", "exp", "--dtype", "e4m3", "--backend", "numpy", "--json", "sweep.json"
    assert cli(*sweep).returncode == 0
    assert cli("report", "compare.json", "sweep.json", "--output", "site").returncode == 0
    page = visit(view="cases")
    expect(page.locator("#shown")).to_have_text("2 cases.")
    assert ".json" not in page.inner_text("#cases")
    assert page.locator(".changes").count() == 0
    page.click("#cases tbody a")
    expect(page.locator("#latest h3")).to_have_text("Results")
    expect(page.locator("#history")).to_be_hidden()


@everywhere
def test_a_page_opens_on_the_case_that_was_asked_for(site, visit):
    page = visit(case=THREADED)
    expect(page.locator("#case-title")).to_contain_text("all threads")
    expect(page.locator("#latest tbody tr")).to_have_text([re.compile("^mine500 µs")])
    expect(page.locator("#latest tbody tr")).to_be_in_viewport()
    page.click("#variants a:text('1 thread, channels-last')")
    expect(page.locator("#case-id")).to_have_text(LAST)
    expect(page.locator("#case-title")).to_be_focused()


def test_users_text_stays_text(site, visit):
    assert "<img" not in Path("site/index.html").read_text()
    page = visit()
    expect(page.locator(".failing li")).to_contain_text(REASON)
    open_tab(page, "Plots")
    legend = plotted(page, "#scatter").locator(".legendtext", has_text="</script><img src=x")
    expect(legend).to_have_count(1)
    open_tab(page, "Cases")
    assert NASTY in shown_cases(page)
    open_tab(page, "Summary")
    page.click(".failing a")
    expect(page.locator("#where-note")).to_contain_text(REASON)
    linked = visit(case="<img src=x onerror=alert(1)>")
    expect(linked.locator("#case-title")).to_contain_text("no results")
    assert [one.locator("img").count() for one in (page, linked)] == [0, 0]


def test_machines_are_never_drawn_together(cli, visit):
    write("a.json", record()), write("b.json", record(9.0), machine=MACHINE | {"cpu": "Slow CPU"})
    cli("report", "a.json", "b.json", "--output", "site")
    page = visit(view="cases")
    assert "slow<" not in page.content()
    expect(page.locator("td.seconds")).to_have_text("9.00 s")
    page.select_option("[name=machine]", index=1)
    expect(page.locator("td.seconds")).to_have_text("1.00 ms")


def test_a_view_opens_on_a_machine_that_has_it(cli, visit):
    swept = record(case="exp/float16/65536/every/contiguous/threads=all", samples=[])
    write("a.json", record()), write("b.json", swept, machine=MACHINE | {"name": "two"})
    cli("report", "a.json", "b.json", "--output", "site")
    page = visit(view="sweeps")
    expect(page.locator("[name=machine]")).to_have_value(re.compile("^two"))
    page.select_option("[name=machine]", index=0)
    expect(page.locator("h2:visible")).to_have_text("This machine has no sweeps")
    page.click("#elsewhere a")
    assert shown_cases(page) == [swept["case"]]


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
    page = visit(view="plots")
    expect(plotted(page, "#scatter").locator(".scatterlayer .point")).to_have_count(2)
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
    expect(page.locator("nav a")).to_have_text(["Summary", "Sweeps"])
    page.click(".sweeps a.row")
    page.click("#cases th a")
    expect(plotted(page, "#sweep-plot").locator(".xtitle")).to_contain_text(label)
    expect(page.locator("#worst")).to_contain_text("worst input")
    traces = page.evaluate("document.getElementById('sweep-plot').data")
    assert [trace["name"] for trace in traces] == ["mine", "mine", "numpy", "numpy"]
    assert place in max(zip(traces[0]["y"], traces[0]["hovertext"], strict=True))[1]
    assert max(traces[2]["y"]) <= 0.5
    expect(page.locator("#sweep-worst tbody th")).to_have_text([re.compile(re.escape(place))])
    page.click("#sweep-ranges summary")
    expect(page.locator("#sweep-ranges tbody tr")).to_have_count(len(traces[0]["y"]))
