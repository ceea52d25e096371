import numpy as np
import pytest
import torch

import lowp_kernels as lk
from lowp_kernels.plugin import BUILT_IN, FLOATS, Backend, define_format

X = np.ones((2, 3), np.float32)


def constant(value):
    return lambda x: np.float32(value)


def test_options_arrive_normalised_and_the_core_applies_keepdims():
    backend, seen = Backend("mine"), []

    @backend.kernel("sum", dtypes=["f32"])
    def total(x, *, axis, dtype):
        seen.append((axis, dtype))
        return x.sum(axis)

    assert lk.sum(X, (-1, 0), keepdims=True, backend=backend).shape == (1, 1)
    assert lk.sum(X, backend=backend) == 6
    assert seen == [((0, 1), np.float32)] * 2


def test_an_option_that_a_kernel_lacks_matters_only_if_the_result_depends_on_it():
    backend = Backend("mine")
    backend.kernel("sum", dtypes=["float32"])(lambda x, **ignored: x.sum())
    assert lk.sum(X, (0, 1), dtype="float32", backend=backend) == 6
    for options in ({"axis": 0}, {"dtype": "float64"}):
        with pytest.raises(lk.UnsupportedError, match=f"does not take '{next(iter(options))}'"):
            lk.sum(X, backend=backend, **options)


def test_the_accuracy_picks_the_kernel():
    backend = Backend("mine")
    backend.kernel("sum", dtypes=["float32"])(constant(3))
    backend.kernel("sum", dtypes=["float32"], max_ulp=1)(constant(2))
    backend.kernel("sum", dtypes=["float32"], exact=True)(constant(1))
    backend.kernel("mean", dtypes=["float32"], exact=True)(constant(1))
    accuracies = [None, "exact", "fast", "unspecified"]
    assert [lk.sum(X, backend=backend, accuracy=a) for a in accuracies] == [1, 1, 2, 3]
    assert lk.mean(X, backend=backend, accuracy="fast") == 1


def test_the_default_list_serves_exact_kernels_only():
    backend = Backend("mine")
    backend.kernel("sum", dtypes=["float32"], max_ulp=1)(constant(-1))
    backend.kernel("mean", dtypes=["float32"], exact=True)(constant(-2))
    lk.set_default_backends(["torch", backend, "numpy"])
    assert (lk.sum(X), lk.sum(X, accuracy="fast"), lk.mean(X)) == (6, -1, -2)
    lk.set_default_backends(["torch"])
    with pytest.raises(lk.UnsupportedError, match="no default backend"):
        lk.sum(X)


def test_a_named_backend_never_falls_back():
    with pytest.raises(lk.UnsupportedError, match="no sum kernel for float8_e5m2"):
        lk.sum(X.astype("float8_e5m2"), backend="torch")


@pytest.mark.parametrize("arrays", ["numpy", "torch"])
def test_arrays_cross_without_a_copy(arrays):
    backend = Backend("mine", arrays=arrays)
    backend.kernel("cast", dtypes=["bfloat16"])(lambda x, *, dtype: x)
    tensor, array = torch.ones(4, dtype=torch.bfloat16), np.ones(4, "bfloat16")
    assert lk.cast(tensor, "bf16", backend=backend).data_ptr() == tensor.data_ptr()
    assert np.shares_memory(lk.cast(array, "bf16", backend=backend), array)


@pytest.mark.parametrize(
    ("op", "settings", "kernel", "message"),
    [
        ("sum", {}, lambda x, *, dim: x, "'mine'.*takes 'dim'.*Did you mean 'axis'"),
        ("sum", {}, lambda *, axis: 0, "first, positional"),
        ("summ", {}, constant(0), "Did you mean 'sum'"),
        ("sum", {"dtypes": ["int8"]}, constant(0), "dtypes must be one of"),
        ("sum", {"exact": True, "max_ulp": 1}, constant(0), "not both"),
        ("sum", {"max_ulp": float("nan")}, constant(0), "max_ulp must be a finite"),
        ("exp", {"targets": ["float16"]}, constant(0), "dtype option, which exp lacks"),
        ("cast", {"targets": ["int8"]}, constant(0), "targets must be one of"),
        (BUILT_IN["sum"], {}, lambda x, *, dim: x, "kernel 'sum' takes 'dim'"),
        ("mean", {}, constant(0), "second of class"),
    ],
)
def test_a_wrong_registration_is_reported(op, settings, kernel, message):
    backend = Backend("mine")
    backend.kernel("mean", dtypes=["float32"])(constant(0))
    with pytest.raises((TypeError, ValueError), match=message):
        backend.kernel(op, **{"dtypes": ["float32"], **settings})(kernel)


