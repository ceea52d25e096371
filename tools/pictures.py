"""Draw the manual's pictures of the site again: `python -m tools.pictures [AUDIT.html]`.

docs/comparison.png shows reports/default.json. docs/report.png shows a step between two commits of
a kernel, which this makes and measures. docs/audit.png shows the page that is named, if one is.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

_ROOT = Path(__file__).resolve().parents[1]
_WIDTH = 1280
_CASE = "rms_norm/float16/256x1000/normal/contiguous/threads=1"
_KERNEL = """\
import numpy as np
from lowp_kernels.plugin import Backend

backend = Backend("mine")

@backend.kernel("rms_norm", dtypes=["float16"])
def rms_norm(x, weight, *, eps):
    wide = x.astype(np.float32)
    scale = np.sqrt((wide * wide).mean(-1, keepdims=True) + (eps or np.finfo(x.dtype).eps))
    out = wide / scale * weight
    {}
    return out.astype(x.dtype)
"""
_COMMITS = {"Add rms_norm": "", "Handle the last block apart": "out[:, 992:] *= 1.01"}
_WHERE = {"asv_machine": {"machine": "example"}, "environment": ""}


def _run(folder: Path, *words: str | Path) -> str:
    return subprocess.run(words, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def _lowp(folder: Path, *words: str | Path) -> None:
    _run(folder, sys.executable, "-m", "lowp_kernels", *words)


def _measure_commits(folder: Path) -> list[Path]:
    """Commit each version of the kernel, and measure it. `lowp run` would take minutes to build."""
    _run(folder, "git", "init", "--quiet")
    author = "-c", "user.name=example", "-c", "user.email=example@example.com"
    paths = []
    for subject, line in _COMMITS.items():
        (folder / "mine.py").write_text(_KERNEL.format(line))
        _run(folder, "git", "add", "mine.py")
        _run(folder, "git", *author, "commit", "--message", subject)
        name, date = _run(folder, "git", "log", "-1", "--format=%H %at").split()
        paths.append(path := folder / f"{name}.json")
        _lowp(folder, "compare", "--case", _CASE, "--backend", "mine.py", "--json", path)
        commit = {"hash": name, "date": int(date), "subject": subject, **_WHERE}
        path.write_text(json.dumps(json.loads(path.read_text()) | {"commit": commit}))
    return paths


def _photograph(page: Page, last: str, name: str) -> None:
    """Save the page from its top down to the element that `last` selects."""
    box = page.locator(last).bounding_box()
    assert box
    page.mouse.move(0, 0)
    width, height = _WIDTH, box["y"] + box["height"] + 2
    path = _ROOT / "docs" / name
    page.screenshot(
        path=path, full_page=True, clip={"x": 0, "y": 0, "width": width, "height": height}
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder = Path(scratch)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": _WIDTH, "height": 800})
        _lowp(folder, "report", _ROOT / "reports/default.json", "--output", "comparison")
        page.goto((folder / "comparison/index.html").as_uri())
        _photograph(page, ".speed-ups details >> nth=19", "comparison.png")
        _lowp(folder, "report", *_measure_commits(folder), "--output", "history")
        page.goto((folder / "history/index.html").as_uri())
        page.click("[data-effect=worse] li a")
        _photograph(page, "#picture .map", "report.png")
        for audit in sys.argv[1:]:
            page.goto(Path(audit).resolve().as_uri())
            page.wait_for_selector("#plot .point")
            _photograph(page, "#plot", "audit.png")


if __name__ == "__main__":
    main()
