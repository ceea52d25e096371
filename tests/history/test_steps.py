import re

import numpy as np
import pytest

from lowp_kernels.regression.steps import memory_steps, time_steps


def found(seconds, control=np.nan):
    steps = time_steps(seconds, np.zeros(len(seconds)) + control, 0.05, 0.03, 100)
    return [(step.before, step.after, step.effect) for step in steps]


def noisy(count, seed=0):
    return 1e-4 * np.random.default_rng(seed).lognormal(0, 0.03, count)


@pytest.mark.parametrize(("count", "at"), [(2, 1), (5, 2), (30, 29), (1000, 1000 - 1), (1000, 333)])
def test_a_step_is_found_at_its_commit(count, at):
    seconds = noisy(count)
    seconds[at:] *= 1.6
    assert found(seconds) == [(at - 1, at, "worse")]


@pytest.mark.parametrize("count", [1, 2, 3, 10, 1000])
def test_noise_has_no_steps(count):
    assert [step for seed in range(10) for step in found(noisy(count, seed))] == []


def test_a_regression_and_its_cure_are_both_found_across_gaps():
    seconds = noisy(300)
    seconds[101:207] *= 1.3
    seconds[98:101] = np.nan
    assert found(seconds) == [(97, 101, "worse"), (206, 207, "better")]


def test_a_step_that_the_machine_made_is_none():
    seconds, control = noisy(20), np.zeros(20)
    seconds[10:] *= 1.6
    control[10:] = np.log(1.6)
    assert (found(seconds, control), found(seconds, -control)) == ([], [(9, 10, "worse")])


@pytest.mark.parametrize("slow", [30, 400])
def test_a_revert_and_a_reland_are_each_a_step(slow):
    seconds = np.array([20, 20, slow, 20, slow, slow]) * 1e-6
    assert found(seconds) == [(1, 2, "worse"), (2, 3, "better"), (3, 4, "worse")]
    assert found(1e-9 / seconds) == [(1, 2, "better"), (2, 3, "worse"), (3, 4, "better")]


def test_one_slow_commit_among_many_is_a_step_only_if_no_noise_could_explain_it():
    seconds, control = noisy(1000), np.zeros(1000)
    seconds[2] *= 2
    assert found(seconds) == []
    seconds[2] *= 2
    assert found(seconds) == [(1, 2, "worse"), (2, 3, "better")]
    control[2] = np.log(4)
    assert found(seconds, control) == []


def rough_history(seed):
    """Times with noise, steps, spikes, a drift and gaps, each of a random size."""
    chance = np.random.default_rng(seed)
    count = chance.choice([3, 4, 6, 9, 20, 60, 200])
    logs = chance.normal(0, chance.choice([0, 0.01, 0.05, 0.3]), count)
    logs += np.linspace(0, chance.choice([0, 0, 0.5]), count)
    for start in chance.integers(count, size=chance.integers(6)):
        length = chance.choice([1, 1, 2, count])
        logs[start : start + length] += chance.choice([-3, -0.5, -0.1, 0.1, 0.5, 3])
    return np.where(chance.random(count) < 0.1, np.nan, 1e-4 * np.exp(logs))


def ratio_in(text):
    number, words = re.match(r"([\d.,e+-]+)(% slower|× as slow|× as fast)", text).groups()
    value = float(number.replace(",", ""))
    return {"% slower": 1 + value / 100, "× as slow": value, "× as fast": 1 / value}[words]


def test_each_step_lies_between_neighbours_that_differ_in_its_direction_and_by_its_ratio():
    checked = 0
    for seed in range(400):
        seconds = rough_history(seed)
        for step in time_steps(seconds, np.zeros(seconds.size), 0.05, 0.01, 10):
            before, *between, after = seconds[step.before : step.after + 1]
            assert np.isnan(between).all(), seed
            assert after > before if step.effect == "worse" else after < before, seed
            assert ratio_in(step.text) == pytest.approx(after / before, rel=0.006), seed
            checked += 1
    assert checked > 400


def test_a_gradual_change_says_how_much_it_adds_up_to():
    seconds = 1e-4 * np.array([1.0] * 12 + [1.04, 1.08] + [1.12] * 12)
    (step,) = time_steps(seconds, np.zeros(26), 0.05, 0.01, 1)
    assert re.fullmatch(r"[34]\.\d% slower, and 12% slower over the commits around it", step.text)


def test_memory_steps_where_the_peak_changed_beyond_the_threshold_and_its_own_spread():
    peaks = 2**20 * np.array([2, 2.05, np.nan, 6, 12, 2])
    least = np.where(peaks == 12 * 2**20, 6 * 2**20, peaks)  # Its threads' scratch may overlap.
    steps = memory_steps(np.arange(6), peaks, least, 0.05)
    assert [(step.before, step.after, step.effect, step.text) for step in steps] == [
        (1, 3, "worse", "peak memory 2.05 MiB → 6.00 MiB, 3.95 MiB more"),
        (4, 5, "better", "peak memory 12.0 MiB → 2.00 MiB, 10.0 MiB less"),
    ]
