"""What a comparison comes to, in sentences and in the terminal's last screen."""

import io

import pytest
from rich.console import Console

from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.records.lowp_format import record_from_json
from lowp_kernels.report.summary import print_records
from tests.harness.conftest import SMALL
from tests.results import case, record

INEXACT = {"max_ulp": 20.0, "misrounded": 3}
PROMISED = {"promise": {"exact": True}, "promise_kept": True}


def printed(*records, table=False):
    console = Console(file=io.StringIO(), width=100)
    print_records(console, list(map(record_from_json, records)), table=table)
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


def race(op="sum", rows=8, **milliseconds):
    return [
        record(time * 1e-3, case=case(rows, op), backend=name, **INEXACT if name == "torch" else {})
        for name, time in milliseconds.items()
    ]


def test_each_backend_has_its_mean_and_slowest_speed_up_and_its_worst_error():
    lines = printed(*race(mine=1, torch=8), *race(rows=9, mine=2, torch=1))
    assert "sum mine 2 2.00× 0.500× 0.500 0" in lines
    assert "sum torch 2 1.00× 1.00× 20.0 2" in lines
    assert "op backend cases vs torch slowest max ULP inexact cases" in lines
    assert "On sum, mine is the fastest, at 2.00× torch." in lines


@pytest.mark.parametrize(
    ("records", "sentence"),
    [
        (race(mine=1, torch=1.04), "On sum, mine and torch are too close to call on speed."),
        (
            [record(1e-3, scatter=0.5), record(1.3e-3, scatter=0.5, backend="torch")],
            "On sum, mine and torch are too close to call on speed.",
        ),
        (
            # The same noise on many cases averages out.
            [
                record(seconds, scatter=0.5, case=case(rows), backend=name)
                for rows in range(1, 10)
                for name, seconds in (("mine", 1e-3), ("torch", 1.3e-3))
            ],
            "On sum, mine is the fastest, at 1.30× torch.",
        ),
        (race(mine=3, torch=1), "On sum, torch is the fastest, at 3.00× mine."),
        (race(a=1, b=2, c=5), "On sum, a is the fastest, at 2.00× b."),
        (
            # One that ran the quick case alone does not win by it.
            race(few=1, mine=2, torch=4) + race(rows=9, mine=200, torch=400),
            "On sum, mine is the fastest, at 2.00× torch.",
        ),
        (
            race(a=1, b=2)
            + race("mean", a=1, b=2)
            + race("norm", a=2, b=1)
            + race("max", a=1, b=1),
            "a is the fastest on 2 of 4 ops and b on 1, with 1 too close to call.",
        ),
        (
            [x | INEXACT for x in race(b=1) + race("mean", b=1)]
            + race(a=2, torch=3)
            + race("mean", a=4, torch=3),
            "b is the fastest on 2 of 2 ops. a is both exact and faster than torch on 1.",
        ),
    ],
)
def test_the_sentence_on_speed(records, sentence):
    assert sentence in printed(*records)


@pytest.mark.parametrize(
    "fault",
    [
        {"status": "crash", "reason": "SIGSEGV"},
        {"misrounded": 1},
        dict.fromkeys(("max_ulp", "scaled_ulp", "misrounded", "special_mismatches")),
    ],
)
def test_one_bad_or_unknown_case_keeps_a_backend_from_being_called_exact(fault):
    assert "mine is exact on every case measured." in printed(record(), record(case=case(9)))
    assert "is exact" not in " ".join(printed(record(), record(case=case(9), **fault)))


def test_many_cases_end_with_one_screen_and_what_broke_a_promise():
    ops = [f"op{number}" for number in range(25)]
    records = [x for op in ops for rows in (8, 9) for x in race(op, rows, a=1, b=2, c=3, torch=4)]
    kept = record(case=case(7, "op3"), backend="a", **PROMISED)
    lines = printed(*records, kept)
    assert len(lines) <= 35
    assert "op24 4.00× exact 2.00× exact 1.33× exact 1.00× 20.0" in lines
    assert lines[-1] == "Every promise was kept."

    broken = kept | INEXACT | {"promise_kept": False}
    whole = printed(*records, broken, table=True)
    assert len(whole) > len(records)
    assert "Every promise was kept." not in whole
    assert ("op3/float32/7x4x4" in "".join(whole[-2:]), "promise" in "".join(whole[-2:])) == (
        True,
        True,
    )


def test_the_path_of_the_report_comes_last(cli):
    result = cli("compare", *SMALL, "--backend", "numpy", "--no-table", "--html", "site")
    assert "numpy is exact on every case measured." in result.stdout
    assert "% of bandwidth" not in result.stdout
    assert (result.stdout + result.stderr).splitlines()[-1] == "wrote site/index.html"


def test_every_default_op_has_each_configuration_that_applies_to_it():
    default = select_cases(Choice())
    for op in {one.op for one in default}:
        own = [one for one in default if one.op == op and one.input == "normal"]
        layouts = {"contiguous"} | {x.layout for x in select_cases(Choice([op]))} & {
            "channels_last"
        }
        wanted = {(layout, threads) for layout in layouts for threads in ("1", "all")}
        assert wanted <= {(one.layout, one.threads) for one in own}, op
    best = "interpolate", "bfloat16", "bilinear", "channels_last", "all"
    assert best in {(x.op, x.dtype, x.options.get("mode"), x.layout, x.threads) for x in default}
