import json
from functools import partial
from itertools import count

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import lowp_kernels as lk
from lowp_kernels.checking.search import run
from lowp_kernels.checking.search.domain import Domain
from lowp_kernels.report.checks import CheckReport, SolutionCheck
from lowp_kernels.report.reports import read_report
from tests.checking.test_check import draw, judged, softmax

F32 = torch.float32


def found_in(kernel, reference, args, kwargs=None, **options):
    """Search a kernel that is right on the given input, and require lines that fail again."""
    found = judged(kernel, reference, args, kwargs, search=True, **options)
    assert (found.status, bool(found.reproduction)) == ("failed", True), found
    names = {"lk": lk, "kernel": kernel, "reference": reference, "args": args, "kwargs": kwargs}
    with pytest.raises(AssertionError, match="Failed"):
        exec(found.reproduction, names)
    return found


def inputs_tried(reference, args, **options):
    """List the arguments that a right kernel gets in a search."""
    seen = []
    note = seen.append  # A check would look through a list that the kernel holds, at every call.

    def kernel(*given):
        note([x.clone() if torch.is_tensor(x) else x for x in given])
        return reference(*given)

    lk.check(kernel, reference, args, search=True, **options)
    return seen


def norm(x):
    return F.layer_norm(x, x.shape[-1:])


def normed(x, variance):
    wide = x.float()
    return ((wide - wide.mean(-1, keepdim=True)) * variance(wide).rsqrt()).to(x.dtype)


def unshifted(x):
    powers = x.float().exp()
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


def one_pass(x):
    return normed(
        x, lambda x: (x * x).mean(-1, keepdim=True) - x.mean(-1, keepdim=True) ** 2 + 1e-5
    )


def no_epsilon(x):
    return normed(x, lambda x: x.var(-1, correction=0, keepdim=True))


def whole_blocks(x):
    y = torch.zeros_like(x)
    end = x.shape[-1] // 32 * 32
    y[:, :end] = softmax(x)[:, :end]
    return y


def ignores_strides(x):
    return softmax(x.as_strided(x.shape, (x.shape[1], 1)))


@pytest.mark.parametrize(
    ("kernel", "reference", "line"),
    [
        (unshifted, softmax, "* 64"),
        (no_epsilon, norm, "/ 1024"),
        (one_pass, norm, "+ 1000"),
        (whole_blocks, softmax, "contiguous()"),
        (ignores_strides, softmax, "concatenate"),
    ],
)
def test_a_hidden_fault_is_found_shrunk_and_reproduced(kernel, reference, line):
    args = (draw(24, 128, dtype=torch.float16),)
    assert lk.check(kernel, reference, args)
    found = judged(kernel, reference, args, search=True)
    assert (found.status, line in found.reproduction) == ("failed", True)
    assert found.counterexample[0][0].numel() <= args[0].numel() // 8
    names = {"lk": lk, "kernel": kernel, "reference": reference, "args": args}
    with pytest.raises(AssertionError, match="Failed"):
        exec(found.reproduction, names)
    assert names["args"][0].equal(found.counterexample[0][0])


def test_an_input_that_breaks_the_reference_too_is_no_fault():
    check = lk.check(unshifted, unshifted, draw(8, 64), search=True)
    assert "the search judged" in str(check)


def test_a_kernel_may_refuse_other_shapes_aloud():
    def kernel(x):
        assert (x.shape, x.is_contiguous()) == ((8, 64), True)
        return softmax(x)

    assert "the kernel refused" in str(lk.check(kernel, softmax, draw(8, 64), search=True))


def test_a_module_keeps_the_sizes_that_its_weights_fix():
    layer = torch.nn.Linear(64, 16).bfloat16()
    assert lk.check(layer, layer, draw(8, 64), search=True, grad=True)


def grouped(x, w, sizes):
    return torch.cat([part @ w[i] for i, part in enumerate(x.split([int(n) for n in sizes]))])


def by_offsets(x, w, offsets):
    return grouped(x, w, offsets.diff())


def skips_empty_groups(x, w, sizes):
    return grouped(x, w, [n for n in sizes if n])


def attends(q, k, v, lengths):
    rows = [(k[i, :n] @ q[i]).softmax(0) @ v[i, :n] for i, n in enumerate(lengths.tolist())]
    return torch.stack(rows)


