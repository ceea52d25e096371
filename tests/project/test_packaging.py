"""Installs into new environments, and runs them outside the checkout."""

import json
import sys

import pytest

from tests.harness.conftest import SMALL
from tests.project.conftest import NO_COMPILER, ROOT, run


def install(folder, *requirements, **environment):
    if not (folder / "env").exists():
        run(sys.executable, "-m", "venv", "env", cwd=folder)
    constraints = ROOT / "constraints.txt"
    run("env/bin/pip", "install", "-c", constraints, *requirements, cwd=folder, **environment)


def statuses(folder):
    run("env/bin/lowp", "compare", *SMALL, "--json", "run.json", "--html", "page", cwd=folder)
    assert (folder / "page/index.html").exists()
    records = json.loads((folder / "run.json").read_text())["records"]
    found = {record["backend"]: record["status"] for record in records}
    assert {found.pop(name) for name in ("opencv", "pillow", "cuda")} == {"unavailable"}
    del found["torch-cuda"]
    assert found.pop("numpy-native") == "ok"
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "with_torch"), [("wheel", False), ("wheel", True), ("git", True)]
)
def test_the_installed_package_compares(repository, tmp_path, source, with_torch):
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", repository, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    install(tmp_path, requirement)
    assert statuses(tmp_path) == {"cpp": "ok", "numpy": "ok", "torch": "unavailable"}
    assert list(tmp_path.glob("env/lib/*/site-packages/lowp_cpp/include/lowp/format.h"))
    for name in ("include/lowp/math/lanes.h", "kernels/walk.cuh"):
        assert list(tmp_path.glob(f"env/lib/*/site-packages/lowp_cuda/{name}"))
    if with_torch:
        install(tmp_path, "torch")
        assert statuses(tmp_path) == {"cpp": "ok", "numpy": "ok", "torch": "ok"}


def test_without_a_compiler_the_rest_works(repository, tmp_path):
    install(tmp_path, f"git+{repository.as_uri()}", **NO_COMPILER)
    assert "no working C++ compiler" in run("env/bin/lowp", "backends", cwd=tmp_path).stdout
    assert statuses(tmp_path) == {"cpp": "unavailable", "numpy": "ok", "torch": "unavailable"}
    code = "import lowp_kernels as lk; print(lk.sum([1.0, 2.0]))"
    assert run("env/bin/python", "-c", code, cwd=tmp_path).stdout == "3.0\n"
    named = run("env/bin/lowp", "compare", *SMALL, "--backend", "cpp", cwd=tmp_path, check=False)
    assert named.returncode == 2
