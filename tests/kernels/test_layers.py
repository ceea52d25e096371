from functools import cache

import numpy as np
import pytest

import lowp_kernels as lk
from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops.op import Call
from lowp_kernels.plugin._backend import choose_kernel
from tests import layer_oracle
from tests.layer_samples import FORMATS, LAYERS, call
from tests.oracle import array, assert_same, every_value, random_bits, wide

INF, NAN = np.inf, np.nan
LONG = (1, 5, 15, 31, 32, 33, 63, 65, 130, 300)
FORMS = ["none", "tanh", "silu"]


def bfloat16(values):
    return array(values, "bfloat16")


def float32(values):
    return array(values, "float32")


def checked(backend, op, *arguments, **options):
    """The kernel's result, once the reference has agreed with it."""
    result = getattr(lk, op)(*arguments, **options, backend=backend)
    lk.assert_ulp(result, lk.reference(op, *arguments, **options))
    return result


@cache
def with_expected(op, dtype, seed):
    arguments, options = call(op, dtype, seed)
    exact = getattr(layer_oracle, op)(*arguments, **options)
    return arguments, options, layer_oracle.rounded(exact, options.get("dtype", dtype))


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("op", LAYERS)
@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 300), marks=pytest.mark.slow)])
def test_kernels_and_reference_agree_with_rationals(every_exact_backend, op, dtype, seeds):
    calls = [with_expected(op, dtype, seed) for seed in seeds]
    for arguments, options, expected in calls:
        lk.assert_ulp(expected, lk.reference(op, *arguments, **options))
    for backend in every_exact_backend():
        for arguments, options, expected in calls:
            assert_same(getattr(lk, op)(*arguments, **options, backend=backend), expected)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_matmul_takes_float8(exact_backend, dtype):
    for arguments, options, expected in (with_expected("matmul", dtype, n) for n in range(25)):
        assert_same(checked(exact_backend, "matmul", *arguments, **options), expected)
    a, b = array([[1.125, 448]], "float8_e4m3fn"), array([[2.0**-16], [57344]], "float8_e5m2")
    assert checked(exact_backend, "matmul", a, b, dtype="float64") == 448 * 57344 + 1.125 * 2.0**-16


def _spoiled(rng, x):
    """In another layout, and now and then with infinities and NaN."""
    if not isinstance(x, np.ndarray):
        return x
    order = rng.permutation(x.ndim)
    x = x.transpose(order).copy().transpose(np.argsort(order))
    if rng.random() < 0.2:
        x = np.flip(np.repeat(np.flip(x), 2, -1)[..., ::2])
    if x.dtype != bool and rng.random() < 0.15:
        x.flat[rng.integers(0, x.size, 3)] = rng.choice([NAN, INF, -INF, -INF], 3)
    return x


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("op", LAYERS)
@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 60), marks=pytest.mark.slow)])
@pytest.mark.sampled(2)
def test_backends_agree_on_long_rows_in_any_layout(every_exact_backend, op, dtype, seeds):
    for seed in seeds:
        rng, lengths = np.random.default_rng(seed), LONG[:-2] if op == "attention" else LONG[:-1]
        arguments, options = call(op, dtype, seed, lengths)
        arguments = [_spoiled(rng, x) for x in arguments]
        options = {name: _spoiled(rng, x) for name, x in options.items()}
        expected = checked("numpy", op, *arguments, **options)
        for backend in every_exact_backend(but=["numpy"]):
            assert_same(getattr(lk, op)(*arguments, **options, backend=backend), expected)


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("op", LAYERS)
@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 150), marks=pytest.mark.slow)])
def test_fast_kernels_keep_their_bounds(every_exact_backend, op, dtype, seeds):
    kind = Call([], dtype=dtype)
    promise = choose_kernel(lk.load_backend("cpp"), BUILT_IN[op], kind, "fast").promise
    if "exact" in promise:
        pytest.skip("the exact kernel serves")
    for seed in seeds:
        arguments, options = call(op, dtype, seed, (1, 5, 17, 33, 65))
        arguments = [_spoiled(np.random.default_rng(seed), x) for x in arguments]
        options = {**options, "dtype": dtype} if op == "matmul" else options
        exact = lk.reference(op, *arguments, **options)
        for backend in every_exact_backend(but=["numpy", "cuda", "stand_in"]):
            found = getattr(lk, op)(*arguments, **options, backend=backend, accuracy="fast")
            lk.assert_ulp(found, exact, **promise)


def _activate(form, x, backend):
    if form == "silu":
        return checked(backend, "silu", x)
    return checked(backend, "gelu", x, form)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("step", [17, pytest.param(1, marks=pytest.mark.slow)])
