"""Compiles every variant with the real CuPy and NVRTC, for the architecture given.

A spill of registers is an error.
"""

import struct
import sys

from lowp_backends.cuda.compiler import compile_variant
from lowp_backends.cuda.variants import VARIANTS

NO_SPILLS = "--ptxas-options=--warn-on-spills", "--ptxas-options=--warning-as-error"

for variant in VARIANTS.values():
    binary = compile_variant(variant, int(sys.argv[1]), *NO_SPILLS)
    assert binary.startswith(b"\x7fELF"), variant
    assert b".text.entry" in binary, variant
    (start,), (size, count) = (
        struct.unpack_from("<Q", binary, 32),
        struct.unpack_from("<HH", binary, 54),
    )
    assert start + size * count <= len(binary), "its program headers are cut"
    print(variant.struct, flush=True)
