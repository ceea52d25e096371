"""Real browsers, and a site to open in them."""

import shutil
from pathlib import Path
from urllib.parse import urlencode

import pytest
import torch
from playwright.sync_api import expect, sync_playwright

import lowp_kernels as lk
from lowp_kernels.measure.suite import Benchmark
from lowp_kernels.records.lowp_format import record_as_json
from tests.results import NASTY, case, record, write

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
SIZES = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 360, "height": 700}}
IMAGE = "interpolate/uint8/1x1x8x8/mode=bicubic/size=29,29/checker/contiguous/threads=1"
THREADED, LAST = case(threads="all"), case(layout="channels_last")
CAST = case(op="cast", dtype="bfloat16")
TEST, EXACT_TEST = "tests/test_norm.py::test_rms[64]", "tests/test_cast.py::test_cast[fp16]"
STATISTICS = {"rms_ulp": 1.25, "bias_ulp": -0.75, "rms_ratio": 4, "max_ratio": 6, "elements": 16}
STATISTICS |= dict.fromkeys(("rms_ulp_se", "bias_ulp_se", "rms_ratio_se"), 0.01)
TASK = """\
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x.softmax(-1)
def get_inputs():
    return [torch.randn(32, 64)]
def get_init_inputs():
    return []
"""
SOLUTION = """\
import torch
class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = x.float().softmax(-1)
        y[:, -2:] *= {}
        return y.to(x.dtype)
"""

_ON = {"chromium": pytest.mark.sampled(2), "firefox": pytest.mark.slow}
everywhere = pytest.mark.parametrize(
    ("engine", "screen"),
    [
        pytest.param(engine, screen, marks=_ON[engine])
        for engine in ("chromium", "firefox")
        for screen in SIZES
    ],
)


@pytest.fixture
def engine():
    return "chromium"


@pytest.fixture
def screen():
    return "desktop"


@pytest.fixture(scope="module")
def launch():
    browsers = {}

    def browser(engine):
        if not (path := shutil.which(engine) or shutil.which(f"{engine}-browser")):
            pytest.skip(f"{engine} is not on PATH")
        # This channel drives a stock Firefox, where the default needs Playwright's own build.
        options = {"args": QUIET} if engine == "chromium" else {"channel": "moz-firefox"}
        if engine not in browsers:
            browsers[engine] = playwright[engine].launch(executable_path=path, **options)
        return browsers[engine]

    with sync_playwright() as playwright:
        yield browser
        for one in browsers.values():
            one.close()


@pytest.fixture
def visit(launch, engine, screen, tmp_path):
    """Opens site/index.html. Any script error, dialog or request to elsewhere fails the test."""
    browser, troubles, pages = launch(engine), [], []

    def open_page(address=None, context=(), size=screen, **state):
        address = address or (tmp_path / "site/index.html").as_uri()
        page = browser.new_page(viewport=SIZES[size], **dict(context))
        own = address.removesuffix("index.html"), "data:"
        for event in ("pageerror", "dialog"):
            page.on(event, lambda trouble: troubles.append(trouble))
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
def publish(cli):
    """Takes the records of each run, oldest first."""

    def report(*runs):
        files = [write(f"{number}.json", *run) for number, run in enumerate(runs, 1)]
        result = cli("report", *(Path(name).resolve() for name in files), "--output", "site")
        assert result.returncode == 0, result.stderr

    return report


@pytest.fixture
def site(publish):
    """Three runs. `mine` slows down in the second, and in the third trades error for speed."""
    image = record_as_json(Benchmark(IMAGE, "torch").measure()) | {"samples": [1e-5] * 12}

    def run(number):
        worse = {"max_ulp": 3.0, "misrounded": 7} if number == 3 else {}
        return [
            record(1e-3 if number == 1 else 2e-3),
            record(5e-4, case=THREADED),
            record(1e-3 if number < 3 else 1e-4, case=LAST, **worse),
            record(9e-3, case=CAST),
            record(4e-3, backend="torch", max_ulp=20.0, misrounded=3),
            record(1e-4, backend=NASTY, max_ulp="inf", special_mismatches=1),
            record(case=NASTY, status="error", reason=NASTY),
            image,
        ]

    publish(run(1), run(2), run(3))


@pytest.fixture
def wide_site(publish):
    """One run of ten backends on forty cases, which fits no screen."""
    names = ["torch", *(f"backend-{letter}" for letter in "abcdefghi")]
    publish(
        record(1e-3 * rows * (1 + rank), case=case(rows), backend=name)
        for rows in range(1, 41)
        for rank, name in enumerate(names)
    )


@pytest.fixture
def site_of_tests(publish):
    """Four runs of pytest tests alone. One is worse from the third, and one takes more memory."""

    def run(number):
        test = {"backend": "test", "peak_bytes": 4096}
        noisy = {"max_ulp": 16568.0, "misrounded": 9, "largest": 1.85, "rms": 0.58, "bias": 0.01}
        before = {"max_ulp": 100.0} if number < 3 else {}
        return [
            record(1e-3 if number < 3 else 3e-3, case=TEST, **test, **noisy | before),
            record(5e-4, case=f"{TEST}/channels_last/threads=all", **test, **noisy),
            record(2e-5, case=EXACT_TEST, **test | {"peak_bytes": 2**20 if number < 4 else 2**23}),
        ]

    publish(*map(run, (1, 2, 3, 4)))


@pytest.fixture
def checks_and_audit(cli):
    Path("task.py").write_text(TASK)
    Path("solutions").mkdir()
    for name, factor in (("right", 1), ("edge", 2)):
        Path(f"solutions/{name}.py").write_text(SOLUTION.format(factor))
    flags = "--dtype", "bf16", "--json", "checks.json"
    assert cli("check", "task.py", Path("solutions").resolve(), *flags).returncode == 1
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU()).bfloat16()
    lk.audit(model, torch.randn(8, 64).bfloat16(), json="audit.json")


def plotted(page, selector):
    """A plot is drawn once it is in sight."""
    page.locator(selector).evaluate("box => box.scrollIntoView()")
    expect(page.locator(f"{selector} .main-svg").first).to_be_visible()
    return page.locator(selector)


def shown_cases(page):
    return page.locator("#cases tbody:visible").evaluate_all("all => all.map(x => x.dataset.place)")


def rows_of(page, case_id):
    """A case's rows in the table, as their cells' texts by kernel and column."""
    return page.locator(f"#cases tbody[data-place='{case_id}'] tr").evaluate_all(
        """rows => Object.fromEntries(rows.map(row => [row.dataset.kernel, Object.fromEntries(
            [...row.querySelectorAll("td")].map(cell => [
                cell.className,
                [...cell.childNodes].map(x => x.textContent.trim()).join(" ").trim()]))]))"""
    )


def words(locator):
    return [" ".join(text.split()) for text in locator.all_text_contents()]


def open_tab(page, name):
    page.click(f"nav >> text={name}")
    expect(page.locator("nav [aria-current]")).to_have_text(name)
