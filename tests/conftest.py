import math
import os
import random
import signal
import subprocess
import sys

import hypothesis
import pytest

import lowp_kernels as lk
from lowp_kernels.cli import main
from lowp_kernels.numbers.formats import USER_FORMATS
from lowp_kernels.ops import OPS
from lowp_kernels.plugin import require_gpu
from tests.cuda import stand_in

pytest_plugins = ["pytester"]

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

try:
    from lowp_cpp import elementwise, library
except ImportError:
    library = None

CPP = [f"cpp-{isa}" for isa in library.native.available_isas()] if library else []

CHOSEN = os.environ.get("LOWP_TEST_BACKENDS", "").split()
try:
    if "stand_in" in CHOSEN:
        raise ImportError("the stand-in is chosen")
    require_gpu()
    NO_GPU = None
except ImportError as error:
    NO_GPU = f"cuda is unavailable: {error}"
needs_gpu = pytest.mark.skipif(bool(NO_GPU), reason=NO_GPU or "")

CUDA = "stand_in" if NO_GPU else "cuda"
"""The CUDA kernels run on the GPU if there is one, and otherwise on the host."""
EXACT = CHOSEN or ["numpy", *CPP, CUDA]


def pytest_collection_modifyitems(items):
    heavy = [i for i in items if i.get_closest_marker("heavy") and "stand_in" in i.name]
    for item in heavy:
        if item not in heavy[::7]:
            item.add_marker("slow")
    groups = {}
    for item in items:
        if (marker := item.get_closest_marker("sampled")) and not CHOSEN:
            groups.setdefault((item.function, *marker.args), []).append(item)
    for (_, share), group in groups.items():
        # Chosen by chance, since a stride could keep in step with one of the parameters.
        for item in random.Random(0).sample(group, len(group) - math.ceil(len(group) / share)):
            item.add_marker("slow")
    # With backends chosen, the kernels' tests that run none of them are left out.
    shared = {"exact_backend", "every_exact_backend", "compiled"}
    if CHOSEN:
        items[:] = [
            i for i in items if i.path.parent.name != "kernels" or shared & set(i.fixturenames)
        ]


def use(name):
    if name == "stand_in":
        with stand_in.in_place_of_cupy() as backend:
            yield backend
        return
    backend, _, isa = name.partition("-")
    if isa:
        library.native.select_isa(isa)
        elementwise.table.cache_clear()
    try:
        yield backend
    finally:
        if isa:
            library.native.select_isa(library.ISA)


@pytest.fixture(params=EXACT)
def exact_backend(request):
    """Each of our backends, on each instruction set that the machine has."""
    yield from use(request.param)


@pytest.fixture(params=[name for name in EXACT if name != "numpy"])
def compiled(request):
    """Those that can be held to the numpy backend."""
    yield from use(request.param)


@pytest.fixture
def cuda():
    yield from use(CUDA)


@pytest.fixture(params=CPP)
def cpp(request):
    yield from use(request.param)


@pytest.fixture
def every_exact_backend():
    """For a test whose expected values cost too much to repeat: a function to loop over."""
    loops = []

    def each(names):
        for name in names:
            yield from use(name)

    def start(*, but=()):
        loops.append(each([name for name in EXACT if name not in but]))
        return loops[-1]

    yield start
    for loop in loops:
        loop.close()


@pytest.fixture(autouse=True)
def _gpu_only_where_it_is_tested(request, monkeypatch):
    """The other tests list backends and build suites, and expect the same on every machine."""
    if not NO_GPU and request.path.parent.name not in ("cuda", "kernels"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(autouse=True)
def _default_settings():
    known = dict(OPS)
    yield
    for name in OPS.keys() - known:
        del OPS[name]
    OPS.update(known)
    USER_FORMATS.clear()
    lk.set_num_threads(None)
    lk.set_default_backends(None)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs `lowp` in this process, which saves seconds of imports, and in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv("COLUMNS", "100")

    def run(*arguments, program=main):
        monkeypatch.setattr(sys, "argv", ["lowp", *map(str, arguments)])
        # With one environment for all tests, their workers share one import of the harness.
        os.environ.pop("PYTEST_CURRENT_TEST", None)
        capfd.readouterr()
        with pytest.raises(SystemExit) as ending:
            program()
        return subprocess.CompletedProcess(arguments, ending.value.code, *capfd.readouterr())

    return run
