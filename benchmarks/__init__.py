"""The asv and pytest-benchmark suites. Both run the cases listed in cases.txt."""

import shutil
from pathlib import Path

# asv takes this folder from the working tree and the package from each commit, and picks
# parameters by position. So the ids come from a file here, which `make cases` writes.
_LINES = Path(__file__).with_name("cases.txt").read_text(encoding="utf-8-sig").splitlines()
CASES = [case for line in _LINES for case in line.partition("#")[0].split()]

UNARY = ("exp", "log", "sqrt", "sin", "cos", "tan", "atan", "tanh", "erf", "sigmoid")
"""The functions that the speed targets are for."""

# Asking CUDA itself would start it, and it does not survive asv's fork.
GPU_KERNELS = ["cuda", "cuda:fast"] if shutil.which("nvidia-smi") else []
