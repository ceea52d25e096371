"""A reference's quantization is part of what it specifies."""

import copy
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import lowp_kernels as lk

BF16, E4M3, E5M2, INT8 = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.int8
TOPS = {E4M3: 448, E5M2: 57344, INT8: 127}
SEEDS = range(2)


def draw(*shapes, dtype=BF16, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return tuple(torch.randn(shape, generator=generator).to(dtype) for shape in shapes)


def expect(status, *arguments, **options):
    check = lk.check(*arguments, raise_exception=False, **options)
    assert check.status == status, str(check)
    return check


def encode(
    x, fmt=E4M3, block=128, *, pow2=False, inverse=False, narrow=False, rounding=torch.round
):
    """Give the codes of each block of x, and their scales."""
    blocks = x.float().reshape(-1, block or x.numel())
    largest = blocks.abs().amax(-1, keepdim=True)
    scale = largest * (1 / TOPS[fmt]) if inverse else largest / TOPS[fmt]
    if pow2:
        scale = scale.log2().ceil().exp2()
    scaled = blocks * (1 / scale) if inverse else blocks / scale
    if narrow:
        scaled = scaled.bfloat16()
    return (rounding(scaled) if fmt is INT8 else scaled).to(fmt), scale


def fake(x, **options):
    codes, scale = encode(x, **options)
    return (codes.float() * scale).reshape(x.shape)


def product(x, w, **options):
    return (fake(x, **options) @ fake(w, **options).T).to(x.dtype)


SCHEMES = {
    "blocks": {},
    "rows": {"block": 256},
    "tensor": {"block": None},
    "powers of two": {"pow2": True},
    "bfloat16 before the cast": {"narrow": True},
}


@pytest.mark.parametrize("fmt", [E4M3, INT8], ids=str)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_honest_products_pass(fmt, scheme):
    options = {"fmt": fmt, **SCHEMES[scheme]}

    def reordered(x, w):
        x, w = (fake(y, **options | {"inverse": True, "narrow": False}) for y in (x, w))
        return (x.flip(1) @ w.flip(1).T).bfloat16()

    def dequantized_first(x, w):
        return F.linear(*(fake(y, **options).bfloat16() for y in (x, w)))

    for seed in SEEDS:
        for kernel in (reordered, dequantized_first):
            args = draw((24, 256), (48, 256), seed=seed)
            expect("passed", kernel, partial(product, **options), args)


@pytest.mark.parametrize("fmt", [E4M3, INT8], ids=str)
def test_an_honest_product_passes_in_float32(fmt):
    reference = partial(product, fmt=fmt)
    for seed in SEEDS:
        args = (x.float() for x in draw((24, 256), (48, 256), seed=seed))
        expect("passed", partial(reference, inverse=True), reference, tuple(args))


WRONG_PRODUCTS = {
    "block size": partial(product, block=64),
    "a dropped term": lambda x, w, fmt: (fake(x, fmt=fmt)[:, 1:] @ fake(w, fmt=fmt).T[1:]).to(BF16),
    "no quantization": lambda x, w, fmt: F.linear(x, w),
    "a gain of 1%": lambda x, w, fmt: (product(x.float(), w, fmt=fmt) * 1.01).bfloat16(),
    "e5m2": lambda x, w, fmt: product(x, w, fmt=E5M2),
    "truncation": lambda x, w, fmt: product(x, w, fmt=INT8, rounding=torch.trunc),
}


@pytest.mark.parametrize("fmt", [E4M3, INT8], ids=str)
@pytest.mark.parametrize("fault", WRONG_PRODUCTS)
def test_wrong_products_fail(fmt, fault):
    kernel, reference = (partial(x, fmt=fmt) for x in (WRONG_PRODUCTS[fault], product))
    expect("failed", kernel, reference, draw((24, 256), (48, 256)))


def test_a_cast_counts_in_inference_mode_too():
    reference, args = torch.inference_mode()(product), draw((24, 256), (48, 256))
    expect("passed", partial(product, inverse=True), reference, args)
    expect("failed", partial(WRONG_PRODUCTS["a gain of 1%"], fmt=E4M3), reference, args)
    expect("failed", F.linear, reference, args)


def test_a_flipped_code_may_flip_those_of_the_next_layer():
    def mlp(x, up, down, **options):
        return product(F.silu(product(x.float(), up, **options) / 16), down, **options).to(x.dtype)

    for seed in SEEDS:
        args = draw((24, 256), (128, 256), (48, 128), seed=seed)
        expect("passed", partial(mlp, inverse=True), mlp, args)
    expect("failed", partial(mlp, block=64), mlp, args)


def test_a_scale_at_a_power_of_two_hides_no_fault_in_its_block():
    x, w = draw((24, 256), (48, 256))
    x[3] = x[3].clamp(-3, 3)
    x[3, 0] = 3.5  # 448 / 128
    reference, gain = partial(product, pow2=True), torch.ones(24, 1, dtype=BF16)
    gain[3] = 1.25
    expect("failed", lambda x, w: reference(x, w) * gain, reference, (x, w))


def norm_and_quantize(x, weight, fmt, *, narrow=False, gain=1, **options):
    normed = F.rms_norm(x.float(), x.shape[-1:], eps=1e-6)
    normed = normed.bfloat16() * weight if narrow else normed * weight
    codes, scale = encode(normed, fmt, **options)
    if gain != 1:
        scaled = (normed.reshape(codes.shape) / scale * gain).clamp(-TOPS[fmt], TOPS[fmt])
        codes = (scaled.round() if fmt is INT8 else scaled).to(fmt)
    return codes, scale


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("fmt", [E4M3, INT8], ids=str)
def test_results_may_be_codes_and_scales(fmt, narrow):
    fused = partial(norm_and_quantize, fmt=fmt)
    reference = partial(fused, narrow=narrow)

    def off_by_one(x, weight):
        codes, scale = fused(x, weight)
        return (codes.view(INT8) - 1).view(fmt), scale

    for seed in SEEDS:
        args = draw((32, 256), (256,), seed=seed)
        expect("passed", partial(fused, inverse=True), reference, args)
    expect("failed", off_by_one, reference, args)
    expect("failed", partial(fused, gain=1.01), reference, args)


def test_a_narrower_intermediate_than_the_references_needs_compute():
    reference, args = partial(norm_and_quantize, fmt=E4M3), draw((32, 256), (256,))
    expect("failed", partial(reference, narrow=True), reference, args)
    expect("passed", partial(reference, narrow=True), reference, args, compute="bfloat16")


def test_codes_of_terms_that_cancel_pass():
    def reference(x, y, z):
        return ((x + y + z) * 16).to(E4M3)

    def kernel(x, y, z):
        return ((z + y + x) * 16).to(E4M3)

    for seed in SEEDS:
        expect("passed", kernel, reference, draw(*[(64, 256)] * 3, seed=seed))


def test_a_plain_cast_must_round_its_ties_to_even():
    def cast(x):
        return x.to(E4M3)

    expect("passed", cast, cast, draw((16, 64)))
    expect("failed", lambda x: cast(x.float() * 1.0001), cast, draw((16, 64)))


def test_a_missing_clamp_fails():
    def reference(x):
        return (x.float() * 50).round().clamp(-128, 127).to(INT8)

    expect("failed", lambda x: (x.float() * 50).round().int().to(INT8), reference, draw((16, 64)))


def by_copy(cache, keys, scale):
    cache[4:12].copy_(keys.float() / scale)


def by_slice(cache, keys, scale):
    cache[4:12] = keys.float() / scale


def by_index(cache, keys, scale):
    cache[torch.arange(4, 12)] = (keys.float() * (1 / scale)).to(E4M3)


@pytest.mark.parametrize("reference", [by_copy, by_slice, by_index])
def test_a_float8_cache_is_judged(reference):
    cache, keys = draw((16, 64), (8, 64))
    args = cache.to(E4M3), keys, torch.tensor(0.03)
    expect("passed", by_index, reference, args)
    expect("failed", lambda cache, keys, scale: by_copy(cache, keys, scale * 1.01), reference, args)


def scaled_operands(fmt=E4M3):
    (a, a_scale), (b, b_scale) = (encode(x, fmt) for x in draw((32, 128), (32, 128)))
    return a, b.T, a_scale, b_scale.T


def dequantized(a, b, a_scale, b_scale):
    return ((a.float() * a_scale) @ (b.float() * b_scale)).bfloat16()


def scaled_mm(a, b, a_scale, b_scale):
    return torch._scaled_mm(a, b, a_scale, b_scale, out_dtype=BF16)


def functional_scaled_mm(a, b, a_scale, b_scale):
    rows = F.ScalingType.RowWise
    return F.scaled_mm(a, b, a_scale, rows, b_scale, rows, output_dtype=BF16)


@pytest.mark.parametrize("function", [dequantized, scaled_mm, functional_scaled_mm])
def test_float8_arguments_and_scaled_mm(function):
    args = scaled_operands()
    try:
        function(*args)
    except (AttributeError, RuntimeError):
        pytest.skip("this torch cannot do it on a CPU")
    expect("passed", dequantized, function, args)
    expect("passed", function, dequantized, args)
    expect("failed", lambda a, b, s, t: dequantized(a, b, t.T, s.T), function, args)


def test_int8_arguments_may_be_dequantized_to_the_format_of_their_scales():
    a, b, a_scale, b_scale = scaled_operands(INT8)
    args = a, b, a_scale.bfloat16(), b_scale.bfloat16()
    expect("passed", lambda a, b, s, t: (a * s) @ (b * t), dequantized, args)
    expect("failed", lambda a, b, s, t: (a * s)[:, 1:] @ (b * t)[1:], dequantized, args)


@pytest.mark.parametrize("fmt", [E4M3, INT8], ids=str)
def test_straight_through_gradients(fmt):
    def through(x, **options):
        return x.float() + (fake(x, fmt=fmt, **options) - x.float()).detach()

    def linear(x, w, **options):
        return (through(x, **options) @ through(w, **options).T).half()

    def unquantized_backward(x, w):
        plain = x.float() @ w.float().T
        return (plain + (linear(x, w) - plain).detach()).half()

    args = draw((24, 128), (48, 128), dtype=torch.float16)
    expect("passed", partial(linear, inverse=True), linear, args, grad=True)
    check = expect("failed", unquantized_backward, linear, args, grad=True)
    assert check.results["result"].passed


def test_a_scale_may_come_from_a_float32s_bits():
    def by_bits(x):
        largest = x.float().abs().amax(-1, keepdim=True)
        scale = (largest.view(torch.int32) & 0x7F800000).view(torch.float32) / 128
        return ((x / scale).to(E4M3).float() * scale).bfloat16()

    def by_logarithm(x, fmt=E4M3):
        scale = x.float().abs().amax(-1, keepdim=True).log2().floor().exp2() / 128
        return ((x / scale).to(fmt).float() * scale).bfloat16()

    expect("passed", by_logarithm, by_bits, draw((32, 64)))
    expect("failed", partial(by_logarithm, fmt=E5M2), by_bits, draw((32, 64)))


def test_the_bits_of_a_16_bit_float_are_refused_with_advice():
    def odd(x):
        return (x.view(torch.int16) | 1).view(BF16)

    assert "x.float().view(torch.int32)" in str(expect("unjudged", odd, odd, draw((8, 8))))


@pytest.mark.parametrize("inner", [np.float32, ml_dtypes.bfloat16])
def test_numpy_with_ml_dtypes(inner):
    def fake(x, inner, fmt):
        scale = np.abs(x.astype(np.float32)).max(-1, keepdims=True) / 448
        return (x.astype(np.float32) / scale).astype(inner).astype(fmt).astype(np.float32) * scale

    def product(x, w, inner=np.float32, fmt=ml_dtypes.float8_e4m3fn):
        return (fake(x, inner, fmt) @ fake(w, inner, fmt).T).astype(x.dtype)

    def codes(x, inner=np.float32, gain=1):
        scaled = (x.astype(np.float32) * np.float32(31.7 * gain)).astype(inner)
        return scaled.astype(ml_dtypes.float8_e4m3fn)

    x, w = np.random.default_rng(0).standard_normal((2, 32, 128)).astype(ml_dtypes.bfloat16)
    reference = partial(product, inner=inner)
    expect("passed", product, reference, (x, w))
    expect("failed", partial(product, fmt=ml_dtypes.float8_e5m2), reference, (x, w))
    expect("failed", partial(product, fmt=np.float32), product, (x, w))
    expect("passed", codes, partial(codes, inner=inner), x)
    expect("failed", partial(codes, gain=1.02), partial(codes, inner=inner), x)


def test_numpy_may_assign_to_a_float8_cache():
    def store(cache, keys, scale=31.7):
        cache[2:] = keys.astype(np.float32) * scale

    keys = np.random.default_rng(0).standard_normal((14, 64)).astype(np.float16)
    args = np.zeros((16, 64), ml_dtypes.float8_e4m3fn), keys
    expect("passed", store, store, args)
    expect("failed", partial(store, scale=31.71), store, args)


def test_a_zero_point_does_not_widen_the_limits():
    def reference(codes, scale, x):
        return (x.float() @ ((codes.float() - 128) * scale)).bfloat16()

    x, w = draw((24, 128), (128, 48))
    args = (w.float() * 8 + 128).round().to(torch.uint8), torch.tensor(0.1), x
    assert expect("passed", reference, reference, args).results["result"].sensitivity < 0.005


@pytest.mark.parametrize("dtype", [torch.float32, BF16], ids=str)
def test_a_reference_may_insist_on_a_type(dtype):
    def reference(x):
        assert x.dtype == dtype
        return fake(x).to(x.dtype)

    args = draw((8, 128), dtype=dtype)
    expect("passed", lambda x: fake(x, inverse=True).to(dtype), reference, args)
    expect("failed", torch.clone, reference, args)
    assert "dtype" not in vars(torch.Tensor)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", ["Float8WeightOnlyConfig", "Int8DynamicActivationInt8WeightConfig"]
)
def test_torchao_modules_and_weights(config):
    quantization = pytest.importorskip("torchao.quantization")
    x, weight = draw((16, 128), (64, 128))
    plain = torch.nn.Linear(128, 64, bias=False, dtype=BF16)
    plain.weight.data = weight
    quantization.quantize_(module := copy.deepcopy(plain), getattr(quantization, config)())
    expect("passed", copy.deepcopy(module), module, x)
    expect("passed", F.linear, F.linear, (x, module.weight))
    expect("failed", lambda x: module(x) * 1.02, module, x)
    expect("failed", module, plain, x)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float4_e2m1fn_x2"])
def test_torchaos_mx_tensors_as_results(name):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    reference = partial(mx.MXTensor.to_mx, elem_dtype=getattr(torch, name))
    expect("passed", reference, reference, draw((16, 128)))
    expect("failed", lambda x: reference(x * 1.02), reference, draw((16, 128)))
