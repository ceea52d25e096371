import functools
import math
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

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
    from lowp_backends.cpp import elementwise, library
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


SECONDS_IN_TURN = 60
"""How much of the tests that are marked `in_turn` one commit runs."""
MOST_UNSAMPLED = 12
"""Of a test with more sets of parameters than this and no marker, one commit runs half."""
HALVED_FOLDERS = "harness", "history", "report"
"""Their tests start workers or a browser, so one commit runs half of each file's."""


@functools.cache
def sample_seed():
    """The commit's hash, so that each commit runs another sample of the slow tests."""
    head = ["git", "rev-parse", "HEAD"]
    found = subprocess.run(head, cwd=Path(__file__).parent, capture_output=True, text=True)
    return os.environ.get("LOWP_TEST_SEED") or found.stdout.strip()


def pytest_report_header():
    return f"the sample of slow tests: LOWP_TEST_SEED={sample_seed()}"


def pytest_collection_modifyitems(config, items):
    is_whole_suite = config.args_source == pytest.Config.ArgsSource.TESTPATHS
    groups, unmarked, in_turn = {}, {}, []
    for item in (item for item in items if not item.get_closest_marker("slow")):
        if marker := item.get_closest_marker("in_turn"):
            in_turn.append((item, marker.kwargs["seconds"]))
        if item.get_closest_marker("heavy") and "stand_in" in item.name:
            groups.setdefault(("heavy", 7), []).append(item)
        if (marker := item.get_closest_marker("sampled")) and not CHOSEN:
            groups.setdefault((item.nodeid.partition("[")[0], *marker.args), []).append(item)
        elif is_whole_suite and item.path.parent.name in HALVED_FOLDERS:
            groups.setdefault((item.nodeid.partition("::")[0], 2), []).append(item)
        elif not CHOSEN and hasattr(item, "callspec") and not item.get_closest_marker("heavy"):
            unmarked.setdefault(item.nodeid.partition("[")[0], []).append(item)
    groups |= {(name, 2): x for name, x in unmarked.items() if len(x) > MOST_UNSAMPLED}
    for (name, share), group in groups.items():
        chance = random.Random(f"{sample_seed()} {name}")
        for item in chance.sample(group, len(group) - math.ceil(len(group) / share)):
            item.add_marker("slow")
    seconds_left = SECONDS_IN_TURN
    for item, seconds in random.Random(sample_seed()).sample(in_turn, len(in_turn)):
        if seconds > seconds_left:
            item.add_marker("slow")
        else:
            seconds_left -= seconds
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
