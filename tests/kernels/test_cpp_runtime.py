"""Threads, forks, memory and size."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import lowp_kernels as lk
from tests.conftest import CPP

pytestmark = pytest.mark.skipif(not CPP, reason="the cpp backend is not built")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process interface")


PRELUDE = """
import os, numpy as np, lowp_kernels as lk
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
"""


def python(code, **environment):
    program = PRELUDE + textwrap.dedent(code)
    result = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_calls_from_several_threads_beside_torch():
    lk.set_num_threads(3)

    def work(value):
        x = torch.full((1 << 19,), float(value))
        return {(lk.sum(x, backend="cpp").item(), x.sum().item()) for _ in range(40)}

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [{(v * 2**19,) * 2} for v in range(6)]


def test_the_gil_is_released():
    """With switching all but off, the other thread runs only if the kernel lets go."""
    x = np.broadcast_to(np.ones(1 << 16, np.float32), (4096, 1 << 16))
    lk.sum(x, backend="cpp")
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(lk.sum(x, backend="cpp") and ran for _ in range(50))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@linux_only
def test_a_forked_child_gets_its_own_pool():
    code = """
        import threading
        lk.set_num_threads(3)
        x = np.ones(1 << 20, "f4")
        lk.sum(x)
        def keep_busy():
            while True:
                lk.sum(x)
        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(20):
            if (pid := os.fork()) == 0:
                right = lk.sum(x, backend="cpp") == 1 << 20
                os._exit(0 if right and len(os.listdir("/proc/self/task")) == 3 else 1)
            print(os.waitpid(pid, 0)[1], flush=True)
    """
    assert python(code).split() == ["0"] * 20


@linux_only
def test_workers_follow_the_callers_affinity():
    code = """
        x = np.ones(1 << 20, "f4")
        before = set(os.listdir("/proc/self/task"))
        lk.set_num_threads(3)
        lk.sum(x, backend="cpp")
        core = {min(os.sched_getaffinity(0))}
        os.sched_setaffinity(0, core)
        lk.sum(x, backend="cpp")
        workers = set(os.listdir("/proc/self/task")) - before
        lk.set_num_threads(None)
        print([os.sched_getaffinity(int(w)) == core for w in workers], lk.get_num_threads())
    """
    assert python(code) == "[True, True] 1"


@linux_only
def test_resampling_takes_little_memory_and_remembers_no_sizes():
    code = """
        lk.set_num_threads(1)
        photo = np.ones((1, 1080, 1920, 3), "u1").transpose(0, 3, 1, 2)
        volume, image = np.ones((3, 3, 3, 100, 100), "f2"), np.ones((1, 3, 540, 540), "f2")
        lk.interpolate(image, 2, backend="cpp")
        before = peak()
        lk.interpolate(photo, 224, mode="bicubic", antialias=True, backend="cpp")
        lk.interpolate(volume, scale_factor=2, mode="trilinear", backend="cpp")
        lk.interpolate(image, (777, 1001), mode="bicubic", backend="cpp")
        for width in range(1, 3000):
            lk.interpolate(image[:, :1, :2], (2, width), mode="bicubic", backend="cpp")
        print(peak() - before - 3 * 777 * 1001 * 2 / 2**20)
    """
    assert float(python(code)) < 16


@linux_only
def test_memory_is_the_output_and_little_more():
    code = """
        x = np.empty((4096, 4096), "f4")
        x[:2048], x[2048:] = 2.0**100, -2.0**100
        x[::4] = 1
        lk.sum(x[0], backend="cpp")
        before = peak()
        for view in (x, x.T, x.reshape(-1, 4096, 2)):
            for axis in (None, 0, 1):
                lk.sum(view, axis, backend="cpp"), lk.norm(view, axis, backend="cpp")
        reducing = peak() - before
        lk.cast(x.T, "bf16", backend="cpp")
        print(reducing, peak() - before - 32)
    """
    assert max(map(float, python(code).split())) < 16


def test_more_than_2_to_the_31_terms():
    x = np.broadcast_to(np.ones(1 << 16, "bfloat16"), ((1 << 15) + 1, 1 << 16))
    assert lk.sum(x, dtype="float64", backend="cpp") == 2**31 + 2**16


@pytest.mark.slow
def test_dense_arrays_past_2_to_the_31():
    x = np.zeros((1 << 31) + 64, "float8_e5m2")
    x[5], x[-1] = 1, 3
    assert lk.sum(x, backend="cpp") == 4
    assert float(lk.sum(x.reshape(-1, 64), 0, backend="cpp")[-1]) == 3
    assert float(lk.sum(x.reshape(-1, 64), 1, backend="cpp")[-1]) == 3
    y = lk.cast(x, "uint8", backend="cpp")
    assert (y[5], y[-1], np.count_nonzero(y)) == (1, 3, 2)


@pytest.mark.parametrize("name", CPP)
def test_an_instruction_set_can_be_forced(name):
    isa = name.removeprefix("cpp-")
    code = """
        import lowp_backends.cpp
        x = np.linspace(-9, 9, 9999, dtype="f4")
        fast, exact = (lk.exp(x, backend="cpp", accuracy=a) for a in ("fast", "exact"))
        print(lowp_backends.cpp.ISA, (fast == exact).all())
    """
    lacks_fma = isa == "baseline" and os.uname().machine == "x86_64"  # So fast is exact there.
    assert python(code, LOWP_CPP_ISA=isa.upper()) == f"{isa} {lacks_fma}"


def test_an_unknown_instruction_set_makes_cpp_unavailable():
    code = """
        try:
            lk.sum([1.0], backend="cpp")
        except lk.UnavailableError as error:
            print(error, lk.sum([1.0, 2.0]))
    """
    message = python(code, LOWP_CPP_ISA="sse9")
    assert "LOWP_CPP_ISA is 'sse9'" in message
    assert message.endswith("3.0")
