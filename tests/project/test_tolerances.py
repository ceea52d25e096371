"""`pytest --lowp-tolerances`, on the suite in suite/."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.project.conftest import run

SUITE = Path(__file__).with_name("suite")
LINES = {
    match[1]: f"test_it.py:{number}"
    for number, line in enumerate((SUITE / "comparisons.py").read_text().splitlines(), 1)
    if (match := re.search(r".*  # (.*)", line))
}
"""The site of each line that has a comment, by that comment."""
WITHOUT_TORCH = """\
import sys
import numpy as np

def test_it():
    assert np.allclose(1.0, 1.0, atol=9)
    assert "torch" not in sys.modules
    print("loaded:", "lowp_kernels" in sys.modules)
"""


def run_pytest(folder, *flags):
    return run(sys.executable, "-m", "pytest", "-q", *flags, cwd=folder, check=False)


def examine(folder, *flags):
    shutil.copy(SUITE / "helpers.py", folder)
    shutil.copy(SUITE / "comparisons.py", folder / "test_it.py")
    (folder / "pytest.ini").write_text("[pytest]\nlowp_comparisons = agree misspelt")
    result = run_pytest(folder, "--lowp-tolerances", "--lowp-tolerances-json=out.json", *flags)
    return result.stdout, json.loads((folder / "out.json").read_text())


@pytest.fixture(scope="module")
def examined(tmp_path_factory):
    return examine(tmp_path_factory.mktemp("suite"), "-s")


def named(lines, prefix):
    by_site = {line["site"]: line for line in lines}
    return {name: by_site.get(site) for name, site in LINES.items() if name.startswith(prefix)}


def test_each_line_is_judged_and_no_verdict_changes(examined):
    """The suite's own tests assert that no state, mock or compiled function was disturbed."""
    text, report = examined
    assert re.findall(r"^FAILED \S+::(\w+)", text, re.MULTILINE) == ["test_that_fails"]
    assert "LEAK" not in text
    assert "'misspelt', and no Python function" in text
    assert "No comparison of floats was seen in 1 of 12 tests" in text
    assert report["tests_without_comparison"] == ["test_it.py::test_of_integers"]

    def figures(prefix, *keys):
        lines = named(report["comparisons"], prefix)
        assert [name for name, line in lines.items() if not line] == []
        return {tuple(line[key] for key in keys) for line in lines.values()}

    # With rtol=0.1, a gain must pass 1/9 to fail on the expected side. The next step is 12%.
    assert figures("tenth", "calls", "sensitivity", "blind") == {(1, 0.12, False)}
    assert figures("tenth", "passes_zeros", "passes_wrong_last_row") == {(False, False)}
    blindness = "sensitivity", "passes_zeros", "cannot_fail", "same_array", "blind"
    assert figures("zeros", *blindness) == {(None, True, False, False, True)}
    assert figures("never", *blindness) == {(None, True, True, False, True)}
    assert figures("cosine", *blindness) == {(None, False, False, False, True)}
    assert figures("expects zeros", *blindness) == {(None, True, False, False, False)}
    assert figures("one array", "same_array", "blind") == {(True, True)}
    assert figures("average", "passes_wrong_last_row", "blind") == {(True, False)}
    assert figures("many", "calls", "passes_zeros") == {(2000, True)}
    assert figures("three ulps", "max_ulp") == {(3,)}
    # Three ULPs of bfloat16 at 1 are 2.3%.
    (line,) = named(report["comparisons"], "three ulps").values()
    assert line["suggested"] == {"bfloat16": {"rtol": 0.05, "atol": 0}}
    assert all(named(report["not_examined"], "unexamined").values())
    blind = [line["blind"] for line in report["comparisons"]]
    assert blind == sorted(blind, reverse=True)


@pytest.mark.slow
def test_xdist_gives_the_same_findings(examined, tmp_path):
    def steady(report):
        return report | {"comparisons": [x | {"probed_calls": 0} for x in report["comparisons"]]}

    assert steady(examine(tmp_path, "-n", "2")[1]) == steady(examined[1])


@pytest.mark.parametrize("flags", [[], ["--lowp-tolerances"], ["--lowp-tolerances", "-n", "1"]])
def test_torch_is_not_imported_and_without_the_flag_nothing_is(tmp_path, flags):
    (tmp_path / "test_it.py").write_text(WITHOUT_TORCH)
    result = run_pytest(tmp_path, "-rP", *flags)
    assert (result.returncode, f"loaded: {bool(flags)}" in result.stdout) == (0, True)
    assert bool(re.search(r"test_it.py:5 +zeros pass", result.stdout)) == bool(flags)


@pytest.mark.slow
def test_what_a_test_imports_as_it_runs_is_seen(tmp_path):
    shutil.copy(SUITE / "helpers.py", tmp_path)
    (tmp_path / "test_it.py").write_text(
        "def test_it():\n"
        "    import torch, helpers\n"
        "    assert torch.allclose(torch.ones(2), torch.ones(2), atol=9)\n"
        "    helpers.assert_verbose_allclose(torch.ones(2), torch.ones(2), 9)\n"
    )
    assert "2 lines examined: 2 blind" in run_pytest(tmp_path, "--lowp-tolerances").stdout


def test_a_file_that_cannot_be_written_stops_the_run_at_its_start(tmp_path):
    result = run_pytest(tmp_path, "--lowp-tolerances-json=.")
    assert (result.returncode, "it is a directory" in result.stdout) == (4, True)
