import json
import shlex
import signal
import sys
import textwrap
import time

import pytest

LOWP = [sys.executable, "-m", "lowp_kernels"]
SMALL = shlex.split("--op sum --dtype f32 --shape 40x50 --set axis=0 --input normal --threads 1")


def heed_interrupts(set_handler=signal.signal):
    """A job in the background starts with them ignored. The `cli` fixture replaces the function."""
    set_handler(signal.SIGINT, signal.SIG_DFL)


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


@pytest.fixture
def compare(cli, tmp_path):
    """Runs `lowp compare`, and adds the file that it wrote as `.run` and `.records`."""

    def run(*arguments):
        result = cli("compare", *arguments, "--json", "out/run.json")
        result.run = json.loads((tmp_path / "out/run.json").read_text(), parse_constant=refuse)
        result.records = result.run["records"]
        return result

    return run


@pytest.fixture
def plugin(tmp_path):
    """Writes a backend whose float32 sum has this body, and gives the flags that name it."""

    def write(body, promise="", name="mine", file=None):
        path = tmp_path / f"{file or name}.py"
        path.write_text(
            "import os, time, numpy as np, lowp_kernels as lk\n"
            "from lowp_kernels.plugin import Backend\n"
            f"backend, memory = Backend({name!r}), {{}}\n"
            "right = lambda x, axis: lk.sum(x, axis, backend='numpy')\n"
            f"@backend.kernel('sum', dtypes=['float32'], {promise})\n"
            "def total(x, *, axis):\n" + textwrap.indent(textwrap.dedent(body), "    ")
        )
        return "--backend", str(path)

    return write


COUNTED = """
with open(here / "calls", "a") as calls:
    calls.write(".")
while (here / "hold").exists() and (here / "calls").stat().st_size > 12:
    (here / "held").touch()
    time.sleep(0.05)
y.view("u4")[x.view("u4") % 1001 == 0] += 3
"""
"""Four calls make a task. While the file `hold` exists, no call after the twelfth returns."""
SAMPLED = "exp", "--dtype", "f32", "--samples", 6 << 20
"""Six tasks."""


@pytest.fixture
def sweep(cli, tmp_path):
    def run(*arguments):
        (tmp_path / "out.json").unlink(missing_ok=True)
        result = cli("sweep", *arguments, "--json", "out.json")
        if (tmp_path / "out.json").exists():
            text = (tmp_path / "out.json").read_text()
            result.records = json.loads(text, parse_constant=refuse)["records"]
        return result

    return run


@pytest.fixture
def backend(tmp_path):
    """A backend whose kernel changes the right result `y` by this body."""

    def write(body, op="exp", promise="", name="mine"):
        path = tmp_path / f"{name}.py"
        path.write_text(
            "import os, pathlib, time, numpy as np, lowp_kernels as lk\n"
            "from lowp_kernels.plugin import Backend\n"
            f"backend, here = Backend({name!r}), pathlib.Path(__file__).parent\n"
            f"@backend.kernel({op!r}, dtypes=['f16', 'f32', 'e5m2'], {promise})\n"
            f"def kernel(x, *more):\n    y = lk.{op}(x, *more)\n"
            + textwrap.indent(textwrap.dedent(body), "    ")
            + "\n    return y\n"
        )
        return "--backend", str(path)

    return write


def wait_for(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None
        time.sleep(0.05)


def saved_tasks(folder):
    states = (json.loads(path.read_text()) for path in folder.glob("*.checkpoint"))
    return sum(
        len(found["fingerprints"]) for state in states for found in state["findings"].values()
    )
