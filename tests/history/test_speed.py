"""The decision on speed, on simulated machines."""

import math
from collections import Counter

import numpy as np

from lowp_kernels.regression.speed import MAX_RETESTS, from_turns


def outcomes(ratio, by_round, by_process, count=60):
    chance, found = np.random.default_rng(0), Counter()
    for _ in range(count):
        passes, settled = [], False
        while not settled:
            rounds = chance.standard_t(3, 4 if passes else 12) * by_round
            passes.append(math.log(ratio) + chance.normal(0, by_process) + rounds)
            speed, settled = from_turns(passes, 0.05, 100)
        assert len(passes) <= 1 + MAX_RETESTS
        found[speed.outcome] += 1
    return found


def test_a_change_is_found_in_either_direction():
    assert outcomes(1.15, 0.03, 0.02) == {"slower": 60}
    assert outcomes(1 / 1.15, 0.03, 0.02) == {"faster": 60}


def test_a_change_under_the_threshold_is_none_however_clear_it_is():
    assert outcomes(1.04, 0.002, 0) == {"same": 60}


def test_luck_that_lasts_as_long_as_a_process_is_no_change():
    assert outcomes(1, 0.005, 0.08, count=200).keys() <= {"same", "inconclusive"}


def test_a_wild_machine_is_inconclusive():
    assert outcomes(1.1, 1, 0.3, count=20).most_common(1)[0][0] == "inconclusive"


def test_the_first_pass_alone_never_fails():
    speed, settled = from_turns([np.linspace(2, 2.1, 12)], 0.05, 1)
    assert (speed.outcome, settled) == ("inconclusive", False)


def test_processes_whose_threads_met_on_one_core_hide_no_slowdown():
    chance, found = np.random.default_rng(0), Counter()
    for _ in range(100):
        passes, settled = [], False
        while not settled:
            luck = chance.choice([-0.5, 0, 0.5], p=[0.1, 0.8, 0.1])
            passes.append(math.log(1.12) + luck + chance.normal(0, 0.03, 8))
            speed, settled = from_turns(passes, 0.05, 32)
        found[speed.outcome] += 1
    assert found["slower"] >= 98


def test_an_open_time_rules_out_a_slowdown_that_is_above_the_true_one():
    chance, bounds = np.random.default_rng(0), []
    for _ in range(50):
        passes = [
            math.log(1.1) + chance.normal(0, 0.1) + chance.normal(0, 0.3, 8) for _ in range(9)
        ]
        speed, _ = from_turns(passes, 0.05, 100)
        bounds += [speed.ruled_out] * (speed.outcome == "inconclusive")
    assert len(bounds) > 40
    assert np.mean(np.array(bounds) >= 0.1) > 0.95
    assert np.median(bounds) < 0.5