def test_activations_on_every_16_bit_value(every_exact_backend, form, dtype, step):
    x = every_value(dtype)
    expected = layer_oracle.activated(form, x[::step])
    for backend in every_exact_backend(but=["stand_in"] * (step > 1)):
        assert_same(_activate(form, x, backend)[::step], expected)


@pytest.mark.parametrize("form", FORMS)
def test_activations_in_float32(every_exact_backend, form):
    rng = np.random.default_rng(0)
    halves_that_tie = np.arange(-9, 10) * 2.0**-149
    parts = rng.uniform(-16, 8, 600), rng.uniform(-110, 30, 200), halves_that_tie, [INF, -INF, -0.0]
    x = np.concatenate([*map(float32, parts), random_bits(rng, (400,), "float32")])
    expected = layer_oracle.activated(form, x)
    for backend in every_exact_backend():
        assert_same(_activate(form, x, backend), expected)


def test_terms_that_others_lose(exact_backend):
    def run(op, *arguments, **options):
        return wide(checked(exact_backend, op, *arguments, **options)).tolist()

    assert run("log_softmax", bfloat16([6, 0]))[0] == -0.002471923828125
    assert run("logsumexp", float32([0, -20])) == 2.06115369216775e-09
    assert run("log_softmax", bfloat16([1, -256]))[1] == -258
    assert run("gelu", float32(-5)) == -1.433257807548216e-06
    assert run("silu", bfloat16(-90)) == -float.fromhex("0x1.92p-124")
    assert run("rms_norm", bfloat16([3 * 2.0**70, 4 * 2.0**70]), 2, eps=0) == [
        0.84765625,
        1.1328125,
    ]
    around = float32([2**24, 2**24 + 2, 2**24 + 2])
    assert run("layer_norm", around, 3, eps=0) == [-1.4142135381698608, *[0.7071067690849304] * 2]
    assert run("matmul", bfloat16([2**30, 1, -(2**30)]), bfloat16([1, 1, 1])) == 1
    assert run("matmul", bfloat16([256, 1, 2.0**-100]), bfloat16([1, 1, 1])) == 258
    ones, values = bfloat16([[1]] * 3), bfloat16([[2**30], [3], [-(2**30)]])
    assert run("attention", ones[:1], ones, values) == [[1]]


@pytest.mark.parametrize("top", [-296, 0, 64, 92, 300, 312])
@pytest.mark.parametrize("dtype", FORMATS)
def test_a_term_far_below_the_largest_still_counts(exact_backend, dtype, top):
    """It makes the largest's logarithm -0, and moves the other's off a tie."""
    x = array([[top, low] for low in (-1000, -2048, -9984)], dtype)
    found = checked(exact_backend, "log_softmax", x)
    assert_same(found[:, 0], array([-0.0] * 3, dtype))
    assert (dtype, top) != ("bfloat16", 92) or found[0, 1] == -1096


def test_a_key_far_below_the_others_breaks_their_tie(exact_backend):
    query, key = bfloat16([[2.0**60]]), bfloat16([[1], [1], [-(2.0**60)]])
    values = bfloat16([[256, 258, 256], [258, 260, 258], [258, 0, 257 - 1]])
    assert_same(
        checked(exact_backend, "attention", query, key, values), bfloat16([[258, 258, 256]])
    )
    tied = checked(exact_backend, "attention", query, key[:2], values[:2])
    assert_same(tied, bfloat16([[256, 260, 256]]))


def test_a_result_far_below_every_float_keeps_its_sign(exact_backend):
    key, values = bfloat16([[0], [-(2.0**29)]]), bfloat16([[0, 0], [1, -1]])
    found = checked(exact_backend, "attention", bfloat16([[1]]), key, values)
    assert_same(found, bfloat16([[0.0, -0.0]]))


def test_a_norm_that_is_a_tie_goes_to_even(exact_backend):
    x, weight = bfloat16([3, -3, 3, -3]), float32([257, 257, 259, 259])
    even = bfloat16([256, -256, 260, -260])
    assert_same(checked(exact_backend, "rms_norm", x, 4, weight, 0), even)
    assert_same(checked(exact_backend, "layer_norm", x, 4, weight, None, 0), even)
    lower = bfloat16([256, -256, 258, -258])
    assert_same(checked(exact_backend, "layer_norm", x, 4, weight, None, 5e-324), lower)


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize(
    ("row", "softmax", "log_softmax", "logsumexp"),
    [
        ([2, -INF], [1, 0], [0, -INF], 2),
        ([INF, 1, -INF], [1, 0, 0], [0, -INF, -INF], INF),
        ([INF, 1, INF], [NAN, 0, NAN], [NAN, -INF, NAN], INF),
        ([-INF, -INF], [NAN, NAN], [NAN, NAN], -INF),
        ([INF, NAN, 0], [NAN] * 3, [NAN] * 3, NAN),
        ([], [], [], -INF),
    ],
)
def test_softmax_at_its_limits(exact_backend, dtype, row, softmax, log_softmax, logsumexp):
    for op, due in (("softmax", softmax), ("log_softmax", log_softmax), ("logsumexp", logsumexp)):
        assert_same(checked(exact_backend, op, array(row, dtype)), array(due, dtype))


