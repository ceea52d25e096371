import numpy as np
import pytest

from lowp_kernels.regression.steps import time_steps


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
