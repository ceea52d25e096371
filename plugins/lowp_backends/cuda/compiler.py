"""Compile one CUDA kernel, a `Variant`, with NVRTC, and keep its binary on disk for later runs.

Compiling needs CuPy, but no GPU. `cupy.RawKernel` is not used for it, because that adds -ftz=true,
which would lose subnormals. A variant is a C++ struct with its template arguments filled in. An
`architecture` is a compute capability times ten, such as 90.
"""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import cupy
from cupy.cuda import nvrtc
from packaging.version import Version

from lowp_backends.cuda.declarations import headers
from lowp_backends.cuda.variants import Variant

OPTIONS = (
    *("--std=c++17", "--device-int128", "--device-as-default-execution-space"),
    # Error-free transformations need each operation rounded as written.
    *("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"),
)
_OLDEST_CUPY = "14.0.1"  # A CuPy installed without our `cuda` extra may be older than this.
_OLDEST_ARCHITECTURE = 70  # `__grid_constant__` needs compute capability 7.0.


def _nvrtc() -> str:
    return "NVRTC {}.{}".format(*nvrtc.getVersion())


def refusal(architecture: int) -> str | None:
    """Say why a GPU of this compute capability cannot be used, or return None if it can."""
    known = [number for number in nvrtc.getSupportedArchs() if number >= _OLDEST_ARCHITECTURE]
    if architecture in known:
        return None
    listed = ", ".join(f"{number / 10:.1f}" for number in known)
    return (
        f"this GPU has compute capability {architecture / 10:.1f}, and the kernels can be "
        f"compiled by {_nvrtc()} for {listed}"
    )


def describe() -> str:
    """Name the versions of CuPy and NVRTC. Raise ImportError if they can serve no GPU here."""
    if Version(cupy.__version__) < Version(_OLDEST_CUPY):
        raise ImportError(f"CuPy is {cupy.__version__}, and must be {_OLDEST_CUPY} or later")
    try:
        nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise ImportError(f"CuPy cannot load NVRTC ({error}): install the `cuda` extra") from None
    devices = map(cupy.cuda.Device, range(cupy.cuda.runtime.getDeviceCount()))
    reasons = [refusal(int(device.compute_capability)) for device in devices]
    if all(reasons):
        raise ImportError(reasons[0])
    return f"CuPy {cupy.__version__}, {_nvrtc()}"


def compile_variant(variant: Variant, architecture: int, *more: str) -> bytes:
    """Compile the kernel to a cubin, with any `more` options for NVRTC."""
    names = [name.encode() for name in headers()]
    texts = [text.encode() for text in headers().values()]
    program = nvrtc.createProgram(variant.source, "entry.cu", texts, names)
    try:
        nvrtc.compileProgram(program, [*OPTIONS, *more, f"--gpu-architecture=sm_{architecture}"])
        return nvrtc.getCUBIN(program) + b"\0"  # CuPy drops the last byte, as if it ended a string.
    except nvrtc.NVRTCError:
        log = nvrtc.getProgramLog(program)
        raise RuntimeError(f"{_nvrtc()} cannot compile {variant.struct}:\n{log}") from None
    finally:
        nvrtc.destroyProgram(program)


def _cache_path(variant: Variant, architecture: int) -> Path:
    facts = ascii((variant.source, headers(), OPTIONS, architecture, _nvrtc()))
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    return Path(home, "lowp-kernels", f"{hashlib.sha256(facts.encode()).hexdigest()[:32]}.cubin")


def load(variant: Variant, architecture: int) -> cupy.RawKernel:
    """Load the kernel onto the current device: from the cache, or else by compiling it."""
    path = _cache_path(variant, architecture)
    with suppress(OSError, cupy.cuda.driver.CUDADriverError):  # Recompile a damaged file.
        if path.is_file():
            return cupy.RawModule(path=str(path)).get_function("entry")
    # CuPy loads a cubin from a file. That is drafted beside the cache and renamed, so that no
    # process sees half of one. If the cache is not writable, the system's temporary folder serves.
    binary, folder = compile_variant(variant, architecture), None
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = path.parent if os.access(path.parent, os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=folder) as drafts:
        draft = Path(drafts, path.name)
        draft.write_bytes(binary)
        kernel = cupy.RawModule(path=str(draft)).get_function("entry")
        if folder:
            draft.replace(path)
    return kernel
