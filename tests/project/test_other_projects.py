"""Other people's tests, repositories and dependencies."""

import json
import re
import shutil
import site
import sys
import zipfile
from functools import partial
from pathlib import Path

import pytest

from tests.harness.test_own_ops import FILE
from tests.project.conftest import ROOT, asv_command, commit, run

TEST = """
import numpy as np, lowp_kernels as lk

def test_total(lowp):
    x = np.ones((3000, 2), np.float16)
    assert lowp(np.sum, x, exact=lk.reference("sum", x, 0), axis=0).shape == (2,)
"""


def test_the_fixture_records_any_callable_and_gates_it(tmp_path):
    pytest_ = partial(
        run, sys.executable, "-m", "pytest", "--benchmark-max-time=0.01", cwd=tmp_path
    )
    (tmp_path / "test_it.py").write_text(TEST.replace("np.sum", "lk.sum") + "\n")
    assert re.search(
        r"test_total +0 ULP +0 misrounded +[\d,.]+", pytest_("--benchmark-autosave").stdout
    )
    (tmp_path / "test_it.py").write_text(TEST)
    worse = pytest_("--benchmark-compare", check=False)
    assert (worse.returncode, "max ULP 0 → 476" in worse.stdout) == (1, True)


def test_the_fixture_refuses_a_call_that_changes_its_input(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import numpy as np\ndef test_it(lowp):\n    x = np.ones(3, 'f2')\n"
        "    lowp(np.add, x, x, out=x, exact=np.full(3, 2.0))"
    )
    assert (
        "wrote to its input"
        in run(sys.executable, "-m", "pytest", cwd=tmp_path, check=False).stdout
    )


def test_an_unrelated_run_loads_nothing_but_the_plugin(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\ndef test_it(benchmark):\n    benchmark(int)\n"
        "    assert [m for m in sys.modules if m.startswith(('lowp', 'ml_'))] == ['lowp_pytest']"
    )
    for flag in ("--benchmark-autosave", "--benchmark-compare"):
        run(sys.executable, "-m", "pytest", "--benchmark-max-time=0.01", flag, cwd=tmp_path)


def start(folder):
    run("git", "init", cwd=folder)
    commit(folder, "Start")


def test_init_overwrites_nothing(cli, tmp_path):
    kept = {
        "benchmarks/kernels.py": b"",
        "asv.conf.json": b"{}",
        "pyproject.toml": b"\xef\xbb\xbf[tool.ruff]\r\nfix = true",
    }
    (tmp_path / "benchmarks").mkdir()
    for name, data in (kept | {"mine.py": FILE.encode()}).items():
        (tmp_path / name).write_bytes(data)
    assert "git" in cli("init").stderr
    start(tmp_path)
    assert "--backend ./mine.py" in cli("init").stderr
    assert "kept asv.conf.json" in cli("init", "--backend", "mine.py").stdout
    added = b'\r\n[tool.lowp]\r\nbackends = ["mine.py"]\r\n'
    assert (tmp_path / "pyproject.toml").read_bytes() == kept["pyproject.toml"] + added
    assert (tmp_path / "asv.conf.json").read_bytes() == b"{}"
    assert "from .lowp_suite import" in (tmp_path / "benchmarks/test_lowp_suite.py").read_text()
    assert {line.split()[0] for line in cli("init").stdout.splitlines()[:-1]} == {"kept"}
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed")
    assert run("actionlint", ".github/workflows/lowp.yml", cwd=tmp_path).stdout == ""


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_a_repository_of_one_file_is_gated(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "mine.py").write_text(FILE)
    start(project)
    asv = partial(run, *asv_command(sys.executable, tmp_path), cwd=project)
    lowp = partial(run, sys.executable, "-m", "lowp_kernels", cwd=project)
    lowp("init", "--backend", "mine.py")
    commit(project, "Add the gate")
    edit(project / "mine.py", "x * x * x * scale", "x * x * x * (scale * 1.01)")
    commit(project, "Plant a fault")
    assert "max ULP" in lowp("continuous", "HEAD~1", check=False).stdout
    asv("machine", "--yes")
    assert asv("continuous", "HEAD~1", "HEAD", "--bench", "max_ulp", check=False).returncode == 1
    assert "2 measured" in lowp("run", "HEAD~2..HEAD").stdout
    # A reference that is bent to fit the kernel does not hide it.
    edit(project / "mine.py", "scale * x**3", "scale * 1.01 * x**3")
    bent = lowp("continuous", "HEAD~1", check=False)
    assert (bent.returncode, "fingerprint" in bent.stdout) == (1, True)
    assert "1 passed" in run(sys.executable, "-m", "pytest", "benchmarks", cwd=project).stdout