@pytest.mark.parametrize("dtype", FORMATS)
def test_norms_at_their_limits(exact_backend, dtype):
    def expect(due, op, x, *arguments, **options):
        found = checked(exact_backend, op, array(x, dtype), *arguments, **options)
        assert_same(found, array(due, dtype))

    expect([NAN, NAN], "layer_norm", [INF, 1], 2)
    expect([NAN, 0], "rms_norm", [INF, 1], 2)
    expect([NAN, NAN], "layer_norm", [3, 3], 2, eps=0)
    expect([0, 5], "layer_norm", [3, 3], 2, float32([-1, 1]), float32([-0.0, 5]))
    expect([-INF, NAN, -INF], "layer_norm", [1, 2, 3], 3, float32([INF, INF, -INF]))
    expect([[], []], "layer_norm", [[], []], 0)
    expect([[[], []]], "group_norm", [[[], []]], 2)
    expect(NAN, "var", [])
    expect(NAN, "var", [INF, 1])
    expect(NAN, "var", [2], correction=1)
    expect(INF, "var", [2, 3], correction=5)


@pytest.mark.parametrize("dtype", FORMATS)
def test_products_at_their_limits(exact_backend, dtype):
    a, b = array([[INF, 1], [0, -1]], dtype), array([[0, 1, -1], [0, -INF, 0]], dtype)
    due = array([[NAN, NAN, -INF], [0, INF, 0]], dtype)
    assert_same(checked(exact_backend, "matmul", a, b), due)
    assert_same(checked(exact_backend, "matmul", a[:, :0], b[:0]), np.zeros((2, 3), dtype))
    bias = array([1, 2, 3], dtype)
    assert_same(checked(exact_backend, "linear", a[0, :0], b[:0].T, bias), bias)
    assert checked(exact_backend, "linear", a[:0], b.T).shape == (0, 3)


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_masked_key_takes_no_part(exact_backend, dtype):
    query, key = array([[1]] * 4, dtype), array([[0], [NAN], [0]], dtype)
    value = array([[1, 5], [NAN, NAN], [3, INF]], dtype)
    mask = np.array([[1, 0, 0], [1, 0, 1], [0, 0, 0], [1, 1, 0]], bool)
    due = array([[1, 5], [2, INF], [0, 0], [NAN, NAN]], dtype)
    for given in (mask, float32(np.where(mask, 0, -INF))):
        assert_same(checked(exact_backend, "attention", query, key, value, mask=given), due)
    none = checked(exact_backend, "attention", query, key[:0], value[:0])
    assert_same(none, np.zeros((4, 2), dtype))
    no_features = checked(exact_backend, "attention", query[:1, :0], key[::2, :0], value[::2, :1])
    assert_same(no_features, array([[2]], dtype))


def _normal(*shape, seed=0):
    return float32(np.random.default_rng([seed, *shape]).standard_normal(shape))


def test_axes_and_batches_mean_what_they_do_in_torch(exact_backend):
    torch = pytest.importorskip("torch")
    f, x = torch.nn.functional, _normal(2, 6, 5, 3)

    def expect(op, theirs, *arguments, **options):
        doubles = (
            torch.from_numpy(one).double() if isinstance(one, np.ndarray) else one
            for one in arguments
        )
        found = checked(exact_backend, op, *arguments, **options)
        assert_same(found, theirs(*doubles).float().numpy())

    for axis in range(-4, 4):
        expect("softmax", torch.softmax, x, axis)
        expect("log_softmax", torch.log_softmax, x, axis)
    expect("softmax", torch.softmax, np.array(3, "f"), 0)
    for axes in (0, (1, 3), (0, 1, 2, 3)):
        expect("logsumexp", lambda x, a: torch.logsumexp(x, a, True), x, axes, keepdims=True)
        expect("var", torch.var, x, axes, correction=1)
    expect("layer_norm", f.layer_norm, x, (5, 3), _normal(5, 3), _normal(5, 3, seed=1))
    expect("layer_norm", f.layer_norm, x, [3], None, _normal(3))
    expect("rms_norm", f.rms_norm, x, (6, 5, 3), None, 1e-6)
    expect("group_norm", f.group_norm, x, 3, _normal(6), _normal(6, seed=1))
    expect("group_norm", f.group_norm, x[:, :, 0, 0], 2)
    for a, b in (((3,), (3,)), ((3,), (2, 3, 4)), ((2, 5, 3), (3,)), ((2, 1, 5, 3), (4, 3, 2))):
        expect("matmul", torch.matmul, _normal(*a), _normal(*b, seed=1))
    expect("linear", f.linear, x, _normal(7, 3), _normal(7))
    heads, mask = (x, _normal(1, 6, 9, 3), _normal(2, 1, 9, 4)), _normal(6, 1, 9)
    attend = f.scaled_dot_product_attention
    expect("attention", lambda *x: attend(*x, torch.from_numpy(mask).double()), *heads, mask=mask)
    expect("attention", lambda *x: attend(*x, is_causal=True), *heads, is_causal=True)


