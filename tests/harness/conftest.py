import json
import shlex
import sys
import textwrap

import pytest

LOWP = [sys.executable, "-m", "lowp_kernels"]
SMALL = shlex.split("--op sum --dtype f32 --shape 40x50 --set axis=0 --input normal --threads 1")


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
