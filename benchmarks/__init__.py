"""The asv and pytest-benchmark suites. Both run the cases listed in cases.txt."""

import os
import shutil
from pathlib import Path

# asv takes this folder from the working tree and the package from each commit, and picks
# parameters by position. So the ids come from a file here, which `make cases` writes.
_LINES = Path(__file__).with_name("cases.txt").read_text(encoding="utf-8-sig").splitlines()
CASES = [case for line in _LINES for case in line.partition("#")[0].split()]

UNARY = ("exp", "log", "sqrt", "sin", "cos", "tan", "atan", "tanh", "erf", "sigmoid")
"""The functions that the speed tables of the docs cover."""

# Asking CUDA itself would start it, and it does not survive asv's fork.
_HAS_GPU = shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
GPU_KERNELS = ["cuda", "cuda:fast"] if _HAS_GPU else []

GPU_CASES = [
    f"{call}/normal/contiguous/threads=1"
    for call in (
        "cast/float32/8192x4096/dtype=bfloat16",
        "quantize/bfloat16/4096x4096/scheme=nvfp4",
        "sum/bfloat16/8192x4096/axis=1",
        "exp/bfloat16/8192x4096",
        "softmax/bfloat16/4096x4096",
        "interpolate/bfloat16/16x16x128x128/mode=bilinear/size=256,256",
    )
    if _HAS_GPU
]
"""Cases that are large enough to keep a whole GPU busy."""
