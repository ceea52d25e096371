"""Sweeps on a real Dask scheduler and workers, on loopback."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from lowp_kernels.measure.sweep.executors import connect
from tests.harness.conftest import COUNTED, LOWP, SAMPLED, saved_tasks, wait_for

pytest.importorskip("distributed")


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def run(*command, **options):
            process = subprocess.Popen(list(map(str, command)), cwd=tmp_path, **options)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield run


@pytest.fixture
def cluster(start, tmp_path):
    """The scheduler's process and address, and a function that adds a worker."""
    dask, file = (sys.executable, "-m", "dask"), tmp_path / "scheduler.json"
    shared = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    scheduler = start(*dask, "scheduler", "--port", 0, "--scheduler-file", file, *shared)
    wait_for(lambda: file.exists() and file.read_text().endswith("}"), scheduler)
    address = json.loads(file.read_text())["address"]
    return (
        scheduler,
        address,
        lambda: start(*dask, "worker", address, "--no-nanny", "--nthreads", 1, *shared),
    )


@pytest.mark.in_turn(seconds=20)
def test_a_worker_killed_in_mid_sweep_changes_nothing(cluster, start, sweep, backend, tmp_path):
    _, address, add_worker = cluster
    arguments, first = (*SAMPLED, *backend(COUNTED)), add_worker()
    (tmp_path / "hold").touch()
    client = start(*LOWP, "sweep", *arguments, "--scheduler", address, "--json", "cluster.json")
    wait_for((tmp_path / "held").exists, client)
    first.kill()
    first.wait()
    (tmp_path / "hold").unlink()
    add_worker(), add_worker()
    assert client.wait(120) == 0
    assert (tmp_path / "calls").stat().st_size > 24, "the lost task was run again"
    assert (
        json.loads((tmp_path / "cluster.json").read_text())["records"] == sweep(*arguments).records
    )


@pytest.mark.slow
def test_a_lost_scheduler_costs_no_finished_task(cluster, start, sweep, backend, tmp_path):
    scheduler, address, add_worker = cluster
    arguments, worker = (*SAMPLED, *backend(COUNTED)), add_worker()
    (tmp_path / "hold").touch()
    client = start(*LOWP, "sweep", *arguments, "--scheduler", address, stderr=subprocess.PIPE)
    wait_for(lambda: saved_tasks(tmp_path), client)
    scheduler.kill()
    message = client.communicate(timeout=60)[1].decode()
    worker.kill()
    print(message)
    assert (client.returncode, "Traceback" in message, "goes on from" in message) == (
        2,
        False,
        True,
    )
    for name in ("hold", "calls"):
        (tmp_path / name).unlink()
    assert sweep(*arguments).returncode == 0
    assert (tmp_path / "calls").stat().st_size < 24, "a finished task was kept"


@pytest.mark.in_turn(seconds=6)
def test_a_worker_with_another_build_is_refused(cluster, sweep, backend, monkeypatch, tmp_path):
    _, address, add_worker = cluster
    flags = backend("pass")
    with (tmp_path / "mine.py").open("a") as file:
        file.write("backend.description = os.environ.get('FLAVOUR', '')\n")
    add_worker()
    monkeypatch.setenv("FLAVOUR", "new")
    result = sweep("exp", "--dtype", "f16", *flags, "--scheduler", address)
    assert (result.returncode, "another build" in result.stderr) == (2, True)


@pytest.mark.parametrize("is_listening", [False, True])
@pytest.mark.sampled(2)
def test_an_unreachable_scheduler_gets_a_message(sweep, is_listening):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if is_listening:
            ours.listen()
        result = sweep(*SAMPLED, "--scheduler", f"127.0.0.1:{ours.getsockname()[1]}")
    assert (result.returncode, "no Dask scheduler answers" in result.stderr) == (2, True)


def test_a_scheduler_with_tls_is_reached_through_dasks_settings(tmp_path):
    import dask
    from distributed import LocalCluster, Security

    pem = str(tmp_path / "both.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout - -out -"
    Path(pem).write_bytes(subprocess.run(request.split(), check=True, capture_output=True).stdout)
    tls = {role: {"cert": pem, "key": pem} for role in ("client", "scheduler", "worker")}
    settings = {f"distributed.comm.tls.{key}": x for key, x in (tls | {"ca-file": pem}).items()}
    with dask.config.set(settings):
        options = {"host": "127.0.0.1", "protocol": "tls", "dashboard_address": None}
        with (
            LocalCluster(n_workers=0, security=Security(), **options) as secured,
            connect(secured.scheduler_address) as client,
        ):
            assert client.scheduler.address.startswith("tls://127.0.0.1")
