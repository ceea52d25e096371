"""The gate's verdicts on peak memory."""

import re
import tomllib
from pathlib import Path

import pytest

from lowp_kernels.records.lowp_format import record_from_json
from lowp_kernels.regression.settings import parse_settings
from lowp_kernels.regression.verdict import verdict_on
from tests.history import conftest
from tests.results import record, write

MIB = 1 << 20
THRESHOLD = '[[tool.lowp.threshold]]\ncase = "{}"\n{}\n'
ACCEPT = '[[tool.lowp.accept]]\ncase = "*"\nreason = "why"\n{}\n'


def peak(most, least=None):
    return {"peak_bytes": round(most * MIB), "least_peak_bytes": least and round(least * MIB)}


def outcome(old, new, settings):
    pair = record_from_json(record(**old)), record_from_json(record(**new))
    return verdict_on(pair, None, settings).outcome


@pytest.mark.parametrize(
    ("old", "new", "settings", "expected"),
    [
        (peak(2), peak(6), "", "regressed"),
        (peak(6), peak(2), "", "improved"),
        (peak(0), peak(0.04), "", "regressed"),
        (peak(0), peak(0.03), "", "unchanged"),
        (peak(100), peak(105.1), "", "regressed"),
        (peak(100), peak(104.9), "", "unchanged"),
        (peak(2), peak(6, least=2), "", "inconclusive"),
        (peak(6, least=2), peak(2), "", "unchanged"),
        (peak(3, least=2), peak(7, least=6), "", "regressed"),
        (peak(2), peak(3), "[tool.lowp]\nmemory_percent = 51", "unchanged"),
        (peak(2), peak(3), "[tool.lowp]\nslowdown_percent = 90", "regressed"),
        (peak(2), peak(3), THRESHOLD.format("sum/*", "memory_percent = 51"), "unchanged"),
        (peak(2), peak(3), THRESHOLD.format("exp/*", "memory_percent = 51"), "regressed"),
        (peak(2), peak(3), THRESHOLD.format("sum/*", "slowdown_percent = 90"), "regressed"),
        (peak(2), peak(3), ACCEPT.format(f"peak_bytes = {3 * MIB}"), "accepted"),
        (peak(2), peak(3), ACCEPT.format(f"peak_bytes = {3 * MIB - 1}"), "regressed"),
        (peak(2), peak(3), ACCEPT.format("slowdown_percent = 90"), "regressed"),
    ],
)
def test_a_change_of_the_peak_gets_its_verdict(old, new, settings, expected):
    assert outcome(old, new, parse_settings(settings)) == expected


def test_a_change_that_raises_its_own_threshold_is_shown():
    settings = parse_settings("[tool.lowp]\nmemory_percent = 60").since(parse_settings(""))
    assert [outcome(peak(2), peak(x), settings) for x in (3, 4)] == ["accepted", "regressed"]


def test_a_flag_for_the_threshold_of_time_leaves_that_of_memory():
    settings = parse_settings(THRESHOLD.format("*", "memory_percent = 60")).with_slowdown(1)
    assert outcome(peak(2), peak(3), settings) == "unchanged"


def test_a_threshold_must_set_something():
    with pytest.raises(ValueError, match="needs a slowdown_percent or a memory_percent"):
        parse_settings(THRESHOLD.format("*", ""))


def test_diff_fails_a_rise_and_prints_the_entry_that_accepts_it(cli):
    files = write("old.json", record(**peak(2))), write("new.json", record(**peak(6)))
    result = cli("diff", *files)
    assert result.returncode == 1
    assert "peak memory 2.00 MiB → 6.00 MiB, 4.00 MiB more" in result.stdout
    assert "not compared" not in result.stdout
    entry = re.search(r"\[\[tool.*reason = ", result.stdout, re.DOTALL)[0] + '"a table"'
    assert tomllib.loads(entry)["tool"]["lowp"]["accept"][0]["peak_bytes"] < 7 * MIB
    Path("pyproject.toml").write_text(entry)
    assert cli("diff", *files).returncode == 0


def test_less_memory_is_marked_as_improved_in_a_verdict_that_fails(cli):
    old, new = record(**peak(6)), record(**peak(2), misrounded=1)
    result = cli("diff", write("old.json", old), write("new.json", new))
    assert (result.returncode, "improved: peak memory 6.00 MiB" in result.stdout) == (1, True)


@pytest.mark.parametrize("old", [{}, peak(2) | {"threads": 2}, peak(2) | {"gpu": "Some GPU"}])
def test_a_peak_with_nothing_to_compare_with_is_not_judged_and_says_so(cli, old):
    result = cli("diff", write("old.json", record(**old)), write("new.json", record(**peak(6))))
    assert (result.returncode, "memory is not compared for 1 of 1" in result.stdout) == (0, True)


IN_THREADS = """
import threading
def hold_in_threads(count):
    barrier = threading.Barrier(count)
    threads = [
        threading.Thread(target=lambda: (np.empty(1 << 20, "u1"), barrier.wait()))
        for _ in range(count)
    ]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
if len(x) == 42:
    # The same code, with other luck in each process.
    hold_in_threads(globals().setdefault("luck", random.SystemRandom().choice([1, 2])))
"""


@pytest.mark.in_turn(seconds=4)
def test_the_gate_tells_more_memory_from_the_luck_of_threads(cli, change):
    change(IN_THREADS + "if len(x) == 41: hold_in_threads(1)")
    change(IN_THREADS + "if len(x) == 41: hold_in_threads(2)\nif len(x) == 40: np.empty(1 << 17)")
    result = cli("continuous", "HEAD~1", *conftest.choose(40, 41, 42, 43), "--junit", "gate.xml")
    found = [conftest.verdicts()[conftest.case(rows)] for rows in (40, 41, 42, 43)]
    assert result.returncode == 1
    assert [name == "regressed" for name, _ in found] == [True, True, False, False]
    assert re.search(r"peak memory 1\.0\d MiB → 2\.0\d MiB", found[1][1])


@pytest.mark.in_turn(seconds=6)
def test_bisect_finds_the_commit_that_took_more_memory(cli, change):
    more = "np.empty(1 << 17)\n"
    commits = [change(body) for body in ("", conftest.BARELY, conftest.BARELY + more, more)]
    result = cli("bisect", commits[0], commits[-1], *conftest.choose(), "--metric", "memory")
    assert re.search(
        rf"→ {commits[2][:8]}.*peak memory [^\n]* → 1\.0\d MiB", result.stdout, re.DOTALL
    )
