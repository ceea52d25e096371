"""Every float32 pattern. CI takes a sample of the blocks, and `make exhaustive` all of them."""

import ctypes
import platform
import subprocess

import numpy as np
import pytest

import lowp_kernels as lk
from tests.conftest import CPP
from tests.oracle import assert_same

BLOCK = 1 << 20
STEPS = [pytest.param(257, id="sample"), pytest.param(1, id="all", marks=pytest.mark.slow)]

F16C = """
#include <immintrin.h>
void convert(const float* in, unsigned short* out, long count, int toward_zero) {
  for (long i = 0; i < count; ++i) out[i] = toward_zero ? _cvtss_sh(in[i], 3) : _cvtss_sh(in[i], 0);
}
"""


def check_blocks(backends, step, dtype, rounding, expect):
    offsets = np.arange(BLOCK, dtype=np.uint32)
    for start in range(0, 1 << 32, BLOCK * step):
        x = (offsets + np.uint32(start)).view(np.float32)
        expected = expect(x)
        for backend in backends(but=["stand_in"] if step == 1 else []):
            got = lk.cast(x, dtype, rounding=rounding, backend=backend)
            differ = got.view(f"u{got.itemsize}") != expected.view(f"u{got.itemsize}")
            assert_same(got[differ], expected[differ])


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("rounding", ["nearest_even", "toward_zero"])
@pytest.mark.skipif("cpp-avx2" not in CPP, reason=f"no F16C on this {platform.machine()}")
def test_float16_agrees_with_f16c(every_exact_backend, tmp_path, rounding, step):
    command = ["cc", "-O2", "-mf16c", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "f16c.so"]
    subprocess.run(command, input=F16C, text=True, check=True)
    convert = ctypes.CDLL(tmp_path / "f16c.so").convert

    def expect(x):
        out = np.empty(x.size, np.float16)
        convert(x.ctypes, out.ctypes, ctypes.c_long(x.size), rounding == "toward_zero")
        return out

    check_blocks(every_exact_backend, step, "float16", rounding, expect)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_others_agree_with_ml_dtypes(every_exact_backend, dtype, step):
    with np.errstate(all="ignore"):
        check_blocks(every_exact_backend, step, dtype, "nearest_even", lambda x: x.astype(dtype))
