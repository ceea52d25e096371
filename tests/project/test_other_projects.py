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

import lowp_kernels as lk
from tests.harness.test_own_ops import FILE
from tests.project.conftest import ROOT, asv_command, commit, run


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
    for gate in (
        lowp("continuous", "HEAD~1", check=False),
        asv("continuous", "HEAD~1", "HEAD", "--bench", "max_ulp", check=False),
    ):
        assert (gate.returncode, "Failed: 1 regressed" in gate.stdout) == (1, True), gate.stdout
    assert "2 measured" in lowp("run", "HEAD~2..HEAD").stdout
    # asv's own run adds a commit to the same series.
    commit(project, "Change nothing")
    asv("machine", "--yes")
    asv("run", "HEAD^!", "--bench", "max_ulp")
    asv("publish")
    (graph,) = project.glob(".asv/html/graphs/arch*/**/*.track_max_ulp.json")
    first, second, third = (values for _, values in json.loads(graph.read_text()))
    assert None not in first
    assert first < second == third
    assert lk.load_results(project / ".asv/results")["backend"].nunique() == 1
    # A reference that is bent to fit the kernel does not hide it.
    edit(project / "mine.py", "scale * x**3", "scale * 1.01 * x**3")
    bent = lowp("continuous", "HEAD~2", check=False)
    assert (bent.returncode, "fingerprint" in bent.stdout) == (1, True)
    assert "1 passed" in run(sys.executable, "-m", "pytest", "benchmarks", cwd=project).stdout


@pytest.mark.slow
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
    assert "7 passed" in run(python, "-m", "pytest", "benchmarks", cwd=project).stdout

    edit(project / "tiny_layers/gemma_norm.c", "bits + 0x7fff + (bits >> 16 & 1)", "bits")
    commit(project, "Truncate")
    verdict = lowp(
        "continuous", "HEAD~1", "HEAD", "--op", "gemma_norm", "--input", "normal", check=False
    )
    assert (verdict.returncode, "misrounded" in verdict.stdout) == (1, True), verdict.stdout
    asv = partial(run, *asv_command(python, tmp_path), cwd=project)
    gated = asv("continuous", "HEAD~1", "HEAD", "--bench", "max_ulp", check=False)
    assert (gated.returncode, "gemma_norm" in gated.stdout.partition("Regressed")[2]) == (1, True)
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


@pytest.mark.in_turn(seconds=20)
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


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="ml_dtypes 0.2.0 has no later wheels")
@pytest.mark.parametrize("release", ["numpy 1.26.4", "ml_dtypes 0.2.0"])
def test_an_old_release_gets_companions_that_fit(cli, release):
    ops = "--op sum --op norm --op atan --dtype bf16 --shape 9x9 --input normal --threads 1"
    assert cli("releases", *release.split(), *ops.split()).returncode == 0
    (path,) = Path("reports/releases").iterdir()
    saved = json.loads(path.read_text())
    assert release in saved["backends"]["numpy-native"].lower()
    assert {record["status"] for record in saved["records"]} == {"ok"}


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


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ccache"), reason="ccache is not installed")
def test_c_that_did_not_change_is_compiled_once(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / ".git/ccache"))
    monkeypatch.setenv("CCACHE_STATSLOG", str(tmp_path / ".git/ccache.log"))
    Path("pyproject.toml").write_text(
        '[build-system]\nrequires = ["scikit-build-core"]\n'
        'build-backend = "scikit_build_core.build"\n[project]\nname = "some"\nversion = "1"\n'
    )
    Path("CMakeLists.txt").write_text("project(some C)\nadd_library(some SHARED kernel.c)\n")
    Path("kernel.c").write_text("int one(void) { return 1; }\n")
    start(tmp_path)
    commit(tmp_path, "Change nothing")
    case = "--case", "sum/float32/9/normal/contiguous/threads=1"
    assert cli("run", "..HEAD", "--backend", "numpy", *case).returncode == 0
    log = Path(".git/ccache.log").read_text()
    assert re.findall(r"kernel\.c\n\w*cache_(hit|miss)", log) == ["miss", "hit"]
