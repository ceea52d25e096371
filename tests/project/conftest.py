import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NO_COMPILER = {"CXX": "/no/such/compiler"}


def run(*command, cwd, check=True, **environment):
    # pytest-benchmark measures nothing if it sees the variables of an xdist worker.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_XDIST")}
    result = subprocess.run(
        [*map(str, command)],
        cwd=cwd,
        env=inherited | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert not check or result.returncode == 0, result.stdout
    return result


def with_own_machine_file(folder):
    """Python that keeps asv away from the user's own description of this machine."""
    path = str(folder / "machine.json")
    return f"import asv.machine as m; m.MachineCollection.get_machine_file_path = lambda: {path!r}"


def asv_command(python, folder):
    return python, "-P", "-c", f"{with_own_machine_file(folder)}; import asv.main; asv.main.main()"


def commit(repository, message):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run("git", "add", "--all", cwd=repository)
    run("git", *identity, "commit", "--allow-empty", "--no-gpg-sign", "-m", message, cwd=repository)


@pytest.fixture
def repository(tmp_path):
    """The working tree, as the only commit of a new repository."""
    copy = tmp_path / "repository"
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.stdout.splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run("git", "init", cwd=copy)
    commit(copy, "Start")
    return copy
