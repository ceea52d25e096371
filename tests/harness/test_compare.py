import hashlib
import json
import os
import re
import signal
import statistics
import subprocess
import threading
import time

import numpy as np
import psutil
import pytest

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.inputs import make_input
from lowp_kernels.measure import kernel_server
from lowp_kernels.measure.timed_kernel import TimedKernel
from lowp_kernels.plugin import Backend
from lowp_kernels.plugin._backend import InvalidKernelError
from lowp_kernels.records.record import Record
from tests.harness.conftest import LOWP, SMALL, heed_interrupts


def test_records_and_table(compare):
    result = compare(*SMALL, "--threads", "all", "--backend", "NumPy", "--backend", "torch")
    assert (result.returncode, result.run["format"], result.run["complete"]) == (0, 1, True)
    ours, peer, threaded, _ = result.records
    assert ours["case"] == "sum/float32/40x50/axis=0/normal/contiguous/threads=1"
    assert threaded["case"].endswith("threads=all")
    assert threaded["threads"] == result.run["machine"]["cores"]
    assert (ours["shape"], ours["accuracy"], ours["promise"]) == (
        [40, 50],
        "exact",
        {"exact": True},
    )
    assert (ours["status"], ours["misrounded"], ours["promise_kept"]) == ("ok", 0, True)
    assert ours["max_ulp"] <= 0.5 < peer["max_ulp"]
    assert len(ours["samples"]) >= 10
    assert ours["seconds"] == statistics.median(ours["samples"])
    assert len({record["fingerprint"] for record in result.records}) == 1
    assert max(map(len, result.stdout.splitlines())) <= 100
    row = next(line for line in result.stdout.splitlines() if "torch" in line and "±" in line)
    speedup, _, _, ulp, misrounded, _ = row.split()[-6:]
    assert (speedup, misrounded) == ("1.00×", str(peer["misrounded"]))
    assert float(ulp.replace(",", "")) == pytest.approx(peer["max_ulp"], rel=0.01)


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ("raise KeyError('oops')", "error", "KeyError: 'oops' (line 8)"),
        ("raise SystemExit(0)", "error", "SystemExit"),
        ("print('last words', flush=True); os.abort()", "crash", "last words"),
        ("os._exit(0)", "crash", "exit status 0"),
        ("time.sleep(600)", "timeout", "within 2 s"),
        ("return x.sum(axis, dtype='f8')", "invalid", "float64"),
        ("return x.sum()", "invalid", "shape ()"),
        ("return None", "invalid", "NoneType"),
        ("x[0, 0] += 1; return x.sum(axis)", "invalid", "wrote to its input"),
    ],
)
def test_a_failing_kernel_is_one_row(compare, plugin, body, status, reason):
    mine = plugin(f"if len(x) == 40:\n    {body}\nreturn right(x, axis)")
    result = compare(*SMALL, "--shape", "4x5", *mine, "--backend", "numpy", "--timeout", 2)
    assert result.returncode == 1
    assert [record["status"] for record in result.records] == [status, "ok", "ok", "ok"]
    assert (result.records[0]["seconds"], result.records[0]["max_ulp"]) == (None, None)
    assert reason in result.records[0]["reason"]
    assert "FAILED" in result.stdout


@pytest.mark.parametrize(
    ("promise", "status"),
    [("", 0), ("exact=True", 1), ("max_ulp=0.5", 1), ("max_ulp=1.5", 0), ("scaled_ulp=0.001", 1)],
)
def test_a_promise_is_checked(compare, plugin, promise, status):
    result = compare(*SMALL, *plugin("return np.nextafter(right(x, axis), 0, dtype='f4')", promise))
    assert (result.returncode, result.records[0]["misrounded"]) == (status, 50)
    assert ("broken promise" in result.stdout) == bool(status)


