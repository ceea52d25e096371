"""The environment of a worker process in `lowp check`, which keeps its builds apart.

A build that is killed leaves its lock behind, and the next build of that name would wait for ever.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from lowp_kernels.workers.process import Interpreter

_FOLDER_VARIABLES = (
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TILELANG_CACHE_DIR",
    "CUTE_DSL_CACHE_DIR",
    "CUPY_CACHE_DIR",
    "TMPDIR",  # A compiler that is killed leaves its intermediate files.
)
_SHORT_SPINS = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "0"}
"""How long a thread of GNU's or LLVM's OpenMP spins before it sleeps. By default it is
milliseconds, and two threads that come to share a core then each lose a time slice in every op. A
call of 10 µs then takes 8 ms, however long it is warmed up."""


@contextmanager
def isolated_interpreter() -> Iterator[Interpreter]:
    """Yield an interpreter that builds in a new folder. Stop its worker before the block ends."""
    with TemporaryDirectory(prefix="lowp-check-", ignore_cleanup_errors=True) as folder:
        variables = {}
        for name in _FOLDER_VARIABLES:
            variables[name] = str(Path(folder, name.lower()))
            Path(variables[name]).mkdir()
        if not os.environ.keys() & {"OMP_WAIT_POLICY", *_SHORT_SPINS}:
            variables |= _SHORT_SPINS
        yield Interpreter(variables=variables)
