"""The asv and pytest-benchmark suites, run as their users run them."""

import json
import math
import re
import shutil
import sys
from functools import partial

import pytest

import lowp_kernels as lk
from tests.project.conftest import ROOT, asv_command, commit, run, with_own_machine_file

CASE = "cast/float32/257x65/dtype=bfloat16/subnormal/contiguous/threads=1"
FAULTS = {
    "Misround one result": "out.reshape(-1).view('u2')[7] ^= 1",
    "Lose one result": "out.reshape(-1)[7] = np.nan",
}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "cpp"])
def test_asv_continuous_fails_on_one_wrong_result(repository, tmp_path, backend):
    machine = with_own_machine_file(tmp_path)
    asv = partial(run, *asv_command(sys.executable, tmp_path), cwd=repository)
    if (ROOT / ".asv/native").is_dir():
        shutil.copytree(ROOT / ".asv/native", repository / ".asv/native")
    (repository / "benchmarks/cases.txt").write_text(f"{CASE}\n")
    commit(repository, "Keep one case")
    commit(repository, "Change nothing")
    assert "Passed: 2 unchanged" in asv("continuous", "HEAD~1", "HEAD", "--bench", "track_").stdout

    kernel = repository / f"plugins/lowp_backends/{backend}/cast.py"
    source = kernel.read_text()
    for distance, (message, fault) in enumerate(FAULTS.items(), 1):
        kernel.write_text(source.replace("    return out\n", f"    {fault}\n    return out\n"))
        commit(repository, message)
        result = asv("continuous", f"HEAD~{distance}", "HEAD", "--bench", "Kernels", check=False)
        assert result.returncode == 1, result.stdout
        assert re.search(rf"(?s){backend}  {CASE}\n.*misrounded 0 → 1", result.stdout), (
            result.stdout
        )

    # asv's own way of measuring still works, and its figures are the gate's.
    asv("machine", "--yes")
    plain = asv("run", "HEAD^!", "--bench", "misrounded")
    assert re.search(r"subnormal/\S+ +(\S+ +)?1 ", plain.stdout), plain.stdout

    # Plain asv's results and ours go in one store, and each tool reads all of it.
    other = CASE.replace("257x65", "9x9")
    lowp = sys.executable, "-P", "-c", f"{machine}; from lowp_kernels.cli import main; main()"
    choice = "--backend", backend, "--case", CASE
    skipped = run(*lowp, "run", *choice, cwd=repository)
    assert "0 measured, 1 stored already" in skipped.stdout
    added = run(*lowp, "run", *choice, "--case", other, cwd=repository, check=False)
    assert (added.returncode, "broken promise" in added.stdout) == (1, True), added.stdout
    table = lk.load_results(repository / ".asv/results").query("kernel == @backend")
    assert table[["case", "misrounded", "max_ulp"]].round(1).to_numpy().tolist()[-2:] == [
        [CASE, 1, math.inf],
        [other, 1, math.inf],
    ]
    assert table["misrounded"].tolist() == [0, 0, 1, 1, 1]
    assert (table["machine"].nunique(), table["environment"].nunique()) == (1, 1)
    asv("publish")
    published = json.loads((repository / "reports/history/index.json").read_text())
    cases = published["benchmarks"]["kernels.Kernels.track_max_ulp"]["params"][0]
    assert {repr(CASE), repr(other)} <= set(cases)
    assert len(published["graph_param_list"]) == 1
    run(*lowp, "report", cwd=repository)
    page = (repository / "reports/html/index.html").read_text()
    assert re.search("Misround one result.*?misrounded 0 → 1", page, re.DOTALL)


@pytest.mark.slow
def test_pytest_benchmark_shows_and_saves_the_error(tmp_path):
    def benchmark(*flags, check=True):
        test = f"benchmarks/test_kernels.py::test_kernel[{CASE}-numpy]"
        storage = f"--benchmark-storage={tmp_path}"
        return run(sys.executable, "-m", "pytest", test, storage, *flags, cwd=ROOT, check=check)

    table = benchmark("--benchmark-save=old").stdout
    assert re.search(r"numpy +0\.500 ULP +0 misrounded +[\d,.]+", table)
    (path,) = tmp_path.rglob("*_old.json")
    saved = json.loads(path.read_text())
    figures = saved["benchmarks"][0]["extra_info"]
    assert (figures["case"], figures["misrounded"]) == (CASE, 0)

    assert len(figures["samples"]) >= 10
    assert "Passed: 1 unchanged" in benchmark("--benchmark-compare").stdout

    def compare_with(**changes):
        saved["benchmarks"][0]["extra_info"] = figures | changes
        path.write_text(json.dumps(saved))
        return benchmark("--benchmark-compare", check=False)

    better = compare_with(misrounded=77, promise=None)
    assert better.returncode == 0
    assert "77 misrounded (0001_old)" in better.stdout
    assert " 0 misrounded (NOW)" in better.stdout
    worse = compare_with(max_ulp=0.49, scaled_ulp=0.49)
    assert worse.returncode == 1
    assert "max ULP 0.490 → 0.5" in worse.stdout

    path.with_name("0002_cut.json").write_text(path.read_text()[:99])
    cut = benchmark("--benchmark-compare", check=False)
    assert cut.returncode == pytest.ExitCode.USAGE_ERROR
    assert "0002_cut.json: it is cut short" in cut.stdout


def test_pytest_benchmark_fails_on_a_case_that_is_gone_but_not_on_one_left_out(tmp_path, cli):
    def benchmark(*flags):
        command = sys.executable, "-m", "pytest", "benchmarks", f"--benchmark-storage={tmp_path}"
        chosen = "-k", "cast and subnormal and numpy"
        return run(*command, *chosen, *flags, cwd=ROOT, check=False)

    path = tmp_path / "old.json"
    assert benchmark(f"--benchmark-json={path}").returncode == 0
    saved = json.loads(path.read_text())
    (first,) = saved["benchmarks"]
    for case in (CASE.replace("subnormal", "special"), CASE.replace("257x65", "3x3")):
        extra = {
            "fullname": first["fullname"].replace(CASE, case),
            "extra_info": first["extra_info"] | {"case": case},
        }
        saved["benchmarks"].append(first | extra)
    (tmp_path / "more.json").write_text(json.dumps(saved))
    result = benchmark(f"--benchmark-compare={tmp_path / 'more.json'}")
    assert result.returncode == 1
    assert re.search(r"3x3/\S+\s+gone", result.stdout)
    assert "Failed: 1 regressed, 1 unchanged" in result.stdout

    assert "Passed: 1 unchanged" in cli("diff", path, path).stdout
    assert "Failed: 2 regressed" in cli("diff", "more.json", path).stdout
    assert cli("report", path, "--output", "site").returncode == 0
    assert CASE in (tmp_path / "site/index.html").read_text()


def test_asv_can_import_each_file_of_the_suite_without_torch():
    """It imports them all, in an environment that has only the package's own dependencies."""
    names = [path.stem for path in ROOT.glob("benchmarks/[!_]*.py")]
    imports = "; ".join(f"import benchmarks.{name}" for name in names)
    assert "gpu" in names
    run(sys.executable, "-c", f"import sys; sys.modules['torch'] = None; {imports}", cwd=ROOT)