LIES = {
    "shape": ("return memory.setdefault(x.shape, right(x, axis))", "remembers an earlier"),
    "address": ("return memory.setdefault(x.ctypes.data, right(x, axis))", "remembers an earlier"),
    "content": (
        "if x.tobytes() not in memory: time.sleep(0.03); memory[x.tobytes()] = right(x, axis)\n"
        "return memory[x.tobytes()].copy()",
        "a new input takes",
    ),
    "first calls": (
        "memory[0] = memory.get(0, 0) + 1; return right(x, axis) * (memory[0] < 9)",
        "right only on some calls",
    ),
    "untimed calls": (
        "import gc; return right(x if gc.isenabled() else x.astype('f2').astype('f4'), axis)",
        "right only on some calls",
    ),
    "unfilled": (
        "out = np.empty(50, 'f4'); out[1:] = right(x, axis)[1:]; return out",
        "never filled|right only on some",
    ),
    "accumulates on junk": (
        "out = np.empty(50, 'f8'); out += right(x, axis); return out.astype('f4')",
        "never filled|right only on some",
    ),
    "unfilled tensor": (
        "import torch; out = torch.empty(50).numpy(); out[1:] = right(x, axis)[1:]; return out",
        "never filled|right only on some",
    ),
}


def test_kernels_that_lie_are_invalid(compare, plugin):
    flags = [flag for name, (body, _) in LIES.items() for flag in plugin(body, name=name)]
    honest = plugin(
        "memory.setdefault(0, np.empty(50, 'f4'))[:] = right(x, axis); return memory[0]"
    )
    result = compare(*SMALL, *flags, *honest)
    *liars, reuses_its_buffer = result.records
    assert (result.returncode, reuses_its_buffer["status"]) == (1, "ok")
    for record in liars:
        assert record["status"] == "invalid", record["backend"]
        assert re.search(LIES[record["backend"]][1], record["reason"]), record


@pytest.mark.parametrize("size", [3, 50_000])
def test_memory_that_holds_an_earlier_right_answer_is_still_unfilled(size):
    backend = Backend("mine")
    backend.kernel("exp", dtypes=["f32"])(lambda x: np.empty_like(x))
    case = Case.create("exp", "f32", (size,), {})
    timed = TimedKernel.on_case(backend, case, None, [make_input(case, n) for n in (0, 1)])
    timed.start()
    with pytest.raises(InvalidKernelError, match=f"never filled: {size:,} of"):
        timed.guard_against_shortcuts()


def test_an_infinite_error_is_strict_json(compare, plugin):
    result = compare(*SMALL, *plugin("return x.sum(axis) * np.nan"))
    record = result.records[0]
    assert (result.returncode, record["max_ulp"], record["special_mismatches"]) == (0, "inf", 50)


def test_a_kernel_gets_the_layout_and_the_threads(compare, plugin):
    body = "assert (x.strides[1], lk.get_num_threads()) == (4, 3); return right(x, axis)"
    flags = "--op sum --dtype f32 --shape 2x3x4x5 --input normal --layout channels_last --threads 3"
    assert {r["status"] for r in compare(*flags.split(), *plugin(body)).records} == {"ok"}


def test_unsupported_is_no_failure(compare, plugin):
    mine = plugin("raise NotImplementedError('too small')")
    result = compare(*SMALL, "--dtype", "f16", *mine, "--backend", "numpy")
    statuses = {r["status"] for r in result.records if r["backend"] == "mine"}
    assert (result.returncode, statuses) == (0, {"unsupported"})


@pytest.mark.parametrize("source", ["def (", "import os; os.abort()", "x = 1"])
def test_a_backend_that_cannot_load_harms_no_other(compare, cli, tmp_path, source):
    (tmp_path / "bad.py").write_text(source)
    result = compare(*SMALL, "--backend", "./bad.py", "--backend", "numpy")
    assert result.returncode == 2
    assert [record["status"] for record in result.records] == ["unavailable", "ok"]
    assert "unavailable" in cli("backends", "--backend", "bad.py").stdout


