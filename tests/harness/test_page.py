import os
import re
import shutil
import subprocess

import pytest

from tests.harness.conftest import SMALL

NAME = "</script><img src=x>[b]"


@pytest.fixture
def result(compare, plugin):
    odd = plugin("return x.sum(axis) * np.inf", name=NAME, file="odd")
    failing = plugin("raise ValueError('<b>[red]\\x1b[2J')")
    return compare(*SMALL, *odd, *failing, "--backend", "torch", "--html", "page")


def test_users_text_stays_text_and_nothing_is_fetched(result, tmp_path):
    page = (tmp_path / "page/index.html").read_text()
    assert "<img" not in page
    assert "&lt;/script&gt;&lt;img src=x&gt;[b]" in page
    assert "ValueError: &lt;b&gt;[red]" in page
    assert re.findall(r'(?:src|href)="([^"]*)"', page) == ["data:,", "plotly.min.js"]
    assert "<b>[red]\\x1b[2J" in result.stdout


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_plot_is_drawn_from_a_file(result, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    profile, url = f"--user-data-dir={tmp_path}/profile", (tmp_path / "page/index.html").as_uri()
    command = ["chromium", *flags.split(), profile, url]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert page.count('class="point"') == 2
    assert "&lt;/script&gt;&lt;img src=x&gt;[b]</text>" in page
