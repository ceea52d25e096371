"""`lk.audit` blames the module whose own code is wrong, and says what it cannot know."""

import copy
import ctypes
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import lowp_kernels as lk
from lowp_kernels.report.reports import read_report
from tests.checking.test_audit import relative
from tests.checking.test_check import BF16, draw

X = draw(2, 16, 32)
HEALTHY = 0.01
"""A few roundings to bfloat16, of at most 0.4% each."""


def own_errors(*arguments, **options):
    return lk.audit(*arguments, **options).set_index("module")["own_error"]


class Attention(nn.Module):
    def __init__(self, scale, is_fused):
        super().__init__()
        self.qkv, self.out = nn.Linear(32, 96), nn.Linear(32, 32)
        self.scale, self.is_fused = scale, is_fused

    def forward(self, x, mask=None, is_causal=False):
        q, k, v = self.qkv(x).chunk(3, -1)
        if self.is_fused:
            attend = functional.scaled_dot_product_attention
            return self.out(attend(q, k, v, mask, is_causal=is_causal, scale=self.scale))
        return self.out((q @ k.mT * self.scale + mask).softmax(-1) @ v)


class Block(nn.Module):
    def __init__(self, masking="floats", scale=32**-0.5):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.attention = nn.LayerNorm(32), Attention(scale, masking != "floats")
        self.masking = masking
        self.to(BF16)

    def forward(self, x):
        seen = torch.ones(16, 16, dtype=torch.bool).tril()
        if self.masking == "flag":
            return x + self.attention(self.norm(x), None, is_causal=True)
        mask = seen if self.masking == "booleans" else seen.to(x.dtype).log()
        return x + self.attention(self.norm(x), mask=mask)


@pytest.mark.parametrize("masking", ["flag", "booleans", "floats"])
def test_a_right_attention_is_right_however_it_is_told_of_its_mask(masking):
    assert (own_errors(Block(masking), X, reference=Block()) < HEALTHY).all()
    assert (own_errors(Block(), X, reference=Block(masking)) < HEALTHY).all()


@pytest.mark.parametrize("masking", ["flag", "floats"])
def test_a_fault_between_two_children_is_their_parents_alone(masking, tmp_path):
    errors = own_errors(Block(masking, 1), X, reference=Block(), json=tmp_path / "audit.json")
    assert errors["attention"] > 0.3
    assert (errors.drop("attention") < HEALTHY).all()
    assert read_report(tmp_path / "audit.json").worst_modules[0].module == "attention"


def test_a_file_whose_blocks_include_their_layers_ranks_only_layers():
    report = read_report(Path(__file__).parents[1] / "releases/f1b2a81/audit.json")
    assert [row.module for row in report.worst_modules] == ["1", "0.0", "0.1"]


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(32, 32), nn.Linear(32, 32)

    def forward(self, x):
        return self.down((self.up(x) * x).to(torch.float8_e5m2).to(x.dtype))


@torch.no_grad()
def test_a_parents_own_error_is_that_of_what_it_hands_on():
    torch.manual_seed(0)
    gated = Gated().to(BF16)
    exact = gated.up(X).double() * X.double()
    expected = relative((gated.up(X) * X).to(torch.float8_e5m2), exact)
    errors = own_errors(nn.Sequential(gated), X)
    assert (errors["0"], errors[""]) == (pytest.approx(expected), 0)


class Appending(nn.Module):
    def forward(self, x, cache):
        cache.append(x.to(torch.float8_e5m2).to(x.dtype))
        self.largest = x.max().to(torch.float8_e5m2).to(x.dtype)
        return x.copy_(cache[-1])


class ReadingEffects(nn.Module):
    def __init__(self):
        super().__init__()
        self.child, self.step = Appending(), 0
        self.register_buffer("total", torch.zeros((), dtype=BF16))

    def forward(self, x):
        self.step += 1
        self.total += 1
        self.child(y := x.clone(), cache := [])
        return y * self.step * self.total, cache[0], self.child.largest


def test_what_a_child_changes_in_place_is_not_blamed_on_its_parent():
    shared = ReadingEffects()
    table = lk.audit(nn.Sequential(shared), X).set_index("module")
    assert table["own_error"]["0.child"] > 0.03
    assert (table["own_error"]["0"], shared.step, shared.total) == (0, 0, 0)
    assert table["total_error"]["0"] < 0.2


def test_data_in_another_layout_than_the_references_is_unknown():
    class Turning(nn.Sequential):
        def forward(self, x):
            return self[0](x.mT).mT

    with pytest.warns(UserWarning, match="own_error is NaN for") as warned:
        errors = own_errors(
            nn.Sequential(nn.GELU(), Turning(nn.Tanh())),
            X,
            reference=nn.Sequential(nn.GELU(), nn.Sequential(nn.Tanh())),
        )
    assert list(errors.index[errors.isna()]) == ["1.0", "1"]
    assert "no `input` of that shape" in str(warned[0].message)


LAUNCHES = []


