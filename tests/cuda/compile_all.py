"""Compiles every variant with the real CuPy and NVRTC, for the architecture given."""

import sys

from lowp_cuda.compiler import compile_variant
from lowp_cuda.variants import VARIANTS

for variant in VARIANTS.values():
    binary = compile_variant(variant, int(sys.argv[1]))
    assert binary.startswith(b"\x7fELF"), variant
    assert b".text.entry" in binary, variant
    print(variant.struct, flush=True)
