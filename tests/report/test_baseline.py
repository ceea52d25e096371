"""What speed-ups are over, how that is labelled, and the Markdown of a run."""

import io
import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from lowp_kernels.records.lowp_format import record_from_json, run_from_json
from lowp_kernels.report.conclusion import Conclusion
from lowp_kernels.report.rows import Row
from lowp_kernels.report.run_markdown import run_as_markdown
from lowp_kernels.report.summary import print_records
from tests.harness.conftest import SMALL
from tests.report.test_conclusion import race
from tests.results import MACHINE, NASTY, case, record


def printed(records, baseline=None):
    console = Console(file=io.StringIO(), width=100)
    print_records(console, list(map(record_from_json, records)), baseline=baseline)
    return re.sub(" +", " ", console.file.getvalue())


def markdown(records, **head):
    document = {"format": 1, "machine": MACHINE, "records": records} | head
    return run_as_markdown(run_from_json(document))


def two_cases(op="sum", **milliseconds):
    return race(op, 8, **milliseconds) + race(op, 9, **milliseconds)


@pytest.mark.parametrize("show", [printed, markdown])
def test_a_ratio_is_labelled_with_what_it_is_over(show):
    text = show(two_cases("quantize", mine=1, torchao=3)).replace("`", "")
    assert (text.count("vs torchao"), "3.00×" in text) == (2, True)
    assert not re.search(r"torch\b", text)

    on_gpu = [x | {"gpu": "A GPU"} for x in two_cases(mine=1, **{"torch-cuda": 5})]
    assert show(on_gpu).replace("`", "").count("vs torch-cuda") == 2

    both = show(two_cases("quantize", mine=1, torchao=3) + two_cases(mine=1, torch=2))
    for label in ("vs torchao ", "vs torch ", "3.00× torchao ", "2.00× torch "):
        assert label in both.replace("`", "")


def test_a_case_on_two_devices_names_the_baseline_of_each_ratio():
    on_gpu = [x | {"gpu": "A GPU"} for x in race(ours=1, **{"torch-cuda": 5})]
    text = printed(race(mine=10, torch=20) + on_gpu)
    assert re.search(r"mine .* 2\.00× torch .*ours .* 5\.00× torch-cuda ", text, re.DOTALL)


def test_the_wide_summary_names_each_baseline():
    records = [x for n in range(11) for x in race(f"op{n}", mine=1, torch=2)]
    text = " ".join(printed(records + race("quantize", mine=1, torchao=3)).split())
    assert "the mean speed-up over torch, " in text
    assert "It is over torchao for mine and torchao on quantize." in text


@pytest.mark.parametrize("show", [printed, markdown])
@pytest.mark.parametrize("backends", [{"a": 1, "b": 2}, {"torch": 1}])
@pytest.mark.parametrize("ops", [1, 21])
def test_with_no_baseline_there_is_no_column_and_no_footnote(show, backends, ops):
    text = show([x for n in range(ops) for x in two_cases(f"op{n}", **backends)])
    assert not re.search(r"vs |speed-up|slowest|1\.00×", text)


def test_a_named_baseline_takes_the_place_of_torch():
    records = two_cases(mine=1, old=4, torch=2)
    text = printed(records, "old")
    assert ("sum mine 2 4.00× 4.00×" in text, "sum torch 2 2.00× 2.00×" in text) == (True, True)
    assert ("vs old" in text, "vs torch" in text, "at 4.00× old." in text) == (True, False, True)
    assert "vs `old`" in markdown(records, baseline="old")


def test_a_backends_default_kernel_is_the_baseline_unless_a_class_is_named():
    records = [
        record(2e-3, backend="cpp", accuracy="fast", is_default=False),
        record(6e-3, backend="cpp", accuracy="exact"),
        record(1e-3),
    ]
    assert re.search(r"vs cpp .*mine .* 6\.00×", printed(records, "cpp"), re.DOTALL)
    assert re.search(r"vs cpp:fast .*mine .* 2\.00×", printed(records, "cpp:fast"), re.DOTALL)


@pytest.mark.parametrize(
    ("cases", "note"),
    [
        ([case(), case(9)], ""),
        ([case().replace("normal", "file:x.npy")], ""),
        ([case(), case().replace("normal", "wide")], "Max ULP covers hard inputs too."),
        ([case().replace("axis=0", "y.input=wide")], "Max ULP covers hard inputs too."),
        (
            [case(op="mean"), case().replace("normal", "wide")],
            "Max ULP covers hard inputs too for sum.",
        ),
    ],
)
def test_hard_inputs_are_claimed_only_where_they_were_measured(cases, note):
    conclusion = Conclusion(Row(record_from_json(record(case=x)), None) for x in cases)
    assert (conclusion.error_note, conclusion.has_hard_inputs) == (note, note.endswith("too."))


def test_a_users_text_stays_text_in_markdown():
    failing = record(case=case(7), backend=NASTY, status="error", reason=NASTY)
    records = two_cases(mine=1, **{NASTY: 2}) + two_cases("quantize", torchao=1, other=2)
    text = markdown([*records, failing], baseline=NASTY, problems=[NASTY])
    html = MarkdownIt().enable("table").render(text)
    outside_code = re.sub("<code>.*?</code>", "", html)
    assert (html.count("onerror") > 6, re.findall("onerror|@team|#1", outside_code)) == (True, [])
    rows = re.findall("<tr>.*?</tr>", html.partition("</table>")[0], re.DOTALL)
    assert all(re.search(r">(0\.500|max ULP)</t", row) for row in rows)


def test_markdown_leads_with_what_failed_and_fits_in_a_comment():
    broken = record(case=case(999), promise={"exact": True}, misrounded=7)
    records = [x for rows in range(900) for x in race(rows=rows, mine=1, torch=2)]
    text = markdown([*records, broken], complete=False)
    assert re.search(r"Not complete.*\n.*Failed.*999x4x4.*7 misrounded", text[:1000])
    assert (len(text) < 65536, "does not fit here" in text) == (True, True)


def test_the_command_adds_the_baseline_and_writes_its_files(cli):
    flags = "--markdown", "a.md", "--json", "a.json", "--github-benchmark", "b.json"
    result = cli("compare", *SMALL, "--backend", "cpp", "--baseline", "NumPy", *flags)
    run = json.loads(Path("a.json").read_text())
    cpp, numpy = run["records"]
    ratio = re.search(r"`cpp` \|[^|]*\|[^|]*\| ([\d.,]+)× ", Path("a.md").read_text())[1]
    assert float(ratio.replace(",", "")) == pytest.approx(numpy["seconds"] / cpp["seconds"], 0.01)
    assert (result.returncode, run["baseline"], "vs numpy" in result.stdout) == (0, "numpy", True)
    assert cpp["peak_bytes"] in [x["value"] for x in json.loads(Path("b.json").read_text())]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--baseline", "nunpy"], "unknown baseline 'nunpy'"),
        (["--baseline", "numpy-native:fast"], "'numpy-native' has no fast kernel"),
        (["--baseline", "./broken.py"], "unavailable as the baseline"),
        (["--markdown", "broken.py"], "looks like one of yours"),
        (["--markdown", "out", "--json", "out"], "another use for it"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_measured(cli, flags, message):
    Path("broken.py").write_text("1 / 0")
    result = cli("compare", *SMALL, "--backend", "numpy", *flags)
    assert (result.returncode, result.stdout, message in result.stderr) == (2, "", True)
    assert Path("broken.py").read_text() == "1 / 0"
