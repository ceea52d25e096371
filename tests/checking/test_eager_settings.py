"""TF32 and narrow reductions are off for the reference alone, and come back as they were."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import lowp_kernels as lk
from tests.checking.kit import F32, draw

BACKENDS = torch.backends
MATMUL, CUDNN = BACKENDS.cuda.matmul, BACKENDS.cudnn
SETTINGS = (
    "CUDNN.allow_tf32 = True",
    "MATMUL.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "torch.set_float32_matmul_precision('highest'); CUDNN.allow_tf32 = False",
    "BACKENDS.fp32_precision = 'tf32'",
    "MATMUL.fp32_precision = CUDNN.conv.fp32_precision = 'tf32'",
    "BACKENDS.fp32_precision = 'ieee'; BACKENDS.mkldnn.matmul.fp32_precision = 'bf16'",
)
"""Each is added to those before it. The first four use torch's older switches."""


def in_force():
    parts = MATMUL, CUDNN.conv, CUDNN.rnn, BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv
    reductions = (
        getattr(MATMUL, f"allow_{x}_reduced_precision_reduction") for x in ("fp16", "bf16")
    )
    return *(part.fp32_precision for part in parts), *reductions


def all_that_shows():
    """Read every switch, and see which of them follow the global one."""
    shown, before = [in_force()], BACKENDS.fp32_precision
    for read in (torch.get_float32_matmul_precision, lambda: CUDNN.allow_tf32):
        try:
            shown.append(read())
        except RuntimeError:
            shown.append("refused")
    for precision in ("ieee", "tf32", before):
        BACKENDS.fp32_precision = precision
        shown.append(in_force())
    return shown


def try_each_setting():
    seen = {}

    def spy(name):
        return lambda x: seen.setdefault(name, in_force()) and x * 2

    for setting in SETTINGS:
        exec(setting)
        seen.clear()
        before = all_that_shows()
        lk.check(spy("kernel"), spy("reference"), draw(8, 8, dtype=F32))
        assert set(seen["reference"]) <= {"ieee", "none", False}, (setting, seen)
        assert seen["kernel"] == before[0], (setting, seen, before)
        assert all_that_shows() == before, (setting, all_that_shows(), before)


@pytest.mark.skipif(not hasattr(BACKENDS, "fp32_precision"), reason="torch has the older API alone")
def test_shortcuts_are_off_for_the_reference_alone_and_are_put_back():
    # In a process of its own, as torch cannot be brought back to the settings that it starts with.
    code = f"import {__name__} as tests; tests.try_each_setting()"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
