"""`make synthetic`: invent a long history of results, and time `lowp report` and its site on it."""

import argparse
import hashlib
import math
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any

# asv imports every file here, beside any commit's package and with no torch. So the functions
# import what they need when they run.
_ENVIRONMENT = SimpleNamespace(name="synthetic", python="3.11", requirements={}, env_vars={})
_MACHINE = {"machine": "synthetic", "cpu": "invented figures", "arch": "none", "num_cpu": "8"}
_CONDITIONS = ("contiguous/threads=1", "contiguous/threads=all", "channels_last/threads=1")


def _template() -> Any:
    """Measure one real record, so that the invented files are as large as real ones."""
    from lowp_kernels.measure.suite import Benchmark

    return Benchmark(f"sum/float32/2x3x9x9/axis=2,3/normal/{_CONDITIONS[0]}", "numpy").measure()


def _cases(count: int) -> Iterator[str]:
    work = product(
        range(8, 8 + count), ("sum", "mean", "norm"), ("bfloat16", "float16"), _CONDITIONS
    )
    for _, (size, op, dtype, conditions) in zip(range(count), work, strict=False):
        yield f"{op}/{dtype}/{size}x64x32x32/axis=2,3/normal/{conditions}"


def write_history(
    folder: Path, commits: int, cases: int, backends: int = 1
) -> set[tuple[str, str, str]]:
    """Store the history, and return its planted steps as (commit, case, speed or error)."""
    from lowp_kernels.cases.label import read_label
    from lowp_kernels.records.record import Commit, Run
    from lowp_kernels.records.store_writer import StoreWriter

    chance, template, store = random.Random(0), _template(), StoreWriter(folder, print)
    records = [
        replace(template, case=read_label(case), backend=f"invented-{number + 1}")
        for case in _cases(cases)
        for number in range(backends)
    ]
    levels = [chance.uniform(1e-4, 1e-3) for _ in records]
    planted = set()
    for number in range(commits):
        name = hashlib.sha1(str(number).encode()).hexdigest()
        for index, record in enumerate(records):
            if number and chance.random() < 0.5 / commits:
                levels[index] *= chance.choice((1.4, 1 / 1.4))
                planted.add((name, record.case.id, "speed"))
            if number and chance.random() < 0.1 / commits:
                record.error = replace(record.error, max_ulp=record.error.max_ulp + 0.25)
                planted.add((name, record.case.id, "error"))
            seconds = levels[index] * math.exp(chance.gauss(0, 0.02))
            record.samples = [round(seconds * chance.uniform(0.97, 1.03), 10) for _ in range(12)]
            record.control = 0.0002011, 0.0002034
        commit = Commit(name, 1_700_000_000 + 86_400 * number, f"Synthetic commit {number}")
        run = Run({}, {}, "", records, complete=True)
        with store.editing(_MACHINE, _ENVIRONMENT, commit) as stored:
            stored.overwrite(run)
    return planted


def open_page(page: Path) -> tuple[float, float, set[tuple[str, str, str]]]:
    """Return the seconds until the summary is drawn, those that Plots takes, and the steps."""
    import shutil

    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        begin = time.monotonic()
        tab.goto(page.resolve().as_uri())
        tab.wait_for_selector(".picture .row .track")
        tab.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        loaded = time.monotonic() - begin
        tab.click("[data-tab=plots]")
        tab.wait_for_selector(".scatterlayer .point")
        drawn = time.monotonic() - begin - loaded
        listed = tab.eval_on_selector_all(
            ".changes li",
            """items => items.flatMap(item => item.children[0].textContent.split("; ").map(text => [
                item.closest("details").querySelector("code").textContent,
                item.dataset.case,
                text.includes("ULP") ? "error" : "speed"]))""",
        )
    return loaded, drawn, {(commit, case, topic) for commit, case, topic in listed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=1000)
    parser.add_argument("--cases", type=int, default=500)
    parser.add_argument("--backends", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="A new folder for the results and the site.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        sizes = arguments.commits, arguments.cases, arguments.backends
        steps = write_history(folder / "results", *sizes)
        command = [sys.executable, "-m", "lowp_kernels", "report", "results", "--output", "site"]
        begin = time.monotonic()
        subprocess.run(command, cwd=folder, check=True)
        seconds = time.monotonic() - begin
        loaded, drawn, listed = open_page(folder / "site/index.html")
    planted = {(name[:8], case, topic) for name, case, topic in steps}
    size, right = "{} commits, {} cases and {} backends".format(*sizes), len(planted & listed)
    print(f"{math.prod(sizes):,} records, of {size}: published in {seconds:.0f} s")
    print(f"the summary opens in {loaded:.2f} s, and Plots in {drawn:.2f} s more")
    print(f"{right} of {len(planted)} steps at their commit, and {len(listed) - right} others")


if __name__ == "__main__":
    main()
