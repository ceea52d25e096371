"""What a published site leaves out: the paths of the machine, and the values of the user's data."""

import json
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest

import lowp_kernels as lk
from lowp_kernels.report.privacy import publishable
from tests.results import NASTY, case, record, write

HOME = "/home/alice/secret project"
KERNEL = """
from lowp_kernels.plugin import Backend
backend = Backend("mine", description=f"loaded from {__file__}")
@backend.kernel("sum", dtypes=["float32"])
def total(x, axis):
    return 2 * x.sum(axis)
@backend.kernel("mean", dtypes=["float32"])
def mean(x, axis):
    raise ValueError(f"cannot take {x.flat[0]} in {__file__}")
"""


def published(*places):
    """All that the files hold, but plotly's library, which is the same in every site."""
    files = [x for place in map(Path, places) for x in (place, *place.rglob("*")) if x.is_file()]
    return "".join(x.read_text() for x in files if x.name != "lowp-plotly.js")


def on_file(path):
    return case().replace("normal", f"file:{quote(path, safe=':')}")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/home/alice/k.py", line 3, in f', 'File ".../k.py", line 3, in f'),
        ("/Users/Alice van Dam/k.py, line 3: no", ".../k.py, line 3: no"),
        ("cannot copy /a/b.so to /c/d.so: full", "cannot copy .../b.so to .../d.so: full"),
        ("cc -I/opt/x/include -o /out.so", "cc -I.../include -o .../out.so"),
        ("PATH=/opt/a/bin:/opt/b/sbin", "PATH=.../bin:.../sbin"),
        (r"C:\Users\alice\k.py or 'D:\\a\\b.py'", ".../k.py or '.../b.py'"),
        ("see file:///home/alice/log.txt", "see .../log.txt"),
        (r"b'one\n/home/alice/two'", r"b'one\n.../two'"),
        ("../../home/alice/k.py", ".../k.py"),
        ("test_a.py::test_b[/data/alice/x.npy]", "test_a.py::test_b[.../x.npy]"),
        ("existing-py_home_alice_.venv_bin_python", "existing-py .../python"),
        (on_file("/home/alice/w.npz:a/b"), on_file(".../w.npz:a/b")),
    ],
)
def test_a_path_is_cut_to_its_end(text, expected):
    assert publishable(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *(NASTY, "src/k.py, ./k.py and ../k.py", "https://example.invalid/a/b", "1/2, a / b, x /2"),
        *(case(), "cast/int64/[]/dtype=bfloat16/normal/contiguous/threads=1"),
        *(on_file("../data/w.npy"), on_file("w.npz:/layer/0"), on_file("w.npz:q-A")),
    ],
)
def test_other_text_stays(text):
    assert publishable(text) == text


def test_paths_with_one_end_stay_apart_and_none_shows_whole():
    assert publishable(["/x/old/w.npy", "/x/new/w.npy"]) == [".../old/w.npy", ".../new/w.npy"]
    cut = publishable(["/home/alice/w.npy", "/mnt/alice/w.npy", "/alice/w.npy", "/w.npy"])
    assert (len(set(cut)), "alice" in "".join(cut)) == (4, False)


def test_no_file_of_a_site_has_an_absolute_path(cli, tmp_path):
    text = f"{HOME}/k.py, line 3: no {HOME}/lib/k.so"
    Path("runs").mkdir()
    records = [
        record(backend="broken", status="error", reason=text),
        record(backend="absent", status="unavailable", reason=text),
        record(check={"status": "failed", "reason": text}, review={"notes": [text]}),
        record(case=on_file(f"{HOME}/a/w.npy")),
        record(case=on_file(f"{HOME}/b/w.npy")),
        record(case=f"test_a.py::test_b[{HOME}/w.npy]", backend="test"),
    ]
    for name in "12":
        write(f"runs/{name}.json", *records, backends={"mine": text}, problems=[text])
    check = {"task": f"{HOME}/task.py", "solution": f"{HOME}/solution.py", "fault": text}
    check |= {"traceback": f'File "{HOME}/k.py"', "notes": [text], "reproduction": text}
    module = {"module": "", "own_error": 0.1, "total_error": 0.1, "type": "Net"}
    line = {"site": f"{HOME}/test_a.py:7", "calls": 1}
    figures = {"max_ulp": 1, "sensitivity": None, "passes_zeros": True, "same_array": False}
    reports = {
        "checks": {"dtype": "float32", "set": {"data": f"{HOME}/w.npy"}, "checks": [check]},
        "audit": {"audit": [module | {"is_leaf": True, "calls": 1}], "notes": [text]},
        "tolerances": {
            "comparisons": [line | figures],
            "not_examined": [line | {"reason": text}],
            "tests_without_comparison": [f"{HOME}/test_a.py::test_c"],
        },
    }
    for name, fields in reports.items():
        Path(f"runs/{name}.json").write_text(json.dumps({"format": 1} | fields))

    outputs = "--output", "site", "--csv", "all.csv", "--github-benchmark", "action.json"
    result = cli("report", tmp_path / "runs", *outputs, "--data-values")
    assert result.returncode == 0, result.stderr
    everything = published("site", "all.csv", "action.json")
    assert [x for x in ("alice", "secret", tmp_path.parent.name) if x in everything] == []
    ends = "k.py, line 3", "%2Fw.npy", "solution.py", "test_a.py:7", "2.json"
    assert [x for x in ends if x not in published("site")] == []
    assert pd.read_csv("all.csv")["case"].nunique() == 4


def test_the_values_of_a_data_file_are_published_only_if_asked(cli, tmp_path):
    Path("mine.py").write_text(KERNEL)
    np.save("w.npy", np.full((2, 3), 4321.125, np.float32))
    flags = "--op", "sum", "--op", "mean", "--set", "axis=0", "--threads", "1"
    inputs = "--input", tmp_path / "w.npy", "--backend", tmp_path / "mine.py"
    result = cli("compare", *flags, *inputs, "--json", "run.json", "--html", "compared")
    assert sorted(set(lk.load_results("run.json")["status"])) == ["error", "ok"], result
    values = "4321.125", "8642.25", "17284.5"  # An input, the exact sum, and the kernel's.

    assert cli("report", "run.json", "--output", "site", "--csv", "all.csv").returncode == 0
    everything = published("compared", "site", "all.csv")
    assert [x for x in (*values, tmp_path.parent.name) if x in everything] == []
    assert all(x in published("site") for x in ("cannot take", "ULP from exact", "--data-values"))

    assert cli("report", "run.json", "--output", "site", "--data-values").returncode == 0
    assert [x for x in (*values, tmp_path.parent.name) if x in published("site")] == [*values]


def test_the_values_of_a_check_are_published_only_if_asked(cli):
    worst = {"name": "result", "fault": "tail", "worst_index": [3], "got": 4321.125, "exact": 1.5}
    raised = {"fault": "it raised on 8642.25 at row 7", "traceback": "in forward"}
    checks = [{"solution": "a.py", "results": {"result": worst}}, {"solution": "b.py"} | raised]
    document = {"format": 1, "dtype": "float32", "set": {}, "checks": checks}
    Path("checks.json").write_text(json.dumps(document))
    for flags, is_shown in (((), False), (("--data-values",), True)):
        assert cli("report", "checks.json", "--output", "site", *flags).returncode == 0
        page = published("site")
        assert [x in page for x in ("4321.125", "8642.25", "row 7")] == [is_shown, is_shown, True]
