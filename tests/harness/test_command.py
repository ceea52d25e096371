"""How `lowp` starts and ends. Status 1 is a verdict, and nothing else."""

import os
import resource
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.harness.conftest import LOWP, SMALL, wait_for
from tests.project.conftest import commit, run
from tests.results import record, write

LATIN = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize("words", ["", "--version", "continuous --help"])
def test_help_loads_no_large_library(tmp_path, words):
    program = (
        "import atexit, sys, lowp_kernels.cli; large = {'asv', 'pandas', 'scipy', 'torch'};"
        "atexit.register(lambda: print(large & sys.modules.keys())); lowp_kernels.cli.main()"
    )
    shown = run(sys.executable, "-c", program, *words.split(), cwd=tmp_path).stdout
    assert shown.endswith("set()\n")
    assert ("Usage" if words != "--version" else f"lowp {version('lowp-kernels')}") in shown


def test_a_fault_of_ours_is_no_regression(cli, monkeypatch):
    monkeypatch.setattr("lowp_kernels.records.files.parse_run", lambda path: 1 / 0)
    result = cli("diff", "a.json", "b.json")
    assert (result.returncode, "a fault in lowp-kernels" in result.stderr) == (2, True)


@pytest.mark.parametrize("command", ["run", "continuous HEAD", "report", "init --backend numpy"])
@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("pyproject.toml", "a = " + "[" * 5000, "nests too deeply"),
        ("pyproject.toml", "[tool.lowp]\nslowdown_percent = " + "9" * 400, "above zero"),
        ("asv.conf.json", '{"a": ' + "[" * 5000, "nests too deeply"),
        ("asv.conf.json", '{"repo": ".", "matrix": ["pytest"]}', "`$.matrix`"),
        ("asv.conf.json", '{"repo": ".", "pythons": [3.11]}', "`$.pythons[0]`"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_setting_is_one_line(cli, tmp_path, command, name, text, cause):
    run("git", "init", cwd=tmp_path)
    commit(tmp_path, "Start")
    Path(name).write_text(text)
    result = cli(*command.split())
    (line,) = (line for line in result.stderr.splitlines() if not line.startswith("note"))
    assert (result.returncode, name in line, cause in line, len(line) < 400) == (2, *[True] * 3)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs /dev/full")
def test_a_full_disk_is_named(cli):
    write("a.json", record())
    result = cli("diff", "a.json", "a.json", "--markdown", "/dev/full")
    assert (result.returncode, result.stderr) == (
        2,
        "error: cannot write /dev/full: No space left on device\n",
    )
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [*LOWP, "diff", "a.json", "a.json"], stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr.count(b"\n"), b"No space" in done.stderr) == (2, 1, True)


def test_names_that_are_not_utf8_work_throughout(cli, plugin):
    np.save(f"{LATIN}.npy", np.ones((4, 5), "f4"))
    mine, name = plugin("return right(x, axis)", file=LATIN), f"{LATIN}.json"
    for arguments in (
        (
            "compare",
            *mine,
            "--op",
            "sum",
            "--input",
            f"{LATIN}.npy",
            "--json",
            name,
            "--html",
            LATIN,
        ),
        ("diff", name, name, "--markdown", f"{LATIN}.md", "--junit", f"{LATIN}.xml"),
        ("report", name, name, "--output", LATIN, "--csv", f"{LATIN}.csv"),
    ):
        result = cli(*arguments)
        assert result.returncode == 0, result.stderr
    assert "caf\\udce9.npz" in cli("compare", "--input", f"{LATIN}.npz").stderr


@pytest.mark.parametrize("command", ["compare --op sum --dtype f16", "sweep exp --dtype f16"])
def test_a_run_that_measured_nothing_is_no_success(cli, plugin, command):
    result = cli(*command.split(), *plugin("pass"))
    assert (result.returncode, "error: nothing was measured" in result.stderr) == (2, True)


def test_a_case_is_refused_under_a_limit_of_address_space():
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1_500_000 << 10,) * 2)

    flags = ["--op", "sum", "--dtype", "bf16", "--shape", "20000x20000", "--backend", "numpy"]
    variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [*LOWP, "compare", *flags], preexec_fn=limit, env=variables, capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert (b"20000x20000" in done.stderr, b"under `ulimit -v`" in done.stderr) == (True, True)


SPAWNS = """
import subprocess
children = [subprocess.Popen(["sleep", "600"], start_new_session=own) for own in (False, True)]
with open("draft", "w") as file:
    print(*(child.pid for child in children), file=file)
os.rename("draft", "pids")
"""


def have_ended():
    return not any(psutil.pid_exists(int(pid)) for pid in Path("pids").read_text().split())


def test_what_a_kernel_started_ends_when_lowp_is_killed(cli, plugin):
    process = subprocess.Popen([*LOWP, "compare", *SMALL, *plugin(SPAWNS + "time.sleep(600)")])
    wait_for(Path("pids").exists, process)
    assert not have_ended()
    process.send_signal(signal.SIGKILL)
    process.wait()
    wait_for(have_ended)


@pytest.mark.parametrize(
    ("end", "text"), [("os.abort()", "crash"), ("time.sleep(600)", "--timeout")]
)
def test_or_when_the_kernel_crashes_or_hangs(cli, plugin, end, text):
    result = cli("compare", *SMALL, *plugin(SPAWNS + end), "--timeout", 1)
    assert (result.returncode, text in result.stdout, have_ended()) == (1, True, True)
