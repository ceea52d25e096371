"""The site, in a real browser."""

import functools
import http.server
import re
import shutil
import threading
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.synthetic import write_history
from lowp_kernels.measure.suite import Benchmark
from tests.harness.conftest import SMALL
from tests.results import MACHINE, NASTY, case, record, write

SHOWN = NASTY.replace("\x1b", "\\x1b")
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
IMAGE = "interpolate/uint8/1x1x8x8/mode=bicubic/size=29,29/checker/contiguous/threads=1"
THREADED, LAST = case(threads="all"), case(layout="channels_last")
CAST = case(op="cast", dtype="bfloat16")


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens site/index.html. Any script error, dialog or request to elsewhere fails the test."""
    troubles, pages = [], []

    def open_page(address=None, context=(), **state):
        address = address or (tmp_path / "site/index.html").as_uri()
        page = browser.new_page(**dict(context))
        own = address.removesuffix("index.html"), "data:"
        page.on("pageerror", troubles.append)
        page.on("dialog", troubles.append)
        page.on("request", lambda r: r.url.startswith(own) or troubles.append(r.url))
        page.goto(f"{address}#{urlencode(state)}")
        pages.append(page)
        return page

    expect.set_options(timeout=30_000)
    yield open_page
    for page in pages:
        page.close()
    assert troubles == []


@pytest.fixture
def site(cli):
    """Three runs. `mine` slows down in the second, and in the third trades error for speed."""
    image = Benchmark(IMAGE, "torch").figures() | {"samples": [1e-5] * 12}
    for number in (1, 2, 3):
        worse = {"max_ulp": 3.0, "misrounded": 7} if number == 3 else {}
        write(
            f"{number}.json",
            record(1e-3 if number == 1 else 2e-3),
            record(5e-4, case=THREADED),
            record(1e-3 if number < 3 else 1e-4, case=LAST, **worse),
            record(9e-3, case=CAST),
            record(4e-3, backend="torch", max_ulp=20.0, misrounded=3),
            record(1e-4, backend=NASTY, max_ulp="inf", special_mismatches=1),
            record(case=NASTY, status="error", reason=NASTY),
            image,
        )
    assert cli("report", "1.json", "2.json", "3.json", "--output", "site").returncode == 0


def plotted(page, selector):
    """A plot is drawn once it is in sight."""
    page.locator(selector).scroll_into_view_if_needed()
    return page.locator(selector)


def shown_cases(page):
    return page.locator(".backends tbody tr:visible").evaluate_all(
        "rows => rows.map(r => r.dataset.case)"
    )


def test_changes_come_first_with_their_place(site, visit):
    page = visit()
    headings = page.locator("h2:visible").all_inner_texts()
    assert headings[:3] == ["Failing", "▲ Regressed", "▼ Improved"]
    newest, older = page.locator("[data-effect=worse] details").all_inner_texts()
    assert ("3.json" in newest, "max ULP 0.5 → 3; misrounded 0 → 7" in newest) == (True, True)
    assert ("2.json" in older, "2.00× as slow" in older) == (True, True)
    expect(page.locator("[data-effect=better] li")).to_contain_text("10.00× as fast")


def test_filters_and_order_live_in_the_address_and_survive_links(site, visit):
    page = visit()
    page.select_option("[name=op]", "sum")
    expect(page.locator(".shown")).to_contain_text("3 of 6")
    page.click("[data-sort='seconds mine']")
    expect(page.locator("[aria-sort=ascending]")).to_be_visible()
    assert shown_cases(page) == [LAST, THREADED, case()]
    page.click("[data-sort='seconds mine']")
    expect(page.locator("[aria-sort=descending]")).to_be_visible()
    page.select_option("[name=layout]", "contiguous")
    expect(page.locator("[data-effect=better] .none")).to_be_visible()
    assert shown_cases(page) == [case(), THREADED]

    page.click(".backends tbody tr:visible a")
    expect(page.locator("#case-id")).to_have_text(case())
    shared = visit(**dict(parse_qsl(urlsplit(page.url).fragment)))
    shared.click("text=← All cases")
    expect(shared.locator(".shown")).to_contain_text("2 of 6")
    assert shown_cases(shared) == [case(), THREADED]
    assert shown_cases(visit(dtype="bfloat16")) == [CAST]
    assert shown_cases(visit(threads="all")) == [THREADED]
    assert shown_cases(visit(backend="torch", text="BICUBIC uint8")) == [IMAGE]


def test_the_pareto_front_leaves_out_a_kernel_that_is_beaten_on_both(site, visit):
    page = visit(op="sum", threads="1", layout="contiguous")
    front = page.locator("tr:visible td[data-front]").evaluate_all(
        "c => c.map(x => x.dataset.kernel)"
    )
    assert sorted(front) == sorted(["mine", NASTY])
    expect(plotted(page, ".scatter").locator(".scatterlayer .point")).to_have_count(3)
    assert page.evaluate("document.querySelector('.scatter').data[0].x") == pytest.approx([2, 40])


def test_a_case_has_time_and_error_on_one_axis_for_every_thread_count_and_layout(site, visit):
    page = visit(case=case(), backend="mine")
    expect(page.locator("#history-plot .legendtext")).to_have_text(
        ["mine, 1 thread", "mine, all threads", "mine, 1 thread, channels-last"]
    )
    traces = page.evaluate("document.getElementById('history-plot').data")
    assert traces[0]["y"] == [1e-3, 2e-3, 2e-3]
    assert (traces[1]["x"], traces[1]["y"], traces[1]["yaxis"]) == ([0, 1, 2], [0.5] * 3, "y2")
    steps = {(t["x"][0], t["yaxis"], t["marker"]["symbol"]) for t in traces if t.get("meta")}
    assert steps == {(1, "y", "triangle-up"), (2, "y2", "triangle-up"), (2, "y", "triangle-down")}


def test_the_page_and_the_terminal_show_the_same_worst_element(site, visit, cli):
    page = visit(case=IMAGE)
    expect(plotted(page, "#map").locator("image")).to_have_count(1)
    expect(page.locator("#histogram .point").first).to_be_visible()
    printed = cli("explain", IMAGE, "--backend", "torch").stdout
    facts = page.locator("#worst dd").all_inner_texts()
    assert len(facts) == 5
    rows = map("{} {}".format, page.locator("#worst dt").all_text_contents(), facts)
    assert set(rows) <= {" ".join(line.split()) for line in printed.splitlines()}
    assert page.inner_text("#snippet").splitlines()[-3:] == printed.strip().splitlines()[-3:]


def test_users_text_stays_text(site, visit):
    assert "<img" not in Path("site/index.html").read_text()
    page = visit()
    expect(page.locator(".failing li")).to_contain_text(f"error: {SHOWN}")
    expect(
        plotted(page, ".scatter").locator(".legendtext", has_text="</script><img src=x")
    ).to_have_count(1)
    page.click(".failing a")
    expect(page.locator("#where-note")).to_have_text(f"error: {SHOWN}")
    linked = visit(case="<img src=x onerror=alert(1)>")
    expect(linked.locator("#case-title")).to_contain_text("no results")
    assert [one.locator("img").count() for one in (page, linked)] == [0, 0]


def luminance(colour):
    parts = [int(part) / 255 for part in colour[4:-1].split(",")]
    linear = [x / 12.92 if x <= 0.04045 else ((x + 0.055) / 1.055) ** 2.4 for x in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.sampled(2)
def test_it_reads_on_a_phone_in_light_and_dark(site, visit, scheme):
    phone = {"viewport": {"width": 360, "height": 700}, "color_scheme": scheme}
    for state, plot in (({}, ".scatter"), ({"case": IMAGE}, "#histogram")):
        page = visit(context=phone, **state)
        expect(plotted(page, plot).locator(".main-svg").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    paper = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (paper < 0.1) == (scheme == "dark")
    for selector in ("body", ".faint", ".worse", ".better"):
        ink = luminance(page.eval_on_selector(selector, "e => getComputedStyle(e).color"))
        assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= 4.5  # WCAG's level AA.


def test_machines_are_never_drawn_together(cli, visit):
    write("a.json", record()), write("b.json", record(9.0), machine=MACHINE | {"cpu": "Slow CPU"})
    cli("report", "a.json", "b.json", "--output", "site")
    page = visit()
    assert "slow<" not in page.content()
    expect(page.locator("td:visible").first).to_contain_text("9.00 s")
    page.select_option("[name=machine]", index=1)
    expect(page.locator("td:visible").first).to_contain_text("1.00 ms")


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


def test_compare_writes_the_same_site(cli, visit):
    assert (
        cli(
            "compare", *SMALL, "--backend", "numpy", "--backend", "torch", "--html", "site"
        ).returncode
        == 0
    )
    page = visit()
    expect(page.locator(".scatter .scatterlayer .point")).to_have_count(2)
    assert page.locator(".changes").count() == 0


@pytest.mark.parametrize(
    ("op", "wrong", "place", "label"),
    [
        ("exp", "x == -4", "−2^2 to −2^3", "by binade"),
        ("atan2", "x == y[0]", "45° to 46°", "angle"),
    ],
)
def test_a_sweep_is_plotted_against_its_input(cli, visit, tmp_path, op, wrong, place, label):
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
    expect(page.locator("#sweep-plot .xtitle")).to_contain_text(label)
    expect(page.locator("#worst")).to_contain_text("worst input")
    traces = page.evaluate("document.getElementById('sweep-plot').data")
    assert [trace["name"] for trace in traces] == ["mine", "mine", "numpy", "numpy"]
    assert place in max(zip(traces[0]["y"], traces[0]["hovertext"], strict=True))[1]
    assert max(traces[2]["y"]) <= 0.5


def test_a_case_shows_the_figures_of_each_result(cli, visit):
    each = {"y": record(max_ulp=0.25), NASTY: record(max_ulp=3.0, misrounded=7)}
    write("run.json", record(max_ulp=3.0, misrounded=7, results=each))
    assert cli("report", "run.json", "--output", "site").returncode == 0
    page = visit(case=case())
    rows = [r"^result y0\.2500$", r"^result =</script>.*3\.0007$"]
    expect(page.locator("#latest .result")).to_have_text(list(map(re.compile, rows)))
