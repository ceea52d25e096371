"""The kernels under the real NVRTC, the stand-in beside the real CuPy, and the sanitizers."""

import inspect
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from lowp_cuda.variants import VARIANTS
from tests.cuda import stand_in
from tests.project.conftest import ROOT, run

needs_cupy = pytest.mark.skipif(find_spec("cupy") is None, reason="CuPy is not installed")


@needs_cupy
@pytest.mark.parametrize("architecture", [pytest.param(80, marks=pytest.mark.slow), 90])
def test_every_variant_compiles(architecture):
    compiled = run(sys.executable, "tests/cuda/compile_all.py", architecture, cwd=ROOT).stdout
    assert compiled.splitlines() == [variant.struct for variant in VARIANTS.values()]


def members(owner, path):
    for name, member in vars(owner).items():
        if not name.startswith("_") or name == "__call__":
            yield f"{path}.{name}", member
            if inspect.ismodule(member) or getattr(member, "__module__", "") == stand_in.__name__:
                yield from (
                    members(member, f"{path}.{name}") if not inspect.isfunction(member) else ()
                )


@needs_cupy
def test_the_stand_in_has_nothing_that_cupy_lacks():
    """Each name, and each parameter of which CuPy's docstring gives the signature."""
    found = dict(members(stand_in.cupy, "cupy"))
    found |= dict(members(stand_in._Pointer, "cupy.cuda.MemoryPointer"))
    script = "".join(f"print(repr(str({name}.__doc__).strip()[:200]))\n" for name in found)
    output = subprocess.check_output([sys.executable, "-c", f"import cupy\n{script}"], text=True)
    checked = 0
    for (name, member), line in zip(found.items(), output.splitlines(), strict=True):
        signature = re.match(r"'[\w.]+\((.*?)\)", line)
        if signature and inspect.isfunction(member) and "transpose" not in name:
            theirs = set(re.findall(r"\w+", signature[1])) | {"kwargs", "shared_mem"}
            assert set(inspect.signature(member).parameters) <= theirs, (name, line)
            checked += 1
    assert checked > 10


SAMPLE = "traps or any_shapes or next_to_a_midpoint or pooling or interpolate and agrees or plans"


@pytest.mark.skipif(sys.platform != "linux", reason="the sanitizer is preloaded as on Linux")
@pytest.mark.parametrize(
    "chosen", [SAMPLE, pytest.param("test_", marks=pytest.mark.slow)], ids=["sample", "all"]
)
def test_the_suite_under_address_and_behaviour_sanitizers(chosen):
    stand_in.library(sanitized=True)
    files = (
        run("c++", f"-print-file-name={n}", cwd=ROOT).stdout.strip()
        for n in ("libasan.so", "libstdc++.so")
    )
    result = run(
        *(sys.executable, "-m", "pytest", "-q", "-x", "--capture=sys", "-p", "no:cacheprovider"),
        *("tests/kernels", "tests/cuda/test_plans.py", "-k", chosen),
        cwd=ROOT,
        LD_PRELOAD=" ".join(files),
        ASAN_OPTIONS="detect_leaks=0",
        LOWP_TEST_BACKENDS="stand_in",
    )
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 100
