import signal
import subprocess
import sys

import hypothesis
import pytest

import lowp_kernels as lk
from lowp_kernels.cli import main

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


def _use(name):
    backend, _, isa = name.partition("-")
    if isa:
        library.native.select_isa(isa)
        elementwise.table.cache_clear()
    yield backend
    if isa:
        library.native.select_isa(library.ISA)


@pytest.fixture(params=["numpy", *CPP])
def exact_backend(request):
    """Each of our backends, on each instruction set that the machine has."""
    yield from _use(request.param)


@pytest.fixture(params=CPP)
def cpp(request):
    yield from _use(request.param)


@pytest.fixture
def every_exact_backend():
    """For a test whose expected values cost too much to repeat: a function to loop over."""
    yield lambda: (backend for name in ["numpy", *CPP] for backend in _use(name))
    if library:
        library.native.select_isa(library.ISA)


@pytest.fixture(autouse=True)
def _default_settings():
    yield
    lk.set_num_threads(None)
    lk.set_default_backends(None)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs `lowp` in this process, which saves seconds of imports, and in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv("COLUMNS", "100")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["lowp", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        return subprocess.CompletedProcess(arguments, ending.value.code, *capfd.readouterr())

    return run