def launch(source, target, count):
    """Scale halves by 1.1, through raw pointers."""
    x, out = (
        np.frombuffer((ctypes.c_short * count).from_address(p), "f2") for p in (source, target)
    )
    with np.errstate(all="ignore"):  # Memory of another type may read as anything.
        out[:] = x * 1.1


def by_pointer(x):
    out = torch.zeros_like(x)
    launch(x.data_ptr(), out.data_ptr(), x.numel())
    LAUNCHES.append(x.itemsize)
    return out


def by_numpy(x):
    return torch.from_numpy(x.numpy() * np.float16(1.1))


@torch.library.custom_op("audit_tests::scale", mutates_args=())
def by_custom_op(x: torch.Tensor) -> torch.Tensor:
    return by_pointer(x)


def by_unseen_pointer(x):
    out = torch.empty_like(x)
    with torch._C.DisableTorchFunction():
        launch(x.data_ptr(), out.data_ptr(), x.numel())
    return out


def with_a_fallback(x):
    try:
        return by_pointer(x)
    except BaseException:
        return x


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def around(function):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 32), Calling(function), nn.Linear(32, 32)).half()


@pytest.mark.parametrize(
    "kernel", [by_pointer, by_numpy, by_custom_op, by_unseen_pointer, with_a_fallback]
)
def test_a_kernel_on_raw_pointers_is_never_compared_with_itself(kernel):
    LAUNCHES.clear()
    with pytest.warns(UserWarning, match="reference="):
        table = lk.audit(around(kernel), X.half())
    assert table["own_error"].isna().tolist() == [False, True, False, False]
    assert table["total_error"].isna().tolist() == [False, True, True, True]
    assert set(LAUNCHES) <= {2}
    errors = own_errors(around(kernel), X.half(), reference=around(torch.clone))
    assert errors["1"] == pytest.approx(0.1, rel=0.02)
    assert errors.drop("1").max() < 0.001


def test_a_model_that_is_one_raw_kernel_is_refused():
    with pytest.raises(ValueError, match=r"raw pointers.*reference="):
        lk.audit(Calling(by_pointer), X.half())


def stock(kind):
    torch.manual_seed(0)
    if kind != "TransformerEncoder":
        return getattr(nn, kind)(32, 8, 2).to(BF16), {}
    layer = nn.TransformerEncoderLayer(32, 4, 32, 0, "gelu", batch_first=True)
    padding = torch.arange(16) >= torch.tensor([[5], [16]])
    return nn.TransformerEncoder(layer, 1).eval().to(BF16), {"src_key_padding_mask": padding}


STOCK = pytest.mark.parametrize("kind", ["LSTM", "GRU", "TransformerEncoder"])
NESTED = pytest.mark.filterwarnings("ignore:.*nested tensors is in prototype")


@STOCK
@NESTED
@torch.no_grad()
def test_torchs_own_modules_can_be_audited(kind, tmp_path):
    narrow, kwargs = stock(kind)
    table = lk.audit(narrow, X, kwargs, save={"*": tmp_path / "all.npz"})
    assert (table[["own_error", "total_error"]] < 2 * HEALTHY).all(axis=None)
    if kwargs:
        assert "layers.0.linear1" in list(table["module"])
        exact = copy.deepcopy(narrow).double()(X.double(), **kwargs)
        expected = relative(narrow(X, **kwargs), exact)
        assert table["total_error"].iloc[-1] == pytest.approx(expected, rel=0.2)


@STOCK
@NESTED
@pytest.mark.parametrize("grad", [False, True])
def test_torchs_own_modules_can_be_checked(kind, grad):
    reference, kwargs = stock(kind)
    lk.check(kernel := copy.deepcopy(reference), reference, X, kwargs, grad=grad)
    next(kernel.parameters()).data *= 2
    verdict = lk.check(kernel, reference, X, kwargs, grad=grad, raise_exception=False)
    assert verdict.status == "failed"


class CountingWideWeights(TorchDispatchMode):
    """Finds the most float64 matrices of a weight's shape that were alive at once."""

    def __init__(self):
        super().__init__()
        self.alive, self.most = [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.t.default and args[0].dtype == torch.float64:
            self.alive = [*(x for x in self.alive if x() is not None), weakref.ref(args[0])]
            self.most = max(self.most, len(self.alive))
        return func(*args, **(kwargs or {}))


def test_only_one_modules_weights_are_in_float64_at_a_time():
    blocks = (nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)) for _ in range(4))
    deep = nn.Sequential(*blocks).to(BF16)
    with CountingWideWeights() as counter:
        lk.audit(deep, X)
    assert counter.most == 1


def lossy_compiler(graph, _):
    return lambda *inputs: [1.1 * x for x in graph(*inputs)]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_compiled_code_is_judged_as_it_runs_and_as_one_layer(is_wrapped):
    torch.compiler.reset()
    part = Gated().to(BF16)
    part.forward = lambda x, up=part.up: up(x).tanh()
    if is_wrapped:
        part = torch.compile(part, backend=lossy_compiler)
    else:
        part.compile(backend=lossy_compiler)
    errors = own_errors(nn.Sequential(part), X)
    assert errors.to_dict() == {"0": pytest.approx(0.1, rel=0.05), "": 0}
