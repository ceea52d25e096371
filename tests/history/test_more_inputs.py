"""A rise in error is tried on more inputs, until it is shown to be chance or a loss."""

from pathlib import Path

import numpy as np
import pytest

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.inputs import make_input
from lowp_kernels.regression.chance import FEWEST_INPUTS, MOST_INPUTS, PairedErrors, from_pairs
from tests.history.conftest import choose
from tests.history.test_significance import figures

SIGNIFICANT = '[tool.lowp]\nerror = "significant"\n'
ORDERS = "out = x.cumsum(0)[-1]", "out = x[::-1].cumsum(0)[-1]"


@pytest.fixture
def gate(cli):
    return lambda *commits: cli("continuous", *commits, *choose(), "--budget", 0)


def test_another_order_is_called_chance_and_passes_where_that_is_asked_for(gate, change):
    commits = [change(body) for body in ORDERS]
    results = {order: gate(*commits[::order]) for order in (1, -1)}
    order = next(order for order, result in results.items() if result.returncode == 1)
    assert "this is chance" in results[order].stdout
    assert 'so `error = "significant"` under [tool.lowp] would pass it' in results[order].stdout

    Path("pyproject.toml").write_text(SIGNIFICANT)
    loosened = gate(*commits[::order])
    assert 'accepted: this change sets error = "significant"' in loosened.stdout
    later = gate(*(change(body) for body in ORDERS[::order]))
    assert (loosened.returncode, later.returncode) == (0, 0)
    assert ("this is chance" in later.stdout, "accepted" in later.stdout) == (True, False)


@pytest.mark.parametrize("settings", ["", SIGNIFICANT])
def test_a_narrower_accumulator_is_called_a_loss(gate, change, settings):
    Path("pyproject.toml").write_text(settings)
    result = gate(change(ORDERS[0]), change("out = x.astype('f2').cumsum(0)[-1].astype('f4')"))
    assert (result.returncode, "this is a loss" in result.stdout) == (1, True)
    assert "on 8 inputs" in result.stdout


def cause(old, new, shape, seed):
    """Look as the gate does, at sums of float32 rows that are rounded to float16."""
    chance, errors, look = np.random.default_rng(seed), [], FEWEST_INPUTS
    while len(errors) < MOST_INPUTS:
        x = chance.standard_normal(shape).astype("f2")
        exact = x.astype("f8").sum(1)
        outputs = old(x), new(x), exact
        errors.append(PairedErrors(*(figures(y.astype("f2"), exact).error for y in outputs)))
        if len(errors) == look:
            if (kind := from_pairs(errors).kind) != "unknown":
                return kind
            look *= 2
    return "unknown"


def serial(dtype, step=1):
    return lambda x: x[:, ::step].cumsum(1, dtype)[:, -1]


def in_halves(x):
    """One more rounding than it needs, which adds about half again to the error's variance."""
    return x[:, :32].sum(1, "f4").astype("f2") + x[:, 32:].sum(1, "f4")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("rows", [8, 100])
def test_pairs_tell_chance_from_a_loss_even_with_few_results(rows, seed):
    shape = rows, 64
    assert cause(serial("f4"), serial("f4", -1), shape, seed) == "chance"
    assert cause(serial("f2"), serial("f2", -1), shape, seed) == "chance"
    assert cause(serial("f4"), in_halves, shape, seed) == "loss"


@pytest.mark.parametrize("kind", ["normal", "constant", "checker", "file:x.npy"])
def test_each_draw_is_another_input_of_the_same_size(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.linspace(1, 2, 400, dtype="f4").reshape(20, 20))
    case = Case.from_id(f"sum/float32/20x20/{kind}/contiguous/threads=1")
    drawn = [make_input(case, 0, number)[0] for number in range(4)]
    assert len({x.tobytes() for x in drawn}) == 4
    assert all(0.4 < np.abs(x).mean() / np.abs(drawn[0]).mean() < 1.2 for x in drawn)
