"""The timer, on a clock that moves only by what each call says that it costs."""

from types import SimpleNamespace

import pytest

from lowp_kernels.measure import timer as timer_module
from lowp_kernels.measure.timer import Timer

QUICK, STALL = 20e-6, 8e-3


@pytest.fixture
def take_samples(monkeypatch):
    """Gives six samples and the calls in each. `cost` gets the sample's number and the call's."""
    clock = SimpleNamespace(now=0.0, sample=-1, calls=0)
    monkeypatch.setattr(timer_module, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def take(cost):
        def function():
            clock.now += cost(clock.sample, clock.calls)
            clock.calls += 1

        timer, samples, counts = Timer(function), [], []
        timer.first_call()
        for number in range(6):
            clock.sample, clock.calls = number, 0
            timer.sample()
            samples.append(timer.seconds)
            counts.append(clock.calls)
        return samples, counts

    return take


@pytest.mark.parametrize("stalls", [1, 3])
def test_threads_that_are_slow_to_wake_before_each_sample_are_not_timed(take_samples, stalls):
    samples, _ = take_samples(lambda _, call: STALL if call < stalls else QUICK)
    assert samples == pytest.approx([QUICK] * 6)


def test_a_first_call_that_compiles_does_not_cost_a_sample_its_warm_up(take_samples):
    samples, _ = take_samples(
        lambda sample, call: 30 if sample < 0 else QUICK * (9 if not call else 1)
    )
    assert samples == pytest.approx([QUICK] * 6)


def test_one_slow_sample_does_not_spoil_the_later_ones(take_samples):
    samples, _ = take_samples(lambda sample, call: STALL if sample == 2 or not call else QUICK)
    assert samples == pytest.approx([QUICK, QUICK, STALL, QUICK, QUICK, QUICK])


def test_a_call_that_is_always_slow_is_warmed_up_only_once(take_samples):
    samples, counts = take_samples(lambda *_: 0.5)
    assert (samples, counts) == (pytest.approx([0.5] * 6), [2, 1, 1, 1, 1, 1])
