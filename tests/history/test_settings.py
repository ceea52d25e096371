import re
from pathlib import Path

import pytest

from tests.results import case, record, write


@pytest.fixture
def diff(cli):
    def run(settings, **changes):
        data = settings if isinstance(settings, bytes) else settings.encode()
        Path("pyproject.toml").write_bytes(data)
        new = [] if changes.pop("gone", False) else [record(**changes)]
        other = record(case=case(9))
        return cli("diff", write("old.json", record(), other), write("new.json", *new, other))

    return run


def accept(text, pattern="sum/*"):
    return f'[[tool.lowp.accept]]\ncase = "{pattern}"\nreason = "It buys speed"\n{text}\n'


THRESHOLD = '[[tool.lowp.threshold]]\ncase = "{}"\nslowdown_percent = {}\n'


@pytest.mark.parametrize(
    ("settings", "changes", "status"),
    [
        ("[tool.lowp]\nslowdown_percent = 60", {"seconds": 1.5e-3}, 0),
        (THRESHOLD.format("*/8x4x4/*", 60), {"seconds": 1.5e-3}, 0),
        (THRESHOLD.format("*/9x4x4/*", 60), {"seconds": 1.5e-3}, 1),
        (THRESHOLD.format("*", 60) + THRESHOLD.format("sum/*", 20), {"seconds": 1.5e-3}, 1),
        (THRESHOLD.format("*", 60) + 'backend = "theirs"', {"seconds": 1.5e-3}, 1),
        (THRESHOLD.format("*", 60), {"max_ulp": 0.51}, 1),
        (accept("max_ulp = 0.75"), {"max_ulp": 0.75, "scaled_ulp": 0.7}, 0),
        (accept("max_ulp = 0.75"), {"max_ulp": 0.76}, 1),
        (accept("max_ulp = 0.75"), {"max_ulp": 0.75, "misrounded": 1}, 1),
        (accept("max_ulp = 0.75", "cast/*"), {"max_ulp": 0.75}, 1),
        (accept("max_ulp = 9"), {"max_ulp": 2, "promise": {"max_ulp": 1}}, 1),
        (accept("slowdown_percent = 60"), {"seconds": 1.5e-3}, 0),
        (accept("slowdown_percent = 40"), {"seconds": 1.5e-3}, 1),
        (accept("gone = true"), {"gone": True}, 0),
        (accept("gone = false"), {"gone": True}, 1),
        (accept("gone = true"), {"status": "crash"}, 1),
        (accept('fingerprint = "bbbb"'), {"fingerprint": "bbbb", "max_ulp": 0.5}, 0),
        (accept('fingerprint = "bbbbb"'), {"fingerprint": "bbbb"}, 1),
        (accept('fingerprint = "bbbb"'), {"fingerprint": "bbbb", "misrounded": 1}, 1),
        (accept('fingerprint = "bbbb"'), {"fingerprint": "bbbb", "seconds": 2e-3}, 1),
    ],
)
def test_settings_allow_what_they_name_and_no_more(diff, settings, changes, status):
    result = diff(settings, **changes)
    assert result.returncode == status
    assert status or "accept" not in settings or "(accepted: It buys speed)" in result.stdout


def test_the_suggested_settings_pass_once_they_have_a_reason(diff):
    changes = {"max_ulp": "inf", "scaled_ulp": 1 / 3, "misrounded": 4, "special_mismatches": 1}
    changes |= {"fingerprint": "bbbb", "seconds": 3e-3}
    suggested = re.search(r'\[\[.*reason = ""', diff("", **changes).stdout, re.DOTALL)[0]
    assert "reason in [[tool.lowp.accept]] number 1 must be" in diff(suggested, **changes).stderr
    assert "Passed: 1 accepted" in diff(suggested.replace('""', '"Why"'), **changes).stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_on_windows_read_the_same(diff, encoding):
    data = accept("misrounded = 1").replace("\n", "\r\n").encode(encoding)
    assert "1 accepted" in diff(data, misrounded=1).stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[tool.lowp]\nslowdown = 5", "Did you mean 'slowdown_percent'?"),
        ("[[tool.lowp.thresholds]]", "Did you mean 'threshold'?"),
        ("[tool.lowp-kernels]", "Did you mean [tool.lowp]?"),
        (accept("max-ulp = 1"), "Did you mean 'max_ulp'?"),
        (accept("max_ulp = nan"), "must be a number"),
        (accept(""), "accepts nothing"),
        ('[[tool.lowp.accept]]\ncase = "*"\ngone = true', "needs a reason"),
        ('[tool.lowp]\nslowdown_percent = "5%"', "as 10 for 10%"),
        ("[tool.lowp]\naccept = 1", "must be a table"),
        ("[tool.lowp]\nslowdown_percent = inf", "slowdown_percent in [tool.lowp] must be a number"),
        ("[tool.lowp]\nbudget_seconds = true", "must be a number, zero or more, not True"),
        ("[tool.lowp]\nbudget_seconds = " + "9" * 400, "must be a number, zero or more"),
        ('[tool.lowp]\nerror = "all"', 'must be "any" or "significant"'),
        ('[tool.lowp]\nbackend_files = ["a/**/*.c", "a**"]', 'such as "bench/**/*.c"'),
        ('[tool.lowp]\nbackend_files = "/a"', 'such as "bench/**/*.c"'),
        (accept('accuracy = "quick"'), "accuracy in [[tool.lowp.accept]] number 1 must be one of"),
        (accept("gone = 1"), "must be true or false"),
        ("[tool.lowp\n", "line 1"),
        ("# caf\xe9".encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_mistake_in_the_settings_is_named(diff, settings, message):
    result = diff(settings)
    assert (result.returncode, result.stdout) == (2, "")
    assert "pyproject.toml" in result.stderr
    assert message in result.stderr