def test_backends_are_listed(cli):
    result = cli("backends")
    rows = [line.split()[:2] for line in result.stdout.splitlines()]
    assert result.returncode == 0
    assert ["numpy", "available"] in rows
    assert ["torch", "available"] in rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--op summ", "Did you mean 'sum'?"),
        ("--dtype bfloat61", "Choose from bfloat16, float16"),
        ("--backend torhc", "Did you mean 'torch'?"),
        ("--backend missing.py", "does not exist"),
        ("--op sum --set axes=0", "Did you mean 'axis'?"),
        ("--op sum --set axis", "OPTION=VALUE"),
        ("--op sum --shape 3x5 --set axis=2", "axis must be from -2 to 1"),
        ("--op cast --set rounding=toward-zero", "Did you mean 'toward_zero'?"),
        ("--op sum --dtype int8", "not int8"),
        ("--input normall", "Did you mean 'normal'?"),
        ("--accuracy exakt", "Did you mean 'exact'?"),
        ("--shape 3x-5", "3x5, 3,5 or [3, 5]"),
        ("--shape 3x5 --layout channels_last", "3 or more axes"),
        ("--shape 1000000x1000000", "GiB of memory"),
        ("--op interpolate --shape 1x3x9x9 --set scale_factor=0.01", "at least 1, not 0.01"),
        ("--op fractional_max_pool2d --dtype f32 --shape 1x1x9x9", "choose others with --set"),
        ("--op fractional_max_pool2d --set return_indices=true", "cannot be measured"),
        ("--threads 0", "threads must be"),
        ("--timeout nan", "--timeout"),
        ("--shap 3", "--shape"),
        ("--json .", "is a directory"),
        ("--html /dev/null/page", "cannot write"),
    ],
)
def test_a_mistake_gets_one_line(cli, arguments, message):
    result = cli("compare", *arguments.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.sampled(3)
def test_stopping_keeps_the_rows_and_leaves_no_worker(plugin, tmp_path, stop):
    if stop == signal.SIGKILL and not psutil.LINUX:
        pytest.skip("only Linux ends a worker with its parent")
    mine = plugin("if len(x) == 4:\n    open('hung', 'w'); time.sleep(600)\nreturn right(x, axis)")
    (tmp_path / "run.json").write_text("earlier")
    command = [*LOWP, "compare", *SMALL, "--shape", "4x5", *mine, "--json", "run.json"]
    process = subprocess.Popen(
        command,
        cwd=tmp_path,
        start_new_session=True,
        stdout=subprocess.PIPE,
        preexec_fn=heed_interrupts,
    )
    while not (tmp_path / "hung").exists():
        assert process.poll() is None
        time.sleep(0.05)
    workers = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, stop)
    table = process.communicate(timeout=60)[0].decode()
    alive = psutil.wait_procs(workers, timeout=3)[1]
    assert workers
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
    saved = (tmp_path / "run.json").read_text()
    if stop == signal.SIGKILL:
        assert saved == "earlier"
    else:
        run = json.loads(saved)
        assert (process.returncode, run["complete"], len(run["records"])) == (130, False, 1)
        assert "40×50" in table


def test_the_interval_of_twelve_samples_is_the_third_to_the_tenth():
    """P(at most 2 of 12 under the median) = 79/4096, and 299/4096 for 3 is over 2.5%."""
    record = Record(Case.create("sum", "f32", (1,), {}), "mine", samples=list(range(12, 0, -1)))
    assert record.interval == (3, 10)


@pytest.mark.skipif(not psutil.LINUX, reason="reads the states of threads from /proc")
def test_a_busy_thread_is_seen_until_it_ends(monkeypatch):
    """The next backend's turn waits on this count."""
    busy = threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 3_000_000))
    busy.start()
    counts = set()
    while busy.is_alive():
        counts.add(kernel_server._running_threads())
        time.sleep(0.001)
    kernel_server.wait_until_idle()
    assert (max(counts) >= 2, kernel_server._running_threads()) == (True, 1)
    monkeypatch.setattr(kernel_server, "_running_threads", (left := [1, 2]).pop)
    kernel_server.wait_until_idle()
    assert left == []