def masks_scores(q, k, v, lengths, *, clears=False):
    is_unused = torch.arange(k.shape[1]) >= lengths[:, None]
    scores = torch.einsum("bd,bld->bl", q, k).masked_fill(is_unused, -torch.inf)
    values = v.masked_fill(is_unused[..., None], 0) if clears else v
    return torch.einsum("bl,bld->bd", scores.softmax(-1), values)


def scaled(x, scales):
    return x * scales[..., None]


def reads_scales_late(x, scales):
    return scaled(x, torch.stack([row.roll(-i) for i, row in enumerate(scales)]))


def adam(p, g, decay, *, is_decoupled=False):
    step = g if is_decoupled else g + decay * p
    return p * (1 - 0.1 * decay * is_decoupled) - 0.1 * step / (step.abs() + 1)


def mean_loss(x, target, ignored=-100, *, counts_all=False):
    is_used = target != ignored
    losses = -x.log_softmax(-1).gather(1, (target * is_used)[:, None])[:, 0] * is_used
    return losses.sum() / (len(target) if counts_all else is_used.sum())


def add_norm(x, residual, eps=1e-6):
    total = x.float() + residual.float()
    return (total * (total.square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype)


def total(x, lengths):
    return (x * (torch.arange(x.shape[1]) < lengths[:, None])).sum(-1)


def square_product(a, b):
    y = a.new_zeros(len(a), b.shape[1])
    y[:, : len(a)] = a @ b[:, : len(a)]
    return y


GROUPS = draw(64, 6), draw(4, 6, 5, seed=1)
LOGITS = draw(8, 40, dtype=F32), torch.tensor([3, 39, 0, 7, 21, 8, 30, 11])
CACHE = draw(4, 6, dtype=F32), *(draw(4, 48, 6, dtype=F32, seed=i) for i in (1, 2))
FAULTS = {
    "empty group": (skips_empty_groups, grouped, grouped, (*GROUPS, torch.tensor([10, 25, 7, 22]))),
    "empty group in a list": (skips_empty_groups, grouped, grouped, (*GROUPS, [10, 25, 7, 22])),
    "empty group in offsets": (
        lambda x, w, offsets: skips_empty_groups(x, w, offsets.diff()),
        by_offsets,
        by_offsets,
        (*GROUPS, torch.tensor([0, 10, 35, 42, 64])),
    ),
    "unused elements": (
        masks_scores,
        partial(masks_scores, clears=True),
        attends,
        (*CACHE, torch.tensor([5, 17, 48, 30])),
    ),
    "batch of one": (reads_scales_late, scaled, scaled, (draw(1, 12, 8), draw(1, 12, seed=1))),
    "number at its identity": (
        partial(adam, is_decoupled=True),
        adam,
        adam,
        (draw(50, dtype=F32), draw(50, dtype=F32, seed=1), 0.0),
    ),
    "ignored target": (partial(mean_loss, counts_all=True), mean_loss, F.cross_entropy, LOGITS),
    "own ignored target": (
        partial(mean_loss, ignored=5, counts_all=True),
        partial(mean_loss, ignored=5),
        partial(F.cross_entropy, ignore_index=5),
        LOGITS,
    ),
    "equal lengths": (
        lambda x, lengths: total(x, lengths[:1]),
        total,
        total,
        (LOGITS[0], torch.full((8,), 30)),
    ),
    "operands that add": (
        partial(add_norm, eps=1e-5),
        add_norm,
        add_norm,
        (draw(8, 64), draw(8, 64, seed=1)),
    ),
    "size past a threshold": (
        lambda x: softmax(x)[torch.arange(len(x)) % 64],
        softmax,
        softmax,
        (draw(8, 20),),
    ),
    "equal axes": (square_product, torch.mm, torch.mm, (draw(16, 16), draw(16, 16, seed=1))),
    "strided integers": (
        lambda x, target: mean_loss(x, target.as_strided(target.shape, [1])),
        mean_loss,
        F.cross_entropy,
        LOGITS,
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_the_given_input_hides_is_found(name):
    wrong, _, reference, args = FAULTS[name]
    found_in(wrong, reference, args)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_the_mended_kernel_passes(name):
    _, mended, reference, args = FAULTS[name]
    assert lk.check(mended, reference, args, search=True)


def recurrence(x, log_gates):
    state, states = 0, []
    for step, log_gate in zip(x, log_gates, strict=True):
        states.append(state := state * log_gate.exp() + step)
    return torch.stack(states)


def in_one_chunk(x, log_gates):
    sums = log_gates.cumsum(0)
    is_later = torch.ones(len(x), len(x), dtype=torch.bool).triu(1)[..., None]
    return ((sums[:, None] - sums).masked_fill(is_later, -torch.inf).exp() * x).sum(1)


def divides_by_decay(x, log_gates):
    decay = log_gates.cumsum(0).exp()
    return (x / decay).cumsum(0) * decay


@pytest.mark.slow
def test_log_gates_stay_below_zero_and_reach_both_edges():
    args = draw(6, 3, dtype=F32), F.logsigmoid(draw(6, 3, dtype=F32, seed=1))
    gates = torch.cat([x[1].flatten() for x in inputs_tried(recurrence, args)])
    assert (gates.max(), gates.min()) == (0, -100)
    assert lk.check(in_one_chunk, recurrence, args, search=True, grad=True)
    found_in(divides_by_decay, recurrence, args)


def test_probabilities_stay_probabilities_and_reach_zero():
    def divergence(log_q, p):
        return F.kl_div(log_q, p, reduction="none").sum(-1)

    args = draw(4, 30, dtype=F32).log_softmax(-1), draw(4, 30, dtype=F32, seed=1).softmax(-1)
    for log_q, p in inputs_tried(divergence, args):
        assert p.min() >= 0
        torch.testing.assert_close(torch.cat([log_q.exp(), p]).sum(-1), torch.ones(2 * len(p)))
    found_in(lambda log_q, p: (p * (p.log() - log_q)).sum(-1), divergence, args)


def test_a_causal_mask_stays_causal_at_other_sizes():
    def causal(n):
        return torch.full((n, n), -torch.inf).triu(1)

    masks = [
        x[1] for x in inputs_tried(lambda x, m: softmax(x + m), (draw(6, 6, dtype=F32), causal(6)))
    ]
    assert all(mask.equal(causal(len(mask))) for mask in masks)
    assert max(map(len, masks)) > 6


def test_a_permutation_stays_one_though_the_reference_accepts_negative_indices():
    order = torch.randperm(120, generator=torch.Generator().manual_seed(0))
    for _, tried in inputs_tried(lambda x, i: x[i].exp(), (draw(120, 3), order)):
        assert sorted(tried.tolist()) == list(range(len(tried)))


def test_indices_stay_in_range_though_the_reference_accepts_negative_ones():
    for x, tried in inputs_tried(lambda x, i: x[i].exp(), (draw(120, 3), torch.tensor([7, 7, 90]))):
        assert 0 <= tried.min() <= tried.max() < len(x)


@pytest.mark.parametrize(
    ("given", "outside"),
    [
        ([0.2, 0.9], [0.2, 1.5]),
        ([-0.7, 0.9], [-1.2, 0.9]),
        ([2.0, 3.5], [0.0, 3.5]),
        ([[0.6, -0.8], [0.8, 0.6]], [[0.6, -0.8], [0.6, 0.6]]),
        ([[1.5, 0], [-2, 3]], [[1.5, 1], [-2, 3]]),
        ([4, 9, 2], [4, 9, 4]),
    ],
)
def test_a_domain_keeps_what_the_given_values_show(given, outside):
    domain = Domain(np.array(given))
    assert (domain.admits(np.array(given)), domain.admits(np.array(outside))) == (True, False)


def test_indices_that_start_at_one_never_become_zero():
    args = draw(9, 3), torch.tensor([8, 1, 1, 5])
    assert all(i.min() >= 1 for _, i in inputs_tried(lambda x, i: x[i].exp(), args))


def test_fixed_arguments_keep_their_values_shapes_and_layouts():
    x, scales = draw(1, 12, 8), draw(1, 12, seed=1)
    for tried in inputs_tried(scaled, (x, scales), fixed=["scales"]):
        assert (tried[1].equal(scales), tried[0].shape[:2]) == (True, (1, 12))


def test_an_argument_that_only_the_kernel_reads_stays_true_of_the_others():
    x, w = draw(5, 8), draw(8, 3, seed=1)
    args = x, w, w.T.contiguous()
    assert lk.check(lambda x, w, packed: x @ packed.T, lambda x, w, _: x @ w, args, search=True)


def test_ties_may_be_broken_in_any_way():
    def first_largest(x):
        values, places = (y[:, :3] for y in x.sort(descending=True, stable=True))
        return values, places, places * 0.5

    def last_largest(x):
        values, places = (y[:, -3:].flip(1) for y in x.sort(stable=True))
        return values, places, places * 0.5

    assert lk.check(last_largest, first_largest, draw(4, 20, dtype=F32), search=True, grad=True)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [F32, torch.float16, torch.bfloat16])
def test_fused_attention_passes_with_its_backward(dtype):
    def eager(*qkv):
        q, k, v = (x.float() for x in qkv)
        return ((q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v).to(dtype)

    args = [draw(1, 2, 20, 8, dtype=dtype, seed=i) for i in range(3)]
    assert lk.check(F.scaled_dot_product_attention, eager, args, search=True, grad=True)


def test_a_result_that_vanishes_may_leave_a_residue():
    def kernel(x):
        return x - x.mean(-1, keepdim=True) * (1 + 2**-23)

    assert lk.check(
        kernel, lambda x: x - x.mean(-1, keepdim=True), draw(4, 8, dtype=F32), search=True
    )


def test_operands_with_results_of_their_own_keep_one_batch():
    args = draw(4, 3, 8), draw(4, 2, 8, seed=1)
    assert all(len(q) == len(k) for q, k in inputs_tried(lambda q, k: (q.sin(), k.cos()), args))


def test_float8_operands_are_searched():
    def reference(a, b):
        return (a.float() @ b.float().T).bfloat16()

    args = [draw(n, 32, seed=n).to(torch.float8_e4m3fn) for n in (4, 6)]
    assert lk.check(reference, reference, args, search=True)
    found_in(lambda a, b: reference(a.float().clamp(-16, 16), b), reference, args)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_numpy_arrays_are_searched(dtype):
    def picked(x, rows, shift=1):
        wide = x.astype(np.float32)[rows]
        powers = np.exp(wide - shift * wide.max(-1, keepdims=True))
        return (powers / powers.sum(-1, keepdims=True)).astype(dtype)

    args = draw(6, 20, dtype=F32).numpy().astype(dtype), np.array([4, 1, 2])
    assert lk.check(picked, picked, args, search=True)
    found_in(partial(picked, shift=0), picked, args)


class Gain(torch.nn.Module):
    def __init__(self, use=lambda weight: weight):
        super().__init__()
        self.use, self.weight = use, torch.nn.Parameter(torch.ones(8))

    def forward(self, x):
        return x * self.use(self.weight)


def test_parameters_are_changed_and_put_back():
    kernel, reference, x = Gain(torch.abs), Gain(), draw(4, 8, dtype=F32)
    assert judged(kernel, reference, x, search=True, fixed=["weight"]).passed
    assert not judged(kernel, reference, x, search=True).passed
    assert kernel.weight.tolist() == reference.weight.tolist() == [1] * 8
    found_in(kernel, reference, (x,))


def test_a_reproduction_carries_the_declared_keywords():
    def kernel(x, *, gain):
        return unshifted(x.mul_(gain)).index_fill(1, torch.tensor([0]), 7)

    def reference(x, *, gain):
        return softmax(x * gain)

    options = {"compute": "bfloat16", "may_write": ["x"], "fixed": ["gain"]}
    options["where"] = torch.arange(24) > 0
    found = found_in(kernel, reference, (draw(6, 24),), {"gain": 1.0}, **options)
    assert "compute='bfloat16', may_write=[0], fixed=['gain'], where=where" in found.reproduction

    # With the right kernel in its place, the same lines pass only if the mask is the same.
    def mended(x, *, gain):
        return softmax(x.mul_(gain)).index_fill(1, torch.tensor([0]), 7)

    names = {"lk": lk, "kernel": mended, "reference": reference, "args": (draw(6, 24),)}
    exec(found.reproduction, names | {"kwargs": {"gain": 1.0}})


def test_a_mask_of_results_follows_the_lengths_that_it_derives_from():
    def kernel(x, lengths):
        return x.exp() * (torch.arange(x.shape[1]) < lengths[:, None])

    lengths = torch.tensor([3, 10, 6])
    where = torch.arange(10) < lengths[:, None]
    args = draw(3, 10), lengths
    assert lk.check(kernel, lambda x, n: x.exp() + 0 * n[:, None], args, search=True, where=where)


def test_each_distinct_failure_is_listed_once_and_stored(tmp_path):
    def kernel(x):
        return unshifted(x.as_strided(x.shape, (x.shape[1], 1)))

    found = found_in(kernel, softmax, (draw(8, 64),))
    first, second = found.failures
    assert (first["reproduction"], "* 64" in found.reproduction) == (found.reproduction, True)
    assert f"It also found: {second['fault']}" in str(found)
    report = CheckReport("bfloat16", {}, checks=[SolutionCheck(**vars(found))])
    (path := tmp_path / "checks.json").write_text(report.as_json())
    assert json.loads(path.read_text())["checks"][0]["failures"] == found.failures
    assert read_report(path).checks[0].failures == found.failures


def test_shrinking_does_not_trade_the_fault_for_another():
    def kernel(x):
        return unshifted(x) * (torch.nan if len(x) < 4 else 1)

    assert 4 <= len(found_in(kernel, softmax, (draw(16, 64),)).counterexample[0][0]) < 16


def test_varying_bits_are_called_a_race_and_no_input_is_blamed():
    calls = count()

    def kernel(x):
        return softmax(x) * (1 + (len(x) > 8) * (next(calls) % 3))

    found = judged(kernel, softmax, draw(8, 64), search=True)
    assert (found.status, found.reproduction, "race" in found.fault) == ("failed", None, True)


def test_an_error_that_loses_the_device_is_a_failure_and_ends_the_search(monkeypatch):
    faults = []

    def wait_for(held):
        if faults:
            raise RuntimeError("the device is gone")

    def kernel(x):
        if len(x) != 8:
            faults.append(len(x))
            raise RuntimeError("the device is gone")
        return softmax(x)

    monkeypatch.setattr("lowp_kernels.numbers.devices.wait_for", wait_for)
    found = judged(kernel, softmax, draw(8, 64), search=True)
    assert (found.status, [len(found.counterexample[0][0])]) == ("failed", faults)
    assert "lk.check(" in found.reproduction


def test_only_a_long_search_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr("lowp_kernels.support.console._LINE_SECONDS", -1)
    for seconds, is_shown in ((float("inf"), False), (-1, True)):
        monkeypatch.setattr(run, "_QUIET_SECONDS", seconds)
        lk.check(softmax, softmax, draw(8), search=True)
        assert ("searching" in capsys.readouterr().err) == is_shown


def test_a_reference_that_reaches_its_stand_in_for_infinity_is_passed_over():
    def loss(x, low):  # Rows of fewer than 8 elements have no valid path.
        return x.float().logsumexp(-1) - (low if x.shape[-1] < 8 else 0)

    x = draw(6, 40, dtype=torch.float32)
    assert lk.check(lambda x: loss(x, -torch.inf), lambda x: loss(x, -1e30), x, search=True)


def test_a_float32_result_may_come_from_products_that_underflow_in_float16():
    x, y = draw(2, 24, 40, dtype=torch.float16) / 4
    assert lk.check(
        lambda x, y: (x * y).float(),
        lambda x, y: x.float() * y,
        (x, y),
        search=True,
        compute="float16",
    )


@pytest.mark.parametrize("seed", [1, 3, 4])
def test_an_ignored_target_is_found_though_a_16_bit_loss_often_repeats_its_value(seed):
    def over_all_rows(x, targets):
        return F.cross_entropy(x.float(), targets, reduction="none").mean().to(x.dtype)

    torch.manual_seed(seed)
    args = torch.randn(8, 40).bfloat16(), torch.randint(40, [8])
    assert "-100" in judged(over_all_rows, F.cross_entropy, args, search=True).reproduction