def test_the_example_project_goes_through_a_planted_regression(tmp_path):
    project, python = tmp_path / "project", tmp_path / "env/bin/python"
    shutil.copytree(ROOT / "examples/project", project)
    start(project)
    run(sys.executable, "-m", "virtualenv", "--no-periodic-update", "env", cwd=tmp_path)
    for entry in Path(site.getsitepackages()[0]).iterdir():
        link = next(tmp_path.glob("env/lib/*/site-packages")) / entry.name
        if not link.exists():
            link.symlink_to(entry)
    run(python, "-m", "pip", "install", "--editable", ".", cwd=project)
    lowp = partial(run, python, "-m", "lowp_kernels", cwd=project)
    lowp("init")
    commit(project, "Add the gate")
    assert "4 passed" in run(python, "-m", "pytest", "benchmarks", cwd=project).stdout

    edit(project / "tiny_layers/rms_norm.c", "bits + 0x7fff + (bits >> 16 & 1)", "bits")
    commit(project, "Truncate")
    verdict = lowp(
        "continuous", "HEAD~1", "HEAD", "--op", "rms_norm", "--input", "normal", check=False
    )
    assert (verdict.returncode, "misrounded" in verdict.stdout) == (1, True), verdict.stdout
    asv = partial(run, *asv_command(python, tmp_path), cwd=project)
    asv("machine", "--yes")
    plain = asv("continuous", "HEAD~1", "HEAD", "--bench", "max_ulp", check=False)
    assert (plain.returncode, "rms_norm" in plain.stdout.partition("Change")[2]) == (1, True), (
        plain.stdout
    )
    lowp("report")
    page = (project / "reports/html/index.html").read_text()
    assert re.search(r"Truncate.*?max ULP 0\.5\d* → (1|0\.99)", page, re.DOTALL)


BACKEND = """
from lowp_kernels.plugin import Backend
backend = Backend("mine")
@backend.kernel("sum", dtypes=["bf16"])
def total(x):
    import accumulator
    return x.sum(dtype=accumulator.DTYPE).astype(x.dtype)
"""


def test_releases_become_a_history(cli, tmp_path, monkeypatch):
    for version, dtype in (("0.9", "bfloat16"), ("0.10", "float64")):
        with zipfile.ZipFile(tmp_path / f"lowp_test_dep-{version}-py3-none-any.whl", "w") as wheel:
            info = f"lowp_test_dep-{version}.dist-info"
            wheel.writestr("accumulator.py", f"DTYPE = {dtype!r}")
            wheel.writestr(
                f"{info}/METADATA",
                f"Metadata-Version: 2.1\nName: lowp-test-dep\nVersion: {version}\n",
            )
            wheel.writestr(
                f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            )
            wheel.writestr(f"{info}/RECORD", "")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    (tmp_path / "mine.py").write_text(BACKEND)
    flags = "--backend", "mine.py", "--case", "sum/bfloat16/999/one_sign/contiguous/threads=1"
    result = cli("releases", "lowp-test-dep", "0.10", "0.9", "7", *flags)
    assert (result.returncode, "cannot install lowp-test-dep 7" in result.stderr) == (2, True)
    assert (
        cli("report", *sorted(tmp_path.glob("reports/releases/*")), "--output", "site").returncode
        == 0
    )
    page = " ".join((tmp_path / "site/index.html").read_text().split())
    assert "2 releases, from lowp-test-dep 0.9 to lowp-test-dep 0.10" in page
    assert re.search(r"Improved.*?lowp-test-dep 0\.10.*?misrounded 1 → 0", page)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("torch newest", "such as 2.13.0"), ("a/b 1", "not the name"), ("jax 1", "--backend")],
)
def test_a_mistake_costs_no_download(cli, arguments, message):
    result = cli("releases", *arguments.split())
    assert (result.returncode, message in result.stderr) == (2, True)


def test_the_kept_run_shows_pytorchs_own_fix():
    runs = (json.loads(p.read_text()) for p in sorted(ROOT.glob("reports/releases/torch-*.json")))
    old, new = (one["records"][0]["max_ulp"] for one in runs)
    assert old > 100 > 0.51 > new