@pytest.mark.parametrize("peer", ["torch", "onnxruntime"])
def test_the_peers_compute_the_same_layers(peer):
    x, weight, bias = _normal(2, 5, 3), _normal(5, 3), _normal(5, 3, seed=1)
    calls = [
        ("softmax", 1),
        ("log_softmax", -1),
        ("rms_norm", 3),
        ("rms_norm", (5, 3), weight, 0.5),
    ]
    for op, *arguments in (
        *calls,
        ("layer_norm", (5, 3), weight, bias),
        ("layer_norm", (5, 3), None, bias),
    ):
        found, due = (getattr(lk, op)(x, *arguments, backend=name) for name in (peer, "numpy"))
        np.testing.assert_allclose(found, due, atol=1e-5)


def test_group_norm_keeps_channels_last(exact_backend):
    x = np.moveaxis(_normal(2, 5, 7, 6), -1, 1)
    y = checked(exact_backend, "group_norm", x, 2)
    assert y.strides == x.strides
    assert_same(y, lk.group_norm(x.copy(), 2, backend=exact_backend))


@pytest.mark.parametrize(
    ("op", "arguments", "options", "kind", "text"),
    [
        ("softmax", [(2, 3), 2], {}, IndexError, "axis must be from -2 to 1"),
        ("softmax", [(2, 3), None], {}, TypeError, "axis must be one integer"),
        ("var", [(3,)], {"correction": NAN}, ValueError, "correction must be finite"),
        ("layer_norm", [(2, 3), 2], {}, ValueError, r"normalized_shape .* is \(2,\), .* \(2, 3\)"),
        ("layer_norm", [(2, 3), 3, (2,)], {}, ValueError, r"weight .* shape \(3,\), not \(2,\)"),
        ("layer_norm", [(2, 3), 3, None, (1, 3)], {}, ValueError, "bias of layer_norm"),
        ("rms_norm", [(2, 3), 3], {"eps": -1}, ValueError, "eps must be finite and at least 0"),
        ("rms_norm", [(3,), 3, np.ones(3)], {}, TypeError, "weight .* float32, not float64"),
        ("group_norm", [(2, 6, 3), 4], {}, ValueError, "num_groups must divide the 6 channels"),
        ("group_norm", [(6,), 2], {}, ValueError, "a batch and a channel axis"),
        ("gelu", [(3,), "erf"], {}, ValueError, "approximate"),
        ("silu", [np.ones(3)], {}, TypeError, "one of bfloat16, float16, float32, not float64"),
        ("matmul", [(2, 3), (2, 3)], {}, ValueError, r"a of shape \(2, 3\) and b .* 3 is not 2"),
        ("matmul", [(2, 1, 3), (3, 3, 1)], {}, ValueError, "batch axes of a of shape"),
        ("matmul", [(), (3,)], {}, ValueError, "an axis in each operand"),
        ("matmul", [(3,), np.ones(3, "e")], {}, TypeError, "a is float32 and b is float16"),
        ("linear", [(2, 3), (3, 2)], {}, ValueError, r"weight of shape \(3, 2\) cannot be"),
        ("linear", [(2, 3), (2, 3), (3,)], {}, ValueError, "bias of linear"),
        ("attention", [(2, 3), (4, 2), (4, 3)], {}, ValueError, "query .* key .* same size"),
        ("attention", [(2, 3), (4, 3), (5, 3)], {}, ValueError, "key .* value .* same length"),
        ("attention", [(3,), (4, 3), (4, 3)], {}, ValueError, "query of attention needs 2"),
        ("attention", [(2, 3)] * 3, {"mask": np.ones(3, bool)}, ValueError, "mask of shape"),
        ("attention", [(2, 3)] * 3, {"mask": np.ones(2, int)}, TypeError, "mask .* not int64"),
        ("attention", [(2, 3)] * 3, {"scale": INF}, ValueError, "scale must be finite"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(op, arguments, options, kind, text):
    given = [np.ones(x, "f") if isinstance(x, tuple) else x for x in arguments]
    with pytest.raises(kind, match=text):
        getattr(lk, op)(*given, **options)
