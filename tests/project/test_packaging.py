"""Installs into new environments, and runs them outside the checkout."""

import json
import re
import sys
import zipfile

import pytest

from lowp_kernels.commits.site_packages import link, package_folders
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
    missing = "opencv", "pillow", "fast-image-resize", "numkong", "onnxruntime", "cuda", "torchao"
    assert {found.pop(name) for name in missing} == {"unavailable"}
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
    assert list(tmp_path.glob("env/lib/*/site-packages/lowp_backends/cpp/include/lowp/format.h"))
    for name in ("include/lowp/math/lanes.h", "kernels/walk.cuh"):
        assert list(tmp_path.glob(f"env/lib/*/site-packages/lowp_backends/cuda/{name}"))
    if with_torch:
        install(tmp_path, "torch")
        assert statuses(tmp_path) == {"cpp": "ok", "numpy": "ok", "torch": "ok"}


def lend_dependencies(folder):
    """Those of this Python, but for the optional ones. It saves a minute of installing."""
    run(sys.executable, "-m", "virtualenv", "--no-periodic-update", "env", cwd=folder)
    optional = {"lowp-kernels", "torch", "pillow", "opencv-python-headless", "cupy-cuda13x"}
    optional |= {"cykooz-resizer", "numkong", "onnxruntime", "onnx", "torchao"}
    links = link(package_folders([sys.executable]), optional, folder / "links")
    next(folder.glob("env/lib/*/site-packages")).joinpath("lent.pth").write_text(links)


def test_a_wheel_installs_and_runs_its_compiled_kernels(repository, tmp_path):
    lend_dependencies(tmp_path)
    build = sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", repository
    run(*build, cwd=tmp_path, LOWP_NATIVE_CACHE=str(ROOT / ".asv/native"))
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        tops = {name.partition("/")[0] for name in archive.namelist() if ".dist-info/" not in name}
    assert tops == {"lowp_kernels", "lowp_backends", "lowp_pytest"}
    install(tmp_path, "--no-deps", wheel)
    assert statuses(tmp_path) == {"cpp": "ok", "numpy": "ok", "torch": "unavailable"}


@pytest.mark.parametrize("is_lent", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.in_turn(seconds=15)
def test_without_a_compiler_the_rest_works(repository, tmp_path, is_lent):
    if is_lent:
        lend_dependencies(tmp_path)
    flags = ["--no-build-isolation"] * is_lent
    install(tmp_path, *flags, f"git+{repository.as_uri()}", **NO_COMPILER)
    assert "no working C++ compiler" in run("env/bin/lowp", "backends", cwd=tmp_path).stdout
    assert statuses(tmp_path) == {"cpp": "unavailable", "numpy": "ok", "torch": "unavailable"}
    code = "import lowp_kernels as lk; print(lk.sum([1.0, 2.0]))"
    assert run("env/bin/python", "-c", code, cwd=tmp_path).stdout == "3.0\n"
    named = run("env/bin/lowp", "compare", *SMALL, "--backend", "cpp", cwd=tmp_path, check=False)
    assert named.returncode == 2


@pytest.mark.slow
def test_the_compiled_module_is_reused_until_its_source_changes(repository, tmp_path):
    def compiles():
        build = "-m", "pip", "wheel", "--verbose", "--no-deps", "--no-build-isolation", repository
        cache = {"LOWP_NATIVE_CACHE": str(tmp_path / "cache"), "CXXFLAGS": "-w"}
        flags = ("--config-settings=cmake.build-type=None",)  # Unoptimised, which is quicker.
        output = run(sys.executable, *build, *flags, cwd=tmp_path, **cache).stdout
        with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
            assert any(
                re.match(r"lowp_backends/cpp/_native.*\.so", name) for name in wheel.namelist()
            )
        return "Building CXX" in output

    assert compiles()
    for name, is_compiled in (("lowp_backends/cpp/cast.py", False), ("include/lowp/real.h", True)):
        with (repository / "plugins" / name).open("a") as file:
            file.write("\n")
        assert compiles() == is_compiled
