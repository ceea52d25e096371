import textwrap
from xml.etree import ElementTree

import pytest

from tests.project.conftest import commit, run

KERNEL = """
import os, random, time
import numpy as np
from lowp_kernels.plugin import Backend

backend = Backend("mine")

# Time passes only as the kernel says, so no test depends on the machine's speed.
clock = 0.0
time.perf_counter = lambda: clock

@backend.kernel("sum", dtypes=["float32"])
def total(x, *, axis):
    global clock
    cost, exact = 1e-3, x.astype("f8").sum(axis)
    out = exact.astype("f4")
    error = (exact - out) / np.spacing(abs(out))
{body}
    clock += cost * random.uniform(0.99, 1.01)
    return out
"""
BARELY = """
i = np.where(abs(error) < 0.5, abs(error), 0).argmax()
out[i] = np.nextafter(out[i], np.float32(np.inf * error[i]))
"""
"""Rounds the result that is nearest to a tie the wrong way."""


def case(rows=40):
    return f"sum/float32/{rows}x50/axis=0/normal/contiguous/threads=1"


def choose(*rows):
    return "--backend", "mine.py", *(part for n in rows or [40] for part in ("--case", case(n)))


def verdicts(path="gate.xml"):
    """Each case's outcome, and the whole text about it."""
    tests = ElementTree.parse(path).iter("testcase")
    texts = {test.get("name"): test.findtext("system-out") or "" for test in tests}
    return {name: (text.partition(";")[0], text) for name, text in texts.items()}


@pytest.fixture
def change(tmp_path, monkeypatch):
    """Writes mine.py with these lines in its kernel, and commits it. Returns the commit's hash."""
    run("git", "init", cwd=tmp_path)
    machines = str(tmp_path / ".git/machines.json")
    monkeypatch.setattr("asv.machine.MachineCollection.get_machine_file_path", lambda: machines)

    def write(body="", message="Change"):
        (tmp_path / "mine.py").write_text(KERNEL.format(body=textwrap.indent(body, "    ")))
        if message:
            commit(tmp_path, message)
        return message and run("git", "rev-parse", "HEAD", cwd=tmp_path).stdout.strip()

    return write
