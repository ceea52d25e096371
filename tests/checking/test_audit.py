import copy

import pytest
import torch
from torch import nn

import lowp_kernels as lk
from tests.checking.test_check import BF16, draw
from tests.report.conftest import launch
from tests.results import NASTY

__all__ = ["launch"]
X = draw(32, 64)


class ThroughFloat8(nn.GELU):
    def forward(self, x):
        return super().forward(x).to(torch.float8_e4m3fn).to(x.dtype)


def model(activation=nn.GELU, **more):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Linear(64, 96), activation(), nn.Linear(96, 64))
    whole = nn.Sequential()
    for name, part in {"norm": nn.LayerNorm(64), "body": body, **more}.items():
        whole.add_module(name, part)
    return whole.to(BF16)


def relative(got, exact):
    return ((got.double() - exact).norm() / exact.norm()).item()


@torch.no_grad()
def test_both_errors_are_those_of_their_definitions():
    narrow = model()
    wide, table = copy.deepcopy(narrow).double(), lk.audit(narrow, (X,)).set_index("module")
    assert list(table.index) == ["norm", "body.0", "body.1", "body.2", "body", ""]
    assert table["is_leaf"].tolist() == [True] * 4 + [False] * 2
    seen = narrow.norm(X)
    got, row = narrow.body[0](seen), table.loc["body.0"]
    assert row["own_error"] == pytest.approx(relative(got, wide.body[0](seen.double())))
    assert row["total_error"] == pytest.approx(relative(got, wide.body[0](wide.norm(X.double()))))
    assert table.loc["", "total_error"] == pytest.approx(relative(narrow(X), wide(X.double())))


def test_a_fault_shows_in_its_own_layer_and_not_in_the_next():
    errors = lk.audit(model(ThroughFloat8), X).set_index("module")
    assert errors.loc["body.1", "own_error"] > 0.02 > 5 * errors.loc["body.2", "own_error"]
    assert errors.loc["body.2", "total_error"] > 0.02


def test_a_wrong_formula_shows_against_a_reference():
    table = lk.audit(model(nn.SiLU), X, reference=model())
    assert table.set_index("module")["own_error"].idxmax() == "body.1"
    assert table["own_error"].max() > 0.1 > 10 * lk.audit(model(nn.SiLU), X)["own_error"].max()


def test_the_model_and_the_input_are_left_as_they_were():
    narrow = model(batch=nn.BatchNorm1d(64), drop=nn.Dropout(), relu=nn.ReLU(inplace=True))
    narrow.norm.eval()
    state, seed, x = copy.deepcopy(narrow.state_dict()), torch.get_rng_state(), X.clone()
    with pytest.warns(UserWarning, match="so it ran in eval mode"):
        table = lk.audit(narrow, x)
    assert table["own_error"].max() < 0.01
    torch.testing.assert_close(narrow.state_dict(), state, rtol=0, atol=0)
    assert (x.equal(X), torch.get_rng_state().equal(seed)) == (True, True)
    assert (narrow.training, narrow.drop.training, narrow.norm.training) == (True, True, False)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in narrow.modules())


class Cache:
    def __init__(self):
        self.seen = []


class Remembering(nn.Module):
    def forward(self, x, cache):
        cache.seen.append(x)
        return {"all": torch.cat(cache.seen).exp(), "count": len(cache.seen)}


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = Remembering()

    def forward(self, x, *, cache):
        return self.step(x, cache), self.step(x / 2, cache=cache)


def test_a_module_may_be_called_twice_and_add_to_a_cache():
    table = lk.audit(Twice(), (X,), {"cache": (cache := Cache())})
    assert (table["calls"].tolist(), cache.seen) == ([2, 1], [])
    assert 0.001 < table["own_error"][0] < 0.003
    assert table["own_error"][1] == 0  # Halving is exact.


def test_an_overflow_is_an_infinite_error():
    table = lk.audit(Twice(), (X.half() * 9,), {"cache": Cache()})
    assert table["own_error"].tolist() == [float("inf"), 0]


def test_saved_operands_are_the_real_ones_and_can_be_compared(cli):
    narrow = model(last=nn.LayerNorm(64))
    lk.audit(narrow, X, save={"last": "last.npz", "body.?": "body.npz"})
    case = "exp/bfloat16/32x64/file:last.npz:last.input/contiguous/threads=1"
    assert (lk.case_input(case) == narrow[:2](X).float().detach().numpy()).all()
    found = cli("cases", "--op=exp", "--input=body.npz:*.weight", "--threads=1").stdout
    assert ("96x64" in found, "64x96" in found) == (True, True)


@pytest.mark.in_turn(seconds=7)
def test_the_page_names_the_worst_layer_and_draws_each(launch, tmp_path):
    narrow = model(ThroughFloat8, **{NASTY.replace(".", ""): nn.Tanh()})
    table = lk.audit(narrow, X, html=tmp_path / "audit.html")
    page, faults = launch("chromium").new_page(), []
    page.on("pageerror", lambda fault: faults.append(fault))
    page.goto((tmp_path / "audit.html").as_uri())
    page.wait_for_selector("#plot .point")
    assert page.locator(".worst li").first.inner_text().startswith("body.1 (ThroughFloat8)")
    assert page.locator("#plot .scatterlayer .point").count() == (table["own_error"] > 0).sum()
    assert (page.locator("img").count(), faults) == (0, [])
    assert "<img src=x" in page.locator("table").inner_text()
    page.close()


class Bits(nn.Module):
    def forward(self, x):
        return (x.view(torch.int16) | 1).view(BF16)


@pytest.mark.parametrize(
    ("given", "options", "words"),
    [
        (torch.exp, {}, "model must be a torch.nn.Module"),
        (model(Bits), {}, "cannot run in float64.*reference="),
        (model(), {"save": {"nrom": "x.npz"}}, "no module 'nrom'. Did you mean 'norm'"),
        (model(), {"save": {"norm": "x.pt"}}, "must end in .npz"),
        (model(), {"save": "x.npz"}, "save must be a dict"),
    ],
)
def test_bad_input_gets_its_cause(given, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        lk.audit(given, X, **options)


def test_a_module_that_raises_and_is_caught_does_not_shift_the_other_rows():
    class Unsupported(nn.Module):
        def forward(self, x):
            raise NotImplementedError

    class WithFallback(nn.Module):
        def __init__(self):
            super().__init__()
            self.fast, self.plain = Unsupported(), ThroughFloat8()

        def forward(self, x):
            try:
                return self.fast(x)
            except NotImplementedError:
                return self.plain(x)

    narrow = model(WithFallback)
    table = lk.audit(narrow, (X,)).set_index("module")
    assert list(table.index) == ["norm", "body.0", "body.1.plain", "body.1", "body.2", "body", ""]
    assert table.loc["body.1", "own_error"] == 0 < table.loc["body.1.plain", "own_error"]
    assert table["total_error"].notna().all()