def caster(function=lambda x, *, dtype, rounding: np.zeros(1), **settings):
    backend = Backend("mine")
    backend.kernel("cast", **{"dtypes": ["float32"], **settings})(function)
    return backend


def serves(backend, target, **options):
    try:
        lk.cast(X, target, backend=backend, **options)
    except lk.UnsupportedError:
        return False
    return True


@pytest.mark.parametrize(
    ("settings", "served"),
    [
        ({"targets": ["bf16", "fp4"]}, "bf16 fp4"),
        ({"targets": "f16", "exact": True}, "f16"),
        ({"targets": ["tf32"], "max_ulp": 1}, "tf32"),
        ({"targets": "any", "exact": True}, "bf16 f16 u8 fp4 tf32"),
        ({"exact": True}, "bf16 f16 u8"),
        ({"dtypes": [*FLOATS, "fp4"], "exact": True}, "bf16 f16 u8 fp4"),
        ({}, "bf16 f16 u8 fp4 tf32"),
    ],
)
def test_a_cast_serves_the_targets_that_it_signed_up_for(settings, served):
    define_format("tf32", exponent_bits=8, fraction_bits=10)
    backend = caster(**settings)
    targets = "bf16", "f16", "u8", "fp4", "tf32"
    assert [target for target in targets if serves(backend, target)] == served.split()


def test_a_target_that_is_not_listed_goes_to_the_next_kernel_or_backend():
    backend = caster(targets=["bf16"], exact=True)
    with pytest.raises(lk.UnsupportedError, match="does not list float16 in its targets"):
        lk.cast(X, "f16", backend=backend)
    lk.set_default_backends([backend, "numpy"])
    assert (lk.cast(X, "bf16").sum(), lk.cast(X, "f16").sum()) == (0, 6)
    backend.kernel("cast", dtypes=["float32"])(lambda x, *, dtype: -x)
    assert lk.cast(X, "f16", backend=backend).sum() == -6


def test_a_promise_covers_stochastic_rounding_only_if_the_kernel_takes_its_randomness():
    with pytest.raises(lk.UnsupportedError, match="must take 'seed'"):
        lk.cast(X, "bf16", rounding="stochastic", backend=caster(exact=True))
    assert serves(caster(), "bf16", rounding="stochastic")
    seeded = caster(lambda x, *, dtype, rounding, seed: x, exact=True)
    noisy = caster(lambda x, *, dtype, rounding, noise: x, exact=True)
    calls = {}, {"seed": 1}, {"noise": np.zeros(X.shape, np.uint8)}
    assert [serves(seeded, "bf16", rounding="stochastic", **x) for x in calls] == [1, 1, 0]
    assert [serves(noisy, "bf16", rounding="stochastic", **x) for x in calls] == [0, 0, 1]


def test_a_file_as_windows_saves_it(tmp_path):
    lines = [
        "from lowp_kernels.plugin import Backend",
        "mine = Backend('é')",
        "mine.kernel('sum', dtypes=['f32'])(lambda x: x.max())",
    ]
    path = tmp_path / "My Kernel.PY"
    path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert lk.sum(X, backend=path) == 1


def test_a_file_that_cannot_load_gives_its_line(tmp_path):
    path = tmp_path / "broken.py"
    path.write_text("import os\nimport no_such_module\n")
    with pytest.raises(lk.UnavailableError, match=r"broken\.py.*line 2.*no_such_module"):
        lk.sum(X, backend=str(path))
