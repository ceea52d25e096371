"""The one rule by which every verdict, table and message writes a figure."""

import math

import numpy as np
import pytest

from lowp_kernels.support.names import (
    format_apart,
    format_bytes,
    format_change,
    format_number,
    format_percent,
    format_ratio,
    format_seconds,
)

FIGURES = {
    0: "0",
    1.234e-7: "1.23e-07",
    0.000099996: "0.000100",
    0.00018: "0.000180",
    0.5: "0.500",
    -2.5: "-2.50",
    9.996: "10.0",
    76.44: "76.4",
    999.6: "1,000",
    16568.2: "16,568",
    313900.0: "313,900",
    999999.4: "999,999",
    999999.6: "1.00e+06",
    3.139e9: "3.14e+09",
    math.inf: "inf",
    math.nan: "unknown",
}


@pytest.mark.parametrize("value", FIGURES)
def test_a_figure_has_three_digits_and_all_its_whole_ones(value):
    assert format_number(value) == FIGURES[value]


def test_what_is_written_reads_back_within_half_a_percent():
    for value in 10 ** np.random.default_rng(0).uniform(-300, 300, 500):
        for x in (value, value ** (1 / 40)):
            assert float(format_number(x).replace(",", "")) == pytest.approx(x, rel=0.005, abs=0)


def test_units_follow_the_same_rule():
    times = [format_seconds(x) for x in (5e-10, 147.2e-6, 999.6e-6, 0.02, 12.34, 4000)]
    assert times == ["0.500 ns", "147 µs", "1.00 ms", "20.0 ms", "12.3 s", "4,000 s"]
    sizes = [format_bytes(x) for x in (0, 1023, 1024, 2**20 - 1, 1.5 * 2**20, 80 * 2**30)]
    assert sizes == ["0 B", "1,023 B", "1.00 KiB", "1.00 MiB", "1.50 MiB", "80.0 GiB"]
    assert [format_ratio(x) for x in (None, 0.0123, 1, 20)] == ["", "0.0123×", "1.00×", "20.0×"]
    shares = [format_percent(x) for x in (0, 0.0025, 0.05, 1.53, math.inf, math.nan)]
    assert shares == ["0%", "0.25%", "5.0%", "153%", "inf", "unknown"]
    assert [format_number(x, signed=True) for x in (0.25, 0, -0.25)] == ["+0.250", "0", "-0.250"]


def test_a_change_has_the_digits_that_show_it():
    assert format_change(0.5, 313900.0) == "0.500 → 313,900"
    assert format_change(0.5, 0.5004) == "0.5000 → 0.5004"
    assert format_change(16568.2, 16568.4) == "16,568.2 → 16,568.4"
    assert format_change(0, 1234567) == "0 → 1,234,567"
    assert format_apart(0.5, 0.5) == ("0.500", "0.500")
    assert len(set(format_apart(1e9, math.nextafter(1e9, 0)))) == 2
